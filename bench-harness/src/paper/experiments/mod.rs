//! Each experiment, and what several have in common.

mod bookkeeper;
mod common_map;
mod cross_partition;
mod dead_client;
mod failures;
mod holes;
mod one_map;
mod one_view;
mod partitions;
mod readers;
mod rebuild;
mod sequencer;
mod skew;
mod two_views;
mod zookeeper;

use super::Experiment;
use super::lab::{Lab, VALUE_SIZE};
use crate::Load;
use crate::html::{Axis, Unit};
use crate::workload::objects::{Packing, register};

pub(super) const ALL: &[Experiment] = &[
    sequencer::EXPERIMENT,
    one_view::EXPERIMENT,
    two_views::EXPERIMENT,
    readers::EXPERIMENT,
    one_map::EXPERIMENT,
    partitions::EXPERIMENT,
    cross_partition::EXPERIMENT,
    common_map::EXPERIMENT,
    zookeeper::EXPERIMENT,
    bookkeeper::EXPERIMENT,
    failures::EXPERIMENT,
    holes::EXPERIMENT,
    rebuild::EXPERIMENT,
    skew::EXPERIMENT,
    dead_client::EXPERIMENT,
];

const CLIENTS: Axis = Axis::linear("clients", Unit::Count);
const COMMITS: Axis = Axis::linear("commits a second", Unit::Count);
const GOODPUT: Axis = Axis::linear("goodput", Unit::Share);

/// Keys in each map of Figure 10.
const KEYS: u64 = 100_000;
/// Transactions in flight at a client: enough to fill its link.
const WINDOW: usize = 64;
/// Writes that a paced writer makes at once, so that they fill one entry.
const BURST: usize = 4;

/// The shares of Figure 10's horizontal axes.
fn shares(lab: &Lab) -> impl Iterator<Item = f64> + use<> {
    lab.axis(&[0.0, 0.01, 0.16, 1.0], &[0.0, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.0])
}

/// Calls to the register of Figure 8.
fn accesses(lab: &Lab, load: Load, read_share: f64) -> register::Plan {
    register::Plan {
        load,
        timing: lab.timing(),
        size: VALUE_SIZE,
        objects: 1,
        read_share,
        packing: Packing::PAPER,
    }
}

/// Clients that each make `rate` calls a second at full speed, and never wait for room to.
fn paced(lab: &Lab, clients: usize, rate: f64) -> Load {
    let rate = rate / lab.scale();
    let in_flight = (rate * lab.timing().duration.as_secs_f64()) as usize;
    Load { rate: Some(rate * clients as f64), ..Load::closed(clients, in_flight.clamp(16, 4096)) }
}
