//! The runs that seeds make up for a log that fills.

use milonga_sim::space::{Bug, Check, Failure, Milestone, Use, explore, survey};
use strum::VariantArray;

#[test]
fn seeds_keep_the_rule_and_reach_every_milestone() {
    let survey = survey(0..4, None, |seed, failure| println!("seed {seed}: {failure}"));
    let failed = Vec::from_iter(survey.failures.keys());
    assert!(failed.is_empty(), "replay {failed:?} with `scripts/simulate --space --replay SEED`");
    let uses = Use::VARIANTS.iter().copied().map(Milestone::LetGo);
    let wanted = uses.chain([Milestone::Death, Milestone::Expiry]);
    let missed = Vec::from_iter(wanted.filter(|it| !survey.milestones.contains_key(it)));
    assert_eq!(missed, [], "the seeds reached only {:?}", survey.milestones);
}

#[test]
fn a_seed_replays_exactly() {
    let run = || explore(4, None).unwrap();
    // Another thread has other addresses and other hash keys.
    assert_eq!(run(), std::thread::spawn(run).join().unwrap());
}

/// The seeds that a bug can hide from.
const SEEDS: u64 = 20;

#[test]
fn deliberate_bugs_are_caught_by_their_checks() {
    for &bug in Bug::VARIANTS {
        let check = match bug {
            Bug::ClassesIgnored => Check::Service,
            Bug::AgeByWallClock => Check::Retention,
            Bug::TrimOvershoots => Check::Contents,
            // Scripts catch these.
            Bug::NeedUntold | Bug::HoldUnbreakable => continue,
        };
        let catches = |seed| matches!(explore(seed, Some(bug)), Err(Failure::Violations(it)) if it.contains_key(&check));
        assert!((0..SEEDS).any(catches), "{check:?} misses {bug:?}");
    }
}
