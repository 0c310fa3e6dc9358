//! The survivors that are read together.

use std::collections::VecDeque;

use milonga_protocol::wire::Offset;

use crate::shard::disk::ReadSharing;
use crate::shard::purpose::ReadPurpose;
use crate::shard::storage::ShardStorage;
use crate::store::record::EntryRecord;

/// A batch takes no more entries once it costs about as much as reading this many bytes.
const MAX_BYTES: u32 = 1 << 20;
const MAX_ENTRIES: usize = 4096;
/// What another I/O costs, in bytes, and so the most that the way to the next survivor does.
const IO_COST: u32 = 16 << 10;
const SHARING: ReadSharing = ReadSharing { gap: IO_COST as u64, len: MAX_BYTES as u64 };

/// Entries of one segment, each with its body once that has been read and found intact. They are
/// in order of position until [`SurvivorBatch::finish`].
#[derive(Default)]
pub(super) struct SurvivorBatch(pub(super) VecDeque<(EntryRecord, Option<Vec<u8>>)>);

impl SurvivorBatch {
    /// Takes the first of `unread`, which are in order of offset.
    pub(super) fn take(mut unread: impl Iterator<Item = EntryRecord>) -> Self {
        let (mut entries, mut bytes, mut end) = (Vec::new(), 0, 0_u32);
        while bytes < MAX_BYTES
            && entries.len() < MAX_ENTRIES
            && let Some(record) = unread.next()
        {
            bytes += record.len + end.abs_diff(record.position).min(IO_COST);
            end = record.end();
            entries.push((record, None));
        }
        entries.sort_by_key(|(record, _)| record.position);
        Self(entries.into())
    }

    /// One past its highest offset.
    pub(super) fn end(&self) -> Option<Offset> {
        self.0.iter().map(|(record, _)| record.offset.next()).max()
    }

    /// Queues a read of each body, and returns how many. The disk joins those that are near.
    pub(super) fn read(&mut self, storage: &mut ShardStorage, zone: u32) -> usize {
        let mut reads = 0;
        for number in 0..self.0.len() {
            let (record, _) = &self.0[number];
            if record.len == 0 {
                self.fill(number, Some(&[]));
            } else {
                let blocks = record.blocks();
                let position = storage.locate(zone, blocks.start);
                storage.disk.read(position, blocks.len(), SHARING, ReadPurpose::Survivor(number));
                reads += 1;
            }
        }
        reads
    }

    /// Keeps the body of an entry, if its blocks could be read and it is intact.
    pub(super) fn fill(&mut self, number: usize, blocks: Option<&[u8]>) {
        let (record, body) = &mut self.0[number];
        *body = blocks.and_then(|blocks| record.body_in(blocks)).map(<[u8]>::to_vec);
    }

    /// Puts the entries in order of offset.
    pub(super) fn finish(&mut self) {
        self.0.make_contiguous().sort_by_key(|(record, _)| record.offset);
    }
}
