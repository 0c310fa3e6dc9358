//! The calls of a measured interval. The field names are the JSON's.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::{Arrivals, CpuUse, Limit, Load};
use crate::arithmetic::ratio;
use crate::{Error, Latency, Result, Timeline};

/// An open loop that ends a smaller share of its rate than this was not sustained.
const LEAST_SUSTAINED: f64 = 0.95;

/// A part of a call's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CallStep {
    /// In an open loop, from when it was due until the generator made it.
    Queue,
    /// An append's wait for its offset.
    Token,
    /// Its write to the head of the chain.
    Head,
    /// Its writes to the rest of the chain.
    Tail,
}

impl CallStep {
    pub(crate) const ALL: [Self; 4] = [Self::Queue, Self::Token, Self::Head, Self::Tail];

    /// Its name, as in JSON.
    pub fn name(self) -> &'static str {
        ["queue", "token", "head", "tail"][self as usize]
    }

    /// What it times, for a report's reader.
    pub(crate) fn meaning(self) -> &'static str {
        match self {
            Self::Queue => "the wait from when it was due until it was made",
            Self::Token => "the wait for its offset",
            Self::Head => "the write to the first unit of its chain",
            Self::Tail => "the rest, until every copy is durable",
        }
    }
}

/// The calls of a measured interval. Its histograms cannot be read back from its JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    /// Calls that were acknowledged.
    pub ops: u64,
    /// Those, over the interval.
    pub ops_per_s: f64,
    /// Transactions that met a conflict.
    pub aborts: u64,
    /// Calls that failed or timed out.
    pub errors: u64,
    /// The part of those that timed out.
    pub timeouts: u64,
    /// Why the first of the errors happened.
    pub first_error: Option<String>,
    /// In an open loop, calls that were due and had not been sent when the run ended.
    pub backlog: u64,
    /// The part of those that was not sent in the next second either, and so has no latency.
    pub unsent: u64,
    /// The interval, up to the end of its last call.
    pub duration_s: f64,
    /// When it began, in seconds since 1970.
    pub started_at_s: f64,
    /// How long the acknowledged calls took.
    #[serde(skip_deserializing)]
    pub latency_us: Latency,
    /// How long they spent in each step.
    #[serde(skip_deserializing)]
    pub steps_us: BTreeMap<CallStep, Latency>,
    /// Their latencies, by when they ended.
    #[serde(skip)]
    pub timeline: Timeline,
    /// What was out of CPU, if that was not just the cluster.
    pub limit: Option<Limit>,
    /// Each generator process.
    pub generators: Vec<GeneratorSummary>,
}

/// One generator's part of a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GeneratorSummary {
    /// Where it ran.
    pub host: String,
    /// Its clients.
    pub clients: usize,
    /// Its acknowledged calls.
    pub ops: u64,
    /// How hard it worked.
    #[serde(flatten)]
    pub cpu_use: CpuUse,
}

impl Summary {
    /// Of an interval that was one call.
    pub(crate) fn of_one_call(start: SystemTime, took: Duration) -> Self {
        let (mut timeline, duration_s) = (Timeline::default(), took.as_secs_f64());
        timeline.record(took, took, 1);
        Self {
            ops: 1,
            ops_per_s: ratio(1.0, duration_s).unwrap_or(0.0),
            duration_s,
            started_at_s: start.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
            latency_us: timeline.total(),
            timeline,
            ..Self::default()
        }
    }

    /// Whether an open loop sent its calls. A few are always just falling due when a run ends.
    pub fn kept_up(&self) -> bool {
        self.backlog <= 1 + self.ops / 100
    }

    /// Whether the calls also ended at the rate of `load`. With room for many in flight, a cluster
    /// can fall behind for a whole run while every call is sent on time.
    pub(crate) fn sustained(&self, load: &Load) -> bool {
        let due = load.rate.unwrap_or(0.0) * self.duration_s;
        let each = load.ops_per_call as f64;
        let chance = match load.arrivals {
            Arrivals::Fixed => 0.0,
            Arrivals::Poisson => 3.0 * (due * each).sqrt(),
        };
        let ended = self.ops as f64 + self.aborts as f64 + self.errors as f64;
        // Each client's next call may have been about to fall due.
        self.kept_up() && ended + load.clients as f64 * each + chance >= due * LEAST_SUSTAINED
    }

    /// The share of attempts that were acknowledged.
    pub fn goodput(&self) -> Option<f64> {
        ratio(self.ops as f64, self.ops as f64 + self.aborts as f64 + self.errors as f64)
    }

    /// Adds an interval that came after this one.
    pub(crate) fn extend(&mut self, later: &Self) {
        self.absorb(later, Duration::from_secs_f64(self.duration_s));
    }

    /// Adds an interval that began `offset` after this one did, and no later than its end.
    pub(crate) fn absorb(&mut self, other: &Self, offset: Duration) {
        if self.duration_s == 0.0 {
            self.started_at_s = other.started_at_s;
        }
        self.ops = self.ops.saturating_add(other.ops);
        self.aborts = self.aborts.saturating_add(other.aborts);
        self.errors = self.errors.saturating_add(other.errors);
        self.timeouts = self.timeouts.saturating_add(other.timeouts);
        self.backlog = self.backlog.saturating_add(other.backlog);
        self.unsent = self.unsent.saturating_add(other.unsent);
        self.first_error = self.first_error.take().or_else(|| other.first_error.clone());
        self.duration_s = self.duration_s.max(offset.as_secs_f64() + other.duration_s);
        self.ops_per_s = ratio(self.ops as f64, self.duration_s).unwrap_or(0.0);
        self.latency_us.merge(&other.latency_us);
        for (step, latency) in &other.steps_us {
            self.steps_us.entry(*step).or_default().merge(latency);
        }
        self.timeline.overlay(&other.timeline, offset);
        self.limit = self.limit.max(other.limit);
        self.generators.extend_from_slice(&other.generators);
    }

    /// Fails unless every call was acknowledged, with `otherwise` as what went wrong.
    pub(crate) fn unless_any_failed(self, otherwise: &str) -> Result<Self> {
        match self.first_error {
            Some(why) => Err(Error::Spoiled(format!("{otherwise}: {why}"))),
            None => Ok(self),
        }
    }

    pub(crate) fn unless_all_failed(self) -> Result<Self> {
        match self.first_error {
            Some(why) if self.ops == 0 => Err(Error::Spoiled(format!("every call failed: {why}"))),
            _ => Ok(self),
        }
    }
}
