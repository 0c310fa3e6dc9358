//! The axes, sizes and workloads that several experiments have in common.

use crate::Load;
use crate::html::{Axis, AxisUnit};
use crate::paper::runner::Runner;
use crate::workload::objects::register::RegisterWorkload;
use crate::workload::objects::tx::{Distribution, Protocol, TxMix, TxWorkload};
use crate::workload::objects::{PackingFlags, ValueFlags};

pub(super) const CLIENTS: Axis = Axis::linear("clients", AxisUnit::Count);
pub(super) const COMMITS: Axis = Axis::linear("commits a second", AxisUnit::Count);
pub(super) const GOODPUT: Axis = Axis::linear("goodput", AxisUnit::Share);

/// Four commits of these fit in an entry with room to spare.
pub(super) const VALUES: ValueFlags = ValueFlags { size: 100 };
/// Keys in each map of Figure 10.
pub(super) const KEYS: u64 = 100_000;
/// Transactions in flight at a client: enough to fill its link.
pub(super) const WINDOW: usize = 64;
/// Writes that a paced writer makes at once, so that they fill one entry.
pub(super) const BURST: usize = 4;

/// The shares of Figure 10's horizontal axes.
pub(super) fn shares(runner: &Runner) -> Vec<f64> {
    runner.axis(&[0.0, 0.01, 0.16, 1.0], &[0.0, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.0])
}

/// Calls to the register of Figure 8.
pub(super) fn accesses(read_share: f64) -> RegisterWorkload {
    RegisterWorkload { objects: 1, read_share, values: VALUES, packing: PackingFlags::PAPER }
}

/// Uniform transactions, each within its own view's map.
pub(super) fn local(keys: u64, partitions: usize) -> TxMix {
    let (distribution, values) = (Distribution::Uniform, VALUES);
    TxMix { keys, distribution, values, partitions, cross: 0.0, remote_reads: false, common: 0.0 }
}

/// The paper's transactions. Conflicts are the same on maps that start empty.
pub(super) fn transactions(mix: TxMix) -> TxWorkload {
    TxWorkload { mix, empty: true, protocol: Protocol::Tango, packing: PackingFlags::PAPER }
}

/// Clients that each make `rate` calls a second at full speed, and never wait for room to.
pub(super) fn paced(runner: &Runner, clients: usize, rate: f64) -> Load {
    let rate = rate / runner.scale();
    let in_flight = (rate * runner.timing().duration.as_secs_f64()) as usize;
    Load { rate: Some(rate * clients as f64), ..Load::closed(clients, in_flight.clamp(16, 4096)) }
}
