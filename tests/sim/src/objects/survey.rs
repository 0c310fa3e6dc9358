//! Many seeds, on every core.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Bug, Check, Failure, Milestone, Report, explore};
use crate::spread::spread;

/// What came of a range of seeds.
#[derive(Debug)]
pub struct Survey<F = Milestone, C = Check> {
    /// What those that passed exercised.
    pub milestones: BTreeMap<F, u64>,
    /// The others.
    pub failures: BTreeMap<u64, Failure<C>>,
}

impl<F, C> Default for Survey<F, C> {
    fn default() -> Self {
        Self { milestones: BTreeMap::new(), failures: BTreeMap::new() }
    }
}

impl<F: Ord, C> Survey<F, C> {
    pub(crate) fn add(&mut self, seed: u64, result: Result<Report<F>, Failure<C>>) {
        match result {
            Ok(report) => {
                for (milestone, count) in report.milestones {
                    *self.milestones.entry(milestone).or_default() += count;
                }
            }
            Err(failure) => drop(self.failures.insert(seed, failure)),
        }
    }
}

/// Runs [`explore`] on each seed. `failed` hears of each failure at once.
pub fn survey(
    seeds: Range<u64>,
    bug: Option<Bug>,
    failed: impl Fn(u64, &Failure) + Sync,
) -> Survey {
    let run = |seed| explore(seed, bug).inspect_err(|failure| failed(seed, failure));
    spread(seeds, run, Survey::add)
}
