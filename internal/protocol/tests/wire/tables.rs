//! Tables, and the stretches in them.

use milonga_protocol::wire::*;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::batches::contents;
use crate::strategies::{batch_of, placed, placed_and_range, seeded};

/// Each entry's offset, the place of its body, and its checksum.
fn rows(stretch: &Stretch) -> Vec<(u64, usize, usize, u32)> {
    let (position, rows) = (stretch.position as usize, (stretch.first.0..).zip(stretch.rows()));
    rows.map(|(at, (body, sum))| (at, position + body.start, position + body.end, sum)).collect()
}

fn table_of(stretches: &[Stretch]) -> Vec<u8> {
    let mut table = TableWriter::default();
    stretches.iter().for_each(|stretch| table.push(stretch));
    table.finish()
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn neighbours_that_differ_only_in_their_bodies_are_one_stretch(placed in placed()) {
        let alike = placed.chunk_by(|(at, header, entry), next| {
            (at.next(), header, &entry.streams) == (next.0, &next.1, &next.2.streams)
        });
        let batch = batch_of(&placed);
        prop_assert!(batch.stretches().map(|it| it.count()).eq(alike.map(<[_]>::len)));
        prop_assert!(batch.table.len() <= batch.stretches().map(|it| it.table_len()).sum());
    }

    /// As in a segment's index, where compaction and repairs have scattered them.
    #[test]
    fn a_table_keeps_bodies_wherever_they_are(
        placed in placed(),
        positions in vec(prop_oneof![0..99u32, 0..u32::MAX - 999], 40),
    ) {
        let batch = batch_of(&placed);
        let moved = Vec::from_iter(batch.stretches().zip(positions).map(|(it, to)| it.at(to)));
        let table = table_of(&moved);
        let mut reader = TableReader::new(&table);
        let facts = |it: Stretch| (it.header, it.streams.to_vec(), rows(&it));
        let read = Vec::from_iter(reader.by_ref().map(facts));
        prop_assert_eq!(read, Vec::from_iter(moved.into_iter().map(facts)));
        prop_assert!(reader.is_done());
    }

    #[test]
    fn a_clipped_stretch_has_just_its_entries_in_the_range((placed, range) in placed_and_range()) {
        let (batch, mut kept) = (batch_of(&placed), BatchBuilder::default());
        for stretch in batch.stretches() {
            let mut expected = rows(&stretch);
            expected.retain(|(at, ..)| range.contains(&Offset(*at)));
            let clipped = stretch.clip(&range);
            prop_assert_eq!(clipped.as_ref().map(rows), Some(expected).filter(|it| !it.is_empty()));

            let from = stretch.clip(&(range.start..Offset::END));
            let twice = from.and_then(|it| it.clip(&(Offset(0)..range.end)));
            prop_assert_eq!(twice.as_ref().map(rows), clipped.as_ref().map(rows));
            twice.inspect(|it| kept.push(it, batch.bodies(it)));
        }
        let expected = placed.into_iter().filter(|(at, ..)| range.contains(at));
        prop_assert_eq!(contents(&kept.finish()), Vec::from_iter(expected));
    }

    #[test]
    fn a_prefix_is_the_longest_that_fits(
        placed in placed(),
        size in 60..400usize,
        table_len in 60..200usize,
    ) {
        let batch = batch_of(&placed);
        let shorten = |it: Stretch<'_>| it.first.next()..Offset::END;
        for stretch in batch.stretches().flat_map(|it| [Some(it), it.clip(&shorten(it))]).flatten() {
            let starts = (1..=stretch.count()).map(|count| stretch.first..stretch.first.plus(count));
            let mut starts = starts.map(|range| stretch.clip(&range).unwrap());
            let longest = starts.rfind(|it| it.size() <= size && it.table_len() <= table_len);
            let prefix = stretch.prefix(size, table_len);
            prop_assert_eq!(prefix.as_ref().map(rows), longest.as_ref().map(rows));
        }
    }
}

#[test]
fn the_longest_lead_is_within_a_stretchs_allowance() {
    let (stamp, form) = (Stamp::Data(Epoch(u64::MAX)), Form::Timed(Timestamp(u64::MAX)));
    let header = PartHeader { stamp, form, whole: Some((Offset(u64::MAX), u16::MAX)) };
    let streams = Vec::from_iter((0..limits::MAX_STREAMS as u128).map(u128::to_be_bytes));
    let rows = [row(0, 0)];
    let stretch = Stretch::new(header, Offset(Offset::END.0 - 2), &streams, 1 << 31, &rows);
    let table = table_of(&[stretch]);
    assert!(table.len() <= stretch.table_len());
    assert_eq!(TableReader::new(&table).count(), 1);
}

#[test]
fn a_stretch_that_would_outgrow_its_count_is_followed_by_another() {
    let rows = vec![row(0, 0); 65_534];
    let junk = |first, count| Stretch::new(PartHeader::JUNK, Offset(first), &[], 0, &rows[..count]);
    let table = table_of(&[junk(0, 65_534), junk(65_534, 1), junk(65_535, 1)]);
    assert!(TableReader::new(&table).map(|it| it.count()).eq([65_535, 1]));
}

#[test]
fn reading_stops_at_a_stretch_that_breaks_a_rule() {
    let read = |first: u64, streams: &[[u8; 16]], position, ends: &[u32]| {
        let mut table = TableWriter::default();
        table.push(&Stretch::new(PartHeader::JUNK, Offset(0), &[], 0, &[row(0, 0)]));
        table.begin(PartHeader::JUNK, Offset(first), streams, position);
        table.extend(ends.iter().map(|_| (0, 0)));
        // A writer would not make these rows.
        let mut table = table.finish();
        table.truncate(table.len() - ends.len() * size_of::<Row>());
        table.extend(ends.iter().flat_map(|end| row(*end, 0)));
        let mut reader = TableReader::new(&table);
        (reader.by_ref().count(), reader.is_done())
    };
    assert_eq!(read(5, &[[1; 16], [2; 16]], u32::MAX - 2, &[1, 1, 2]), (2, true));
    for (fault, result) in [
        ("no entries", read(5, &[], 0, &[])),
        ("falling ends", read(5, &[], 0, &[2, 1])),
        ("a body past the last position", read(5, &[], u32::MAX - 2, &[3])),
        ("falling streams", read(5, &[[2; 16], [1; 16]], 0, &[1])),
        ("a repeated stream", read(5, &[[1; 16], [1; 16]], 0, &[1])),
        ("the end of the log", read(Offset::END.0, &[], 0, &[1])),
        ("the largest offset", read(u64::MAX, &[], 0, &[1])),
    ] {
        assert_eq!(result, (1, false), "{fault}");
    }
}
