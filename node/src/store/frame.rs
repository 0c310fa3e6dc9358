//! A frame: the batches of one device write.
//!
//! A header and each batch's table describe the entries under one checksum, so that damage to a
//! body loses neither its offset nor its streams. Bodies of whole blocks are stored on a block
//! boundary, and so reading 4 KiB reads one block. Other bodies are packed behind the tables.

use std::iter;
use std::ops::{Add, Range};

use bytes::{Buf, BufMut};
use milonga_protocol::wire::{Batch, Offset, Stretch, TableReader};
use milonga_server::reactor::BLOCK;

use super::format_1;
use super::segment::SegmentId;
use super::stretches::StretchList;

const HEADER: usize = 44;
const CHECKSUM: usize = 4;
/// What comes before each table.
const TABLE_LENGTH: usize = size_of::<u32>();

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

/// The size of some batches, in a frame and in its segment's index.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FrameShape {
    pub(crate) stretches: usize,
    pub(crate) entries: usize,
    /// The most that they add to the index.
    pub(crate) index_len: usize,
    /// Their tables and bodies.
    pub(crate) bytes: usize,
}

impl FrameShape {
    /// The [bytes](FrameShape::bytes) of a batch whose table and bodies have this size.
    pub(crate) fn bytes_of(size: usize) -> usize {
        TABLE_LENGTH + size
    }

    pub(crate) fn len(&self) -> usize {
        (HEADER + self.bytes).next_multiple_of(BLOCK)
    }
}

impl Add for FrameShape {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            stretches: self.stretches + other.stretches,
            entries: self.entries + other.entries,
            index_len: self.index_len + other.index_len,
            bytes: self.bytes + other.bytes,
        }
    }
}

/// Where the next packed bodies go in a frame, and the next aligned ones.
struct BodyAreas {
    packed: usize,
    aligned: usize,
}

fn is_aligned(stretch: &Stretch) -> bool {
    stretch.rows().all(|(body, _)| !body.is_empty() && body.len().is_multiple_of(BLOCK))
}

impl BodyAreas {
    /// Those of a frame of `len` bytes with these tables, and the padding between the two areas.
    /// None if the bodies do not fit.
    fn of<'a>(tables: impl Iterator<Item = &'a [u8]>, len: usize) -> Option<(Self, Range<usize>)> {
        let (mut areas, mut packed_len) = (Self { packed: HEADER, aligned: len }, 0);
        for table in tables {
            areas.packed += TABLE_LENGTH + table.len();
            for stretch in TableReader::new(table) {
                match is_aligned(&stretch) {
                    true => areas.aligned = areas.aligned.checked_sub(stretch.bytes().len())?,
                    false => packed_len += stretch.bytes().len(),
                }
            }
        }
        let padding = areas.packed + packed_len..areas.aligned;
        (padding.start <= padding.end).then_some((areas, padding))
    }

    /// Where the bodies of the next stretch start.
    fn place(&mut self, stretch: &Stretch) -> usize {
        let next = if is_aligned(stretch) { &mut self.aligned } else { &mut self.packed };
        std::mem::replace(next, *next + stretch.bytes().len())
    }
}

/// Fills `frame`, which has the length of the batches' shape. It shows `placed` the number of each
/// batch, and its stretches at their positions in the zone, all of which that must take.
pub(crate) fn encode<'a>(
    frame: &mut [u8],
    origin: Origin,
    mark: DurableMark,
    batches: impl Iterator<Item = &'a Batch> + Clone,
    mut placed: impl FnMut(usize, &mut dyn Iterator<Item = Stretch<'a>>),
) {
    let tables = batches.clone().map(|batch| &batch.table[..]);
    let (mut areas, padding) = BodyAreas::of(tables, frame.len()).expect("a frame has its shape");
    let (len, table_end) = (frame.len(), areas.packed);
    frame[padding].fill(0);
    let (head, bodies) = frame.split_at_mut(table_end);
    let mut fields = &mut head[CHECKSUM..];
    // Format 1 has the salt itself.
    fields.put_u64_le(!origin.salt);
    fields.put_u64_le(origin.segment.0);
    fields.put_u32_le(origin.position);
    fields.put_u32_le(len as u32);
    fields.put_u32_le(table_end as u32);
    fields.put_u32_le(mark.durable);
    fields.put_u64_le(mark.tail.0);
    for (number, batch) in batches.enumerate() {
        fields.put_u32_le(batch.table.len() as u32);
        fields.put_slice(&batch.table);
        let mut stretches = batch.stretches().map(|stretch| {
            let (at, source) = (areas.place(&stretch), batch.bodies(&stretch));
            bodies[at - table_end..][..source.len()].copy_from_slice(source);
            stretch.at(origin.position + at as u32)
        });
        placed(number, &mut stretches);
        assert!(stretches.next().is_none(), "every body of a frame is written");
    }
    let checksum = crc32fast::hash(&head[CHECKSUM..]);
    head[..CHECKSUM].copy_from_slice(&checksum.to_le_bytes());
}

/// A frame whose header and tables are intact. Its bodies may not be.
pub(crate) struct DecodedFrame {
    pub(crate) header: FrameHeader,
    /// The stretches of each batch, at their positions in the zone.
    pub(crate) batches: Vec<StretchList>,
}

/// The start of a frame. Nothing in it can be trusted until it is [intact](FrameHeader::is_intact).
pub(crate) struct FrameHeader {
    checksum: u32,
    pub(crate) is_format_1: bool,
    pub(crate) len: usize,
    pub(crate) table_end: usize,
    pub(crate) mark: DurableMark,
}

impl FrameHeader {
    /// The one at the start of `bytes`, if it claims to be of `origin`.
    pub(crate) fn decode(bytes: &[u8], origin: Origin) -> Option<Self> {
        let mut header = bytes.get(..HEADER)?;
        let (checksum, salt) = (header.get_u32_le(), header.get_u64_le());
        let place = (SegmentId(header.get_u64_le()), header.get_u32_le());
        let is_format_1 = salt == origin.salt;
        let is_placed =
            (is_format_1 || salt == !origin.salt) && place == (origin.segment, origin.position);
        let (len, table_end) = (header.get_u32_le() as usize, header.get_u32_le() as usize);
        let mark = DurableMark { durable: header.get_u32_le(), tail: Offset(header.get_u64_le()) };
        (is_placed && len.is_multiple_of(BLOCK) && (HEADER..=len).contains(&table_end))
            .then_some(Self { checksum, is_format_1, len, table_end, mark })
    }

    /// Whether `bytes` has all of the header and the tables, as they were written.
    pub(crate) fn is_intact(&self, bytes: &[u8]) -> bool {
        bytes.get(CHECKSUM..self.table_end).is_some_and(|it| crc32fast::hash(it) == self.checksum)
    }
}

/// The frame at the start of `bytes`, if one was written there for `origin`.
pub(crate) fn decode(bytes: &[u8], origin: Origin) -> Option<DecodedFrame> {
    let header = FrameHeader::decode(bytes, origin).filter(|header| header.is_intact(bytes))?;
    let mut rest = &bytes.get(..header.len)?[HEADER..header.table_end];
    if header.is_format_1 {
        let within = origin.position..origin.position.checked_add(header.len as u32)?;
        return Some(DecodedFrame { batches: format_1::frame::entries(rest, within)?, header });
    }
    let tables = Vec::from_iter(iter::from_fn(|| {
        let len = rest.try_get_u32_le().ok()?;
        rest.split_off(..len as usize)
    }));
    let (mut areas, _) = BodyAreas::of(tables.iter().copied(), header.len)?;
    let batch = |table| {
        let mut table = TableReader::new(table);
        let list =
            table.by_ref().map(|it| it.at(origin.position + areas.place(&it) as u32)).collect();
        table.is_done().then_some(list)
    };
    Some(DecodedFrame { batches: tables.into_iter().map(batch).collect::<Option<_>>()?, header })
}
