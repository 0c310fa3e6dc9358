//! An exhaustive model of seal, fill and rebuild, on a chain of two units with a spare.
//!
//! Each request to a unit is one atomic step. A reply that is lost is a caller that stops, or
//! retries in a later epoch. A unit that fails is one that no controller hears from, and it goes
//! on serving whoever can still reach it. Trims and damage are left to the simulations.

mod client;
mod cluster;
mod controller;
mod model;

use stateright::{Checker, HasDiscoveries, Model};

use self::controller::Bug;
use self::model::{APPENDS_ARE_KEPT, READS_ARE_FINAL, Scope};

/// Races: all that can happen around one reconfiguration.
const FAILOVER: Scope = Scope { writers: 2, controllers: 2, reconfigurations: 1, bug: None };
/// A unit is evicted, and then it rejoins or the spare takes its place.
const REBUILD: Scope = Scope { writers: 1, controllers: 1, reconfigurations: 2, bug: None };

fn holds(scope: Scope) {
    let checker = scope.checker().spawn_dfs().join();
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
fn eviction_and_rebuild_keep_the_guarantees() {
    holds(REBUILD);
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
    is_caught(REBUILD, Bug::NoDiscard, READS_ARE_FINAL);
}
