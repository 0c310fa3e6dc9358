//! Reading a stopped drive without changing it.

use milonga_protocol::wire::{ClusterId, Doubt, Epoch, Offset, Stamp, UnitId};
use milonga_server::reactor::Medium;
use serde::Serialize;

use crate::store::index::SegmentIndex;
use crate::store::journal::CatalogJournal;
use crate::store::record::EntryRecord;
use crate::store::recovery::scan_open;
use crate::store::scan::rebuild_index;
use crate::store::segment::SegmentPlace;
use crate::store::{Geometry, Superblock, UnitError, read_blocks};

/// The most offsets that are named as corrupt, for each shard.
const MAX_NAMED: usize = 1000;

/// What a drive holds.
#[derive(Clone, Debug, Serialize)]
pub struct Inspection {
    /// Its cluster.
    pub cluster: ClusterId,
    /// Its identity.
    pub unit: UnitId,
    /// How it is divided.
    pub geometry: Geometry,
    /// Whether one copy of its superblock is damaged.
    pub superblock_damaged: bool,
    /// Its shards.
    pub shards: Vec<ShardInspection>,
}

/// What a shard holds.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ShardInspection {
    /// The epoch of its layout.
    pub epoch: Epoch,
    /// The last epoch that it sealed.
    pub sealed: Epoch,
    /// The trim mark of the whole log.
    pub trimmed: Offset,
    /// One past its highest offset.
    pub tail: Offset,
    /// Whether it crashed, or stopped before it had been compared with its chains.
    pub in_doubt: bool,
    /// Unless zero, it has lost acknowledged entries below this offset.
    pub lost_below: Offset,
    /// Its segments.
    pub segments: usize,
    /// Its zones that hold no segment.
    pub free_zones: usize,
    /// The streams that it knows of.
    pub streams: usize,
    /// Intact entries of data at or above the trim mark.
    pub entries: u64,
    /// Filled holes at or above the trim mark.
    pub junk: u64,
    /// Entries that fail their checksum, and that no later segment replaces.
    pub corrupt: u64,
    /// The first offsets of those.
    pub corrupt_offsets: Vec<Offset>,
    /// Segments whose index is damaged.
    pub damaged_indexes: usize,
}

impl Inspection {
    /// Whether any damage was found.
    pub fn is_damaged(&self) -> bool {
        let damaged = |it: &ShardInspection| {
            it.corrupt > 0 || it.damaged_indexes > 0 || it.lost_below > Offset(0)
        };
        self.superblock_damaged || self.shards.iter().any(damaged)
    }
}

/// Reads and checks everything on a drive.
pub fn inspect(medium: &dyn Medium) -> Result<Inspection, UnitError> {
    let (superblock, damaged) = Superblock::read(medium)?;
    let Superblock { cluster, unit, geometry, .. } = superblock;
    let shards = (0..geometry.shards).map(|shard| inspect_shard(medium, superblock, shard));
    Ok(Inspection {
        cluster,
        unit,
        geometry,
        superblock_damaged: damaged.is_some(),
        shards: shards.collect::<Result<_, _>>()?,
    })
}

fn inspect_shard(
    medium: &dyn Medium,
    superblock: Superblock,
    shard: u32,
) -> Result<ShardInspection, UnitError> {
    let (_, catalog) = CatalogJournal::replay(medium, superblock, shard)?;
    let mut found = ShardInspection {
        epoch: catalog.epoch(),
        sealed: catalog.sealed,
        trimmed: catalog.trimmed,
        tail: catalog.tail(),
        in_doubt: catalog.doubt != Doubt::None || catalog.open.is_some(),
        lost_below: catalog.lost_below,
        segments: catalog.segments.len() + usize::from(catalog.open.is_some()),
        free_zones: catalog.zones.free.len(),
        streams: catalog.streams.len(),
        ..ShardInspection::default()
    };
    let read = |place: SegmentPlace, end: u32| {
        let position = superblock.geometry.zone_at(shard, place.zone) + u64::from(place.start);
        read_blocks(medium, position, (end - place.start) as usize)
    };
    let mut corrupt = std::collections::BTreeSet::new();
    let mut check =
        |found: &mut ShardInspection, place: SegmentPlace, index: &SegmentIndex, bytes: &[u8]| {
            let kept = index.stretches(catalog.trimmed..Offset::END, None);
            for record in kept.flat_map(EntryRecord::each_of) {
                let start = record.position.wrapping_sub(place.start) as usize;
                let body = bytes.get(start..start + record.len as usize);
                found.tail = found.tail.max(record.offset.next());
                if body.is_some_and(|body| record.matches(body)) {
                    corrupt.remove(&record.offset);
                    let is_junk = record.header.stamp == Stamp::Junk;
                    *(if is_junk { &mut found.junk } else { &mut found.entries }) += 1;
                } else {
                    corrupt.insert(record.offset);
                }
            }
        };
    let mut segments: Vec<_> = catalog.segments.values().collect();
    segments.sort_by_key(|segment| catalog.precedence(segment.place.id));
    for segment in segments {
        let bytes = read(segment.place, segment.end());
        let (frames, index) = bytes.split_at((segment.index_at - segment.place.start) as usize);
        let index = segment.decode_index(index).unwrap_or_else(|| {
            found.damaged_indexes += 1;
            rebuild_index(frames, superblock.salt, segment).without(&segment.void)
        });
        check(&mut found, segment.place, &index, frames);
    }
    if let Some(place) = catalog.open {
        let scan = scan_open(medium, &superblock, shard, place);
        found.lost_below = found.lost_below.max(scan.lost_below);
        check(&mut found, place, &scan.index, &read(place, scan.end));
    }
    found.corrupt = corrupt.len() as u64;
    found.corrupt_offsets = corrupt.into_iter().take(MAX_NAMED).collect();
    Ok(found)
}
