//! The runs that seeds make up.

use milonga_sim::objects::{Bug, Check, Failure, Milestone, explore, survey};
use strum::VariantArray;

#[test]
fn sixty_seeds_keep_the_guarantees_and_reach_every_milestone() {
    let survey = survey(0..60, None, |seed, failure| println!("seed {seed}: {failure}"));
    let failed = Vec::from_iter(survey.failures.keys());
    assert!(failed.is_empty(), "replay {failed:?} with `scripts/simulate --objects --replay SEED`");
    let is_missed =
        |milestone: &Milestone| survey.milestones.get(milestone).is_none_or(|count| *count == 0);
    let missed = Vec::from_iter(Milestone::wanted().filter(is_missed));
    assert_eq!(missed, [], "the seeds reached only {:?}", survey.milestones);
}

#[test]
fn a_seed_replays_exactly() {
    let run = || Vec::from_iter((60..64).map(|seed| explore(seed, None).unwrap()));
    // Another thread has other addresses and other hash keys.
    let (first, second) = (run(), std::thread::spawn(run).join().unwrap());
    assert_eq!(first, second);
    assert!(first.array_windows().all(|[one, next]| one.cluster.trace != next.cluster.trace));
}

/// The seeds that a bug can hide from.
const SEEDS: u64 = 80;

fn catchers(bug: Bug) -> &'static [Check] {
    use Check::*;
    match bug {
        Bug::WritesUndeclared => &[Serializable, Snapshots, Linearizable],
        Bug::RangesUndeclared => &[Serializable],
        Bug::WritesOverdeclared => &[Aborts],
        Bug::ReadsOutside => &[Serializable, Snapshots],
        Bug::StaleReads => &[Linearizable, Snapshots],
        Bug::UpdatesRepeated | Bug::UnknownCalledNotDone => &[Outcomes],
        Bug::CheckpointDropsRow => &[Views],
        Bug::PastTooEarly => &[Past],
        Bug::SubscribesLate => &[Subscriptions],
        Bug::SnapshotUnforked | Bug::RetriesUnforked => &[Readers],
        Bug::SnapshotsApart | Bug::SnapshotStale => &[Snapshots],
        Bug::FeedResumesAtOffset | Bug::FeedSkipsForgotten | Bug::FeedSplitsCommits => &[Feeds],
        Bug::SettledUnasked | Bug::SettledByEntry => &[Settlements],
        Bug::OrderUnasked => &[Writers],
        Bug::LogTrimmed => &[Errors],
        Bug::WaitsForEver => &[Liveness],
    }
}

/// The checks that none of the seeds makes fail.
fn silent(bug: Bug, checks: &[Check], mut seeds: impl Iterator<Item = u64>) -> Vec<Check> {
    let mut silent = checks.to_vec();
    while !silent.is_empty()
        && let Some(seed) = seeds.next()
    {
        if let Err(Failure::Violations(found)) = explore(seed, Some(bug)) {
            silent.retain(|check| !found.contains_key(check));
        }
    }
    silent
}

#[test]
fn every_deliberate_bug_is_caught_by_its_checks() {
    // The odd ones have no journal, or are crowded and slow.
    let journalled = || (0..SEEDS).step_by(2);
    let mut escapes = Vec::from_iter(
        Bug::VARIANTS.iter().map(|&bug| (bug, silent(bug, catchers(bug), journalled()))),
    );
    escapes.retain(|(_, silent)| !silent.is_empty());
    assert_eq!(escapes, []);
}

#[test]
fn the_search_for_a_serial_order_fails_when_reads_are_not_validated() {
    assert_eq!(silent(Bug::ReadsOutside, &[Check::Serializable], (3..SEEDS).step_by(4)), []);
}
