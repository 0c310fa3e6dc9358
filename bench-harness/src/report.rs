//! What a run found, and all that is needed to judge it. The field names are the JSON's.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use milonga_local::{ClusterShape, LocalCluster, ServerProcess};
use serde::{Deserialize, Serialize};

use crate::{
    Cost, Crowd, Error, Latency, Limit, Load, Platform, PlatformSetup, Result, Step, Strain,
    Timeline,
};

/// With more of the CPU stolen than this, a run says more about the hypervisor than the cluster.
const MAX_STEAL: f64 = 0.05;

/// One run of a workload, whose own findings are a `T`.
#[derive(Debug, Serialize)]
pub struct Report<T> {
    /// The workload's name.
    pub workload: &'static str,
    /// What every workload reports.
    #[serde(flatten)]
    pub summary: Summary,
    /// What this one adds.
    #[serde(flatten)]
    pub details: T,
    /// What the measured interval cost, if the servers lived through it.
    #[serde(flatten)]
    pub cost: Option<Cost>,
    /// What was run, and on what.
    pub setup: Setup,
}

impl<T> Report<T> {
    /// What its reader must know before trusting it.
    pub fn warnings(&self) -> Vec<String> {
        let Self { summary, cost, setup, .. } = self;
        let mut warnings = setup.warnings();
        if let Some(why) = &summary.first_error {
            warnings.push(format!("{} calls failed; the first because {why}", summary.errors));
        }
        if !summary.kept_up() {
            let late = summary.backlog;
            warnings
                .push(format!("the rate was not kept up: {late} calls were overdue at the end"));
        }
        warnings.extend(summary.limit.map(|limit| limit.advice().into()));
        if let Some(steal) =
            cost.as_ref().and_then(|cost| cost.steal_share).filter(|s| *s > MAX_STEAL)
        {
            let percent = steal * 100.0;
            warnings.push(format!("the hypervisor took {percent:.0}% of the CPU; run it again"));
        }
        warnings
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
    pub steps_us: BTreeMap<Step, Latency>,
    /// Their latencies, by when they ended.
    #[serde(skip)]
    pub timeline: Timeline,
    /// What was out of CPU, if that was not just the cluster.
    pub limit: Option<Limit>,
    /// Each generator process.
    pub generators: Vec<Share>,
}

/// One generator's part of a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Share {
    /// Where it ran.
    pub host: String,
    /// Its clients.
    pub clients: usize,
    /// Its acknowledged calls.
    pub ops: u64,
    /// How hard it worked.
    #[serde(flatten)]
    pub strain: Strain,
}

impl Summary {
    /// Whether an open loop sent its calls. A few are always just falling due when a run ends.
    pub fn kept_up(&self) -> bool {
        self.backlog <= 1 + self.ops / 100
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

    pub(crate) fn unless_all_failed(self) -> Result<Self> {
        match self.first_error {
            Some(why) if self.ops == 0 => Err(Error::Spoiled(format!("every call failed: {why}"))),
            _ => Ok(self),
        }
    }
}

/// What was run, and on what.
#[derive(Clone, Debug, Serialize)]
pub struct Setup {
    /// The load.
    #[serde(flatten)]
    pub load: Load,
    /// Bytes in an entry, for a workload that has entries.
    pub size: Option<usize>,
    /// The streams that entries were spread over.
    pub streams: usize,
    /// How long the load ran before it was measured.
    pub warmup_s: f64,
    /// The connections to each server that did no work.
    pub crowd: Crowd,
    /// Whether connections used TLS.
    pub tls: bool,
    /// The cluster, if it was started for the run.
    pub temporary: Option<ClusterSetup>,
    /// The generator's machine.
    pub host: Host,
}

impl Setup {
    /// What makes any figure of this set-up misleading.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let in_memory = self.temporary.as_ref().is_some_and(|cluster| cluster.in_memory);
        let all = [
            self.host
                .debug_build
                .then_some("this is a debug build; measure with `cargo run --release`"),
            in_memory.then_some("the drives were in memory, so no disk was measured; see --dir"),
        ];
        all.into_iter().flatten().map(Into::into).collect()
    }
}

/// A temporary cluster.
#[derive(Clone, Debug, Serialize)]
pub struct ClusterSetup {
    /// Where it ran.
    #[serde(rename = "bed")]
    pub platform: PlatformSetup,
    /// Its nodes and drives.
    #[serde(flatten)]
    pub shape: ClusterShape,
    /// Threads in each server.
    pub server_threads: usize,
    /// Whether each had a CPU of its own.
    pub pinned: bool,
    /// Where its drives were.
    pub directory: PathBuf,
    /// What that was on, such as `ext4 on nvme0n1`, unless they were on other machines.
    pub backing: Option<String>,
    /// Whether that was memory, which makes every figure meaningless for a drive.
    pub in_memory: bool,
    /// Its processes.
    pub servers: Vec<ServerSetup>,
}

/// One process of a temporary cluster.
#[derive(Clone, Debug, Serialize)]
pub struct ServerSetup {
    /// What it was.
    pub role: String,
    /// Where it listened.
    pub address: String,
    /// What it ran on.
    pub machine: String,
    /// A node's drives.
    pub drives: Vec<PathBuf>,
}

impl From<&ServerProcess> for ServerSetup {
    fn from(server: &ServerProcess) -> Self {
        Self {
            role: server.role.to_string(),
            address: server.address.to_string(),
            machine: server.machine().name().to_string(),
            drives: server.drives.clone(),
        }
    }
}

impl ClusterSetup {
    pub(crate) fn new(platform: &Platform, cluster: &LocalCluster) -> Self {
        let backing = cluster.backing();
        Self {
            platform: platform.describe(),
            shape: cluster.options().shape,
            server_threads: cluster.options().threads,
            pinned: cluster.is_pinned(),
            directory: cluster.directory().into(),
            backing: backing.as_ref().map(ToString::to_string),
            in_memory: backing.is_some_and(|backing| backing.is_volatile()),
            servers: cluster.servers().iter().map(Into::into).collect(),
        }
    }
}

/// A machine, and the build that ran on it.
#[derive(Clone, Debug, Serialize)]
pub struct Host {
    /// The CPUs that the run could use.
    pub cpus: usize,
    /// The kernel's release.
    pub kernel: Option<String>,
    /// Milonga's version.
    pub version: &'static str,
    /// Whether the build was a debug one, which is several times slower.
    pub debug_build: bool,
}

impl Host {
    /// This one.
    pub fn current() -> Self {
        let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").ok();
        Self {
            cpus: std::thread::available_parallelism().map_or(1, NonZeroUsize::get),
            kernel: kernel.map(|release| release.trim().into()),
            version: env!("CARGO_PKG_VERSION"),
            debug_build: cfg!(debug_assertions),
        }
    }
}

/// The quotient, unless there is nothing to divide by.
pub(crate) fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

pub(crate) fn millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e3
}
