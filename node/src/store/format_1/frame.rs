//! The table of a frame of format 1, which has a row for each entry.

use std::ops::Range;

use bytes::Buf;
use milonga_protocol::wire::{Epoch, Offset, Stretch, row};

use crate::store::stretches::StretchList;

const ROW: usize = 31;

/// Each entry by itself, if the table is well formed and every body lies `within` the frame.
pub(crate) fn entries(mut table: &[u8], within: Range<u32>) -> Option<Vec<StretchList>> {
    let mut entries = Vec::new();
    while !table.is_empty() {
        let mut fields = table.split_off(..ROW)?;
        let (offset, epoch) = (Offset(fields.get_u64_le()), Epoch(fields.get_u64_le()));
        let header = super::header(fields.get_u8(), epoch)?;
        let [checksum, position, len] = [(); 3].map(|()| fields.get_u32_le());
        let ids = table.split_off(..usize::from(fields.get_u16_le()) * 16)?;
        let mut streams = ids.as_chunks().0.to_vec();
        streams.sort_unstable();
        streams.dedup();
        let is_within = position >= within.start && position.checked_add(len)? <= within.end;
        if !is_within || offset.next() >= Offset::END {
            return None;
        }
        let rows = [row(len, checksum)];
        entries
            .push([Stretch::new(header, offset, &streams, position, &rows)].into_iter().collect());
    }
    Some(entries)
}
