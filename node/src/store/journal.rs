//! How a catalog is stored: a snapshot, then changes.
//!
//! A journal has two halves. Each *generation* starts with a snapshot in the half that the last
//! one did not use, so a torn snapshot loses nothing. Records are written one at a time, each to
//! two copies. So a record that is in neither copy was torn, not damaged, and was the last.
//!
//! Should both copies of the last record be damaged after all, nothing could tell, and a seal, a
//! trim or a whole segment would be forgotten. So a [`CatalogChange::Noop`] follows whenever no
//! other record does, and the drive is refused as corrupt instead.

use bytes::{Buf, BufMut};
use crc32fast::Hasher;
use milonga_server::reactor::{BLOCK, Buffer, Medium};

use super::catalog::{Catalog, CatalogChange};
use super::{Superblock, UnitError, format_1, read_blocks};

const HEADER: usize = 32;
const CHECKSUM: usize = 4;
/// Where a record says its format, less one.
const FORMAT_AT: usize = 14;
const FORMAT: u16 = 1;
/// Changes may grow to this, or to the size of their snapshot, before another is written.
const MIN_CHANGES: usize = 256 << 10;
/// How far past the end to look for a record that would show the end to be damage.
const LOOK_AHEAD: usize = 256 << 10;

/// Where the next record of a shard's journal goes.
pub(crate) struct CatalogJournal {
    superblock: Superblock,
    shard: u32,
    generation: u64,
    snapshot_len: usize,
    next: usize,
    /// Whether this generation takes no more records.
    is_spent: bool,
    /// Of all that this generation has written, padding included.
    checksum: Hasher,
}

/// What each copy of a journal holds, once its records have landed.
#[derive(Clone, Copy)]
pub(crate) struct JournalContents {
    pub(crate) generation: u64,
    pub(crate) positions: [u64; 2],
    pub(crate) len: usize,
    pub(crate) checksum: u32,
}

/// A record, and where its two copies go.
pub(crate) struct JournalWrite {
    pub(crate) bytes: Vec<u8>,
    pub(crate) positions: [u64; 2],
}

impl JournalWrite {
    pub(crate) fn durably(&self, medium: &dyn Medium) -> Result<(), UnitError> {
        let buffer = Buffer::copy_of(&self.bytes);
        self.positions.iter().try_for_each(|position| medium.write(*position, &buffer))?;
        Ok(medium.flush()?)
    }
}

impl CatalogJournal {
    /// The journal of a new shard. Its first record is a snapshot.
    pub(crate) fn new(superblock: Superblock, shard: u32) -> Self {
        let checksum = Hasher::new();
        Self {
            superblock,
            shard,
            generation: 0,
            snapshot_len: 0,
            next: 0,
            is_spent: true,
            checksum,
        }
    }

    /// Makes the next record a snapshot, after which nothing depends on the records so far.
    pub(crate) fn renew(&mut self) {
        self.is_spent = true;
    }

    pub(crate) fn contents(&self) -> JournalContents {
        JournalContents {
            generation: self.generation,
            positions: self.positions(),
            len: self.next,
            checksum: self.checksum.clone().finalize(),
        }
    }

    /// Where this generation starts in each copy.
    fn positions(&self) -> [u64; 2] {
        [0, 1]
            .map(|copy| self.superblock.geometry.journal_at(self.shard, copy, self.generation % 2))
    }

    pub(crate) fn half_len(&self) -> usize {
        self.superblock.geometry.journal_bytes as usize
    }

    /// Whether the catalog has grown so large that appends must stop.
    pub(crate) fn is_crowded(&self) -> bool {
        self.snapshot_len > self.crowded_len()
    }

    fn crowded_len(&self) -> usize {
        self.half_len() / 4 * 3
    }

    /// The record that makes `changes` durable on top of `catalog`, unless there is no room.
    pub(crate) fn append(
        &mut self,
        catalog: &mut Catalog,
        changes: &[CatalogChange],
    ) -> Option<JournalWrite> {
        // Only a snapshot measures the catalog, so one is due before it can have become crowded.
        let limit = self.crowded_len().min(self.snapshot_len + self.snapshot_len.max(MIN_CHANGES));
        let mut payload = encode(None, changes);
        if self.is_spent || self.is_crowded() || self.next + payload.len() > limit {
            catalog.tidy(false);
            payload = encode(Some(catalog), changes);
            if payload.len() > self.half_len() / 2 {
                catalog.tidy(true);
                payload = encode(Some(catalog), changes);
            }
            if payload.len().next_multiple_of(BLOCK) > self.crowded_len() && catalog.drop_names() {
                payload = encode(Some(catalog), changes);
            }
            if payload.len() > self.half_len() {
                return None;
            }
            (self.generation, self.next, self.is_spent) = (self.generation + 1, 0, false);
            self.checksum.reset();
            self.snapshot_len = payload.len().next_multiple_of(BLOCK);
        }
        let (mut bytes, at) = (payload, self.next);
        let len = bytes.len();
        let mut header = &mut bytes[CHECKSUM..HEADER];
        header.put_u64_le(self.superblock.salt);
        header.put_u16_le(self.shard as u16);
        header.put_u16_le(FORMAT);
        header.put_u32_le(at as u32);
        header.put_u64_le(self.generation);
        header.put_u32_le(len as u32);
        let checksum = crc32fast::hash(&bytes[CHECKSUM..]);
        bytes[..CHECKSUM].copy_from_slice(&checksum.to_le_bytes());
        self.next += len.next_multiple_of(BLOCK);
        assert!(self.next <= self.half_len(), "a record stays in its half of the journal");
        self.checksum.update(&bytes);
        self.checksum.update(&[0; BLOCK][..self.next - at - len]);
        Some(JournalWrite { bytes, positions: self.positions().map(|start| start + at as u64) })
    }

    /// Reads a shard's catalog. The next record will be a snapshot, so that it depends on no
    /// record that is left in only one copy.
    pub(crate) fn replay(
        medium: &dyn Medium,
        superblock: Superblock,
        shard: u32,
    ) -> Result<(Self, Catalog), UnitError> {
        let corrupt = || UnitError::Corrupt("journal");
        let mut halves =
            [0, 1].map(|half| Half { medium, superblock, shard, half, copies: Default::default() });
        let generations =
            halves.each_mut().map(|half| half.record(0).map(|(generation, _)| generation));
        let generation = generations.into_iter().flatten().max().ok_or_else(corrupt)?;
        halves.rotate_left((generation % 2) as usize);
        let [current, other] = &mut halves;

        let (mut catalog, mut at, mut is_format_1) = (None, 0, false);
        while let Some((_, record)) = current.record(at).filter(|(found, _)| *found == generation) {
            let (snapshot, changes) = decode(record).ok_or_else(corrupt)?;
            at += record.len().next_multiple_of(BLOCK);
            if let Some(snapshot) = snapshot {
                catalog.insert(snapshot).derive(&superblock.geometry);
            }
            let catalog = catalog.as_mut().ok_or_else(corrupt)?;
            changes.into_iter().for_each(|change| catalog.apply(change));
            is_format_1 = format_of(record) == 0;
        }
        let mut catalog =
            catalog.filter(|catalog| is_sound(catalog, &superblock)).ok_or_else(corrupt)?;
        if current.has_later(at, LOOK_AHEAD, generation)
            || other.has_later(0, at + LOOK_AHEAD, generation + 1)
        {
            return Err(corrupt());
        }
        if is_format_1 {
            // It counted a segment's padding as live, so each is weighed again.
            catalog.segments.values_mut().for_each(|segment| segment.stale = true);
        }
        Ok((Self { generation, ..Self::new(superblock, shard) }, catalog))
    }
}

/// A record, with room for its header.
fn encode(snapshot: Option<&Catalog>, changes: &[CatalogChange]) -> Vec<u8> {
    let mut record = vec![0; HEADER];
    milonga_protocol::wire::pack(&(snapshot, changes), &mut record);
    record
}

fn format_of(record: &[u8]) -> u16 {
    (&record[FORMAT_AT..]).get_u16_le()
}

/// The snapshot and the changes in an intact record.
fn decode(record: &[u8]) -> Option<(Option<Catalog>, Vec<CatalogChange>)> {
    match format_of(record) {
        0 => postcard::from_bytes(&format_1::journal::upgrade(&record[HEADER..])?).ok(),
        FORMAT => postcard::from_bytes(&record[HEADER..]).ok(),
        _ => None,
    }
}

/// Whether a catalog can be used without reaching outside its shard.
fn is_sound(catalog: &Catalog, superblock: &Superblock) -> bool {
    let geometry = superblock.geometry;
    let within = |zone, bounds: &[u32]| {
        zone < geometry.zones
            && bounds.is_sorted()
            && bounds.iter().all(|at| *at <= geometry.zone_bytes && at.is_multiple_of(BLOCK as u32))
    };
    catalog.layout.as_ref().is_none_or(|layout| layout.validate().is_ok())
        && catalog.open.is_none_or(|place| within(place.zone, &[place.start]))
        && catalog
            .segments
            .values()
            .all(|it| within(it.place.zone, &[it.place.start, it.index_at, it.end()]))
}

/// Both copies of one half, read as far as they are needed.
struct Half<'a> {
    medium: &'a dyn Medium,
    superblock: Superblock,
    shard: u32,
    half: u64,
    copies: [Vec<u8>; 2],
}

impl Half<'_> {
    /// The generation and the bytes of the record at `at`: the later one, if the copies differ.
    fn record(&mut self, at: usize) -> Option<(u64, &[u8])> {
        let found = [0, 1].map(|copy| Some((self.check(copy, at)?, copy)));
        let ((generation, len), copy) = found.into_iter().flatten().max()?;
        Some((generation, &self.copies[copy][at..at + len]))
    }

    /// The generation and the length of an intact record.
    fn check(&mut self, copy: usize, at: usize) -> Option<(u64, usize)> {
        let expected = (self.superblock.salt, self.shard, at as u32);
        let mut header = self.bytes(copy, at, HEADER)?;
        let checksum = header.get_u32_le();
        let (salt, shard, _format) =
            (header.get_u64_le(), header.get_u16_le(), header.get_u16_le());
        if (salt, shard.into(), header.get_u32_le()) != expected {
            return None;
        }
        let (generation, len) = (header.get_u64_le(), header.get_u32_le() as usize);
        let record = self.bytes(copy, at, len).filter(|record| record.len() >= HEADER)?;
        (crc32fast::hash(&record[CHECKSUM..]) == checksum).then_some((generation, len))
    }

    fn bytes(&mut self, copy: usize, at: usize, len: usize) -> Option<&[u8]> {
        let geometry = self.superblock.geometry;
        let (bytes, limit) = (&mut self.copies[copy], geometry.journal_bytes as usize);
        if (bytes.len() + 1..=limit).contains(&(at + len)) {
            let more = (at + len).next_multiple_of(LOOK_AHEAD).min(limit) - bytes.len();
            let position = geometry.journal_at(self.shard, copy, self.half) + bytes.len() as u64;
            bytes.extend_from_slice(&read_blocks(self.medium, position, more));
        }
        bytes.get(at..at + len)
    }

    fn has_later(&mut self, from: usize, len: usize, generation: u64) -> bool {
        (from..from + len)
            .step_by(BLOCK)
            .any(|at| self.record(at).is_some_and(|(found, _)| found >= generation))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// A new kind of change does not compile until it is here, and then needs a stored drive.
    fn number(change: &CatalogChange) -> u8 {
        match change {
            CatalogChange::Opened(_) => 0,
            CatalogChange::Closed(_) => 1,
            CatalogChange::Freed(_) => 2,
            CatalogChange::Moved(_) => 3,
            CatalogChange::Partial(..) => 4,
            CatalogChange::Initialized(_) => 5,
            CatalogChange::Trimmed(..) => 6,
            CatalogChange::Sealed(_) => 7,
            CatalogChange::Installed(_) => 8,
            CatalogChange::Started(_) => 9,
            CatalogChange::DoubtEnded { .. } => 10,
            CatalogChange::Discarded(_) => 11,
            CatalogChange::Covered(_) => 12,
            CatalogChange::Noop => 13,
            CatalogChange::Timed(_) => 14,
            CatalogChange::Named(_) => 15,
            CatalogChange::Forgotten(_) => 16,
            CatalogChange::MarksMissed(_) => 17,
        }
    }

    #[test]
    fn the_stored_drive_has_every_kind_of_change_of_format_1_and_each_still_has_the_same_bytes() {
        let image = std::fs::read("tests/stored/format-1.drive").unwrap();
        let record_at = |at: usize| {
            let record = image[at..].get(..(&image[at + HEADER - 4..]).get_u32_le() as usize)?;
            let is_whole = (&image[at..]).get_u32_le() == crc32fast::hash(record.get(CHECKSUM..)?);
            record.get(HEADER..).filter(|_| is_whole)
        };
        let mut kinds = BTreeSet::new();
        // It ends with a copy of its journal, whose halves have 384 KiB.
        for bytes in
            (image.len() - 2 * (384 << 10)..image.len()).step_by(BLOCK).filter_map(record_at)
        {
            let bytes = &format_1::journal::upgrade(bytes).unwrap()[..];
            let (snapshot, changes): (Option<Catalog>, Vec<CatalogChange>) =
                postcard::from_bytes(bytes).unwrap();
            assert!(encode(snapshot.as_ref(), &changes)[HEADER..] == *bytes);
            for change in &changes {
                assert_eq!(postcard::to_stdvec(change).unwrap()[0], number(change));
                kinds.insert(number(change));
            }
        }
        assert_eq!(kinds, (0..=number(&CatalogChange::Noop)).collect());
    }
}
