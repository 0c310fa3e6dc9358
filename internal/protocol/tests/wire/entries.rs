use bytes::Bytes;
use milonga_protocol::wire::limits::{BACKPOINTERS, MAX_BODY, MAX_PAYLOAD, MAX_STREAMS};
use milonga_protocol::wire::{
    Backpointers, Entry, Epoch, Links, MalformedEntry, Offset, Stamp, StreamId,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::strategies::{links, number, seeded};

const AT: Offset = Offset(10);

/// Both these offsets and their distances from the end of the log take the most bytes.
pub(crate) fn longest_backpointers() -> Backpointers {
    let mut backpointers = Backpointers::default();
    (0..BACKPOINTERS as u64).for_each(|n| backpointers.push(Offset(Offset::END.0 / 2 + n)));
    backpointers
}

/// An entry whose checksum is right, whatever else is wrong.
fn forged(offset: Offset, stamp: Stamp, linked: bool, body: Vec<u8>) -> Entry {
    let checksum = Entry::checksum(offset, stamp, linked, &body);
    Entry { stamp, linked, checksum, body: body.into() }
}

fn linked(count: u16, ids: usize, distances: &[u8]) -> Entry {
    let body = [&count.to_le_bytes()[..], &vec![9; ids * 16], distances].concat();
    forged(AT, Stamp::Data(Epoch(1)), true, body)
}

fn round_trip(offset: Offset, links: Links, payload: Bytes) {
    let entry = Entry::data(offset, Epoch(3), &links, payload.clone());
    assert_eq!(entry.verify(offset), Ok(()));
    assert!(entry.streams().eq(links.iter().map(|(stream, _)| *stream)));
    assert!(entry.open(offset) == Ok((links, payload)));
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn an_entry_on_many_streams_opens_as_it_was_made((offset, links) in links(MAX_STREAMS)) {
        round_trip(offset, links, Bytes::from_static(b"payload"));
    }
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn an_entry_opens_as_it_was_made(
        (offset, links) in links(3),
        payload in vec(any::<u8>(), 0..9),
    ) {
        round_trip(offset, links, payload.into());
    }

    #[test]
    fn any_change_fails_the_check((offset, links) in links(3), at: Index, bit in 0..8) {
        let entry = Entry::data(offset, Epoch(3), &links, Bytes::from_static(b"payload"));
        prop_assert_eq!(entry.verify(offset.next()), Err(MalformedEntry));
        let mut body = entry.body.to_vec();
        *at.get_mut(&mut body) ^= 1u8 << bit;
        for changed in [
            Entry { body: body.into(), ..entry.clone() },
            Entry { stamp: Stamp::Data(Epoch(4)), ..entry.clone() },
            Entry { linked: !entry.linked, ..entry.clone() },
        ] {
            prop_assert_eq!(changed.verify(offset), Err(MalformedEntry));
        }
    }

    #[test]
    fn whatever_verifies_has_falling_backpointers(
        offset in number().prop_map(Offset),
        count in 0..3u16,
        rest in vec(prop_oneof![Just(0), any::<u8>()], 0..60),
    ) {
        let body = [&count.to_le_bytes()[..], &rest].concat();
        let entry = forged(offset, Stamp::Data(Epoch(1)), true, body);
        prop_assert_eq!(entry.verify(offset).is_ok(), entry.open(offset).is_ok());
        for (_, backpointers) in entry.open(offset).unwrap_or_default().0 {
            let offsets = [offset].into_iter().chain(backpointers.iter());
            prop_assert!(offsets.is_sorted_by(|a, b| a > b));
        }
    }
}

#[test]
fn the_largest_entry_is_within_the_limit() {
    let link = |n: usize| (StreamId::named(n.to_le_bytes()), longest_backpointers());
    let links = (0..MAX_STREAMS).map(link).collect();
    round_trip(Offset(Offset::END.0 - 1), links, vec![7; MAX_PAYLOAD].into());
}

#[test]
fn an_entry_on_no_stream_is_its_payload_alone() {
    assert_eq!(Entry::data(AT, Epoch(1), &[], vec![7; 4096].into()).body, vec![7; 4096]);
}

#[test]
fn a_right_checksum_does_not_excuse_a_wrong_form() {
    assert_eq!(linked(1, 1, &[1, 10, 0, 0]).verify(AT), Ok(()));
    assert_eq!(Entry::junk(AT).verify(AT), Ok(()));
    let too_many = MAX_STREAMS + 1;
    for (fault, entry) in [
        ("no streams", linked(0, 0, &[])),
        ("too many streams", linked(too_many as u16, too_many, &vec![0; too_many * BACKPOINTERS])),
        ("a missing id", linked(2, 1, &[0; 8])),
        ("a missing distance", linked(1, 1, &[1, 2, 3])),
        ("a distance past offset zero", linked(1, 1, &[1, 11, 0, 0])),
        ("falling distances", linked(1, 1, &[2, 1, 0, 0])),
        ("a repeated distance", linked(1, 1, &[1, 1, 0, 0])),
        ("junk with a body", forged(AT, Stamp::Junk, false, vec![0])),
        ("junk with links", forged(AT, Stamp::Junk, true, Vec::new())),
        ("too long", forged(AT, Stamp::Data(Epoch(1)), false, vec![0; MAX_BODY + 1])),
    ] {
        assert_eq!(entry.verify(AT), Err(MalformedEntry), "{fault}");
    }
}

#[test]
fn backpointers_have_a_horizon_only_when_full() {
    let mut backpointers = Backpointers::default();
    let horizons = [1, 2, 3, 4, 5].map(|offset| {
        backpointers.push(Offset(offset));
        backpointers.horizon().map(|horizon| horizon.0)
    });
    assert_eq!(horizons, [None, None, None, Some(1), Some(2)]);
    assert!(backpointers.iter().eq([5, 4, 3, 2].map(Offset)));
}
