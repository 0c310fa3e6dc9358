//! Generators of messages and their parts.

use std::ops::Range;
use std::time::Duration;

use milonga_protocol::wire::*;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::entries::linked;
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

pub(crate) fn offset() -> impl Strategy<Value = Offset> {
    number().prop_map(Offset)
}

pub(crate) fn epoch() -> impl Strategy<Value = Epoch> {
    number().prop_map(Epoch)
}

fn range() -> impl Strategy<Value = Range<Offset>> {
    (offset(), offset()).prop_map(|(start, end)| start..end)
}

fn wait() -> impl Strategy<Value = Wait> {
    number().prop_map(|micros| Duration::from_micros(micros).into())
}

pub(crate) fn stream() -> impl Strategy<Value = StreamId> {
    any::<[u8; 16]>().prop_map(StreamId::from_bytes)
}

pub(crate) fn time() -> impl Strategy<Value = Timestamp> {
    number().prop_map(Timestamp)
}

/// Mostly small bytes, which are the tags and lengths that lead deep into a parser.
pub(crate) fn noise() -> impl Strategy<Value = Vec<u8>> {
    vec(prop_oneof![2 => 0..2u8, 3 => 0..17u8, 1 => any::<u8>()], 0..99)
}

/// An entry with its offset and the header of its part. A list of these is the model of a batch.
pub(crate) type Placed = (Offset, PartHeader, Entry);

/// Entries of every form in rising order, of which neighbours often have much in common.
pub(crate) fn placed() -> impl Strategy<Value = Vec<Placed>> {
    let entries = vec((prop_oneof![4 => Just(1), 1 => 0..4u8], vec(any::<u8>(), 0..40)), 1..9);
    let gap = prop_oneof![4 => Just(0), 2 => 1..4usize, 1 => 1..1usize << 40];
    (number(), vec((gap, 0..8u64, 1..3u64, entries), 1..6)).prop_map(|(start, parts)| {
        let (mut placed, mut offset) = (Vec::new(), Offset(start >> 3));
        for (gap, kind, epoch, entries) in parts {
            offset = offset.plus(gap);
            let (epoch, whole) =
                (Epoch(epoch), (kind >= 5).then_some((offset, entries.len() as u16)));
            for (mask, payload) in entries {
                let streams = (0..2).filter(|bit| mask >> bit & 1 == 1);
                let streams = Vec::from_iter(streams.map(|bit| StreamId::from_bytes([bit; 16])));
                let entry = match kind {
                    0 => Entry::junk(offset),
                    1 => linked(offset, epoch, 1, &[&[mask; 16][..], &[0; 4], &payload].concat()),
                    _ => Entry::data(offset, epoch, Timestamp(kind % 2), &streams, payload.into()),
                };
                placed.push((
                    offset,
                    PartHeader { stamp: entry.stamp, form: entry.form, whole },
                    entry,
                ));
                offset = offset.next();
            }
        }
        placed
    })
}

/// Entries, and a range whose ends are at or near two of them.
pub(crate) fn placed_and_range() -> impl Strategy<Value = (Vec<Placed>, Range<Offset>)> {
    (placed(), any::<[Index; 2]>(), [0..3u64, 0..3u64]).prop_map(|(placed, at, nudges)| {
        let mut ends = at.map(|at| at.get(&placed).0);
        ends.sort_unstable();
        let [start, end] = [0, 1].map(|end| Offset((ends[end].0 + nudges[end]).saturating_sub(1)));
        (placed, start..end)
    })
}

pub(crate) fn batch_of(placed: &[Placed]) -> Batch {
    let mut batch = BatchBuilder::default();
    for (offset, header, entry) in placed {
        let rows = [row(entry.body.len() as u32, entry.checksum)];
        batch.push(&Stretch::new(*header, *offset, &entry.streams, 0, &rows), &entry.body);
    }
    batch.finish()
}

fn batch() -> impl Strategy<Value = Batch> {
    placed().prop_map(|placed| batch_of(&placed))
}

fn entry() -> impl Strategy<Value = Entry> {
    placed().prop_map(|mut placed| placed.swap_remove(0).2)
}

fn page() -> impl Strategy<Value = Page> {
    let ranges = || vec(range(), 0..3);
    (batch(), [ranges(), ranges(), ranges()], [offset(), offset(), offset(), offset()]).prop_map(
        |(batch, [gaps, omitted, clear], [unsure_below, end, trimmed, forgotten])| Page {
            batch,
            gaps,
            unsure_below,
            omitted,
            clear,
            end,
            trimmed,
            forgotten,
        },
    )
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
        4 => (mode, batch(), vec((stream(), offset()), 0..3), any::<bool>())
            .prop_map(|(mode, batch, backpointers, says_taken)| {
                UnitOp::Write(Write { mode, batch, backpointers, says_taken, more_body: None })
            }),
        1 => (range(), option::of(stream()), any::<u32>(), offset(), wait())
            .prop_map(|(range, stream, bytes, awaited, wait)| {
                UnitOp::Scan(Scan { range, stream, bytes, awaited, wait })
            }),
        1 => (offset(), wait()).prop_map(|(offset, wait)| UnitOp::Read { offset, wait }),
        1 => (range(), option::of(stream()))
            .prop_map(|(range, stream)| UnitOp::List { range, stream }),
        1 => (option::of(stream()), offset())
            .prop_map(|(stream, below)| UnitOp::Trim { stream, below }),
        1 => vec(range(), 0..3).prop_map(UnitOp::Discard),
        1 => (stream(), stream()).prop_map(|(from, to)| UnitOp::Usage(StreamRange::new(from..=to))),
        1 => vec(any::<String>(), 0..3).prop_map(UnitOp::Name),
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
        1 => (epoch_id(), any::<u32>(), vec((stream(), any::<u32>()), 0..4))
            .prop_map(|(epoch, count, streams)| Request::Tokens { epoch, count, streams, load: Load { class: Class::Frees, bytes: !count } }),
        1 => (epoch_id(), option::of(stream()), offset(), wait())
            .prop_map(|(epoch, stream, from, wait)| Request::Tail { epoch, stream, from, wait }),
        6 => (unit, epoch(), unit_op())
            .prop_map(|(unit, epoch, op)| Request::Unit { unit, epoch, op }),
    ]
}

pub(crate) fn reply() -> impl Strategy<Value = Reply> {
    let stamp = || option::of(epoch()).prop_map(|epoch| epoch.map_or(Stamp::Junk, Stamp::Data));
    prop_oneof![
        prop_oneof![Just(Reply::Done), Just(Reply::Taken)],
        page().prop_map(|page| Reply::Page(page.into())),
        any::<String>().prop_map(Reply::invalid),
        entry().prop_map(Reply::Entry),
        stamp().prop_map(Reply::Held),
        vec((report(), number().prop_map(Duration::from_nanos)), 0..3).prop_map(Reply::Reports),
        (offset(), time(), vec(option::of(offset()), 0..4))
            .prop_map(|(first, time, previous)| Reply::Granted(Tokens { first, time, previous })),
        (vec((offset(), stamp()), 0..4), [offset(), offset(), offset()]).prop_map(
            |(entries, [end, trimmed, forgotten])| Reply::Listing(Listing {
                entries,
                end,
                trimmed,
                forgotten
            })
        ),
        vec((stream(), any::<String>()), 0..3).prop_map(Reply::Names),
    ]
}
