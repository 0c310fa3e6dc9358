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

use super::catalog::{Catalog, CatalogChange};
use super::journal::CatalogJournal;
use super::ownership::Owner;
use super::scan::{SegmentScan, scan};
use super::segment::{Segment, SegmentPlace};
use super::{Superblock, UnitError, read_blocks, scrub_state};

/// A shard with no open segment, all of it durable.
pub(crate) struct Recovered {
    pub(crate) journal: CatalogJournal,
    pub(crate) catalog: Catalog,
    /// The first shard has the unit's.
    pub(crate) scrub: ScrubState,
    /// Only [`recover`] can make one.
    _flushed: (),
}

/// Scans the segment that a crash left open.
pub(crate) fn scan_open(
    medium: &dyn Medium,
    superblock: &Superblock,
    shard: u32,
    place: SegmentPlace,
) -> SegmentScan {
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
) -> Result<Recovered, UnitError> {
    let (mut journal, mut catalog) = CatalogJournal::replay(medium, superblock, shard)?;
    let mut changes = Vec::new();
    if let Some(place) = catalog.open {
        let SegmentScan { index, end, lost_below, torn } =
            scan_open(medium, &superblock, shard, place);
        let unit = superblock.unit;
        tracing::info!(%unit, shard, entries = index.len(), torn, "closing the segment that a crash left open");
        if lost_below > Offset(0) {
            tracing::error!(%unit, shard, "damage has cost acknowledged entries below offset {lost_below}");
        }
        let encoded = index.encode();
        let segment = Segment::new(place, end, &index, &encoded);
        if let Some(segment) = &segment {
            if segment.end() > superblock.geometry.zone_bytes {
                return Err(UnitError::Corrupt("open segment"));
            }
            let position = superblock.geometry.zone_at(shard, place.zone) + u64::from(end);
            medium.write(position, &Buffer::copy_of(&encoded))?;
            medium.flush()?;
        }
        let owner = Owner { shard, geometry: superblock.geometry };
        changes.extend(catalog.closing(owner, segment, &index));
        changes.push(CatalogChange::Started(lost_below));
    } else if catalog.epoch().max(catalog.sealed) > Epoch(0) {
        changes.push(CatalogChange::Started(Offset(0)));
    }
    journal.append(&mut catalog, &changes).ok_or(UnitError::Corrupt("journal"))?.durably(medium)?;
    changes.into_iter().for_each(|change| catalog.apply(change));
    let scrub =
        if shard == 0 { scrub_state::read(medium, superblock.salt) } else { Default::default() };
    Ok(Recovered { journal, catalog, scrub, _flushed: () })
}
