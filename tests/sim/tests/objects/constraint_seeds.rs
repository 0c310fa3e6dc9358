//! The runs that seeds make up for indexes, scans, hot keys, and transactions that require a session.

use milonga_sim::constraints::{Bug, Check, Failure, Milestone, explore, survey};
use strum::VariantArray;

#[test]
fn seeds_keep_the_guarantees_and_reach_every_milestone() {
    let survey = survey(0..12, None, |seed, failure| println!("seed {seed}: {failure}"));
    let failed = Vec::from_iter(survey.failures.keys());
    assert!(failed.is_empty(), "replay {failed:?} with `scripts/simulate --constraints --replay`");
    let reached = Vec::from_iter(survey.milestones.into_keys());
    assert_eq!(reached, Milestone::VARIANTS);
}

#[test]
fn a_seed_replays_exactly() {
    let run = || explore(12, None).unwrap();
    // Another thread has other addresses and other hash keys.
    assert_eq!(run(), std::thread::spawn(run).join().unwrap());
}

/// The seeds that a bug can hide from.
const SEEDS: u64 = 20;

#[test]
fn every_deliberate_bug_is_caught_by_its_check() {
    for &bug in Bug::VARIANTS {
        let check = match bug {
            Bug::FunctionDiffers | Bug::LookupOutside => Check::Agreement,
            Bug::UniqueUnchecked => Check::Unique,
            Bug::GuardOutside => Check::Guard,
            Bug::GuardTooWide => Check::GuardAlone,
            Bug::ResumedByCount => Check::Pages,
            Bug::PagesOutside => Check::OneMoment,
            Bug::NoTurns => Check::Turns,
            Bug::NoSnapshot => Check::Readers,
        };
        let catches = |seed| match explore(seed, Some(bug)) {
            Err(Failure::Violations(found)) => found.contains_key(&check),
            _ => false,
        };
        assert!((0..SEEDS).any(catches), "{bug:?} escapes");
    }
}
