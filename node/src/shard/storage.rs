//! A shard's part of its drive, which the shard lends to whatever reads or writes there.

use std::sync::Arc;

use milonga_protocol::wire::{Offset, UnitId};
use milonga_server::reactor::{Buffer, Drive};

use super::commit::Committer;
use super::disk::{Disk, ReadSharing};
use super::durable::Durable;
use super::purpose::{ReadPurpose, ShardDisk, WritePurpose};
use crate::store::catalog::Catalog;
use crate::store::journal::CatalogJournal;
use crate::store::ownership::Owner;
use crate::store::{Geometry, Superblock};

/// What a shard is told when it is made.
pub(crate) struct ShardConfig {
    pub(crate) superblock: Superblock,
    /// Which of the unit's shards it is.
    pub(crate) number: u32,
    pub(crate) path: String,
    pub(crate) thin: bool,
    /// Which of the node's drives it is on.
    pub(crate) drive: usize,
    /// Keeps a real drive open.
    pub(crate) handle: Option<Arc<Drive>>,
    /// Which of the node's shards it is.
    pub(crate) slot: usize,
    pub(crate) cache_bytes: usize,
}

pub(super) struct ShardStorage {
    pub(super) config: ShardConfig,
    pub(super) catalog: Durable<Catalog>,
    pub(super) commits: Committer,
    pub(super) disk: ShardDisk,
    /// While one is in flight no zone may be put to a new use, since it may land there.
    pub(super) background_writes: usize,
    pub(super) corruptions: u64,
}

impl ShardStorage {
    pub(super) fn new(
        config: ShardConfig,
        journal: CatalogJournal,
        catalog: Durable<Catalog>,
    ) -> Self {
        let (commits, disk) = (Committer::new(journal), Disk::new(config.drive, config.slot));
        Self { config, catalog, commits, disk, background_writes: 0, corruptions: 0 }
    }

    pub(super) fn unit(&self) -> UnitId {
        self.config.superblock.unit
    }

    pub(super) fn geometry(&self) -> Geometry {
        self.config.superblock.geometry
    }

    pub(super) fn owner(&self) -> Owner {
        Owner { shard: self.config.number, geometry: self.geometry() }
    }

    /// The byte of the drive that is `position` into a zone.
    pub(super) fn locate(&self, zone: u32, position: u32) -> u64 {
        self.geometry().zone_at(self.config.number, zone) + u64::from(position)
    }

    /// Queues a read of `len` bytes from `position` in a zone.
    pub(super) fn read(&mut self, zone: u32, position: u32, len: usize, purpose: ReadPurpose) {
        self.disk.read(self.locate(zone, position), len, ReadSharing::USUAL, purpose);
    }

    pub(super) fn write_in_background(&mut self, position: u64, buffer: Buffer) {
        self.background_writes += 1;
        self.disk.write(position, buffer, WritePurpose::Background);
    }

    /// The streams that it may know as a head: no more than any other drive could mirror.
    pub(super) fn stream_limit(&self) -> usize {
        let (geometry, layout) = (self.geometry(), self.catalog.layout.as_ref());
        let limits = layout.map_or(geometry.parts(), |layout| layout.parts.and(geometry.parts()));
        limits.streams.min(limits.drive_streams / geometry.shards) as usize
    }

    /// Whether only the reserve is left.
    pub(super) fn is_full(&self) -> bool {
        self.catalog.zones.free.len() < Geometry::RESERVED_ZONES || self.commits.is_crowded()
    }

    pub(super) fn count_corrupt_entry(&mut self, offset: Offset) {
        self.corruptions += 1;
        // A bad drive can fail every read, so the log gets only a sample.
        if self.corruptions.is_power_of_two() {
            let (path, count) = (&self.config.path, self.corruptions);
            tracing::warn!("{path}: the entry at offset {offset} is corrupt ({count} so far)");
        }
    }
}
