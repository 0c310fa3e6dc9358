//! A client's own recent parts, which its readers need not fetch.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use milonga_protocol::wire::{Batch, Epoch, Offset, Stamp, StreamId, Write};
use tokio::sync::SetOnce;

/// The oldest parts are dropped past this many bytes.
const CAPACITY: usize = 8 << 20;
/// What a part costs besides its batch.
const OVERHEAD: usize = 256;

/// The part once every unit of its chain holds it, or none if its writer cannot tell.
type Landing = Arc<SetOnce<Option<Write>>>;

#[derive(Debug, Default)]
pub(crate) struct AppendCache(Mutex<Recent>);

#[derive(Debug, Default)]
struct Recent {
    /// By their first offset, each with its end and its cost.
    parts: BTreeMap<Offset, (Landing, Offset, usize)>,
    bytes: usize,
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
        Write { batch, more_body, .. }: &Write,
    ) -> Expected {
        let more = more_body.iter().flat_map(|more| more.iter().map(Bytes::len)).sum::<usize>();
        let (landing, cost) =
            (Landing::default(), batch.table.len() + batch.body.len() + more + OVERHEAD);
        let mut recent = self.recent();
        let replaced = recent.parts.insert(offsets.start, (landing.clone(), offsets.end, cost));
        recent.bytes = recent.bytes + cost - replaced.map_or(0, |(.., cost)| cost);
        while recent.bytes > CAPACITY
            && let Some((_, (.., cost))) = recent.parts.pop_first()
        {
            recent.bytes -= cost;
        }
        Expected(landing)
    }

    /// Whether this client has lately written that offset, and every unit holds it.
    pub(crate) fn has_landed(&self, offset: Offset) -> bool {
        let recent = self.recent();
        let part = recent.parts.range(..=offset).next_back();
        part.is_some_and(|(_, (landing, end, _))| {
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
            let (first, (landing, end, _)) = self
                .recent()
                .parts
                .range(..range.end)
                .next_back()
                .map(|(at, it)| (*at, it.clone()))?;
            let part = if end >= range.end { landing.wait().await.as_ref()? } else { return None };
            let (_, clear_from) = part.backpointers.iter().find(|(id, _)| *id == stream)?;
            (part.batch.stamp() == Some(Stamp::Data(epoch))).then_some(())?;
            range.end = first.min(*clear_from);
            batches.push(part.batch.clone());
        }
        Some(batches)
    }
}
