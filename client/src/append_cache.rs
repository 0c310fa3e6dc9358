//! A client's own recent appends, which its readers need not fetch.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use milonga_protocol::wire::{Entry, Offset};
use tokio::sync::SetOnce;

/// The oldest entries are dropped past this many bytes.
const CAPACITY: usize = 8 << 20;
/// What an entry costs besides its body.
const OVERHEAD: usize = 256;

/// The entry once every unit of its chain holds it, or none if its writer cannot tell.
type Landing = Arc<SetOnce<Option<Entry>>>;

#[derive(Debug, Default)]
pub(crate) struct AppendCache(Mutex<Recent>);

#[derive(Debug, Default)]
struct Recent {
    entries: BTreeMap<Offset, (Landing, usize)>,
    bytes: usize,
}

/// A write in flight. Dropping it sends those who wait for it to the units.
pub(crate) struct Expected(Landing);

impl Expected {
    pub(crate) fn landed(self, entry: &Entry) {
        let _ = self.0.set(Some(entry.clone()));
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

    /// Notes that `entry` is about to be written.
    pub(crate) fn expect(&self, offset: Offset, entry: &Entry) -> Expected {
        let (landing, cost) = (Landing::default(), entry.body.len() + OVERHEAD);
        let mut recent = self.recent();
        let replaced = recent.entries.insert(offset, (landing.clone(), cost));
        recent.bytes = recent.bytes + cost - replaced.map_or(0, |(_, cost)| cost);
        while recent.bytes > CAPACITY
            && let Some((_, (_, cost))) = recent.entries.pop_first()
        {
            recent.bytes -= cost;
        }
        Expected(landing)
    }

    /// What the offset holds for good, if this client wrote it or is writing it.
    pub(crate) async fn get(&self, offset: Offset) -> Option<Entry> {
        let landing = self.recent().entries.get(&offset)?.0.clone();
        landing.wait().await.clone()
    }
}
