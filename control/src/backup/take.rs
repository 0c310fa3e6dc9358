//! Copying a live log.
//!
//! A trim can drop an entry before it is copied, on the strength of a checkpoint above the chosen
//! end. The copy would then hold neither. So runtimes are asked to hold off, and since nothing makes
//! them, the copy goes on to a later end for as long as a trim has overtaken it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};
use milonga_protocol::transport::{CallError, Dialer, Failure, Routes};
use milonga_protocol::wire::{Address, Batch, Layout, Offset, Refusal, SpaceOp, Wait};
use rangemap::RangeSet;
use tokio::fs::File;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep, timeout};

use super::destination::unwritten;
use super::format::BackupWriter;
use super::marks::TrimMarks;
use super::{BackupError, Destination, Manifest, now};
use crate::ControlError;
use crate::bulk::{self, Entries, Pace, ReadAhead};
use crate::operate::EpochTracker;

/// How long a hold lasts, and so how long a backup that dies delays forgetting.
const HOLD: Duration = Duration::from_secs(5);
const RENEWAL: Duration = Duration::from_secs(1);
/// How long the writers below the end have before their offsets are filled.
const HOLE_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_ROUNDS: usize = 32;

/// Writes a backup: of the whole log, or of what follows the `earlier` one. `progress` is told the
/// entries so far.
pub async fn backup(
    dialer: &Dialer,
    seeds: &[Address],
    destination: Destination,
    earlier: Option<Manifest>,
    progress: impl FnMut(u64),
) -> Result<Manifest, BackupError> {
    let mut cluster = EpochTracker::find(dialer, seeds).await?;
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
    let Layout { origin, losses, .. } = *layout;
    let mut holder = JoinSet::new();
    holder.spawn(hold(dialer.clone(), layout));

    let name = &destination.name().to_owned();
    let mut output = destination.begin().map_err(unwritten(name))?;
    let from = earlier.map_or(Offset(0), |earlier| earlier.end);
    let marks = cluster.persist(TrimMarks::read).await?;
    let (time, end) = (now(), choose_end(&mut cluster, from).await?);
    let first = Manifest { origin, losses, from, end, time, entries: 0, bytes: 0 };
    let writer = BackupWriter::begin(&mut output.file, first).await.map_err(unwritten(name))?;
    let copy = LogCopy { name, writer, marks, next: from, progress };
    let manifest = copy.run(&mut cluster, first).await?;
    drop(holder);
    output.finish().await.map(|()| manifest).map_err(unwritten(name))
}

/// Every sequencer is told, so that the hold outlasts a failover.
async fn hold(dialer: Dialer, layout: Arc<Layout>) {
    let sequencers = Vec::from_iter(layout.sequencers.iter().map(|at| dialer.peer(at.clone())));
    let (mut renewals, mut is_broken) = (interval(RENEWAL), false);
    loop {
        renewals.tick().await;
        let hold = SpaceOp::Hold(HOLD.into());
        let held = join_all(sequencers.iter().map(|it| timeout(RENEWAL, it.space(hold.clone()))));
        let is_refused = held.await.iter().flatten().flatten().any(|(space, _)| !space.is_held);
        if is_refused && !std::mem::replace(&mut is_broken, true) {
            tracing::warn!(
                "the log is so full that objects no longer keep their history for this backup; it \
                 goes on to a later end, and fails if it cannot catch up"
            );
        }
    }
}

/// The end of a round that copies from `start`.
async fn choose_end(cluster: &mut EpochTracker, start: Offset) -> Result<Offset, BackupError> {
    let end =
        cluster.persist(async |routes| settle_tail(routes, start).await).await.map_err(|why| {
            ControlError::Refused(format!(
                "a backup needs a sequencer, and a unit of every chain: {why}"
            ))
        })?;
    if end < start {
        return Err(BackupError::Mismatch(format!(
            "the log ends at offset {end}, below the earlier backup; take a whole one"
        )));
    }
    Ok(end)
}

struct LogCopy<'a, P> {
    /// The destination's.
    name: &'a str,
    writer: BackupWriter<&'a mut File>,
    /// As they were before this round's end was chosen.
    marks: TrimMarks,
    /// All below it has been copied.
    next: Offset,
    progress: P,
}

impl<P: FnMut(u64)> LogCopy<'_, P> {
    /// `first` has the end of the first round.
    async fn run(
        mut self,
        cluster: &mut EpochTracker,
        first: Manifest,
    ) -> Result<Manifest, BackupError> {
        let Manifest { losses, mut end, mut time, .. } = first;
        for _ in 0..MAX_ROUNDS {
            let start = self.next;
            while self.next < end {
                cluster.persist(async |routes| self.advance(routes, end).await).await??;
            }
            let later = cluster.persist(TrimMarks::read).await?;
            if cluster.layout().losses != losses {
                return Err(BackupError::Mismatch(
                    "a loss was accepted meanwhile; take a whole backup".into(),
                ));
            }
            if !later.have_passed(start, &self.marks) {
                // Only a client that breaks the protocol trims beyond the tail.
                self.marks.streams.values_mut().for_each(|mark| *mark = end.min(*mark));
                let finished = self.writer.finish(end, time, &self.marks).await;
                return finished.map_err(unwritten(self.name));
            }
            self.marks.merge(later);
            (time, end) = (now(), choose_end(cluster, end).await?);
        }
        Err(ControlError::Refused("trims keep overtaking the backup; pause whatever trims".into())
            .into())
    }

    /// A slow reader can make the copy last for hours. So a call that fails after some headway is
    /// only made again, and patience runs from the first attempt that gets nowhere.
    async fn advance(
        &mut self,
        routes: &Routes,
        end: Offset,
    ) -> Result<Result<(), BackupError>, CallError> {
        let before = self.next;
        match self.copy(routes, end).await {
            Err(_) if self.next > before => Ok(Ok(())),
            outcome => outcome,
        }
    }

    /// The outer error is worth another try, which goes on from the last entry that was written.
    async fn copy(
        &mut self,
        routes: &Routes,
        end: Offset,
    ) -> Result<Result<(), BackupError>, CallError> {
        self.next = self.next.max(routes.layout.start()).min(end);
        let read = |range| read_page(routes, range).boxed();
        let mut pages = ReadAhead::new(self.next..end, &read);
        while let Some(page) = pages.next(Pace::FULL).await? {
            if let Some(offset) = page.unreadable.first() {
                let why =
                    format!("the entry at offset {offset} has no intact copy; see `milonga scrub`");
                return Ok(Err(ControlError::Refused(why).into()));
            }
            // A unit keeps what streams have dropped until it needs the room.
            match self.writer.push(&self.marks.live(&page.batch)).await {
                Ok(entries) => (self.progress)(entries),
                Err(error) => return Ok(Err(unwritten(self.name)(error))),
            }
            self.next = page.end;
        }
        Ok(Ok(()))
    }
}

/// The first entries in `range`, from all the chains of its first extent.
async fn read_page(routes: &Routes, mut range: Range<Offset>) -> Result<Entries, CallError> {
    range.end =
        routes.layout.share_of(range.start).map_or(range.end, |it| it.range.end.min(range.end));
    let shares = Vec::from_iter(routes.shares().filter(|(it, _)| it.clip(&range).is_some()));
    let none = RangeSet::new();
    let reads = shares.iter().map(|(share, chain)| bulk::read(share, chain, range.clone(), &none));
    let pages = try_join_all(Vec::from_iter(reads)).await?;
    let end = pages.iter().map(|page| page.end).fold(range.end, Offset::min);
    let (mut batches, mut unreadable, mut cost) = (Vec::new(), Vec::new(), 0);
    for page in pages {
        batches.push(page.batch);
        unreadable.extend(page.unreadable.into_iter().filter(|offset| *offset < end));
        cost += page.cost;
    }
    unreadable.sort_unstable();
    Ok(Entries { batch: Batch::merge(&batches, Offset(0)..end), unreadable, end, cost })
}

/// The tail, once every offset from `start` up to it is settled. No later base can be below it.
async fn settle_tail(routes: &Routes, start: Offset) -> Result<Offset, CallError> {
    let head = routes.open_chains()[0].head();
    let sequencer =
        routes.sequencer.as_ref().ok_or(head.peer.error(Failure::Refused(Refusal::WrongEpoch)))?;
    let (tail, _) = sequencer.tail(routes.layout.epoch_id(), None, Offset(0), Wait::NONE).await?;
    sleep(HOLE_TIMEOUT).await;
    let shares = Vec::from_iter(routes.shares());
    try_join_all(shares.iter().map(|(share, chain)| chain.fill_holes(share, start..tail))).await?;
    // The sequencer may have been deposed, and its tail be below what was acknowledged.
    routes.open_chains()[0].confirm().await.map(|()| tail)
}
