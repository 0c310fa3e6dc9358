//! Giving a page of entries.
//!
//! The shard checks no checksum here. Whatever goes wrong with a body, be it damage, a failed read
//! or a zone that was used again meanwhile, the reader finds that it fails, and asks for that entry
//! by itself.

use std::collections::VecDeque;
use std::ops::Range;

use milonga_protocol::wire::limits::{MAX_PAGE_BYTES, MAX_PAGE_TABLE, MAX_RANGES};
use milonga_protocol::wire::{Offset, Page, Scan, Stretch, TableWriter, UnitAnswer};
use milonga_server::reactor::{BLOCK, Buffer};
use slab::Slab;

use super::cache::{HeldIndexes, IndexCache};
use super::context::ShardContext;
use super::disk::ReadSharing;
use super::purpose::{PagePiece, ReadPurpose, ShardDisk};
use super::query::{PageIndexes, first_gaps, own_offsets};
use super::reply_to::ReplyTo;
use super::storage::ShardStorage;
use super::write::WritePath;
use crate::page::cut_ranges;
use crate::store::segment::{SegmentId, SegmentPlace};

/// Reading past this much of other streams costs about as much as another I/O.
const SHARING: ReadSharing = ReadSharing { gap: 16 << 10, len: 512 << 10 };
/// The latest frames that stay in memory while somebody follows the log.
const RECENT_FRAMES: usize = 4;
/// After this many frames with no scan that waited, nobody does.
const FOLLOWED_FRAMES: u32 = 64;

/// A page, and where its bodies are.
pub(super) struct PagePlan {
    page: Page,
    /// Bytes of zones, which make the page's body in this order.
    pieces: Vec<(SegmentPlace, Range<u32>)>,
    entries: usize,
}

/// The page for a scan, or else the segment whose index must be loaded first.
pub(super) fn plan(
    storage: &ShardStorage,
    writes: &WritePath,
    (cache, held): (&mut IndexCache, &mut HeldIndexes),
    scan @ &Scan { ref range, stream, bytes, .. }: &Scan,
) -> Result<PagePlan, SegmentId> {
    let catalog = &storage.catalog;
    let (trimmed, unsure_below) = (catalog.mark(stream), catalog.unsure_below());
    let forgotten = catalog.forgotten_of(stream);
    let page = Page { end: range.end, trimmed, forgotten, unsure_below, ..Page::default() };
    let (mut plan, start) =
        (PagePlan { page, pieces: Vec::new(), entries: 0 }, range.start.max(trimmed));
    if start >= range.end {
        return Ok(plan);
    }
    if bytes > 0 {
        let size = bytes.min(MAX_PAGE_BYTES) as usize;
        let table_len = size * MAX_PAGE_TABLE / MAX_PAGE_BYTES as usize;
        let takes = |stretch: &Stretch| stretch.size() as f64 / size as f64;
        let indexes = (&mut *cache, &mut *held);
        let found = PageIndexes::find(catalog, writes, indexes, start..range.end, stream, takes)?;
        let live = found.stretches().into_iter();
        let live = live.filter_map(|(place, stretch)| Some((place, catalog.live(stretch)?)));
        plan.page.end = plan.fill(live, size, table_len).unwrap_or(found.range.end);
        let lost = found.lost(storage);
        if !lost.is_empty() {
            plan.page.omitted.extend(own_offsets(
                storage,
                |_| lost.iter().cloned(),
                MAX_RANGES + 1,
            ));
        }
    }
    let Page { batch, gaps, omitted, clear, end, .. } = &mut plan.page;
    let filled_to = *end;
    *gaps = first_gaps(storage, writes, start..*end, MAX_RANGES + 1);
    *end = cut_ranges(gaps, *end).min(cut_ranges(omitted, *end));
    if *end < filled_to && batch.offsets().is_some_and(|given| given.end > *end) {
        // A list is full, and the next page would give these entries again.
        let shorter = Scan { range: range.start..*end, ..scan.clone() };
        return self::plan(storage, writes, (cache, held), &shorter);
    }
    if let Some((stream, (_, open))) = stream.zip(writes.segment.index()) {
        clear.extend(open.clear(range.start..*end, stream));
        cut_ranges(clear, Offset::END);
    }
    Ok(plan)
}

impl PagePlan {
    /// Takes entries up to a size, of which `table_len` may be table. Returns where it stopped.
    fn fill<'a>(
        &mut self,
        stretches: impl Iterator<Item = (SegmentPlace, Stretch<'a>)>,
        mut size: usize,
        mut table_len: usize,
    ) -> Option<Offset> {
        let (mut table, mut len, mut end) = (TableWriter::default(), 0, None);
        for (place, stretch) in stretches {
            let Some(taken) = stretch.prefix(size, table_len) else {
                let too_large = (self.entries == 0).then(|| stretch.first..stretch.first.next());
                end = Some(too_large.as_ref().map_or(stretch.first, |entry| entry.end));
                self.page.omitted.extend(too_large);
                break;
            };
            table.push(&taken.at(len));
            (size, table_len) = (size - taken.size(), table_len - taken.table_len());
            (len, self.entries) = (len + taken.bytes().len() as u32, self.entries + taken.count());
            match self.pieces.last_mut() {
                Some((at, last)) if (*at, last.end) == (place, taken.position) => {
                    last.end = taken.bytes().end;
                }
                _ => self.pieces.push((place, taken.bytes())),
            }
            if taken.count() < stretch.count() {
                end = Some(taken.end());
                break;
            }
        }
        self.page.batch.table = table.finish();
        end
    }
}

/// A page whose bodies are being read.
struct PageRead {
    reply_to: ReplyTo,
    page: Page,
    body: Vec<u8>,
    missing: usize,
}

#[derive(Default)]
pub(super) struct PageReader {
    reading: Slab<PageRead>,
    /// Frames of the open segment, each with its position on the drive.
    recent: VecDeque<(u64, Buffer)>,
    /// How many more frames to keep there.
    followed_for: u32,
    /// How many entries it has given.
    pub(super) entries: u64,
}

impl PageReader {
    /// Reads a page's bodies, and goes on in [`PageReader::piece_read`].
    pub(super) fn start(
        &mut self,
        cx: &mut impl ShardContext,
        storage: &mut ShardStorage,
        reply_to: ReplyTo,
        PagePlan { page, pieces, entries }: PagePlan,
    ) {
        self.entries += entries as u64;
        // Any other scan is answered from the drive, which a scrub relies on.
        let is_follower = reply_to.has_waited();
        let body = vec![0; pieces.iter().map(|(_, bytes)| bytes.len()).sum()];
        let (mut read, mut at) = (PageRead { reply_to, page, body, missing: 0 }, 0);
        for (place, bytes) in pieces.into_iter().filter(|(_, bytes)| !bytes.is_empty()) {
            let (position, len) = (storage.locate(place.zone, bytes.start), bytes.len());
            let is_open = is_follower && storage.catalog.open == Some(place);
            if let Some(bodies) = is_open.then(|| self.recently_written(position, len)).flatten() {
                read.body[at..][..len].copy_from_slice(bodies);
            } else {
                let (page, skip) = (self.reading.vacant_key(), position as usize % BLOCK);
                let purpose = ReadPurpose::Page(PagePiece { page, skip, body: at..at + len });
                storage.disk.read(position - skip as u64, skip + len, SHARING, purpose);
                read.missing += 1;
            }
            at += len;
        }
        if read.missing == 0 { answer(cx, read) } else { _ = self.reading.insert(read) }
    }

    /// It has no blocks if the read failed.
    pub(super) fn piece_read(
        &mut self,
        cx: &mut impl ShardContext,
        PagePiece { page, skip, body }: PagePiece,
        blocks: Option<&[u8]>,
    ) {
        let read = &mut self.reading[page];
        if let Some(blocks) = blocks {
            read.body[body.clone()].copy_from_slice(&blocks[skip..][..body.len()]);
        }
        read.missing -= 1;
        if read.missing == 0 {
            answer(cx, self.reading.remove(page));
        }
    }

    fn recently_written(&self, position: u64, len: usize) -> Option<&[u8]> {
        self.recent.iter().find_map(|(start, frame)| {
            frame.get(position.checked_sub(*start)? as usize..)?.get(..len)
        })
    }

    /// Somebody waits for new entries.
    pub(super) fn note_follower(&mut self) {
        self.followed_for = FOLLOWED_FRAMES;
    }

    /// A frame of the open segment has landed.
    pub(super) fn frame_written(&mut self, disk: &mut ShardDisk, position: u64, frame: Buffer) {
        self.recent.push_back((position, frame));
        self.followed_for = self.followed_for.saturating_sub(1);
        self.keep_frames(disk, if self.followed_for > 0 { RECENT_FRAMES } else { 0 });
    }

    /// Lets go of all but the latest frames.
    pub(super) fn keep_frames(&mut self, disk: &mut ShardDisk, kept: usize) {
        let old = self.recent.drain(..self.recent.len().saturating_sub(kept));
        old.for_each(|(_, frame)| disk.recycle(frame));
    }

    pub(super) fn abandon(&mut self) -> impl Iterator<Item = ReplyTo> {
        self.recent.clear();
        self.reading.drain().map(|read| read.reply_to)
    }
}

fn answer(cx: &mut impl ShardContext, PageRead { reply_to, mut page, body, .. }: PageRead) {
    page.batch.body = body.into();
    cx.answer(reply_to, UnitAnswer::Page(Box::new(page)));
}
