//! What a run found, and all that is needed to judge it. The field names are the JSON's.

mod answer;
mod describe;
mod invocation;
mod lines;
mod setup;
pub(crate) mod text;

use std::time::Duration;

use serde::Serialize;
use serde_json::{Map, Value};

pub(crate) use self::answer::{Answer, Tone};
pub(crate) use self::invocation::command_line;
pub(crate) use self::lines::{LabelledLines, Line};
pub use self::setup::{ClusterSetup, GivenCluster, HostInfo, RunSetup, ServerSetup};
pub(crate) use self::setup::{debug_build_warning, testbed_warnings};
use crate::meter::ClusterCounters;
use crate::words::grouped;
use crate::{Cost, Load, Summary, Testbed};

/// With more of the CPU stolen than this, a run says more about the hypervisor than the cluster.
pub(crate) const MAX_STEAL: f64 = 0.05;

/// A load, and what was measured while it ran.
pub(crate) struct Interval {
    pub(crate) load: Load,
    pub(crate) warmup: Duration,
    pub(crate) summary: Summary,
    pub(crate) cost: Option<Cost>,
}

impl Interval {
    /// One with no warm-up, whose cost is unknown.
    pub(crate) fn new(load: Load, summary: Summary) -> Self {
        Self { load, warmup: Duration::ZERO, summary, cost: None }
    }

    /// One with no warm-up, at whose ends the cluster's counters were read.
    pub(crate) fn between(
        load: Load,
        summary: Summary,
        before: &ClusterCounters,
        after: &ClusterCounters,
    ) -> Self {
        Self { cost: Some(after.since(before, summary.ops)), ..Self::new(load, summary) }
    }
}

/// One run of a workload.
#[derive(Debug, Serialize)]
pub struct BenchReport {
    /// The workload's name.
    pub workload: &'static str,
    /// What every workload reports.
    #[serde(flatten)]
    pub summary: Summary,
    /// What its `ops` are, as in "appends".
    #[serde(skip)]
    pub(crate) counted: String,
    /// What this one adds to the JSON.
    #[serde(flatten)]
    pub(crate) fields: Map<String, Value>,
    /// What it adds to the text.
    #[serde(skip)]
    pub(crate) lines: LabelledLines,
    /// What the measured interval cost, if the servers lived through it.
    #[serde(flatten)]
    pub cost: Option<Cost>,
    /// What was run, and on what.
    pub setup: RunSetup,
    /// Why its check failed, for a workload whose report then says where.
    #[serde(skip)]
    pub(crate) failure: Option<String>,
    #[serde(skip)]
    testbed_warnings: Vec<String>,
}

impl BenchReport {
    /// Of calls that each wrote or read `size` bytes, on one of `streams`.
    pub(crate) fn new(
        workload: &'static str,
        testbed: &Testbed,
        Interval { load, warmup, summary, cost }: Interval,
        size: Option<usize>,
        streams: usize,
    ) -> Self {
        let temporary = testbed.platform().zip(testbed.owned.as_ref());
        let setup = RunSetup {
            load,
            size,
            streams,
            warmup_s: warmup.as_secs_f64(),
            extra_connections: testbed.extra_connections,
            tls: testbed.endpoint.tls.is_some(),
            temporary: temporary.map(|(platform, cluster)| ClusterSetup::new(platform, cluster)),
            given: testbed.given.clone(),
            host: HostInfo::current(),
        };
        let (fields, lines, failure) = Default::default();
        let (counted, testbed_warnings) = ("calls".into(), testbed_warnings(testbed));
        Self { workload, summary, counted, fields, lines, cost, setup, failure, testbed_warnings }
    }

    /// Adds the fields of a JSON object to the JSON.
    pub(crate) fn add_fields(&mut self, fields: Value) {
        let Value::Object(fields) = fields else { panic!("{fields} is not an object") };
        self.fields.extend(fields);
    }

    /// Adds a line to the text.
    pub(crate) fn add_line(&mut self, label: &str, text: impl AsRef<str>) {
        self.lines.add(label, text);
    }

    /// Adds the rate and the count of the run's `calls` to the text.
    pub(crate) fn add_throughput(&mut self, calls: &str, remark: Option<String>) {
        self.counted = calls.into();
        self.lines.add_throughput(&self.summary, calls, remark);
    }

    /// Adds to the text that `count` entries were checked.
    pub(crate) fn add_read_back(&mut self, count: u64) {
        self.add_line("verified", format!("{} read back and compared", grouped(count)));
    }

    /// What its reader must know before trusting it.
    pub fn warnings(&self) -> Vec<String> {
        let Self { summary, cost, .. } = self;
        let mut warnings = self.testbed_warnings.clone();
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
