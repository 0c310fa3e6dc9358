//! An exhaustive model of the log: overlapped copies, fills, reads, crashes, doubt and rebuilds.
//!
//! Each request to a unit is one atomic step, but a writer's is taken in one step and held in a
//! later one. A request that is refused or lost is a caller that stops, or retries in a later epoch.
//! A unit that fails is one that no controller hears from, and it goes on serving whoever can still
//! reach it.
//!
//! All of it at once is too much to search, so each test has a [`Scope`]. Left to the simulations
//! are trims of streams, a drive that is an older copy of itself, damage to an index, runs of
//! several parts, and logs of several chains.

mod cluster;
mod controller;
mod doubt;
mod entry;
mod fill;
mod model;
mod properties;
mod reads;
mod scope;
mod stream;
mod unit;
mod writer;

use stateright::{Checker, HasDiscoveries, Model};

use self::properties::{
    APPENDS_ARE_KEPT, CONDITIONS_HOLD, COPIES_AGREE, ORDER_IS_KEPT, PARTS_ARE_WHOLE,
    READS_ARE_FINAL, STREAMS_ARE_WHOLE,
};
use self::scope::Append::{Conditional, OnStream, Ordered, Pair, Single};
use self::scope::Feature::{
    Damage, FullDrives, Rebuilds, Resends, RivalSeals, Strays, StreamReader, Trims,
};
use self::scope::{Bug, Scope};

/// A part of two entries, a crash and a reconfiguration, on a chain of two.
const PART: Scope = Scope {
    copies: 2,
    offsets: 2,
    appends: &[Pair],
    reconfigurations: 1,
    crashes: 1,
    features: &[],
    bug: None,
};
/// One entry, on a chain of three.
const THREE: Scope = Scope { copies: 3, offsets: 1, appends: &[Single], ..PART };
const RACE: Scope = Scope { appends: &[Single, Single], ..PART };
/// All that can happen around one reconfiguration, with no crash.
const FAILOVER: Scope = Scope { crashes: 0, features: &[RivalSeals, Strays, Rebuilds], ..RACE };
/// A unit is evicted, and then it rejoins or the spare takes its place.
const REBUILD: Scope = Scope {
    appends: &[Single],
    reconfigurations: 2,
    crashes: 0,
    features: &[Strays, Rebuilds],
    ..PART
};
const REBUILD_OF_THREE: Scope =
    Scope { reconfigurations: 2, features: &[Rebuilds, FullDrives], ..THREE };
const DAMAGED_PART: Scope = Scope { features: &[Damage, Resends], ..PART };
const DAMAGED_PART_ON_THREE: Scope = Scope { copies: 3, crashes: 0, ..DAMAGED_PART };
const DAMAGE_ON_THREE: Scope = Scope { features: &[Damage], ..THREE };
const PRODUCER: Scope = Scope { appends: &[Single, Ordered], ..PART };
const CONDITIONS: Scope = Scope { appends: &[Conditional, Conditional], ..PART };
const STREAM: Scope =
    Scope { appends: &[Single, OnStream], crashes: 0, features: &[StreamReader], ..PART };

fn holds(scope: Scope) {
    let checker = scope.checker().finish_when(HasDiscoveries::AnyFailures).spawn_dfs().join();
    println!("{} states", checker.unique_state_count());
    checker.assert_properties();
}

fn is_caught(scope: Scope, bug: Bug, property: &'static str) {
    let checker = Scope { bug: Some(bug), ..scope }.checker();
    let checker = checker.finish_when(HasDiscoveries::AllOf([property].into())).spawn_bfs().join();
    checker.assert_any_discovery(property);
}

#[test]
fn racing_writers_fills_and_controllers_keep_the_guarantees() {
    holds(FAILOVER);
}

#[test]
fn crashes_that_lose_what_was_taken_keep_the_guarantees() {
    holds(RACE);
    holds(Scope { copies: 3, crashes: 2, ..PART });
}

#[test]
fn eviction_and_rebuild_keep_the_guarantees() {
    holds(REBUILD);
    holds(Scope { reconfigurations: 2, features: &[Rebuilds], ..PART });
}

#[test]
fn a_chain_of_three_is_rebuilt_or_sheds_a_full_mirror() {
    holds(REBUILD_OF_THREE);
}

#[test]
fn trims_keep_the_guarantees() {
    holds(Scope { features: &[Trims], ..PART });
    holds(Scope { features: &[Trims], ..THREE });
}

#[test]
fn damage_keeps_the_guarantees() {
    holds(DAMAGED_PART);
    holds(DAMAGED_PART_ON_THREE);
    holds(DAMAGE_ON_THREE);
}

#[test]
fn an_ordered_producer_keeps_its_order() {
    holds(PRODUCER);
}

#[test]
fn only_one_conditional_append_wins() {
    holds(CONDITIONS);
}

#[test]
fn a_reader_of_a_stream_misses_nothing() {
    holds(STREAM);
}

#[test]
#[ignore = "takes a minute"]
fn larger_scopes_keep_the_guarantees() {
    holds(Scope { crashes: 1, ..DAMAGED_PART_ON_THREE });
    holds(Scope { reconfigurations: 2, features: &[Damage, Rebuilds], ..THREE });
    holds(Scope { offsets: 1, crashes: 2, ..REBUILD });
    holds(Scope {
        offsets: 3,
        appends: &[Single, OnStream, OnStream],
        reconfigurations: 0,
        ..STREAM
    });
    holds(Scope { crashes: 1, ..STREAM });
    holds(Scope { offsets: 3, appends: &[Pair, Single], ..PART });
    holds(Scope { offsets: 2, appends: &[Pair], ..REBUILD_OF_THREE });
}

#[test]
fn a_layout_that_follows_no_seal_is_caught() {
    is_caught(FAILOVER, Bug::NoSeal, APPENDS_ARE_KEPT);
    is_caught(FAILOVER, Bug::NoSeal, READS_ARE_FINAL);
}

#[test]
fn keeping_a_unit_whose_seal_was_not_counted_is_caught() {
    is_caught(FAILOVER, Bug::KeepUncounted, APPENDS_ARE_KEPT);
}

#[test]
fn rejoining_without_discarding_is_caught() {
    is_caught(REBUILD, Bug::NoDiscard, COPIES_AGREE);
}

#[test]
fn a_reconcile_that_trusts_the_last_unit_is_caught() {
    is_caught(REBUILD_OF_THREE, Bug::ReconcileTrustsLast, COPIES_AGREE);
}

#[test]
fn a_crash_that_leaves_no_doubt_is_caught() {
    is_caught(PART, Bug::NoDoubt, READS_ARE_FINAL);
}

#[test]
fn ending_a_doubt_with_no_regard_for_stamps_is_caught() {
    is_caught(DAMAGE_ON_THREE, Bug::RestoreIsBlind, COPIES_AGREE);
}

#[test]
fn a_part_that_is_half_kept_is_caught() {
    is_caught(PART, Bug::HalfRecovered, PARTS_ARE_WHOLE);
    is_caught(PART, Bug::HalfCopied, PARTS_ARE_WHOLE);
}

#[test]
fn relaying_a_part_that_was_half_taken_is_caught() {
    is_caught(DAMAGED_PART_ON_THREE, Bug::HalfTaken, READS_ARE_FINAL);
}

#[test]
fn writing_mirrors_out_of_order_is_caught() {
    is_caught(THREE, Bug::MirrorsOutOfOrder, READS_ARE_FINAL);
}

#[test]
fn a_read_that_trusts_the_last_unit_is_caught() {
    is_caught(PART, Bug::ReadTrustsLast, READS_ARE_FINAL);
}

#[test]
fn a_read_below_the_base_that_does_not_ask_for_gaps_first_is_caught() {
    is_caught(DAMAGED_PART, Bug::EntryBeforeGaps, READS_ARE_FINAL);
}

#[test]
fn an_ordered_producer_with_two_parts_in_flight_is_caught() {
    is_caught(PRODUCER, Bug::Pipelined, ORDER_IS_KEPT);
}

#[test]
fn a_condition_that_is_not_checked_is_caught() {
    is_caught(CONDITIONS, Bug::Unchecked, CONDITIONS_HOLD);
}

#[test]
fn trusting_a_backpointer_beyond_its_epoch_is_caught() {
    is_caught(STREAM, Bug::ClearBelowBase, STREAMS_ARE_WHOLE);
    is_caught(STREAM, Bug::ClaimOutlivesEpoch, STREAMS_ARE_WHOLE);
}
