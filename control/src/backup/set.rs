//! A whole backup, and those that follow it.
//!
//! They are read from the newest to the oldest. Each has its trim marks at its end, so in that order
//! even pipes tell which of the older entries are dropped, and need no room, before those come.

use std::fs::File;
use std::iter;
use std::path::PathBuf;

use milonga_protocol::wire::{Batch, Offset};

use super::marks::TrimMarks;
use super::source::BackupSource;
use super::{Archive, BackupError, Manifest, at};
use crate::bulk::count;

/// Backups that together hold a log from its start, as far as can be told from what has been read.
pub struct BackupSet {
    /// The newest first. There is at least one.
    parts: Vec<BackupPart>,
    /// Those of the files, and of the pipes that have been read.
    pub(super) marks: TrimMarks,
}

struct BackupPart {
    source: BackupSource,
    /// For a pipe that has not been read, the true end may be later.
    manifest: Manifest,
    /// A pipe that has not been read. Files are opened in turn, since there may be thousands.
    pipe: Option<Archive<File>>,
}

/// What a set of backups holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BackupContents {
    /// The log as it was when this was the next offset.
    pub end: Offset,
    /// The entries, but for those that trims were known to have dropped.
    pub entries: u64,
}

/// About the room that one copy of a batch takes. A drive has its table in a frame and in an index.
pub(super) fn room_for(batch: &Batch) -> u64 {
    (batch.body.len() + 2 * batch.table.len()) as u64
}

impl BackupSet {
    /// Reads the start of each of these, and the end of those that are files. They may be named in
    /// any order, and `-` is standard input.
    pub fn open(paths: &[PathBuf]) -> Result<Self, BackupError> {
        let mut set = Self { parts: Vec::new(), marks: TrimMarks::default() };
        for path in paths {
            let source = BackupSource::find(path)?;
            if set.parts.iter().any(|part| part.source.shares_a_pipe_with(&source)) {
                return Err(BackupError::Usage(format!("{} is named twice", source.name)));
            }
            let archive = if source.is_file { source.open_at_end() } else { source.open() }?;
            let (manifest, mut pipe) = (archive.manifest(), None);
            match source.is_file {
                true => set.marks.merge(archive.into_marks()),
                false => pipe = Some(archive),
            }
            set.parts.push(BackupPart { source, manifest, pipe });
        }
        set.parts.sort_by_key(|BackupPart { manifest: it, .. }| (it.from, it.end, it.time));
        set.parts.reverse();
        set.check_fit().map(|()| set)
    }

    /// Checks every byte. `progress` is told the entries so far.
    pub fn check(mut self, progress: impl FnMut(u64)) -> Result<BackupContents, BackupError> {
        let (entries, _) = self.measure(|_| true, progress)?;
        Ok(BackupContents { end: self.manifest().end, entries })
    }

    /// Checks every byte that can be read again. Gives room that a restore is known to need.
    pub(super) fn check_files(&mut self, progress: impl FnMut(u64)) -> Result<u64, BackupError> {
        let (_, room) = self.measure(|source| source.is_file, progress)?;
        // The newest marks may drop any of those entries.
        Ok(if self.parts[0].source.is_file { room } else { 0 })
    }

    fn measure(
        &mut self,
        is_wanted: impl Fn(&BackupSource) -> bool,
        mut progress: impl FnMut(u64),
    ) -> Result<(u64, u64), BackupError> {
        let (mut entries, mut room) = (0, 0);
        for part in 0..self.len() {
            if is_wanted(&self.parts[part].source) {
                for batch in self.read(part)? {
                    let batch = batch?;
                    (entries, room) = (entries + count(&batch), room + room_for(&batch));
                    progress(entries);
                }
            }
        }
        Ok((entries, room))
    }

    /// That of the newest, whose end may yet turn out to be later.
    pub(super) fn manifest(&self) -> Manifest {
        self.parts[0].manifest
    }

    pub(super) fn len(&self) -> usize {
        self.parts.len()
    }

    /// The live entries of one backup, counted from the newest. They end without an error only if
    /// it is whole and fits the others. Nothing follows an error.
    pub(super) fn read(
        &mut self,
        part: usize,
    ) -> Result<impl Iterator<Item = Result<Batch, BackupError>>, BackupError> {
        let BackupPart { source, pipe, .. } = &mut self.parts[part];
        let mut reading = Some(pipe.take().map_or_else(|| source.open(), Ok)?);
        let mut next = move || {
            let Some(mut archive) = reading.take() else { return Ok(None) };
            let BackupPart { source, manifest, .. } = &mut self.parts[part];
            while let Some(batch) = archive.next_batch().map_err(at(&source.name))? {
                let live = self.marks.live(&batch);
                if !live.table.is_empty() {
                    reading = Some(archive);
                    return Ok(Some(live));
                }
            }
            if source.is_file && archive.manifest() != *manifest {
                return Err(BackupError::Mismatch(format!("{} changed meanwhile", source.name)));
            }
            *manifest = archive.manifest();
            self.marks.merge(archive.into_marks());
            self.check_fit().map(|()| None)
        };
        Ok(iter::from_fn(move || next().transpose()))
    }

    /// Refuses backups that are known not to follow each other.
    fn check_fit(&self) -> Result<(), BackupError> {
        let Some(BackupPart { manifest: first, source: BackupSource { name: whole, .. }, .. }) =
            self.parts.last()
        else {
            return Err(BackupError::Mismatch("no backup was named".into()));
        };
        let (mut reached, mut may_reach_further) = (Offset(0), false);
        for BackupPart { source, manifest, pipe } in self.parts.iter().rev() {
            let Manifest { origin, losses, from, end, .. } = *manifest;
            let problem = if origin != first.origin {
                format!("is of another cluster than {whole}")
            } else if losses != first.losses {
                format!("is from after a loss that {whole} is from before")
            } else if from > reached && !may_reach_further {
                format!("starts at offset {from}; name the backup that holds those from {reached}")
            } else if from < reached {
                format!("starts at offset {from}, which another of these holds; leave one out")
            } else {
                (reached, may_reach_further) = (end, pipe.is_some());
                continue;
            };
            return Err(BackupError::Mismatch(format!("{} {problem}", source.name)));
        }
        Ok(())
    }
}
