//! Finding a segment's entries without its index.
//!
//! Frames are acknowledged in the order written, and each records how far the segment was durable
//! when it was made. The highest such mark divides damage from what may be a torn write:
//!
//! | What is bad | Below the mark: it was acknowledged | Above: it may not have been |
//! |---|---|---|
//! | nothing | kept | kept |
//! | a body | kept, and reads as corrupt | dropped, with all of its batch |
//! | a header or a table | its entries are lost: [`SegmentScan::lost_below`] | dropped |
//!
//! The last frame could always be a damaged one that looks as if it was never written. So any
//! crash with a segment open leaves the shard in doubt about the offsets that it lacks.

use milonga_protocol::wire::{Offset, Stretch};
use milonga_server::reactor::BLOCK;

use super::frame::{self, Origin};
use super::index::SegmentIndex;
use super::open_index::OpenIndex;
use super::segment::{Segment, SegmentPlace};

pub(crate) struct SegmentScan {
    pub(crate) index: SegmentIndex,
    /// Where the last frame ends.
    pub(crate) end: u32,
    /// Unless zero, acknowledged entries are missing, all below this offset.
    pub(crate) lost_below: Offset,
    /// Entries that were dropped for a bad body.
    pub(crate) torn: usize,
}

/// Scans the bytes of a zone from where a segment starts.
pub(crate) fn scan(bytes: &[u8], salt: u64, place: SegmentPlace) -> SegmentScan {
    scan_durable_below(place.start, bytes, salt, place)
}

/// The index of a closed segment, from its frames. The catalog's checksum of the lost one shows
/// whether every entry was found again.
pub(crate) fn rebuild_index(frames: &[u8], salt: u64, segment: &Segment) -> SegmentIndex {
    let durable_below = |mark| {
        let mut index = scan_durable_below(mark, frames, salt, segment.place).index;
        index.partial = !segment.has_index(&index.encode());
        index
    };
    // No frame is torn, unless it was recovery that closed the segment.
    let whole = durable_below(segment.index_at);
    if whole.partial { durable_below(segment.place.start) } else { whole }
}

fn scan_durable_below(mark: u32, bytes: &[u8], salt: u64, place: SegmentPlace) -> SegmentScan {
    let mut frames = Vec::new();
    let mut at = 0;
    while at < bytes.len() {
        let position = place.start + at as u32;
        let frame = frame::decode(&bytes[at..], Origin { salt, segment: place.id, position });
        at += frame.as_ref().map_or(BLOCK, |frame| frame.header.len);
        frames.extend(frame.map(|frame| (position, frame)));
    }
    let mark = frames.iter().map(|(_, frame)| frame.header.mark.durable).fold(mark, u32::max);

    let is_format_1 = frames.iter().any(|(_, frame)| frame.header.is_format_1);
    let (mut index, mut end, mut lost_below, mut torn) =
        (OpenIndex::default(), place.start, Offset(0), 0);
    for (position, frame) in frames {
        if end < position.min(mark) {
            lost_below = frame.header.mark.tail;
        }
        let is_intact = |stretch: Stretch| {
            let bodies = &bytes[(stretch.position - place.start) as usize..];
            stretch.damaged(&bodies[..stretch.bytes().len()]).next().is_none()
        };
        for batch in frame.batches {
            if position < mark || batch.iter().all(is_intact) {
                index.insert(batch.iter(), &[]);
            } else {
                torn += batch.entries();
            }
        }
        end = position + frame.header.len as u32;
    }
    let mut index = index.close();
    index.is_format_1 = is_format_1;
    SegmentScan { index, end, lost_below, torn }
}
