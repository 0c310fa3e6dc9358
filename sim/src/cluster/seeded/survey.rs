//! Many seeds, on every core.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::ops::Range;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use super::explore;
use crate::cluster::{Bug, Coverage, Failure};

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
    let (seeds, survey) = (Mutex::new(seeds), Mutex::<Survey>::default());
    let next = || seeds.lock().expect("no holder panics").next();
    let work = || {
        while let Some(seed) = next() {
            let result = explore(seed, bug).inspect_err(|failure| failed(seed, failure));
            let mut survey = survey.lock().expect("no holder panics");
            match result {
                Ok(report) => {
                    survey.coverage += report.coverage;
                    survey.simulated += report.elapsed;
                }
                Err(failure) => drop(survey.failures.insert(seed, failure)),
            }
        }
    };
    let threads = thread::available_parallelism().map_or(1, NonZero::get);
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    survey.into_inner().expect("no holder panics")
}
