//! Many seeds, on every core.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Bug, Failure, Feat, explore};
use crate::spread::spread;

/// What came of a range of seeds.
#[derive(Debug, Default)]
pub struct Survey {
    /// What those that passed exercised.
    pub feats: BTreeMap<Feat, u64>,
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
            for (feat, count) in report.feats {
                *survey.feats.entry(feat).or_default() += count;
            }
        }
        Err(failure) => drop(survey.failures.insert(seed, failure)),
    })
}
