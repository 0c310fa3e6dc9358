//! A client's own recent parts, which its readers need not fetch.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use milonga_protocol::wire::{Batch, Epoch, Offset, Stamp, StreamId, Write};
use tokio::sync::SetOnce;

/// The oldest parts are dropped past this many bytes.
const CAPACITY: usize = 8 << 20;
/// Those that have been read go past this many, so that new ones are made in memory that the
/// processor still has in its cache.
const CAPACITY_ONCE_READ: usize = 512 << 10;
/// What a part costs besides its batch.
const OVERHEAD: usize = 256;

/// The part once every unit of its chain holds it, or none if its writer cannot tell.
type Landing = Arc<SetOnce<Option<Write>>>;

#[derive(Debug, Default)]
pub(crate) struct AppendCache(Mutex<Recent>);

#[derive(Debug, Default)]
struct Recent {
    /// By their first offset.
    parts: BTreeMap<Offset, CachedPart>,
    bytes: usize,
}

#[derive(Debug)]
struct CachedPart {
    landing: Landing,
    end: Offset,
    cost: usize,
    /// The reads that it still expects, of one for each stream. A further one may have to ask units.
    unread: usize,
}

impl Recent {
    fn shrink(&mut self) {
        while let Some(oldest) = self.parts.first_entry()
            && self.bytes > if oldest.get().unread == 0 { CAPACITY_ONCE_READ } else { CAPACITY }
        {
            self.bytes -= oldest.remove().cost;
        }
    }

    /// The part that has the offset before `end`, with its first offset.
    fn read(&mut self, end: Offset) -> Option<(Offset, Landing)> {
        let (first, part) =
            self.parts.range_mut(..end).next_back().filter(|(_, it)| it.end >= end)?;
        part.unread = part.unread.saturating_sub(1);
        let found = (*first, part.landing.clone());
        self.shrink();
        Some(found)
    }
}

/// A write in flight. Dropping it sends those who wait for it to the units.
pub(super) struct Expected(Landing);

impl Expected {
    pub(super) fn landed(self, part: &Write) {
        let _ = self.0.set(Some(part.joined()));
    }
}

impl Drop for Expected {
    fn drop(&mut self) {
        let _ = self.0.set(None);
    }
}

impl AppendCache {
    fn recent(&self) -> MutexGuard<'_, Recent> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes that a part is about to be written.
    pub(super) fn expect(
        &self,
        offsets: Range<Offset>,
        Write { batch, more_body, backpointers, .. }: &Write,
    ) -> Expected {
        let more = more_body.iter().flat_map(|more| more.iter().map(Bytes::len)).sum::<usize>();
        let (landing, cost) =
            (Landing::default(), batch.table.len() + batch.body.len() + more + OVERHEAD);
        let mut recent = self.recent();
        let unread = backpointers.len().max(1);
        let part = CachedPart { landing: landing.clone(), end: offsets.end, cost, unread };
        let replaced = recent.parts.insert(offsets.start, part);
        recent.bytes = recent.bytes + cost - replaced.map_or(0, |replaced| replaced.cost);
        recent.shrink();
        Expected(landing)
    }

    /// Whether this client has lately written that offset, and every unit holds it.
    pub(crate) fn has_landed(&self, offset: Offset) -> bool {
        let recent = self.recent();
        let part = recent.parts.range(..=offset).next_back();
        part.is_some_and(|(_, CachedPart { landing, end, .. })| {
            offset < *end && matches!(landing.get(), Some(Some(_)))
        })
    }

    /// The batches that have all of a stream's entries in `range`, if this client wrote them or is
    /// writing them. `epoch` granted the stream the last offset of the range.
    pub(crate) async fn batches(
        &self,
        stream: StreamId,
        mut range: Range<Offset>,
        epoch: Epoch,
    ) -> Option<Vec<Batch>> {
        let mut batches = Vec::new();
        while !range.is_empty() {
            let (first, landing) = self.recent().read(range.end)?;
            let part = landing.wait().await.as_ref()?;
            let (_, clear_from) = part.backpointers.iter().find(|(id, _)| *id == stream)?;
            (part.batch.stamp() == Some(Stamp::Data(epoch))).then_some(())?;
            range.end = first.min(*clear_from);
            batches.push(part.batch.clone());
        }
        Some(batches)
    }
}

#[cfg(test)]
mod tests {
    use milonga_protocol::wire::{Entry, Timestamp, WriteMode};

    use super::*;

    #[tokio::test]
    async fn parts_stay_until_they_are_read_or_the_cache_is_full() {
        let (cache, stream, epoch) =
            (AppendCache::default(), StreamId::from_bytes([1; 16]), Epoch(1));
        let write = |offset: Offset| {
            let entry =
                Entry::data(offset, epoch, Timestamp(0), &[stream], vec![0; 1 << 20].into());
            let write = Write::new(WriteMode::Propose, Batch::of(offset, &entry));
            let write = Write { backpointers: vec![(stream, offset)], ..write };
            cache.expect(offset..offset.next(), &write).landed(&write);
        };
        let kept = || Vec::from_iter((0..20).filter(|at| cache.has_landed(Offset(*at))));
        (0..10).map(Offset).for_each(write);
        assert_eq!(kept(), [3, 4, 5, 6, 7, 8, 9]);
        assert_eq!(cache.batches(stream, Offset(3)..Offset(8), epoch).await.unwrap().len(), 5);
        assert_eq!(kept(), [8, 9]);
    }
}
