//! A whole backup, and those that follow it.

use std::fs::File;
use std::path::PathBuf;
use std::time::SystemTime;

use milonga_wire::{Entry, Offset};

use super::{Archive, BackupError, Manifest, TrimMarks, at};

/// A new base is at least this far above a backup's end, which tells a namespace to leap its zxid.
const LEAP: u64 = 1 << 32;
/// A new base also follows the clock, at more than a cluster grants over months. So it is above what
/// the lost cluster went on to grant, and above the base of any earlier restore.
const OFFSETS_A_SECOND: u64 = 1 << 20;
/// The start of 2026, from which that is counted.
const FIRST_SECOND: u64 = 1_767_225_600;
/// A fencing token is 4,096 times its offset, and must fit a signed 64-bit integer.
const HIGHEST_BASE: Offset = Offset((1 << 51) - (1 << 48));
/// What a drive spends on an entry beyond its body: its record, and its place in the index.
const ENTRY_OVERHEAD: u64 = 64;

/// Backups that have been read to their ends, and together hold a log from its start.
pub struct BackupSet {
    /// In log order.
    paths: Vec<PathBuf>,
    /// That of the last.
    pub manifest: Manifest,
    /// The entries that no trim had dropped by then.
    pub entries: u64,
    /// About the room that one copy of those takes.
    pub bytes: u64,
    pub(super) marks: TrimMarks,
    pub(super) fingerprint: u32,
}

fn open(path: &PathBuf) -> Result<Archive<File>, BackupError> {
    File::open(path).and_then(Archive::open).map_err(at(path))
}

impl BackupSet {
    /// Checks every byte of these files, which may be named in any order. `progress` is told the
    /// entries so far.
    pub fn check(paths: &[PathBuf], mut progress: impl FnMut(u64)) -> Result<Self, BackupError> {
        let described = paths.iter().map(|path| Ok((open(path)?.manifest(), path.clone())));
        let mut files = described.collect::<Result<Vec<_>, BackupError>>()?;
        files.sort_by_key(|(it, _)| (it.from, it.end, it.time));
        let (Some((first, whole)), Some((_, last))) = (files.first(), files.last()) else {
            return Err(BackupError::Mismatch("no backup was named".into()));
        };
        let mut reached = Offset(0);
        for (Manifest { origin, losses, from, end, .. }, path) in &files {
            let problem = if *origin != first.origin {
                format!("is of another cluster than {}", whole.display())
            } else if *losses != first.losses {
                format!("is from after a loss that {} is from before", whole.display())
            } else if *from > reached {
                format!("starts at offset {from}; name the backup that holds those from {reached}")
            } else if *from < reached {
                format!("starts at offset {from}, which another of these holds; leave one out")
            } else {
                reached = *end;
                continue;
            };
            return Err(BackupError::Mismatch(format!("{} {problem}", path.display())));
        }

        let last = open(last)?;
        let (manifest, fingerprint) = (last.manifest(), last.fingerprint());
        let paths = files.into_iter().map(|(_, path)| path).collect();
        let set = Self { paths, manifest, entries: 0, bytes: 0, marks: last.marks, fingerprint };
        let (mut entries, mut bytes) = (0, 0);
        for entry in set.live_entries() {
            (entries, bytes) = (entries + 1, bytes + entry?.1.body.len() as u64 + ENTRY_OVERHEAD);
            progress(entries);
        }
        Ok(Self { entries, bytes, ..set })
    }

    /// Where a restored log goes on, unless the operator knows better.
    pub fn usual_base(&self, now: SystemTime) -> Offset {
        base_at(
            &self.manifest,
            now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs(),
        )
    }

    fn least_base(&self) -> Offset {
        Offset(self.manifest.end.0 + LEAP)
    }

    pub(super) fn check_base(&self, base: Offset) -> Result<(), String> {
        match (self.least_base()..=HIGHEST_BASE).contains(&base) {
            true => Ok(()),
            false => Err(format!(
                "the new base, {base}, must be from {} to {HIGHEST_BASE}; check this machine's \
                 clock, or give --base",
                self.least_base()
            )),
        }
    }

    /// Reads the files again. Nothing follows an error.
    pub(super) fn live_entries(
        &self,
    ) -> impl Iterator<Item = Result<(Offset, Entry), BackupError>> {
        let (mut paths, mut reading) = (self.paths.iter(), None);
        let mut next = move || loop {
            let (path, archive) = match &mut reading {
                Some(reading) => reading,
                none => match paths.next() {
                    Some(path) => none.insert((path, open(path)?)),
                    None => return Ok(None),
                },
            };
            match archive.next_entry().map_err(at(path))? {
                Some((offset, entry)) if self.marks.have_dropped(offset, &entry) => {}
                Some(live) => return Ok(Some(live)),
                None => reading = None,
            }
        };
        std::iter::from_fn(move || next().transpose())
    }
}

fn base_at(backup: &Manifest, now: u64) -> Offset {
    let granted_since = |then| now.saturating_sub(then).saturating_mul(OFFSETS_A_SECOND);
    Offset(
        granted_since(FIRST_SECOND)
            .max(granted_since(backup.time).saturating_add(backup.end.0 + LEAP)),
    )
}

#[cfg(test)]
mod tests {
    use milonga_wire::UnitId;

    use super::*;

    #[test]
    fn a_later_restore_starts_higher_even_from_an_older_backup() {
        let day = |number: u64| FIRST_SECOND + (400 + number) * 86_400;
        let taken = |time, end| {
            let origin = UnitId::from_bytes([0; 16]);
            Manifest {
                origin,
                losses: 0,
                from: Offset(0),
                end: Offset(end),
                time,
                entries: 0,
                bytes: 0,
            }
        };
        let original = taken(day(0), 1000);
        let first = base_at(&original, day(1));
        let second = base_at(&taken(day(2), first.0 + 1000), day(3));
        let fallback = base_at(&original, day(3) + 60);
        assert!(first < second && second < fallback, "{first} {second} {fallback}");
        assert_eq!(base_at(&original, 0), Offset(1000 + LEAP), "a clock that is far behind");
    }
}
