//! The survivors that are read together.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use milonga_server::reactor::BLOCK;

use crate::store::frame::Record;

/// A batch takes no more entries once its reads have about this many bytes.
const MAX_BYTES: u32 = 1 << 20;
const MAX_ENTRIES: usize = 4096;
/// Dead bytes between two survivors that cost less to read than another I/O does.
const MAX_GAP: u32 = 16 << 10;

/// Entries of one segment, each with its body once that has been read and found intact. They are
/// in order of position until [`Batch::finish`].
#[derive(Default)]
pub(super) struct Batch(pub(super) VecDeque<(Record, Option<Bytes>)>);

impl Batch {
    /// Takes the first of `unread`.
    pub(super) fn take(unread: &mut VecDeque<Record>) -> Self {
        let (mut entries, mut bytes, mut end) = (Vec::new(), 0, 0_u32);
        while bytes < MAX_BYTES
            && entries.len() < MAX_ENTRIES
            && let Some(record) = unread.pop_front()
        {
            bytes += record.len + end.abs_diff(record.position).min(MAX_GAP);
            end = record.end();
            entries.push((record, None));
        }
        entries.sort_by_key(|(record, _)| record.position);
        Self(entries.into())
    }

    /// Runs of entries that lie close enough for one read each.
    pub(super) fn parts(&self) -> Vec<Range<usize>> {
        let (mut parts, mut end) = (Vec::<Range<usize>>::new(), 0_u32);
        for (number, (record, _)) in self.0.iter().enumerate() {
            match parts.last_mut() {
                Some(last) if record.position.saturating_sub(end) <= MAX_GAP => last.end += 1,
                _ => parts.push(number..number + 1),
            }
            end = end.max(record.end());
        }
        parts
    }

    /// The bytes of the zone that hold a part, from the start of a block.
    pub(super) fn extent(&self, part: Range<usize>) -> Range<u32> {
        let start = self.0[part.start].0.position / BLOCK as u32 * BLOCK as u32;
        start..self.0.range(part).map(|(record, _)| record.end()).fold(start, u32::max)
    }

    /// Keeps the intact bodies of a part, given its extent's bytes.
    pub(super) fn fill(&mut self, part: Range<usize>, bytes: &[u8]) {
        let start = self.extent(part.clone()).start;
        for (record, body) in self.0.range_mut(part) {
            let stored = &bytes[(record.position - start) as usize..][..record.len as usize];
            *body = record.matches(stored).then(|| Bytes::copy_from_slice(stored));
        }
    }

    /// Puts the entries in order of offset.
    pub(super) fn finish(&mut self) {
        self.0.make_contiguous().sort_by_key(|(record, _)| record.offset);
    }
}
