use std::fmt::Debug;

use bytes::{Bytes, BytesMut};
use milonga_protocol::wire::frame::{self, CallId, FrameError, Message};
use milonga_protocol::wire::limits::*;
use milonga_protocol::wire::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::strategies::{noise, number, reply, request, seeded};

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
        let message = &bytes[4..bytes.len() - request.body().map_or(0, Bytes::len)];
        let decoded = frame::decode::<Request>(&mut framed(&message[..cut.index(message.len())]));
        prop_assert!(matches!(decoded, Err(FrameError::Malformed(_))));
    }

    #[test]
    fn arbitrary_bytes_never_panic(bytes in noise()) {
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
    let streams = vec![(StreamId::named("s"), 0); MAX_MESSAGE / 16];
    let bytes = encoded(
        1,
        &Request::Tokens { epoch: EpochId::default(), count: 1, streams, load: Default::default() },
    );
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
    let (time, stream) = (Timestamp(u64::MAX), StreamId::named("s"));
    let batch = |table_len| Batch { table: vec![7; table_len], body: body.clone() };
    let backpointers = vec![(stream, offset); MAX_RUN_STREAMS];
    let write = Write { backpointers, ..Write::new(WriteMode::Repair, batch(MAX_PART_TABLE)) };
    let streams = vec![(stream, MAX_TOKENS - 1); MAX_RUN_STREAMS];
    let requests = [
        Request::Unit { unit: UnitId::from_bytes([1; 16]), epoch, op: UnitOp::Write(write) },
        Request::Tokens {
            epoch: EpochId { epoch, origin: [1; 4] },
            count: MAX_TOKENS,
            streams,
            load: Load { class: Class::Checkpoint, bytes: u32::MAX },
        },
    ];
    survives_chunks(&requests.map(|request| (CallId::MAX, request)), usize::MAX);

    let (entries, ranges) = (vec![(offset, stamp); PAGE], |count| vec![offset..offset; count]);
    let [gaps, omitted, clear] = [MAX_RANGES; 3].map(ranges);
    let (batch, [unsure_below, end, trimmed, forgotten]) = (batch(MAX_PAGE_TABLE), [offset; 4]);
    let (form, streams) = (Form::Timed(time), vec![[7; 16]; MAX_STREAMS]);
    let previous = vec![Some(offset); MAX_RUN_STREAMS];
    let usage = Usage { entries: u64::MAX, bytes: u64::MAX, first: offset, last: offset };
    let replies = [
        Reply::Entry(Entry { stamp, form, streams, checksum: u32::MAX, body }),
        Reply::Page(Box::new(Page {
            batch,
            gaps,
            unsure_below,
            omitted,
            clear,
            end,
            trimmed,
            forgotten,
        })),
        Reply::Granted(Tokens { first: offset, time, previous }),
        Reply::Gaps(Gaps { ranges: ranges(PAGE), end }),
        Reply::FillRequests(ranges(PAGE)),
        Reply::Listing(Listing { entries, end, trimmed, forgotten }),
        Reply::Marks(Marks { log: offset, forgotten, streams: vec![(stream, offset); PAGE] }),
        Reply::Usage(UsagePage { streams: vec![(stream, usage); PAGE], is_damaged: true }),
        Reply::Names(vec![(stream, "n".repeat(MAX_NAME)); MAX_NAMES]),
    ];
    survives_chunks(&replies.map(|reply| (CallId::MAX, reply)), usize::MAX);
}
