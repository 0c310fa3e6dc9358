use std::fmt::Debug;

use bytes::{Bytes, BytesMut};
use milonga_protocol::wire::frame::{self, CallId, FrameError, Message};
use milonga_protocol::wire::limits::{MAX_BODY, MAX_FRAME, MAX_MESSAGE, MAX_STREAMS, PAGE};
use milonga_protocol::wire::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::entries::longest_backpointers;
use crate::strategies::{number, reply, request, seeded};

pub(crate) fn encoded(id: CallId, message: &impl Message) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame::encode(id, message, &mut bytes);
    bytes
}

fn framed(contents: &[u8]) -> BytesMut {
    [&(contents.len() as u32).to_le_bytes(), contents].concat()[..].into()
}

fn survives_chunks<M: Message + PartialEq + Debug>(calls: &[(CallId, M)], chunk: usize) {
    let bytes: Vec<u8> = calls.iter().flat_map(|(id, message)| encoded(*id, message)).collect();
    let (mut input, mut decoded) = (BytesMut::new(), Vec::new());
    for chunk in bytes.chunks(chunk) {
        input.extend_from_slice(chunk);
        decoded.extend(std::iter::from_fn(|| frame::decode::<M>(&mut input).unwrap()));
    }
    assert!(decoded == calls, "{decoded:.200?} is not {calls:.200?}");
    assert!(input.is_empty());
}

/// A whole frame is refused or consumed; it is never waited for.
fn is_decided<M: Message>(contents: &[u8]) -> bool {
    let mut input = framed(contents);
    frame::decode::<M>(&mut input).map_or(true, |call| call.is_some() && input.is_empty())
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn requests_survive_any_chunking(
        calls in vec((number(), request()), 1..4),
        chunk in 1..99usize,
    ) {
        survives_chunks(&calls, chunk);
    }

    #[test]
    fn replies_survive_any_chunking(calls in vec((number(), reply()), 1..4), chunk in 1..99usize) {
        survives_chunks(&calls, chunk);
    }

    #[test]
    fn part_of_a_frame_is_left_alone(request in request(), cut: Index) {
        let bytes = encoded(1, &request);
        let part = &bytes[..cut.index(bytes.len())];
        let mut input = BytesMut::from(part);
        prop_assert_eq!(frame::decode::<Request>(&mut input), Ok(None));
        prop_assert_eq!(&input[..], part);
    }

    #[test]
    fn a_message_cut_short_by_its_frame_is_malformed(request in request(), cut: Index) {
        let bytes = encoded(1, &request);
        let message = &bytes[4..bytes.len() - request.entry().map_or(0, |entry| entry.body.len())];
        let decoded = frame::decode::<Request>(&mut framed(&message[..cut.index(message.len())]));
        prop_assert!(matches!(decoded, Err(FrameError::Malformed(_))));
    }

    /// Mostly small bytes, which are the tags and lengths that lead deep into a message.
    #[test]
    fn arbitrary_bytes_never_panic(
        bytes in vec(prop_oneof![3 => 0..17u8, 1 => any::<u8>()], 0..99),
    ) {
        prop_assert!(is_decided::<Request>(&bytes) && is_decided::<Reply>(&bytes));
    }

    #[test]
    fn damaged_messages_never_panic(
        request in request(),
        reply in reply(),
        damage in vec(any::<(Index, u8)>(), 1..4),
    ) {
        for mut bytes in [encoded(1, &request), encoded(1, &reply)] {
            let contents = &mut bytes[4..];
            damage.iter().for_each(|(at, byte)| *at.get_mut(contents) = *byte);
            prop_assert!(is_decided::<Request>(contents) && is_decided::<Reply>(contents));
        }
    }
}

#[test]
fn an_oversized_frame_is_refused_from_its_length_alone() {
    let decode = |length: usize| {
        frame::decode::<Request>(&mut BytesMut::from(&(length as u32).to_le_bytes()[..]))
    };
    assert_eq!(decode(MAX_FRAME), Ok(None));
    assert_eq!(decode(MAX_FRAME + 1), Err(FrameError::TooLarge(MAX_FRAME + 1)));
}

#[test]
fn only_an_entry_can_make_a_frame_large() {
    let streams = vec![StreamId::named("s"); MAX_MESSAGE / 16].into();
    let bytes = encoded(1, &Request::Tokens { epoch: EpochId::default(), count: 1, streams });
    let decoded = frame::decode::<Request>(&mut bytes[..].into());
    assert!(matches!(decoded, Err(FrameError::Malformed(_))));
}

#[test]
fn bytes_after_a_message_are_refused() {
    let contents = [&encoded(1, &Request::Status)[4..], &[0]].concat();
    assert_eq!(frame::decode::<Request>(&mut framed(&contents)), Err(FrameError::Trailing));
}

#[test]
fn the_largest_messages_fit_their_frames() {
    let (offset, epoch) = (Offset(u64::MAX), Epoch(u64::MAX));
    let (stamp, body) = (Stamp::Data(epoch), Bytes::from(vec![7; MAX_BODY]));
    let entry = Entry { stamp, linked: true, checksum: u32::MAX, body };
    let op = UnitOp::Write { offset, mode: WriteMode::Repair, entry: entry.clone() };
    let write = Request::Unit { unit: UnitId::from_bytes([1; 16]), epoch, op };
    survives_chunks(&[(CallId::MAX, write)], usize::MAX);

    let entries = vec![(offset, stamp); PAGE];
    let replies = [
        Reply::Entry(entry),
        Reply::Granted { first: offset, backpointers: vec![longest_backpointers(); MAX_STREAMS] },
        Reply::Listing(Listing { entries, end: offset, trimmed: offset }),
        Reply::Marks(Marks { log: offset, streams: vec![(StreamId::named("s"), offset); PAGE] }),
    ];
    survives_chunks(&replies.map(|reply| (CallId::MAX, reply)), usize::MAX);
}
