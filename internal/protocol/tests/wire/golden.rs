//! Bytes that deployed builds and stored entries depend on. They were worked out apart from the
//! code, and a change to any of them is a new version of the protocol.

use std::fmt::Debug;

use milonga_protocol::wire::frame::{self, Message};
use milonga_protocol::wire::handshake::{ConnectionRole, Greeting};
use milonga_protocol::wire::*;

use crate::frames::encoded;
use crate::strategies::batch_of;

const STREAM: StreamId = StreamId::from_bytes([0xaa; 16]);
const TIME: Timestamp = Timestamp(1_000_000);

fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<_> = text.chars().filter_map(|digit| digit.to_digit(16)).collect();
    digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect()
}

fn assert_frame<M: Message + PartialEq + Debug>(message: M, text: &str) {
    assert_eq!(encoded(7, &message), hex(text));
    assert_eq!(frame::decode(&mut hex(text)[..].into()), Ok(Some((7, message))));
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
            count: 3,
            streams: vec![(STREAM, 2)],
            load: Load { class: Class::Frees, bytes: 5 },
        },
        "1d000000 07 04 02 cccccccc 03 01 10aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa 02 01 05",
    );
    let previous = vec![None, Some(Offset(299))];
    assert_frame(
        Reply::Granted(Tokens { first: Offset(300), time: TIME, previous }),
        "0c000000 07 05 ac02 c0843d 02 00 01ab02",
    );
}

#[test]
fn a_write_and_its_answers() {
    let (first, epoch) = (Offset(300), Epoch(2));
    let header =
        PartHeader { stamp: Stamp::Data(epoch), form: Form::Timed(TIME), whole: Some((first, 2)) };
    let entry = |offset, payload: &'static str| {
        (offset, header, Entry::data(offset, epoch, TIME, &[STREAM], payload.into()))
    };
    let op = UnitOp::Write(Write {
        more_body: None,
        mode: WriteMode::Relay,
        batch: batch_of(&[entry(first, "hi"), entry(first.next(), "you")]),
        backpointers: vec![(STREAM, Offset(200))],
        says_taken: true,
    });
    assert_frame(
        Request::Unit { unit: UnitId::from_bytes([0xbb; 16]), epoch, op },
        "63000000 07 06 10bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb 02 00 01
         32 01 0102 00c0843d 01ac0202 ac02 00 0101 aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
         0200 02000000 36d4eddd 05000000 85167677
         01 10aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa c801 01 6869 796f75",
    );
    assert_frame(Reply::Taken, "02000000 07 07");
    assert_frame(Reply::Held(Stamp::Data(epoch)), "04000000 07 08 0102");
    assert_frame(Reply::Refused(Refusal::WrongEpoch), "03000000 07 01 00");
}

#[test]
fn an_entry_past_the_first_four_billion() {
    let entry = Entry::data(Offset(5 << 32 | 300), Epoch(2), TIME, &[STREAM], "hi".into());
    assert_eq!(entry.checksum, 0xa09a2073);
}

#[test]
fn entries_of_format_1_verify_from_their_stored_bytes() {
    let (offset, stamp) = (Offset(300), Stamp::Data(Epoch(2)));
    for (streams, checksum, body) in [
        (&[][..], 0x33f3f258, "6869"),
        (&[STREAM], 0xb66418aa, "0100 aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa 01 ac02 00 00 6869"),
    ] {
        let entry = Entry::of_format_1(stamp, !streams.is_empty(), checksum, hex(body).into());
        assert_eq!(entry.verify(offset), Ok(()));
        assert_eq!(entry.verify(offset.next()), Err(MalformedEntry));
        assert_eq!((entry.payload(), entry.form.time()), (&b"hi"[..], None));
        assert_eq!(Vec::from_iter(entry.streams()), streams);
    }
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
