//! What a shard does when it is idle: it marks its last frame durable, and initializes zones.
//!
//! The first write to a block of a preallocated file also changes the file system's own records,
//! which costs about a third of the rate. So zones are written once ahead of need, with zeros.

use std::time::{Duration, Instant};

use super::storage::ShardStorage;
use super::write::WritePath;
use crate::store::catalog::CatalogChange;

/// How long after its last write a shard counts as idle.
const IDLE: Duration = Duration::from_millis(250);
/// Bytes of free zones to keep ready, over all of a unit's shards.
const AHEAD: u64 = 256 << 20;
/// Bytes in one write, which is the most that an append can find in its way.
const CHUNK: u32 = 512 << 10;

#[derive(Default)]
pub(super) struct IdleWork {
    idle_at: Option<Instant>,
    /// The zone being initialized, and how far.
    progress: (u32, u32),
}

impl IdleWork {
    /// An entry has been written.
    pub(super) fn postpone(&mut self, now: Instant) {
        self.idle_at = Some(now + IDLE);
    }

    /// Returns when the shard will be idle, if it is not yet.
    pub(super) fn step(
        &mut self,
        now: Instant,
        storage: &mut ShardStorage,
        writes: &mut WritePath,
    ) -> Option<Instant> {
        let idle_at = *self.idle_at.get_or_insert(now + IDLE);
        if idle_at > now {
            return Some(idle_at);
        }
        if writes.is_idle() && storage.commits.is_empty() && storage.background_writes == 0 {
            writes.mark_last_frame(storage);
            if needs_zones(storage) {
                self.initialize_some(storage);
            }
        }
        None
    }

    fn initialize_some(&mut self, storage: &mut ShardStorage) {
        let (zone, zone_bytes) = (storage.catalog.initialized, storage.geometry().zone_bytes);
        let done = if self.progress.0 == zone { self.progress.1 } else { 0 };
        if done == zone_bytes {
            return storage.commits.push(CatalogChange::Initialized(zone + 1), None);
        }
        let len = CHUNK.min(zone_bytes - done);
        let mut zeros = storage.disk.write_buffer(len as usize);
        zeros.fill(0);
        self.progress = (zone, done + len);
        storage.write_in_background(storage.locate(zone, done), zeros);
    }
}

/// Whether the shard takes appends, and has too few zones ready for them.
fn needs_zones(storage: &ShardStorage) -> bool {
    let (geometry, catalog) = (storage.geometry(), &storage.catalog);
    let ahead = (AHEAD / u64::from(geometry.shards) / u64::from(geometry.zone_bytes)).max(1);
    let last_extent = catalog.layout.iter().filter_map(|layout| layout.extents.last());
    let mut open_chains = last_extent.flat_map(|last| &last.chains);
    storage.config.thin
        && catalog.zones.free.contains(&catalog.initialized)
        && catalog.zones.free.range(..catalog.initialized).nth(ahead as usize - 1).is_none()
        && open_chains.any(|chain| chain.units.contains(&storage.unit()))
}
