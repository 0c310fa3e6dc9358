use std::collections::BTreeSet;

use milonga_protocol::wire::limits::{MAX_PART, MAX_PART_BYTES, MAX_PART_TABLE};
use milonga_protocol::wire::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;

use crate::strategies::{Placed, batch_of, noise, placed, placed_and_range, seeded};

const EVERYTHING: std::ops::Range<Offset> = Offset(0)..Offset::END;

/// The entries of a batch, which must be well formed and intact.
pub(crate) fn contents(batch: &Batch) -> Vec<Placed> {
    assert!(batch.is_well_formed());
    assert_eq!(batch.damaged().next(), None);
    let headers = batch.stretches().flat_map(|it| std::iter::repeat_n(it.header, it.count()));
    batch.entries().zip(headers).map(|((offset, entry), header)| (offset, header, entry)).collect()
}

fn limits() -> impl Strategy<Value = PartLimits> {
    let block = prop_oneof![0..5u32, 5..32u32].prop_map(|bits| 1 << bits);
    (block, prop_oneof![1..600u32, Just(MAX_PART_BYTES)]).prop_map(|(block, bytes)| PartLimits {
        block,
        bytes,
        ..PartLimits::WIDEST
    })
}

/// Uses a batch in every way, which must be safe whatever its bytes are.
fn exercise(batch: &Batch, limits: PartLimits) {
    let (entries, damaged) = (Vec::from_iter(batch.entries()), Vec::from_iter(batch.damaged()));
    assert!(entries.is_sorted_by(|a, b| a.0 < b.0));
    assert_eq!(batch.offsets().is_some(), batch.stamp().is_some());
    let mut made = batch.writes(&EVERYTHING, limits);
    made.push(batch.filter(|offset| offset.0 % 2 == 0));
    let odd = batch.filter(|offset| offset.0 % 2 == 1);
    made.extend([Batch::merge([batch], EVERYTHING), Batch::merge([&odd, batch], EVERYTHING)]);
    assert!(made.iter().all(Batch::is_well_formed));
    if batch.is_well_formed() {
        let failing = entries.iter().filter(|(offset, entry)| entry.verify(*offset).is_err());
        assert!(failing.map(|(offset, _)| offset).eq(&damaged));
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_batch_gives_back_its_entries(placed in placed()) {
        let batch = batch_of(&placed);
        prop_assert_eq!(&contents(&batch), &placed);
        let ((first, header, entry), last) = (&placed[0], placed[placed.len() - 1].0);
        prop_assert_eq!(batch.offsets(), Some(*first..last.next()));
        prop_assert_eq!(batch.stamp(), Some(header.stamp));

        let apart = PartHeader { whole: None, ..*header };
        let (alone, mut built) = (Batch::of(*first, entry), BatchBuilder::default());
        prop_assert_eq!(contents(&alone), [(*first, apart, entry.clone())]);
        built.push_entry(*first, entry);
        prop_assert_eq!(built.finish(), alone);
    }

    #[test]
    fn a_filter_keeps_what_is_wanted(mut placed in placed(), mask: u64) {
        let is_wanted = |offset: Offset| mask >> (offset.0 % 64) & 1 == 1;
        let filtered = batch_of(&placed).filter(is_wanted);
        placed.retain(|(offset, ..)| is_wanted(*offset));
        prop_assert_eq!(filtered, batch_of(&placed));
    }

    #[test]
    fn a_selection_has_the_entries_in_its_ranges_with_the_headers_that_it_gave(
        mut placed in placed(),
        edges in vec((any::<Index>(), 0..2usize), 0..8),
        is_apart: bool,
    ) {
        let edge = |(at, past): &(Index, usize)| at.get(&placed).0.plus(*past);
        let mut edges = Vec::from_iter(edges.iter().map(edge));
        edges.sort_unstable();
        let ranges = Vec::from_iter(edges.chunks_exact(2).map(|ends| ends[0]..ends[1]));
        let change = |header: &mut PartHeader| _ = header.whole.take_if(|_| is_apart);
        let batch = batch_of(&placed);
        let selected = batch.select(|stretch| {
            change(&mut stretch.header);
            ranges.clone()
        });
        placed.retain(|(offset, ..)| ranges.iter().any(|range| range.contains(offset)));
        placed.iter_mut().for_each(|(_, header, _)| change(header));
        prop_assert_eq!(&contents(&selected), &placed);
        prop_assert_eq!(&selected, &batch_of(&placed));
        let is_shared = batch.body.as_ptr_range().contains(&selected.body.as_ptr());
        prop_assert!(is_shared || ranges.len() > 1 || selected.body.is_empty());
    }

    #[test]
    fn a_merge_has_each_offset_of_its_range_that_any_batch_has_and_one_of_their_entries(
        (placed, range) in placed_and_range(),
        picks in vec((any::<u64>(), prop::bool::weighted(0.2)), 0..4),
    ) {
        let pick = |&(mask, is_junk): &(u64, bool)| {
            let picked = placed.iter().filter(|(offset, ..)| mask >> (offset.0 % 64) & 1 == 1);
            let junk = |offset| (offset, PartHeader::JUNK, Entry::junk(offset));
            Vec::from_iter(picked.map(|it| if is_junk { junk(it.0) } else { it.clone() }))
        };
        let lists = Vec::from_iter(picks.iter().map(pick));
        let batches = Vec::from_iter(lists.iter().map(|list| batch_of(list)));
        let (merged, all) = (contents(&Batch::merge(&batches, range.clone())), lists.concat());
        let offsets = all.iter().map(|it| it.0).filter(|offset| range.contains(offset));
        prop_assert!(merged.iter().map(|it| it.0).eq(BTreeSet::from_iter(offsets)));
        prop_assert!(merged.iter().all(|entry| all.contains(entry)));
    }

    #[test]
    fn writes_keep_to_the_limits_and_keep_parts_whole(
        (mut placed, range) in placed_and_range(),
        limits in limits(),
    ) {
        let batch = batch_of(&placed);
        let writes = batch.writes(&range, limits);
        let written = Vec::from_iter(writes.iter().map(contents));
        placed.retain(|(offset, ..)| range.contains(offset));
        prop_assert_eq!(written.concat(), placed);
        for (write, entries) in writes.iter().zip(&written) {
            let (first, header, _) = entries[0];
            for (offset, other, _) in entries {
                prop_assert!(limits.part_from(first).contains(offset));
                prop_assert_eq!((other.stamp, other.whole), (header.stamp, header.whole));
            }
            let fits = write.table.len() + write.body.len() <= limits.bytes as usize;
            prop_assert!(fits || entries.len() == 1 || header.whole.is_some());
            let is_shared = batch.body.as_ptr_range().contains(&write.body.as_ptr());
            prop_assert!(is_shared || write.body.is_empty());
        }
        for [before, after] in written.array_windows() {
            let ((first, ours, _), (next, theirs, _)) = (&before[0], &after[0]);
            let could_be_one = (ours.stamp, ours.whole) == (theirs.stamp, theirs.whole)
                && limits.part_from(*first).contains(next);
            prop_assert!(!could_be_one || ours.whole.is_none() && limits.bytes < MAX_PART_BYTES);
        }
    }

    #[test]
    fn a_flipped_bit_in_a_body_damages_that_entry_alone(placed in placed(), at: Index, bit in 0..8) {
        let batch = batch_of(&placed);
        prop_assume!(!batch.body.is_empty());
        let (mut body, at) = (batch.body.to_vec(), at.index(batch.body.len()));
        body[at] ^= 1u8 << bit;
        let mut owners = placed.iter().flat_map(|(offset, _, it)| it.body.iter().map(|_| *offset));
        let batch = Batch { body: body.into(), ..batch };
        prop_assert!(batch.is_well_formed());
        prop_assert!(batch.damaged().eq(owners.nth(at)));
    }

    #[test]
    fn a_table_or_a_body_that_is_cut_or_padded_is_malformed(placed in placed(), extra: u8) {
        let Batch { table, body } = batch_of(&placed);
        let mut tries = vec![
            (table[..table.len() - 1].to_vec(), body.clone()),
            ([&table[..], &[extra]].concat(), body.clone()),
            (table.clone(), [&body[..], &[extra]].concat().into()),
        ];
        tries.extend((!body.is_empty()).then(|| (table, body.slice(1..))));
        for (table, body) in tries {
            let batch = Batch { table, body };
            prop_assert!(!batch.is_well_formed());
            exercise(&batch, PartLimits::WIDEST);
        }
    }
}

proptest! {
    #![proptest_config(seeded(1024))]

    #[test]
    fn no_bytes_can_panic_a_batch(
        placed in placed(),
        damage in vec((any::<Index>(), prop_oneof![0..4u8, Just(255), any::<u8>()]), 1..4),
        (table, body) in (noise(), noise()),
        limits in limits(),
    ) {
        exercise(&Batch { table, body: body.into() }, limits);
        let mut batch = batch_of(&placed);
        damage.iter().for_each(|(at, byte)| *at.get_mut(&mut batch.table) = *byte);
        exercise(&batch, limits);
    }
}

proptest! {
    #![proptest_config(seeded(8))]

    /// Which offsets stay together is no part of an entry, so a flip there may pass.
    #[test]
    fn no_flipped_bit_in_a_table_passes_off_other_entries(placed in placed()) {
        let batch = batch_of(&placed);
        for bit in 0..batch.table.len() * 8 {
            let mut flipped = batch.clone();
            flipped.table[bit / 8] ^= 1 << (bit % 8);
            let passes = flipped.is_well_formed() && flipped.damaged().next().is_none();
            prop_assert!(!passes || flipped.entries().eq(batch.entries()), "bit {}", bit);
        }
    }
}

#[test]
fn an_empty_batch_is_well_formed_and_makes_no_write() {
    let batch = Batch::default();
    assert_eq!((contents(&batch), batch.offsets(), batch.stamp()), (Vec::new(), None, None));
    assert_eq!(batch.writes(&EVERYTHING, PartLimits::WIDEST), []);
}

#[test]
fn bodies_out_of_order_are_malformed() {
    let (mut table, rows) = (TableWriter::default(), [row(1, 0)]);
    for (offset, position) in [(0, 1), (1, 0), (2, 2)] {
        table.push(&Stretch::new(PartHeader::JUNK, Offset(offset), &[], position, &rows));
    }
    let batch = Batch { table: table.finish(), body: vec![0; 3].into() };
    assert!(!batch.is_well_formed());
    exercise(&batch, PartLimits::WIDEST);
}

#[test]
fn junk_is_the_same_in_a_batch_and_is_cut_at_the_longest_part() {
    let end = Offset(7).plus(MAX_PART + 1);
    let batch = Batch::junk(Offset(7)..end);
    assert!(batch.entries().eq((7..end.0).map(Offset).map(|at| (at, Entry::junk(at)))));
    let writes = batch.writes(&EVERYTHING, PartLimits::WIDEST);
    assert!(writes.iter().map(|write| contents(write).len()).eq([MAX_PART, 1]));
}

#[test]
fn a_write_of_entries_on_many_streams_is_cut_at_the_longest_table() {
    let mut batch = BatchBuilder::default();
    for offset in (0..20).map(Offset) {
        let stream =
            |number: u128| StreamId::from_bytes((number + u128::from(offset.0)).to_be_bytes());
        let streams = Vec::from_iter((0..1000).map(stream));
        batch.push_entry(offset, &Entry::data(offset, Epoch(1), Timestamp(1), &streams, "".into()));
    }
    let writes = batch.finish().writes(&EVERYTHING, PartLimits::WIDEST);
    assert!(writes.iter().map(|write| contents(write).len()).eq([8, 8, 4]));
    assert!(writes.iter().all(|write| write.table.len() <= MAX_PART_TABLE));
}
