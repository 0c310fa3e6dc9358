//! The runs that seeds make up for locks, queues and sessions.

use milonga_sim::leases::{Bug, Check, Failure, Kind, Milestone, explore, survey};
use strum::VariantArray;

#[test]
fn seeds_keep_the_guarantees_and_reach_every_milestone() {
    let survey = survey(0..24, None, |seed, failure| println!("seed {seed}: {failure}"));
    let failed = Vec::from_iter(survey.failures.keys());
    assert!(failed.is_empty(), "replay {failed:?} with `scripts/simulate --leases --replay SEED`");
    let missed = Vec::from_iter(
        Milestone::wanted().filter(|milestone| !survey.milestones.contains_key(milestone)),
    );
    assert_eq!(missed, [], "the seeds reached only {:?}", survey.milestones);
}

#[test]
fn a_seed_replays_exactly() {
    let run = || [24, 25].map(|seed| explore(seed, None).unwrap());
    // Another thread has other addresses and other hash keys.
    let (first, second) = (run(), std::thread::spawn(run).join().unwrap());
    assert_eq!(first, second);
    assert_ne!(first[0].cluster.trace, first[1].cluster.trace);
}

/// The seeds that a bug can hide from.
const SEEDS: u64 = 40;

fn catchers(bug: Bug) -> Vec<Check> {
    match bug {
        Bug::HolderClockStops => Kind::ALL.map(Check::OneHolder).into(),
        Bug::ObserverHurries => Kind::ALL.map(Check::NoEarlyExpiry).into(),
        Bug::TokenKept => vec![Check::Fencing],
        Bug::GroupDropped => vec![Check::Order],
        Bug::GuardLeaked => vec![Check::Liveness],
    }
}

#[test]
fn every_deliberate_bug_is_caught_by_its_checks() {
    for &bug in Bug::VARIANTS {
        let (mut silent, mut seeds) = (catchers(bug), 0..SEEDS);
        while !silent.is_empty()
            && let Some(seed) = seeds.next()
        {
            if let Err(Failure::Violations(found)) = explore(seed, Some(bug)) {
                silent.retain(|check| !found.contains_key(check));
            }
        }
        assert_eq!(silent, [], "with {bug:?}");
    }
}
