//! A frame: the entries of one device write.
//!
//! A header and a table describe the entries under one checksum, so that damage to a body loses
//! neither its offset nor its streams. A body of whole blocks is stored on a block boundary, and
//! so reading 4 KiB reads one block. Other bodies are packed behind the table.

use bytes::{Buf, BufMut};
use milonga_protocol::wire::{Entry, Epoch, Offset, StreamId};
use milonga_server::reactor::BLOCK;

use super::record::{EntryRecord, from_kind};
use super::segment::SegmentId;

const HEADER: usize = 44;
const ROW: usize = 31;
const STREAM_ID: usize = 16;
const CHECKSUM: usize = 4;

/// What ties a frame to its place. A frame left from a zone's earlier use has another segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) salt: u64,
    pub(crate) segment: SegmentId,
    /// From the start of the zone.
    pub(crate) position: u32,
}

/// What a frame says of the frames before it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DurableMark {
    /// The segment was durable below this position when the frame was made.
    pub(crate) durable: u32,
    /// Every offset in the segment so far is below this.
    pub(crate) tail: Offset,
}

/// The size of a frame that is being planned.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FrameShape {
    pub(crate) entries: usize,
    /// Streams, counted once for each entry that is on them.
    pub(crate) links: usize,
    packed: usize,
    aligned: usize,
}

/// The bytes that entries add to a frame's table.
pub(crate) fn rows_len(entries: usize, links: usize) -> usize {
    entries * ROW + links * STREAM_ID
}

fn is_aligned(entry: &Entry) -> bool {
    !entry.body.is_empty() && entry.body.len().is_multiple_of(BLOCK)
}

impl FrameShape {
    pub(crate) fn with(mut self, entry: &Entry) -> Self {
        self.entries += 1;
        self.links += entry.streams().len();
        *(if is_aligned(entry) { &mut self.aligned } else { &mut self.packed }) += entry.body.len();
        self
    }

    fn table_end(&self) -> usize {
        HEADER + rows_len(self.entries, self.links)
    }

    pub(crate) fn len(&self) -> usize {
        (self.table_end() + self.packed).next_multiple_of(BLOCK) + self.aligned
    }
}

/// Fills `frame` with the entries that made `shape`, and shows where each went to `placed`.
pub(crate) fn encode<'a>(
    frame: &mut [u8],
    origin: Origin,
    mark: DurableMark,
    shape: FrameShape,
    entries: impl Iterator<Item = (Offset, &'a Entry)>,
    mut placed: impl FnMut(EntryRecord, &'a Entry),
) {
    let (mut packed, mut aligned) = (shape.table_end(), shape.len() - shape.aligned);
    frame[packed + shape.packed..aligned].fill(0);
    let mut header = &mut frame[CHECKSUM..HEADER];
    header.put_u64_le(origin.salt);
    header.put_u64_le(origin.segment.0);
    header.put_u32_le(origin.position);
    header.put_u32_le(shape.len() as u32);
    header.put_u32_le(shape.table_end() as u32);
    header.put_u32_le(mark.durable);
    header.put_u64_le(mark.tail.0);

    let mut row_at = HEADER;
    for (offset, entry) in entries {
        let at = if is_aligned(entry) { &mut aligned } else { &mut packed };
        let (position, len) = (origin.position + *at as u32, entry.body.len());
        frame[*at..][..len].copy_from_slice(&entry.body);
        *at += len;

        let Entry { stamp, linked, checksum, .. } = *entry;
        let record = EntryRecord { offset, stamp, linked, checksum, position, len: len as u32 };
        let (kind, epoch) = record.kind();
        let streams = entry.streams();
        let mut row = &mut frame[row_at..];
        row_at += ROW + streams.len() * STREAM_ID;
        row.put_u64_le(offset.0);
        row.put_u64_le(epoch.unwrap_or_default().0);
        row.put_u8(kind);
        row.put_u32_le(checksum);
        row.put_u32_le(position);
        row.put_u32_le(record.len);
        row.put_u16_le(streams.len() as u16);
        streams.for_each(|stream| row.put_slice(&stream.to_bytes()));
        placed(record, entry);
    }
    let checksum = crc32fast::hash(&frame[CHECKSUM..shape.table_end()]);
    frame[..CHECKSUM].copy_from_slice(&checksum.to_le_bytes());
}

/// A frame whose header and table are intact. Its bodies may not be.
pub(crate) struct DecodedFrame {
    pub(crate) len: usize,
    pub(crate) mark: DurableMark,
    pub(crate) rows: Vec<(EntryRecord, Vec<StreamId>)>,
}

/// The start of a frame. Nothing in it can be trusted until it is [intact](FrameHeader::is_intact).
pub(crate) struct FrameHeader {
    checksum: u32,
    pub(crate) len: usize,
    pub(crate) table_end: usize,
    mark: DurableMark,
}

impl FrameHeader {
    /// The one at the start of `bytes`, if it claims to be of `origin`.
    pub(crate) fn decode(bytes: &[u8], origin: Origin) -> Option<Self> {
        let mut header = bytes.get(..HEADER)?;
        let checksum = header.get_u32_le();
        let (salt, segment) = (header.get_u64_le(), SegmentId(header.get_u64_le()));
        let is_placed = (Origin { salt, segment, position: header.get_u32_le() }) == origin;
        let (len, table_end) = (header.get_u32_le() as usize, header.get_u32_le() as usize);
        let mark = DurableMark { durable: header.get_u32_le(), tail: Offset(header.get_u64_le()) };
        (is_placed && len.is_multiple_of(BLOCK) && (HEADER..=len).contains(&table_end))
            .then_some(Self { checksum, len, table_end, mark })
    }

    /// Whether `bytes` has all of the header and the table, as they were written.
    pub(crate) fn is_intact(&self, bytes: &[u8]) -> bool {
        bytes.get(CHECKSUM..self.table_end).is_some_and(|it| crc32fast::hash(it) == self.checksum)
    }
}

/// The frame at the start of `bytes`, if one was written there for `origin`.
pub(crate) fn decode(bytes: &[u8], origin: Origin) -> Option<DecodedFrame> {
    let FrameHeader { len, table_end, mark, .. } =
        FrameHeader::decode(bytes, origin).filter(|header| header.is_intact(bytes))?;
    let mut table = &bytes.get(..len)?[HEADER..table_end];
    let mut rows = Vec::new();
    while !table.is_empty() {
        let mut row = table.split_off(..ROW)?;
        let (offset, epoch) = (Offset(row.get_u64_le()), Epoch(row.get_u64_le()));
        let (stamp, linked) = from_kind(row.get_u8(), epoch)?;
        let (checksum, position, body_len) = (row.get_u32_le(), row.get_u32_le(), row.get_u32_le());
        let ids = table.split_off(..usize::from(row.get_u16_le()) * STREAM_ID)?;
        let body_end = position.checked_sub(origin.position)?.checked_add(body_len)?;
        if body_end as usize > len || offset >= Offset::END {
            return None;
        }
        let record = EntryRecord { offset, stamp, linked, checksum, position, len: body_len };
        rows.push((record, ids.as_chunks().0.iter().map(|id| StreamId::from_bytes(*id)).collect()));
    }
    Some(DecodedFrame { len, mark, rows })
}
