//! Layouts, statuses and entries for this crate's unit tests.

use std::time::Duration;

use milonga_protocol::wire::{
    Address, Batch, BatchBuilder, ClusterId, Doubt, Entry, Epoch, Extent, Layout, Member, Offset,
    PartLimits, ProcessId, Status, Timestamp, UnitId, UnitStatus,
};

use crate::plan::form_chains;

/// The unit called by a letter.
pub(crate) fn unit(letter: char) -> UnitId {
    UnitId::from_bytes([letter as u8; 16])
}

pub(crate) fn address(host: char) -> Address {
    format!("{host}:1").parse().unwrap()
}

/// A first layout, with sequencers on hosts `p` and `q`. Each word is a unit on a host of its own
/// name, then its rack, then `?` if it is a spare: `"a1 b2 s3?"`.
pub(crate) fn layout(units: &str) -> Layout {
    let member = |word: &str| {
        let letter = word.chars().next().unwrap();
        Member {
            rack: word[1..2].into(),
            path: "drive".into(),
            spare: word.ends_with('?'),
            ..Member::new(unit(letter), address(letter))
        }
    };
    let members: Vec<_> = units.split(' ').map(member).collect();
    let chains = form_chains(&Vec::from_iter(members.iter().filter(|it| !it.spare)), 2, &[]);
    Layout {
        sequencers: vec![address('p'), address('q')],
        copies: 2,
        min_copies: 2,
        members,
        extents: vec![Extent { start: Offset(0), stripe: 1, chains }],
        ..Layout::of_one(ClusterId::named("test"), UnitId::from_bytes([0; 16]), address('a'))
    }
}

/// Entries at these rising offsets, each with its offset for a payload.
pub(crate) fn batch(offsets: impl IntoIterator<Item = u64>) -> Batch {
    let mut batch = BatchBuilder::default();
    for offset in offsets.into_iter().map(Offset) {
        let payload = offset.to_string().into();
        batch.push_entry(offset, &Entry::data(offset, Epoch(1), Timestamp(1), &[], payload));
    }
    batch.finish()
}

pub(crate) fn status(process: u8, units: Vec<UnitStatus>) -> Status {
    Status {
        version: "1".into(),
        process: ProcessId::from_bytes([process; 16]),
        pid: 1,
        sequencer: None,
        units,
    }
}

pub(crate) fn sound(id: UnitId) -> UnitStatus {
    UnitStatus {
        reads: 0,
        capacity_bytes: 1 << 30,
        id,
        path: "drive".into(),
        origin: None,
        epoch: Epoch(1),
        sealed: Epoch(0),
        answered_seal: Epoch(0),
        doubt: Doubt::None,
        damaged: false,
        unrepairable: false,
        failed: false,
        stalled: Duration::ZERO,
        full: false,
        free_bytes: 1 << 30,
        usable_bytes: 1 << 30,
        streams: 0,
        stream_limit: 100,
        trimmed: Offset(0),
        tail: Offset(0),
        written_bytes: 0,
        moved_bytes: 0,
        corruptions: 0,
        parts: PartLimits::WIDEST,
        scrub: Default::default(),
    }
}
