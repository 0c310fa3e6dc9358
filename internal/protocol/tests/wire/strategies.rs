//! Generators of messages and their parts.

use std::ops::Range;
use std::time::Duration;

use milonga_protocol::wire::limits::BACKPOINTERS;
use milonga_protocol::wire::*;
use proptest::collection::{btree_set, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::layouts::layout;

/// The same cases on every run, so that a failure needs no file to be found again.
pub(crate) fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(0x6d69_6c6f_6e67_6121);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// Numbers of every length, where a uniform choice would give only the longest.
pub(crate) fn number() -> impl Strategy<Value = u64> {
    (any::<u64>(), 0..64).prop_map(|(number, shift)| number >> shift)
}

fn offset() -> impl Strategy<Value = Offset> {
    number().prop_map(Offset)
}

fn epoch() -> impl Strategy<Value = Epoch> {
    number().prop_map(Epoch)
}

fn range() -> impl Strategy<Value = Range<Offset>> {
    (offset(), offset()).prop_map(|(start, end)| start..end)
}

fn wait() -> impl Strategy<Value = Wait> {
    number().prop_map(|micros| Duration::from_micros(micros).into())
}

fn stream() -> impl Strategy<Value = StreamId> {
    any::<[u8; 16]>().prop_map(StreamId::from_bytes)
}

/// Backpointers at any distances below `offset`, which must be above zero.
fn backpointers(offset: Offset) -> impl Strategy<Value = Backpointers> {
    let earlier = number().prop_map(move |distance| offset.0 - 1 - distance % offset.0);
    vec(earlier, 0..=BACKPOINTERS).prop_map(|mut offsets| {
        offsets.sort_unstable();
        offsets.dedup();
        let mut backpointers = Backpointers::default();
        offsets.into_iter().for_each(|offset| backpointers.push(Offset(offset)));
        backpointers
    })
}

/// An offset, and links that an entry there could have.
pub(crate) fn links(max_streams: usize) -> impl Strategy<Value = (Offset, Links)> {
    (number(), btree_set(stream(), 0..=max_streams)).prop_flat_map(|(number, streams)| {
        let offset = Offset(1 + (number >> 2) % (Offset::END.0 - 1));
        vec(backpointers(offset), streams.len())
            .prop_map(move |pointers| (offset, streams.iter().copied().zip(pointers).collect()))
    })
}

fn entry() -> impl Strategy<Value = Entry> {
    let data = (links(3), epoch(), vec(any::<u8>(), 0..100)).prop_map(
        |((offset, links), epoch, payload)| Entry::data(offset, epoch, &links, payload.into()),
    );
    prop_oneof![1 => offset().prop_map(Entry::junk), 4 => data]
}

fn epoch_id() -> impl Strategy<Value = EpochId> {
    (epoch(), any::<[u8; 4]>()).prop_map(|(epoch, origin)| EpochId { epoch, origin })
}

fn report() -> impl Strategy<Value = Report> {
    let address = || any::<u16>().prop_map(|port| format!("node-1:{port}").parse().unwrap());
    (address(), vec(address(), 0..3)).prop_map(|(controller, suspects)| Report {
        able: suspects.is_empty(),
        suspects,
        ..Report::new(controller)
    })
}

fn unit_op() -> impl Strategy<Value = UnitOp> {
    let mode = prop_oneof![Just(WriteMode::Propose), Just(WriteMode::Relay)];
    prop_oneof![
        4 => (offset(), mode, entry())
            .prop_map(|(offset, mode, entry)| UnitOp::Write { offset, mode, entry }),
        1 => (offset(), wait()).prop_map(|(offset, wait)| UnitOp::Read { offset, wait }),
        1 => (range(), option::of(stream()))
            .prop_map(|(range, stream)| UnitOp::List { range, stream }),
        1 => (option::of(stream()), offset())
            .prop_map(|(stream, below)| UnitOp::Trim { stream, below }),
        1 => vec(range(), 0..3).prop_map(UnitOp::Discard),
        1 => Just(UnitOp::Seal),
    ]
}

pub(crate) fn request() -> impl Strategy<Value = Request> {
    let unit = any::<[u8; 16]>().prop_map(UnitId::from_bytes);
    prop_oneof![
        1 => Just(Request::Status),
        1 => Just(Request::Announce(layout(&[(0, 2, 2)]).into())),
        1 => report().prop_map(Request::Gossip),
        1 => (epoch(), wait()).prop_map(|(after, wait)| Request::Layout { after, wait }),
        1 => (epoch_id(), any::<u32>(), vec(stream(), 0..4))
            .prop_map(|(epoch, count, streams)| {
                Request::Tokens { epoch, count, streams: streams.into() }
            }),
        1 => (epoch_id(), option::of(stream()), offset(), wait())
            .prop_map(|(epoch, stream, from, wait)| Request::Tail { epoch, stream, from, wait }),
        6 => (unit, epoch(), unit_op())
            .prop_map(|(unit, epoch, op)| Request::Unit { unit, epoch, op }),
    ]
}

pub(crate) fn reply() -> impl Strategy<Value = Reply> {
    let stamp = || option::of(epoch()).prop_map(|epoch| epoch.map_or(Stamp::Junk, Stamp::Data));
    prop_oneof![
        Just(Reply::Done),
        any::<String>().prop_map(Reply::invalid),
        entry().prop_map(Reply::Entry),
        stamp().prop_map(Reply::Held),
        vec((report(), number().prop_map(Duration::from_nanos)), 0..3).prop_map(Reply::Reports),
        (offset(), vec(backpointers(Offset::END), 0..4))
            .prop_map(|(first, backpointers)| Reply::Granted { first, backpointers }),
        (vec((offset(), stamp()), 0..4), offset(), offset())
            .prop_map(|(entries, end, trimmed)| Reply::Listing(Listing { entries, end, trimmed })),
    ]
}
