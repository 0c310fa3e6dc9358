//! Where things are on a drive.

use milonga_protocol::wire::PartLimits;
use milonga_protocol::wire::limits::MIN_ZONE;
use milonga_server::reactor::BLOCK;
use serde::{Deserialize, Serialize};

const MIB: u64 = 1 << 20;
/// The bytes at the start of a drive that are kept for its superblocks.
const HEAD: u64 = 128 << 10;

/// How a drive is divided. It is fixed when the drive is formatted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Geometry {
    /// Shards on the drive.
    pub shards: u32,
    /// Zones in each shard.
    pub zones: u32,
    /// Bytes in a zone: the unit in which space is reused.
    pub zone_bytes: u32,
    /// Bytes in each half of each copy of a shard's journal.
    pub journal_bytes: u32,
    /// The consecutive offsets that go to one shard. It is a power of two.
    pub block: u32,
}

impl Geometry {
    /// The most shards on a drive.
    pub const MAX_SHARDS: u32 = 64;
    /// The fewest bytes for each shard.
    pub const MIN_SHARD_BYTES: u64 = 48 * MIB;
    /// Appends stop when a shard has fewer free zones than this.
    pub(crate) const RESERVED_ZONES: usize = 2;
    /// The most entries in a segment. It bounds the work of closing one and of loading its index.
    pub(crate) const MAX_SEGMENT_ENTRIES: usize = 1 << 18;
    /// A longer block makes longer parts, and leaves other shards idle for longer.
    const BLOCK: u32 = 256;
    /// Compaction keeps this many more to itself.
    const SPARE_ZONES: usize = 1;

    /// The geometry for a drive of `size` bytes, if it is large enough.
    ///
    /// Zones grow with the drive, to keep the catalog small. They stop at 128 MiB, because
    /// recovery reads one whole, and start where two can hold the largest entries.
    pub fn for_drive(size: u64, shards: u32) -> Option<Self> {
        let share =
            size.checked_div(shards.into()).filter(|share| *share >= Self::MIN_SHARD_BYTES)?;
        let smallest = MIN_ZONE as u64 * if share < 256 * MIB { 1 } else { 2 };
        let zone_bytes = (1 << (share / 4096).ilog2()).clamp(smallest, 128 * MIB);
        let journal_bytes = (1 << (share / 256).ilog2()).clamp(MIB, 64 * MIB);
        let zones = u32::try_from((share - HEAD - 4 * journal_bytes) / zone_bytes).ok()?;
        let (zone_bytes, journal_bytes) = (zone_bytes as u32, journal_bytes as u32);
        Some(Self { shards, zones, zone_bytes, journal_bytes, block: Self::BLOCK })
            .filter(Self::is_valid)
    }

    pub(crate) fn is_valid(&self) -> bool {
        let blocks = |bytes: u32| {
            bytes.is_multiple_of(BLOCK as u32) && (16 << 10..=1 << 30).contains(&bytes)
        };
        (1..=Self::MAX_SHARDS).contains(&self.shards)
            && (Self::RESERVED_ZONES + Self::SPARE_ZONES + 1..=1 << 24)
                .contains(&(self.zones as usize))
            && blocks(self.zone_bytes)
            && blocks(self.journal_bytes)
            && self.block.is_power_of_two()
    }

    /// The bytes of the drive that it uses.
    pub fn size(&self) -> u64 {
        self.journal_at(self.shards, 1, 0)
    }

    /// The bytes that appends can fill, with their headers and indexes.
    pub fn capacity(&self) -> u64 {
        let zones = u64::from(self.zones) - (Self::RESERVED_ZONES + Self::SPARE_ZONES) as u64;
        u64::from(self.shards) * zones * u64::from(self.zone_bytes)
    }

    /// The streams that a shard can know of: as many as its catalog has room for.
    pub fn max_streams(&self) -> usize {
        self.journal_bytes as usize / 128
    }

    /// The most stretches in a segment. It bounds what one can add to the catalog, if a hole
    /// follows each.
    pub(crate) fn max_segment_stretches(&self) -> usize {
        (self.journal_bytes as usize / 128).min(1 << 16)
    }

    /// What the unit takes in one write, and the streams that it can know of.
    pub fn parts(&self) -> PartLimits {
        let block = if self.shards == 1 { PartLimits::WIDEST.block } else { self.block };
        let (bytes, streams) = (self.zone_bytes / 8, self.max_streams() as u32);
        let drive_streams = streams.saturating_mul(self.shards);
        PartLimits::WIDEST.and(PartLimits { block, bytes, streams, drive_streams })
    }

    /// Where a zone starts.
    pub fn zone_at(&self, shard: u32, zone: u32) -> u64 {
        let zones_before = u64::from(shard) * u64::from(self.zones) + u64::from(zone);
        self.journal_at(self.shards, 0, 0) + zones_before * u64::from(self.zone_bytes)
    }

    /// Where a half of a journal starts. The two copies are at opposite ends of the drive.
    pub fn journal_at(&self, shard: u32, copy: usize, half: u64) -> u64 {
        let first = if copy == 0 { HEAD } else { self.zone_at(self.shards, 0) };
        first + (2 * u64::from(shard) + half) * u64::from(self.journal_bytes)
    }
}
