//! Many seeds, on every core.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::explore;
use crate::cluster::{Bug, Coverage, Failure};
use crate::spread::spread;

/// What came of a range of seeds.
#[derive(Debug, Default)]
pub struct Survey {
    /// What those that passed exercised.
    pub coverage: Coverage,
    /// The time that they simulated.
    pub simulated: Duration,
    /// The others.
    pub failures: BTreeMap<u64, Failure>,
}

/// Runs [`explore`] on each seed. `failed` hears of each failure at once.
pub fn survey(
    seeds: Range<u64>,
    bug: Option<Bug>,
    failed: impl Fn(u64, &Failure) + Sync,
) -> Survey {
    let run = |seed| explore(seed, bug).inspect_err(|failure| failed(seed, failure));
    spread(seeds, run, |survey: &mut Survey, seed, result| match result {
        Ok(report) => {
            survey.coverage += report.coverage;
            survey.simulated += report.elapsed;
        }
        Err(failure) => drop(survey.failures.insert(seed, failure)),
    })
}
