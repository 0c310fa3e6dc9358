//! What a shard does when it is idle.
//!
//! The first write to a block of a preallocated file also changes the file system's own records,
//! which costs about a third of the rate. So zones are written once ahead of need.

use std::time::{Duration, Instant};

use super::disk::Purpose;
use super::{Life, Shard};
use crate::router::Cx;
use crate::store::catalog::Change;

/// How long after its last write a shard counts as idle.
const IDLE: Duration = Duration::from_millis(250);
/// Bytes of free zones to keep ready, over all of a unit's shards.
const AHEAD: u64 = 256 << 20;
/// Bytes in one write, which is the most that an append can find in its way.
const CHUNK: u32 = 512 << 10;

#[derive(Default)]
pub(super) struct Groomer {
    idle_at: Option<Instant>,
    /// The zone being written, and how far.
    progress: (u32, u32),
    /// Writes in flight outside the open segment and the journal.
    pub(super) writes: usize,
}

impl Groomer {
    pub(super) fn note_write(&mut self, now: Instant) {
        self.idle_at = Some(now + IDLE);
    }
}

impl Shard {
    /// Returns when the shard will be idle, if it is not yet.
    pub(super) fn use_idle_time(&mut self, cx: Cx) -> Option<Instant> {
        let idle_at = *self.groomer.idle_at.get_or_insert(cx.now() + IDLE);
        if idle_at > cx.now() {
            return Some(idle_at);
        }
        let quiet = self.writer.is_idle() && self.intake.is_empty() && self.commits.is_empty();
        if quiet && self.life == Life::Serving && self.groomer.writes == 0 {
            self.witness_last_frame(cx);
            if self.needs_grooming() {
                self.groom(cx);
            }
        }
        None
    }

    fn needs_grooming(&self) -> bool {
        let (geometry, catalog, unit) =
            (self.geometry(), &self.catalog, self.setup.superblock.unit);
        let ahead = (AHEAD / u64::from(geometry.shards) / u64::from(geometry.zone_bytes)).max(1);
        let open_chains = catalog
            .layout
            .iter()
            .filter_map(|layout| layout.extents.last())
            .flat_map(|last| &last.chains);
        self.setup.thin
            && catalog.zones.free.contains(&catalog.groomed)
            && catalog.zones.free.range(..catalog.groomed).nth(ahead as usize - 1).is_none()
            && open_chains.flat_map(|chain| &chain.units).any(|member| *member == unit)
    }

    fn groom(&mut self, cx: Cx) {
        let (zone, zone_bytes) = (self.catalog.groomed, self.geometry().zone_bytes);
        let done = if self.groomer.progress.0 == zone { self.groomer.progress.1 } else { 0 };
        if done == zone_bytes {
            return self.commits.push(Change::Groomed(zone + 1), None);
        }
        let len = CHUNK.min(zone_bytes - done);
        let mut zeros = self.disk.write_buffer(len as usize);
        zeros.fill(0);
        self.groomer.progress = (zone, done + len);
        self.groomer.writes += 1;
        self.disk.write(cx, self.locate(zone, done), zeros, Purpose::Upkeep);
    }
}
