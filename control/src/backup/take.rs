//! Copying a live log.
//!
//! A trim can drop an entry before it is copied, on the strength of a checkpoint above the chosen
//! end. The copy would then hold neither. So runtimes are asked to hold off, and since nothing makes
//! them, the copy goes on to a later end for as long as a trim has overtaken it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Seek, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use futures_util::future::{join_all, try_join_all};
use futures_util::stream::FuturesOrdered;
use milonga_transport::{CallError, Dialer, Failure, Found, View};
use milonga_wire::limits::PAGE;
use milonga_wire::{Address, Layout, Offset, Refusal, UnitId, Wait};
use tempfile::NamedTempFile;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep, timeout};

use super::file::Writer;
use super::{Archive, BackupError, Manifest, TrimMarks, at};
use crate::ControlError;
use crate::mend::first_page;
use crate::operate::Follower;

/// How long a hold lasts, and so how long a backup that dies delays forgetting.
const HOLD: Duration = Duration::from_secs(5);
const RENEWAL: Duration = Duration::from_secs(1);
/// How long the writers below the end have before their offsets are filled.
const HOLE_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_ROUNDS: usize = 32;
const FIRST_WINDOW: usize = 16;
const MAX_WINDOW: usize = 256;
const WINDOW_BYTES: usize = 16 << 20;

/// Writes a backup to a new file: of the whole log, or of what follows the backup in `since`.
/// `progress` is told the entries so far.
pub async fn backup(
    dialer: &Dialer,
    seeds: &[Address],
    path: &Path,
    since: Option<&Path>,
    progress: impl FnMut(u64),
) -> Result<Manifest, BackupError> {
    if path.symlink_metadata().is_ok() {
        return Err(at(path)(std::io::Error::other("it exists, and no backup is written over")));
    }
    let earlier = since.map(|path| File::open(path).and_then(Archive::open).map_err(at(path)));
    let earlier = earlier.transpose()?.map(|archive| archive.manifest());
    let mut cluster = Follower::find(dialer, seeds).await?;
    let layout = cluster.layout();
    if layout.is_restoring() {
        return Err(ControlError::Refused("a restore of this cluster has not ended".into()).into());
    }
    if earlier.is_some_and(|earlier| earlier.origin != layout.origin) {
        return Err(BackupError::Mismatch(
            "the earlier backup is of another cluster, or from before a restore; take a whole one"
                .into(),
        ));
    }
    if earlier.is_some_and(|earlier| earlier.losses != layout.losses) {
        return Err(BackupError::Mismatch(
            "a loss was accepted since the earlier backup; take a whole one".into(),
        ));
    }
    let mut holder = JoinSet::new();
    holder.spawn(hold(dialer.clone(), layout));

    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut file =
        NamedTempFile::with_prefix_in(".unfinished-backup-", folder).map_err(at(path))?;
    let writer = Writer::new(file.as_file_mut()).map_err(at(path))?;
    let from = earlier.map_or(Offset(0), |earlier| earlier.end);
    let manifest =
        Copy { path, writer, next: from, entries: 0, progress }.run(&mut cluster).await?;
    let keep = || {
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        File::open(folder)?.sync_all()
    };
    keep().map(|()| manifest).map_err(at(path))
}

/// Every sequencer is told, so that the hold outlasts a failover.
async fn hold(dialer: Dialer, layout: Arc<Layout>) {
    let sequencers = Vec::from_iter(layout.sequencers.iter().map(|at| dialer.peer(at.clone())));
    let mut renewals = interval(RENEWAL);
    loop {
        renewals.tick().await;
        join_all(sequencers.iter().map(|it| timeout(RENEWAL, it.hold(HOLD.into())))).await;
    }
}

struct Copy<'a, W: Write, P> {
    path: &'a Path,
    writer: Writer<W>,
    /// All below it has been copied.
    next: Offset,
    entries: u64,
    progress: P,
}

impl<W: Write + Seek, P: FnMut(u64)> Copy<'_, W, P> {
    async fn run(mut self, cluster: &mut Follower) -> Result<Manifest, BackupError> {
        let Layout { origin, losses, .. } = *cluster.layout();
        let (from, mut marks) = (self.next, cluster.persist(read_marks).await?);
        for _ in 0..MAX_ROUNDS {
            let (start, time) = (self.next, SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
            let end = cluster.persist(async |view| settle_tail(view, start).await).await.map_err(
                |why| {
                    ControlError::Refused(format!(
                        "a backup needs a sequencer, and a unit of every chain: {why}"
                    ))
                },
            )?;
            if end < start {
                return Err(BackupError::Mismatch(format!(
                    "the log ends at offset {end}, below the earlier backup; take a whole one"
                )));
            }
            while self.next < end {
                cluster.persist(async |view| self.copy_page(view, end).await).await??;
            }
            let later = cluster.persist(read_marks).await?;
            if cluster.layout().losses != losses {
                return Err(BackupError::Mismatch(
                    "a loss was accepted meanwhile; take a whole backup".into(),
                ));
            }
            if !later.have_passed(start, &marks) {
                // Only a client that breaks the protocol trims beyond the tail.
                marks.streams.values_mut().for_each(|mark| *mark = end.min(*mark));
                let blank = Manifest {
                    origin,
                    losses,
                    from,
                    end,
                    time: time.as_secs(),
                    entries: 0,
                    bytes: 0,
                };
                return self.writer.finish(blank, &marks).map_err(at(self.path));
            }
            marks = later;
        }
        Err(ControlError::Refused("trims keep overtaking the backup; pause whatever trims".into())
            .into())
    }

    /// The outer error is worth another try, which goes on from the last entry that was written.
    async fn copy_page(
        &mut self,
        view: &View,
        end: Offset,
    ) -> Result<Result<(), BackupError>, CallError> {
        self.next = self.next.max(view.layout.start()).min(end);
        let (offsets, page_end) = first_page(view, self.next..end).await?;
        let read = async |offset| match view.chain(offset) {
            Some(chain) => (offset, chain.read(offset, Wait::NONE).await),
            None => (offset, Ok(Found::Trimmed)),
        };
        let (mut unread, mut reads, mut window) =
            (offsets.into_iter(), FuturesOrdered::new(), FIRST_WINDOW);
        loop {
            reads.extend(unread.by_ref().take(window.saturating_sub(reads.len())).map(&read));
            let Some((offset, found)) = reads.next().await else { break };
            match found {
                Ok(Found::Entry(entry)) => {
                    window = (WINDOW_BYTES / entry.body.len().max(1))
                        .clamp(1, MAX_WINDOW.min(window + 1));
                    if let Err(error) = self.writer.push(offset, &entry) {
                        return Ok(Err(at(self.path)(error)));
                    }
                    self.entries += 1;
                    (self.progress)(self.entries);
                }
                Ok(Found::Trimmed) => {}
                Ok(Found::Unwritten) => return Ok(Err(lost(offset, "is missing"))),
                Err(error) if error.is(&Refusal::Corrupt) => {
                    return Ok(Err(lost(offset, "has no intact copy")));
                }
                Err(error) => return Err(error),
            }
            self.next = offset.next();
        }
        self.next = page_end;
        Ok(Ok(()))
    }
}

fn lost(offset: Offset, how: &str) -> BackupError {
    ControlError::Refused(format!("the entry at offset {offset} {how}; see `milonga scrub`")).into()
}

/// The highest of each mark on any unit that serves.
async fn read_marks(view: &View) -> Result<TrimMarks, CallError> {
    let units: BTreeSet<UnitId> =
        view.layout.shares().flat_map(|it| it.chain.units.clone()).collect();
    let mut marks = TrimMarks { log: view.layout.start(), ..TrimMarks::default() };
    for unit in units {
        let mut after = None;
        loop {
            let page = view.unit(unit).marks(after).await?;
            marks.log = marks.log.max(page.log);
            after = page.streams.get(PAGE - 1).map(|(last, _)| *last);
            for (stream, mark) in page.streams {
                marks.streams.entry(stream).and_modify(|it| *it = mark.max(*it)).or_insert(mark);
            }
            if after.is_none() {
                break;
            }
        }
    }
    Ok(marks)
}

/// The tail, once every offset from `start` up to it is settled. No later base can be below it.
async fn settle_tail(view: &View, start: Offset) -> Result<Offset, CallError> {
    let head = view.open_chains()[0].head();
    let sequencer =
        view.sequencer.as_ref().ok_or(head.peer.error(Failure::Refused(Refusal::WrongEpoch)))?;
    let (tail, _) = sequencer.tail(view.layout.epoch, None, Offset(0), Wait::NONE).await?;
    sleep(HOLE_TIMEOUT).await;
    let shares = Vec::from_iter(view.shares());
    try_join_all(shares.iter().map(|(share, chain)| chain.fill_holes(share, start..tail))).await?;
    // The sequencer may have been deposed, and its tail be below what was acknowledged.
    view.open_chains()[0].confirm().await.map(|()| tail)
}
