//! What a run found, and all that is needed to judge it. The field names are the JSON's.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;

use crate::{BedSetup, Cost, Latency, Load, LocalCluster, Shape};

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

/// The calls of a measured interval.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    /// Calls that were acknowledged.
    pub ops: u64,
    /// Those, over the interval.
    pub ops_per_s: f64,
    /// Transactions that met a conflict.
    pub aborts: u64,
    /// Calls that failed or timed out.
    pub errors: u64,
    /// Why the first of them failed.
    pub first_error: Option<String>,
    /// At a fixed rate, calls that were due and had not been sent when the run ended.
    pub backlog: u64,
    /// The interval, up to the end of its last call.
    pub duration_s: f64,
    /// How long the acknowledged calls took.
    pub latency_us: Latency,
}

impl Summary {
    /// Adds an interval that came after this one.
    pub(crate) fn extend(&mut self, later: &Self) {
        self.ops += later.ops;
        self.aborts += later.aborts;
        self.errors += later.errors;
        self.first_error = self.first_error.take().or_else(|| later.first_error.clone());
        self.backlog += later.backlog;
        self.duration_s += later.duration_s;
        self.latency_us.merge(&later.latency_us);
        self.ops_per_s = ratio(self.ops as f64, self.duration_s).unwrap_or(0.0);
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
    /// The cluster, if it was started for the run.
    pub temporary: Option<LocalSetup>,
    /// The generator's machine.
    pub host: Host,
}

/// A temporary cluster.
#[derive(Clone, Debug, Serialize)]
pub struct LocalSetup {
    /// Where it ran.
    pub bed: BedSetup,
    /// Its nodes and drives.
    #[serde(flatten)]
    pub shape: Shape,
    /// Threads in each server.
    pub server_threads: usize,
    /// Whether each had a CPU of its own.
    pub pinned: bool,
    /// Where its drives were.
    pub directory: PathBuf,
    /// Whether that was a tmpfs, which makes every figure meaningless for a drive.
    pub in_memory: bool,
}

impl From<&LocalCluster> for LocalSetup {
    fn from(cluster: &LocalCluster) -> Self {
        Self {
            bed: cluster.options().bed.describe(),
            shape: cluster.options().shape,
            server_threads: cluster.options().threads,
            pinned: cluster.is_pinned(),
            directory: cluster.directory().into(),
            in_memory: cluster.is_in_memory(),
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
