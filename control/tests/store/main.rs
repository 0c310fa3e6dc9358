//! The layout stores: one suite that both must pass, and the failures particular to each.

mod conformance;
mod directory;
mod etcd;
mod etcd_cluster;

use milonga_protocol::wire::{ClusterId, Epoch, Layout, Offset, UnitId};

const NAME: &str = "test";

/// A valid layout. Rivals for one epoch differ in their `base`.
fn layout(epoch: u64, base: u64) -> Layout {
    let (unit, node) = (UnitId::from_bytes([1; 16]), "127.0.0.1:7401".parse().unwrap());
    Layout {
        epoch: Epoch(epoch),
        base: Offset(base),
        ..Layout::of_one(ClusterId::named(NAME), unit, node)
    }
}
