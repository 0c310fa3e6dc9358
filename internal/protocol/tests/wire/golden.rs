//! Bytes that deployed builds and stored entries depend on. They were worked out apart from the
//! code, and a change to any of them is a new version of the protocol.

use std::fmt::Debug;

use bytes::Bytes;
use milonga_protocol::wire::frame::{self, Message};
use milonga_protocol::wire::handshake::{ConnectionRole, Greeting};
use milonga_protocol::wire::*;

use crate::frames::encoded;

const STREAM: StreamId = StreamId::from_bytes([0xaa; 16]);

fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<_> = text.chars().filter_map(|digit| digit.to_digit(16)).collect();
    digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect()
}

fn assert_frame<M: Message + PartialEq + Debug>(message: M, text: &str) {
    assert_eq!(encoded(7, &message), hex(text));
    assert_eq!(frame::decode(&mut hex(text)[..].into()), Ok(Some((7, message))));
}

fn backpointers() -> Backpointers {
    let mut backpointers = Backpointers::default();
    backpointers.push(Offset(0));
    backpointers.push(Offset(299));
    backpointers
}

#[test]
fn greeting() {
    let cluster = Some(ClusterId::from_bytes([0xbb; 16]));
    let greeting = Greeting { role: ConnectionRole::Control, oldest: 1, newest: 258, cluster };
    let bytes = hex("6d696c6f6e6761 02 0100 0201 bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb");
    assert_eq!(greeting.encode()[..], bytes);
}

#[test]
fn tokens_and_their_grant() {
    assert_frame(
        Request::Tokens {
            epoch: EpochId { epoch: Epoch(2), origin: [0xcc; 4] },
            count: 1,
            streams: vec![STREAM].into(),
        },
        "1a000000 07 04 02 cccccccc 01 01 10aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa",
    );
    assert_frame(
        Reply::Granted { first: Offset(300), backpointers: vec![backpointers()] },
        "26000000 07 05 ac02 01 20 2c01000000000000 0100000000000000
         0000000000000000 0000000000000000",
    );
}

#[test]
fn a_write_and_its_answers() {
    let (offset, epoch) = (Offset(300), Epoch(2));
    let entry = Entry::data(offset, epoch, &[(STREAM, backpointers())], Bytes::from_static(b"hi"));
    let op = UnitOp::Write { offset, mode: WriteMode::Relay, entry };
    assert_frame(
        Request::Unit { unit: UnitId::from_bytes([0xbb; 16]), epoch, op },
        "38000000 07 06 10bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb 02 00 ac02 01 0102 01 aa1864b6
         0100 aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa 01 ac02 00 00 6869",
    );
    assert_frame(Reply::Held(Stamp::Data(epoch)), "04000000 07 07 0102");
    assert_frame(Reply::Refused(Refusal::WrongEpoch), "03000000 07 01 00");
}

#[test]
fn junk() {
    assert_eq!(Entry::junk(Offset(300)).checksum, 0xdc3c3a87);
}

#[test]
fn names() {
    assert_eq!(StreamId::named("orders").to_string(), "8fce02d7-ceb2-5318-ac89-318d63f5ca76");
    assert_eq!(ClusterId::named("main").to_string(), "b893be1e-c0d6-597f-a679-a4a377960087");
}
