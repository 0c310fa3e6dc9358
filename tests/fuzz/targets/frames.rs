//! A connection's bytes: as a greeting, as requests and as replies.

#![no_main]

use std::fmt::Debug;

use bytes::BytesMut;
use milonga_protocol::wire::frame::{self, Message};
use milonga_protocol::wire::handshake::Greeting;
use milonga_protocol::wire::{Layout, Offset, Reply, Request, UnitOp};

/// Whatever decodes must come back the same from its own encoding.
fn messages<M: Message + PartialEq + Debug>(bytes: &[u8], examine: impl Fn(&M)) {
    let mut input = BytesMut::from(bytes);
    while let Ok(Some((id, message))) = frame::decode::<M>(&mut input) {
        if let Some(entry) = message.entry().filter(|entry| entry.verify(Offset(9)).is_ok()) {
            let _ = (entry.streams().count(), entry.open(Offset(9)));
        }
        examine(&message);
        let mut again = Vec::new();
        frame::encode(id, &message, &mut again);
        assert_eq!(frame::decode(&mut again[..].into()), Ok(Some((id, message))));
    }
}

fn layout(layout: &Layout) {
    if layout.validate().is_ok() {
        layout.servers();
        for share in layout.shares() {
            let first = share.first_from(layout.base);
            assert!(first.is_none_or(|it| share.contains(it) && layout.share_of(it).is_some()));
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = Greeting::decode(bytes);
    for bytes in [bytes, &[&(bytes.len() as u32).to_le_bytes(), bytes].concat()] {
        messages(bytes, |request| {
            if let Request::Announce(it) | Request::Unit { op: UnitOp::Install(it), .. } = request {
                layout(it);
            }
        });
        messages(bytes, |_: &Reply| {});
    }
});
