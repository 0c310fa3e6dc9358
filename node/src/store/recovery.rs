//! Bringing a shard back, after a crash or a clean stop.
//!
//! The work is one journal and at most one zone, however much is stored. A crash during it only
//! makes it start again: the scan finds the same frames, and nothing refers to the index until
//! the journal does.
//!
//! Nothing on a drive can show that it is not an older copy of itself, put back from a snapshot.
//! So a shard that has ever been in a cluster starts in doubt, however it stopped.

use milonga_protocol::wire::{Epoch, Offset, ScrubState};
use milonga_server::reactor::{Buffer, Medium};

use super::catalog::{Catalog, Change};
use super::journal::Journal;
use super::ownership::Owner;
use super::scan::{Scan, scan};
use super::segment::{Place, Segment};
use super::{StoreError, Superblock, notes, read_blocks};

/// A shard with no open segment, all of it durable.
pub(crate) struct Recovered {
    pub(crate) journal: Journal,
    pub(crate) catalog: Catalog,
    /// The first shard has the unit's.
    pub(crate) scrub: ScrubState,
}

/// Scans the segment that a crash left open.
pub(crate) fn scan_open(
    medium: &dyn Medium,
    superblock: &Superblock,
    shard: u32,
    place: Place,
) -> Scan {
    let geometry = superblock.geometry;
    let position = geometry.zone_at(shard, place.zone) + u64::from(place.start);
    let bytes = read_blocks(medium, position, (geometry.zone_bytes - place.start) as usize);
    scan(&bytes, superblock.salt, place)
}

/// The drive must have been flushed, so that what is read here cannot yet be lost.
pub(crate) fn recover(
    medium: &dyn Medium,
    superblock: Superblock,
    shard: u32,
) -> Result<Recovered, StoreError> {
    let (mut journal, mut catalog) = Journal::replay(medium, superblock, shard)?;
    let mut changes = Vec::new();
    if let Some(place) = catalog.open {
        let Scan { index, end, lost_below, torn } = scan_open(medium, &superblock, shard, place);
        let unit = superblock.unit;
        tracing::info!(%unit, shard, entries = index.records().count(), torn, "closing the segment that a crash left open");
        if lost_below > Offset(0) {
            tracing::error!(%unit, shard, "damage has cost acknowledged entries below offset {lost_below}");
        }
        let encoded = index.encode();
        let segment = Segment::new(place, end, &index, &encoded);
        if let Some(segment) = &segment {
            if segment.end() > superblock.geometry.zone_bytes {
                return Err(StoreError::Corrupt("open segment"));
            }
            let position = superblock.geometry.zone_at(shard, place.zone) + u64::from(end);
            medium.write(position, &Buffer::copy_of(&encoded))?;
            medium.flush()?;
        }
        let owner = Owner { shard, shards: superblock.geometry.shards };
        changes = vec![catalog.closing(owner, segment, &index), Change::Started(lost_below)];
    } else if catalog.epoch().max(catalog.sealed) > Epoch(0) {
        changes.push(Change::Started(Offset(0)));
    }
    journal
        .append(&mut catalog, &changes)
        .ok_or(StoreError::Corrupt("journal"))?
        .durably(medium)?;
    changes.into_iter().for_each(|change| catalog.apply(change));
    let scrub = if shard == 0 { notes::read(medium, superblock.salt) } else { Default::default() };
    Ok(Recovered { journal, catalog, scrub })
}
