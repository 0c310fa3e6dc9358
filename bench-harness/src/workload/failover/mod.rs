//! A server fails under append load: how long callers wait, how soon every copy is back, and
//! whether anything was lost.
//!
//! Nothing is trimmed, since every entry is checked at the end. So the load has a budget, which
//! the size of the drives sets.

mod scenario;
mod succession;
mod victim;

use std::time::Duration;

use serde::Serialize;

pub use self::scenario::run;
pub use self::victim::{Fault, Victim};
use super::Entries;
pub use super::audit::Verdict;
use super::holes::Passage;
use crate::{Load, Report, Setup, Summary, Testbed, Timing};

/// What to run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// How hard.
    pub load: Load,
    /// How long the load runs before the fault, at most.
    pub timing: Timing,
    /// Of what.
    pub entries: Entries,
    /// Bytes that are stored before the load starts, at full speed.
    pub data: u64,
    /// Whether nothing is appended after that, so that a rebuild has the drives to itself.
    pub idle: bool,
}

impl Plan {
    /// How the plan runs on `testbed`.
    pub fn setup(&self, testbed: &Testbed) -> Setup {
        let Entries { size, streams } = self.entries;
        let warmup_s = self.timing.warmup.as_secs_f64();
        Setup { warmup_s, ..testbed.setup(&self.load, Some(size), streams) }
    }
}

/// What came of one fault.
#[derive(Debug, Serialize)]
pub struct Recovery {
    /// Who failed.
    pub role: Victim,
    /// How.
    pub fault: Fault,
    /// The longest time between two acknowledged appends, from the fault on. None if idle.
    pub longest_gap_ms: Option<f64>,
    /// How long a silent server had before it was suspected.
    pub suspicion_timeout_ms: f64,
    /// From a controller's decision to the start of the next epoch's sequencer, as it logged it.
    pub reconfiguration_ms: Option<f64>,
    /// From the closing of a killed sequencer's connections, which is when it is suspected, until
    /// a client had a token from its successor.
    pub first_token_ms: Option<f64>,
    /// The same from just before any fault of a sequencer, which no suspicion can precede.
    pub first_token_after_fault_ms: Option<f64>,
    /// From the fault until an epoch was served in which every range had all its copies.
    pub full_strength_ms: f64,
    /// Epochs that began from the fault on.
    pub epoch_changes: u64,
    /// The rate of appends before the fault.
    pub appends_per_s_before: Option<f64>,
    /// The copying of a lost node's ranges.
    pub rebuild: Option<Rebuild>,
    /// The check of the whole log.
    #[serde(flatten)]
    pub verdict: Verdict,
    /// The appends, before the fault and after.
    #[serde(flatten)]
    pub summary: Summary,
}

/// The copying of a lost node's ranges, from its eviction to full strength.
#[derive(Debug, Serialize)]
pub struct Rebuild {
    /// How long it took.
    pub took_ms: f64,
    /// The payload that the node held.
    pub copied_bytes: u64,
    /// That, over the time.
    pub copy_bytes_per_s: Option<f64>,
    /// The rate of appends meanwhile, for as long as they went on.
    pub appends_per_s: Option<f64>,
    /// That, over their rate before the fault.
    pub append_share: Option<f64>,
    /// Whether the load used up its budget first, so that the end of the copy had no rival.
    pub load_ended_early: bool,
}

/// What several faults found.
#[derive(Debug, Default, Serialize)]
pub struct Details {
    /// Each fault of a server.
    pub scenarios: Vec<Recovery>,
    /// Each reader's way past a dead client's holes.
    pub holes: Vec<Passage>,
}

impl Details {
    /// The report of them all, whose summary is of every scenario's appends.
    pub fn into_report(self, setup: Setup) -> Report<Self> {
        let mut summary = Summary::default();
        self.scenarios.iter().for_each(|scenario| summary.extend(&scenario.summary));
        Report { workload: "failover", summary, details: self, cost: None, setup }
    }
}

/// The `took_us` of the earliest of some controllers' log lines, which start with their times.
fn reconfiguration_time<'a>(lines: impl Iterator<Item = &'a str>) -> Option<Duration> {
    let took = |line: &'a str| {
        let field = line.split_whitespace().find_map(|field| field.strip_prefix("took_us="))?;
        Some((line, Duration::from_micros(field.parse().ok()?)))
    };
    lines.filter_map(took).min().map(|(_, took)| took)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_epoch_after_the_fault_counts_whichever_log_has_it() {
        let lines = [
            "10:00:03 INFO started an epoch epoch=4 took_us=900",
            "10:00:01 WARN a server is suspected",
            "10:00:02 INFO started an epoch took_us=2500 epoch=3",
        ];
        assert_eq!(reconfiguration_time(lines.into_iter()), Some(Duration::from_micros(2500)));
        assert_eq!(reconfiguration_time(lines[1..2].iter().copied()), None);
    }
}
