//! The stored index of a segment of format 1, which has a slot for each entry.
//!
//! It is still written for such a segment: by the recovery that closes one, and to replace a
//! damaged index, whose checksum the catalog has.

use std::collections::BTreeMap;
use std::ops::Range;

use milonga_protocol::wire::{Epoch, Form, Offset, Stamp, StreamId, Stretch, TableWriter, row};
use serde::{Deserialize, Serialize};

use crate::store::record::EntryRecord;
use crate::store::stretches::StretchList;

const KIND_SHIFT: u32 = 30;

/// Neighbouring slots whose data has one epoch and whose offsets are close.
#[derive(Serialize, Deserialize)]
struct SlotRun {
    first_slot: u32,
    first_offset: Offset,
    epoch: Epoch,
}

#[derive(Serialize, Deserialize)]
struct IndexSlot {
    /// From its run's first offset.
    distance: u32,
    position: u32,
    /// The kind is in the top two bits.
    kind_and_len: u32,
    #[serde(with = "postcard::fixint::le")]
    checksum: u32,
}

#[derive(Default, Serialize, Deserialize)]
struct SlotIndex {
    runs: Vec<SlotRun>,
    /// In order of offset.
    slots: Vec<IndexSlot>,
    /// In order of stream, each with its part of `members`.
    streams: Vec<(StreamId, Range<u32>)>,
    /// Slot numbers, rising within each stream.
    members: Vec<u32>,
}

pub(crate) fn encode(list: &StretchList) -> Vec<u8> {
    let (mut index, mut streams) = (SlotIndex::default(), BTreeMap::<_, Vec<u32>>::new());
    for (slot, record) in (0..).zip(list.iter().flat_map(EntryRecord::each_of)) {
        let EntryRecord { offset, header, position, len, checksum, .. } = record;
        let (kind, epoch) = match header.stamp {
            Stamp::Junk => (0, None),
            Stamp::Data(epoch) => (1 + u32::from(header.form == Form::Linked), Some(epoch)),
        };
        let run = index.runs.last().filter(|run| epoch.is_none_or(|epoch| epoch == run.epoch));
        let distance = run.and_then(|run| u32::try_from(offset.0 - run.first_offset.0).ok());
        if distance.is_none() {
            let epoch = epoch.unwrap_or_default();
            index.runs.push(SlotRun { first_slot: slot, first_offset: offset, epoch });
        }
        let (distance, kind_and_len) = (distance.unwrap_or(0), kind << KIND_SHIFT | len);
        index.slots.push(IndexSlot { distance, position, kind_and_len, checksum });
        record.streams.into_iter().for_each(|id| streams.entry(id).or_default().push(slot));
    }
    for (id, slots) in streams {
        let start = index.members.len() as u32;
        index.members.extend(slots);
        index.streams.push((StreamId::from_bytes(id), start..index.members.len() as u32));
    }
    postcard::to_stdvec(&index).expect("a vector takes every write")
}

/// The table of the same entries, if every number in the index points where it should.
pub(crate) fn to_table(bytes: &[u8]) -> Option<Vec<u8>> {
    let SlotIndex { runs, slots, streams, members } = postcard::from_bytes(bytes).ok()?;
    let (mut links, mut unlisted) = (Vec::new(), &members[..]);
    for (stream, part) in streams {
        let its = unlisted.split_off(..part.len())?;
        links.extend(its.iter().map(|slot| (*slot, stream.to_bytes())));
    }
    links.sort_unstable();
    let (mut links, mut runs) = (links.into_iter().peekable(), runs.iter().peekable());
    let (mut table, mut run, mut streams) = (TableWriter::default(), None, Vec::new());
    for (number, IndexSlot { distance, position, kind_and_len, checksum }) in (0..).zip(slots) {
        run = runs.next_if(|next| next.first_slot == number).or(run);
        let offset = run?.first_offset.plus(distance as usize);
        let header = super::header((kind_and_len >> KIND_SHIFT) as u8, run?.epoch)?;
        let len = kind_and_len & ((1 << KIND_SHIFT) - 1);
        streams.clear();
        while let Some((_, stream)) = links.next_if(|(slot, _)| *slot == number) {
            streams.push(stream);
        }
        if offset < table.end() || offset >= Offset::END || position.checked_add(len).is_none() {
            return None;
        }
        table.push(&Stretch::new(header, offset, &streams, position, &[row(len, checksum)]));
    }
    (links.next().is_none() && runs.next().is_none()).then(|| table.finish())
}
