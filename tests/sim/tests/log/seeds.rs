//! The runs that seeds make up.

use milonga_sim::cluster::{Milestone, explore, survey};
use strum::VariantArray;

#[test]
fn three_hundred_seeds_keep_the_guarantees_and_reach_every_milestone() {
    let survey = survey(0..300, None, |seed, failure| println!("seed {seed}: {failure}"));
    let failed = Vec::from_iter(survey.failures.keys());
    assert!(failed.is_empty(), "replay {failed:?} with `scripts/simulate --replay SEED`");
    let missed =
        Vec::from_iter(Milestone::VARIANTS.iter().filter(|it| survey.coverage.of(**it) == 0));
    assert!(missed.is_empty(), "the seeds reached only:\n{}", survey.coverage);
}

#[test]
fn a_seed_replays_exactly() {
    let run = || Vec::from_iter((300..312).map(|seed| explore(seed, None).unwrap()));
    // Another thread has other addresses and other hash keys.
    let (first, second) = (run(), std::thread::spawn(run).join().unwrap());
    assert_eq!(first, second);
    assert!(first.array_windows().all(|[one, next]| one.trace != next.trace));
}
