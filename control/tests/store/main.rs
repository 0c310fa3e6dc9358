//! The layout stores: one suite that both must pass, and the failures particular to each.

mod conformance;
mod directory;
mod etcd;
mod etcd_cluster;

use milonga_wire::{Chain, ClusterId, Epoch, Extent, Layout, Member, MemberState, Offset, UnitId};

const NAME: &str = "test";

/// A valid layout. Rivals for one epoch differ in their `base`.
fn layout(epoch: u64, base: u64) -> Layout {
    let id = UnitId::from_bytes([1; 16]);
    let member = Member {
        id,
        node: "127.0.0.1:7401".parse().unwrap(),
        rack: String::new(),
        path: "drive".into(),
        spare: false,
        draining: false,
        state: MemberState::Current,
    };
    Layout {
        format: milonga_wire::FORMAT,
        why: String::new(),
        cluster: ClusterId::named(NAME),
        origin: UnitId::from_bytes([0; 16]),
        epoch: Epoch(epoch),
        base: Offset(base),
        sequencer: None,
        sequencers: Vec::new(),
        copies: 1,
        min_copies: 1,
        halt: None,
        losses: 0,
        write_offs: Vec::new(),
        members: vec![member],
        extents: vec![Extent { start: Offset(0), stripe: 1, chains: vec![Chain::new(vec![id])] }],
    }
}
