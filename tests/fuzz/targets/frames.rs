//! A connection's bytes: as a greeting, as requests and as replies.

#![no_main]

use std::fmt::Debug;

use bytes::BytesMut;
use milonga_protocol::wire::frame::{self, Message};
use milonga_protocol::wire::handshake::Greeting;
use milonga_protocol::wire::{Batch, Layout, Offset, PartLimits, Reply, Request, UnitOp};

/// Whatever decodes must come back the same from its own encoding.
fn messages<M: Message + PartialEq + Debug>(bytes: &[u8], examine: impl Fn(&M)) {
    let mut input = BytesMut::from(bytes);
    while let Ok(Some((id, message))) = frame::decode::<M>(&mut input) {
        examine(&message);
        let mut again = Vec::new();
        frame::encode(id, &message, &mut again);
        assert_eq!(frame::decode(&mut again[..].into()), Ok(Some((id, message))));
    }
}

/// What is cut from any batch is well formed, and from a well formed one has all of its entries.
fn batch(batch: &Batch) {
    let (entries, damaged) = (Vec::from_iter(batch.entries()), Vec::from_iter(batch.damaged()));
    let writes = batch.writes(
        &(Offset(0)..Offset::END),
        PartLimits { block: 4, bytes: 200, ..PartLimits::WIDEST },
    );
    let intact = batch.filter(|offset| !damaged.contains(&offset));
    assert!(writes.iter().chain([&intact]).all(Batch::is_well_formed));
    if batch.is_well_formed() {
        assert!(writes.iter().flat_map(Batch::entries).eq(entries.iter().cloned()));
        let verifying = entries.into_iter().filter(|(offset, it)| it.verify(*offset).is_ok());
        assert!(intact.entries().eq(verifying));
    }
}

fn layout(layout: &Layout) {
    if layout.validate().is_ok() {
        layout.servers();
        for share in layout.shares() {
            let first = share.first_from(layout.base);
            assert!(first.is_none_or(|it| share.contains(it) && layout.share_of(it).is_some()));
            for range in share.within(layout.start()..layout.base).take(3) {
                assert!(share.contains(range.start) && share.contains(Offset(range.end.0 - 1)));
            }
        }
        assert!(layout.parts.part_from(layout.base).contains(&layout.base));
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = Greeting::decode(bytes);
    for bytes in [bytes, &[&(bytes.len() as u32).to_le_bytes(), bytes].concat()] {
        messages(bytes, |request| match request {
            Request::Announce(it) | Request::Unit { op: UnitOp::Install(it), .. } => layout(it),
            Request::Unit { op: UnitOp::Write(write), .. } => batch(&write.batch),
            _ => {}
        });
        messages(bytes, |reply| match reply {
            Reply::Entry(entry) if entry.verify(Offset(9)).is_ok() => {
                assert!(entry.body.ends_with(entry.payload()));
                batch(&Batch::of(Offset(9), entry));
            }
            Reply::Page(page) => batch(&page.batch),
            _ => {}
        });
    }
    // Without a frame around it, far more inputs are batches.
    if let Some((table, body)) =
        bytes.split_first().and_then(|(len, it)| it.split_at_checked((*len).into()))
    {
        batch(&Batch { table: table.into(), body: body.to_vec().into() });
    }
});
