//! Every deliberate bug is caught, by a check of the history.

use std::collections::BTreeSet;

use milonga_protocol::wire::{Layout, Offset};
use milonga_sim::cluster::{
    Bug, Check, Cluster, Damage, Failure, Machine, Report, Shape, Simulation, explore,
};
use strum::VariantArray;

use crate::support::*;
use crate::{drives, holes, order, parts, rebuilding, times, tokens};

/// The seeds that a bug can hide from.
const SEEDS: u64 = 40;

/// A bug that few made-up runs meet is shown in a script.
fn run_with(bug: Bug, seed: u64) -> Result<Report, Failure> {
    let simulation = |shape| Simulation { seed, shape, bug: Some(bug) };
    match bug {
        Bug::FlushLies => simulation(Shape::mirrored(1)).run(async |it| black_out(&it).await),
        Bug::ConfirmAlwaysGranted => {
            simulation(Shape::mirrored(2)).run(async |it| tokens::ask_a_sealed_chain(&it).await)
        }
        Bug::DiscardSkipped => {
            simulation(chain_of(2)).run(async |it| rebuilding::return_with_strays(&it).await)
        }
        Bug::DoubtEndedUnchecked => {
            simulation(Shape::mirrored(1)).run(async |it| drives::damage_the_last_write(&it).await)
        }
        Bug::LoserToldItWon => {
            simulation(Shape::mirrored(1)).run(async |it| holes::lose_to_junk(&it).await)
        }
        Bug::CrashLeavesNoDoubt => simulation(chain_of(3))
            .run(async |it| parts::read_while_only_the_middle_has_a_part(&it).await),
        Bug::PartHalfKept => {
            simulation(chain_of(2)).run(async |it| parts::fill_one_entry_of_a_part(&it).await)
        }
        Bug::ReadTrustsLastUnit => simulation(chain_of(2))
            .run(async |it| parts::read_what_only_the_last_unit_holds(&it).await),
        Bug::SettledUnasked => simulation(Shape::mirrored(1))
            .run(async |it| order::settle_from_another_client(&it).await),
        Bug::WrongClockBelieved => {
            simulation(Shape::mirrored(1)).run(async |it| times::seek_through_failovers(&it).await)
        }
        _ => explore(seed, Some(bug)),
    }
}

async fn black_out(cluster: &Cluster) {
    let user = cluster.user().await;
    append_many(&user, &[], 20).await;
    cluster.power_cut(&cluster.nodes()).await;
    cluster.start(&cluster.nodes()).await;
    append_many(&user, &[], 20).await;
}

fn catchers(bug: Bug) -> &'static [Check] {
    use Check::*;
    match bug {
        Bug::FlushLies | Bug::SealDoesNotFence | Bug::ReadTrustsLastUnit => &[Entries],
        Bug::SealReportsLowTail => &[Entries, Tails, Registers],
        Bug::ConfirmAlwaysGranted => &[Tails],
        Bug::DiscardSkipped | Bug::LoserToldItWon => &[Entries, Registers],
        Bug::DoubtEndedUnchecked => &[Registers],
        Bug::RelayUnwritten => &[Copies, Registers],
        Bug::CopyUnwritten => &[Trims, Readers],
        Bug::BackpointersForgotten | Bug::CrashLeavesNoDoubt => &[Readers],
        Bug::StreamTrimSkipped => &[Trims],
        Bug::PartHalfKept => &[Parts],
        Bug::RunsMisdated | Bug::WrongClockBelieved => &[Times],
        Bug::ConditionUnchecked | Bug::ConditionMisread => &[Conditions],
        Bug::ProducerUnordered => &[Producers],
        Bug::SettledUnasked => &[Settlements],
        Bug::SeekOvershoots => &[Seeks],
    }
}

#[test]
fn every_deliberate_bug_is_caught_by_its_checks() {
    let mut escapes = Vec::new();
    for &bug in Bug::VARIANTS {
        let mut silent = BTreeSet::from_iter(catchers(bug));
        let is_caught = (0..SEEDS).any(|seed| {
            if let Err(Failure::Violations(found)) = run_with(bug, seed) {
                silent.retain(|check| !found.contains_key(check));
            }
            silent.is_empty()
        });
        escapes.extend((!is_caught).then_some((bug, silent)));
    }
    assert_eq!(escapes, []);
}

fn is_caught_by(check: Check, script: impl AsyncFnOnce(Cluster) + 'static) -> bool {
    let result = Simulation { seed: 0, shape: Shape::mirrored(1), bug: None }.run(script);
    matches!(result, Err(Failure::Violations(found)) if found.contains_key(&check))
}

#[test]
fn a_base_that_falls_is_caught() {
    assert!(is_caught_by(Check::Bases, async |cluster| {
        cluster.user().await.append(&[]).await.unwrap();
        let last = fail_over(&cluster).await;
        let next = Layout { epoch: last.epoch.next(), base: Offset(0), ..Layout::clone(&last) };
        cluster.store().seen_from(Machine::Operator).propose(&next).await.unwrap();
    }));
}

#[test]
fn an_entry_with_no_intact_copy_is_caught() {
    assert!(is_caught_by(Check::Errors, async |cluster| {
        let user = cluster.user().await;
        let offset = user.append(&[]).await.unwrap();
        assert!(cluster.nodes().into_iter().all(|node| cluster.damage(node, offset, Damage::Body)));
        user.read(offset).await.unwrap_err();
    }));
}
