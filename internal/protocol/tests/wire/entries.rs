use milonga_protocol::wire::limits::{MAX_BODY, MAX_PAYLOAD, MAX_STREAMS};
use milonga_protocol::wire::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::strategies::{epoch, noise, offset, seeded, stream, time};

const AT: Offset = Offset(10);
const DATA: Stamp = Stamp::Data(Epoch(1));
const TIMED: Form = Form::Timed(Timestamp(1));

/// An entry whose checksum is right, whatever else is wrong.
fn forged(stamp: Stamp, form: Form, streams: Vec<[u8; 16]>, body: Vec<u8>) -> Entry {
    let checksum = Checksummer::new(stamp, form, &streams).sum(AT, &body);
    Entry { stamp, form, streams, checksum, body: body.into() }
}

/// An entry of format 1 that claims `count` streams, with the right checksum.
pub(crate) fn linked(offset: Offset, epoch: Epoch, count: u16, rest: &[u8]) -> Entry {
    let (stamp, body) = (Stamp::Data(epoch), [&count.to_le_bytes(), rest].concat());
    let checksum = Checksummer::new(stamp, Form::Linked, &[]).sum(offset, &body);
    Entry::of_format_1(stamp, true, checksum, body.into())
}

/// The bytes of that many ids, in rising order.
fn ids(count: usize) -> Vec<[u8; 16]> {
    (0..count as u128).map(u128::to_be_bytes).collect()
}

/// `bytes`, with each of its bits flipped in turn.
fn flips(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    (0..bytes.len() * 8).map(|bit| {
        let mut flipped = bytes.to_vec();
        flipped[bit / 8] ^= 1 << (bit % 8);
        flipped
    })
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn an_entry_gives_back_what_it_was_made_of(
        (offset, epoch, time) in (offset(), epoch(), time()),
        mut streams in vec(stream(), 0..4),
        repeats in 0..2usize,
        payload in noise(),
    ) {
        streams.extend_from_within(..repeats.min(streams.len()));
        let entry = Entry::data(offset, epoch, time, &streams, payload.clone().into());
        prop_assert_eq!(entry.verify(offset), Ok(()));
        prop_assert_eq!((entry.payload(), entry.form.time()), (&payload[..], Some(time)));
        streams.sort_unstable();
        streams.dedup();
        prop_assert!(entry.streams().eq(streams));
    }

    #[test]
    fn any_change_to_an_entry_of_format_1_fails_the_check(
        offset in offset(),
        payload in noise(),
        at: Index,
        bit in 0..8,
    ) {
        let entry = linked(offset, Epoch(3), 1, &[&[9; 20][..], &payload].concat());
        prop_assert_eq!((entry.verify(offset), entry.payload()), (Ok(()), &payload[..]));
        prop_assert_eq!(entry.verify(Offset(offset.0 ^ 1)), Err(MalformedEntry));
        let mut body = entry.body.to_vec();
        *at.get_mut(&mut body) ^= 1u8 << bit;
        for changed in [
            Entry::of_format_1(entry.stamp, true, entry.checksum, body.into()),
            Entry::of_format_1(entry.stamp, false, entry.checksum, entry.body.clone()),
            Entry { stamp: Stamp::Data(Epoch(4)), ..entry.clone() },
            Entry { streams: vec![[8; 16]], ..entry.clone() },
            Entry { streams: Vec::new(), ..entry.clone() },
        ] {
            prop_assert_eq!(changed.verify(offset), Err(MalformedEntry));
        }
    }

    #[test]
    fn a_linked_body_that_verifies_has_its_streams_and_then_its_payload(
        count in 0..3u16,
        rest in noise(),
    ) {
        let entry = linked(AT, Epoch(1), count, &rest);
        if entry.verify(AT).is_ok() {
            prop_assert!((1..=count.into()).contains(&entry.streams().len()));
            prop_assert!(rest[usize::from(count) * 20..].ends_with(entry.payload()));
        } else {
            prop_assert!(entry.payload().is_empty());
        }
    }
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn every_flipped_bit_fails_the_check(
        (offset, epoch, time) in (offset(), epoch(), time()),
        streams in vec(stream(), 0..3),
        payload in prop_oneof![Just(Vec::new()), noise()],
    ) {
        let entry = Entry::data(offset, epoch, time, &streams, payload.into());
        let with = |change: &dyn Fn(&mut Entry)| {
            let mut changed = entry.clone();
            change(&mut changed);
            changed.verify(offset).is_ok()
        };
        prop_assert!(with(&|_| ()) && !with(&|it| it.form = Form::Bare));
        for bit in (0..64).map(|bit| 1 << bit) {
            prop_assert!(entry.verify(Offset(offset.0 ^ bit)).is_err());
            prop_assert!(!with(&|it| it.stamp = Stamp::Data(Epoch(epoch.0 ^ bit))));
            prop_assert!(!with(&|it| it.form = Form::Timed(Timestamp(time.0 ^ bit))));
        }
        for streams in flips(entry.streams.as_flattened()) {
            prop_assert!(!with(&|it| it.streams = streams.as_chunks().0.into()));
        }
        for body in flips(&entry.body) {
            prop_assert!(!with(&|it| it.body = body.clone().into()));
        }
    }
}

#[test]
fn the_largest_entry_of_each_format_is_within_the_limit() {
    let (payload, ids) = (vec![7; MAX_PAYLOAD], ids(MAX_STREAMS));
    // The varints of distances across the whole log.
    let distances = [[0xff; 8].as_slice(), &[0x3f]].concat().repeat(4 * MAX_STREAMS);
    let rest = [ids.as_flattened(), &distances, &payload].concat();
    let streams = Vec::from_iter(ids.into_iter().map(StreamId::from_bytes));
    for entry in [
        linked(AT, Epoch(1), MAX_STREAMS as u16, &rest),
        Entry::data(AT, Epoch(1), Timestamp(1), &streams, payload.clone().into()),
    ] {
        assert_eq!(entry.verify(AT), Ok(()));
        assert!(entry.payload() == payload && entry.streams().eq(streams.iter().copied()));
    }
}

#[test]
fn an_entrys_body_is_its_payload_alone() {
    let streams = [StreamId::named("s")];
    let entry = Entry::data(AT, Epoch(1), Timestamp(1), &streams, vec![7; 4096].into());
    assert_eq!(entry.body, vec![7; 4096]);
}

#[test]
fn a_right_checksum_does_not_excuse_a_wrong_form() {
    let linked = |count: usize, named, distances: &[u8]| {
        linked(AT, Epoch(1), count as u16, &[ids(named).as_flattened(), distances].concat())
    };
    assert_eq!(linked(1, 1, &[1, 10, 0, 0]).verify(AT), Ok(()));
    assert_eq!(forged(DATA, TIMED, ids(1), vec![0]).verify(AT), Ok(()));
    assert_eq!(Entry::junk(AT).verify(AT), Ok(()));
    let too_many = MAX_STREAMS + 1;
    for (fault, entry) in [
        ("no links", linked(0, 0, &[])),
        ("too many links", linked(too_many, too_many, &vec![0; too_many * 4])),
        ("a missing id", linked(2, 1, &[0; 8])),
        ("a missing distance", linked(1, 1, &[1, 2, 3])),
        ("too many streams", forged(DATA, TIMED, ids(too_many), Vec::new())),
        ("streams that no checksum covers", forged(DATA, Form::Bare, ids(1), Vec::new())),
        ("junk with a body", forged(Stamp::Junk, Form::Bare, Vec::new(), vec![0])),
        ("junk on a stream", forged(Stamp::Junk, Form::Bare, ids(1), Vec::new())),
        ("junk with links", forged(Stamp::Junk, Form::Linked, Vec::new(), Vec::new())),
        ("junk with a time", forged(Stamp::Junk, TIMED, Vec::new(), Vec::new())),
        ("too long", forged(DATA, TIMED, Vec::new(), vec![0; MAX_BODY + 1])),
    ] {
        assert_eq!(entry.verify(AT), Err(MalformedEntry), "{fault}");
    }
}
