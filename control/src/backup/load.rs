//! Loading backups into a new cluster.
//!
//! A pipe shows only at its end whether it was whole, so no run trusts what an earlier one loaded.
//! It puts a number of its own in the layout's halt, which stops any other run, and has the units
//! discard all that they hold. Trim marks cannot be taken back, so they come after the last check.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::try_join_all;
use milonga_protocol::transport::{CallError, Routes};
use milonga_protocol::wire::{
    Batch, Halt, Layout, MemberState, Offset, Refusal, StreamId, UnitId, UnitOp, WriteMode,
};

use super::base::{self, LEAP};
use super::marks::TrimMarks;
use super::set::room_for;
use super::{BackupContents, BackupError, BackupSet, Manifest, now, serving};
use crate::bulk::{GapCounter, count, select};
use crate::operate::EpochTracker;
use crate::plan::{Facts, name};
use crate::repair::run_all;
use crate::{ControlError, Operator};

/// What is read from a backup before it is written.
const ROUND_BYTES: u64 = 8 << 20;

/// How many entries a restore has been through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RestoreProgress {
    /// Of the files, before anything is written.
    Checked(u64),
    /// Into the cluster.
    Loaded(u64),
}

/// What came of a restore.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Restored {
    /// What was loaded.
    pub contents: BackupContents,
    /// Where the log goes on.
    pub base: Offset,
}

impl Operator {
    /// Loads backups into a cluster that has never been written to, or whose restore did not end.
    /// The log then goes on from `base`, or from one that follows the clock, or from an earlier
    /// run's if that is higher.
    ///
    /// It blocks its thread while it reads the backups, with no call in flight.
    pub async fn restore(
        &mut self,
        mut set: BackupSet,
        base: Option<Offset>,
        mut progress: impl FnMut(RestoreProgress),
    ) -> Result<Restored, BackupError> {
        let needed = set.check_files(|entries| progress(RestoreProgress::Checked(entries)))?;
        let mut run = RestoreRun::begin(self, set.manifest(), needed, base).await?;
        for part in 0..set.len() {
            run.load(set.read(part)?, |entries| progress(RestoreProgress::Loaded(entries))).await?;
        }
        let contents = BackupContents { end: set.manifest().end, entries: run.entries };
        Ok(Restored { contents, base: run.finish(set.manifest(), &set.marks).await? })
    }
}

/// One run of a restore.
struct RestoreRun<'a> {
    operator: &'a mut Operator,
    cluster: EpochTracker,
    /// The cluster is this run's for as long as its layout has this number.
    number: u32,
    /// The newest backup, as it was known at the start.
    backup: Manifest,
    wanted_base: Option<Offset>,
    began: u64,
    /// The room that the cluster has for one copy, and how much of it is taken.
    room: u64,
    taken: u64,
    entries: u64,
    /// The lowest offset that it has loaded of each stream.
    firsts: BTreeMap<StreamId, Offset>,
}

impl<'a> RestoreRun<'a> {
    /// Leaves the cluster halted and empty, with its base raised.
    async fn begin(
        operator: &'a mut Operator,
        backup: Manifest,
        needed: u64,
        wanted_base: Option<Offset>,
    ) -> Result<Self, ControlError> {
        let (began, number) = (now(), RandomState::new().hash_one(()) as u32);
        let base = base::choose(wanted_base, &backup, began)?;
        let claim = |layout: &mut Layout, facts: &mut Facts| {
            if !layout.is_restoring() {
                let tails = facts.units.values().map(|unit| unit.tail);
                if tails.fold(layout.base, Offset::max) > Offset(0) {
                    return Err(not_empty());
                }
                check_room(needed, room(layout, facts))?;
            }
            layout.halt = Some(Halt::Restoring(number));
            Ok(())
        };
        let closed = operator.change("began to restore a backup", &claim).await?;
        let (cluster, taken, entries, firsts) = (operator.follow().await?, 0, 0, BTreeMap::new());
        let mut run = Self {
            operator,
            cluster,
            number,
            backup,
            wanted_base,
            began,
            room: 0,
            taken,
            entries,
            firsts,
        };

        // The base rises only once the seal has shown the log to be empty. It can never fall again,
        // and in a log that went on, all below it would be holes.
        match closed.base.0 {
            0 => {}
            1..LEAP => {
                run.change("called off a restore", None, |_, _| Ok(())).await?;
                return Err(not_empty());
            }
            _ => run.discard_earlier_runs().await?,
        }
        let found = Cell::new(0);
        let raise = |layout: &mut Layout, facts: &Facts| {
            // The log is empty, so all of it can go to the chains that there are now, with any
            // drives that were added after an earlier run.
            let start = layout.start();
            layout.extents.drain(..layout.extents.len() - 1);
            (layout.extents[0].start, layout.base) = (start, layout.base.max(base));
            found.set(room(layout, facts));
            check_room(needed, found.get())
        };
        run.change("raised the base above a backup", Some(run.number), raise).await?;
        Ok(Self { room: found.get(), ..run })
    }

    async fn discard_earlier_runs(&mut self) -> Result<(), ControlError> {
        self.step(discard_all).await?;
        let conclude = |layout: &mut Layout, facts: &Facts| {
            for member in &mut layout.members {
                if let MemberState::Evicted { base } = &mut member.state {
                    // It missed the discard, and makes up for that when it returns.
                    *base = Offset(0);
                } else if facts.units.get(&member.id).is_some_and(|unit| unit.full) {
                    // It would be left out of the next epoch's chains.
                    let why = format!("{} is still freeing space; try again", name(member));
                    return Err(ControlError::Timeout(why));
                }
            }
            Ok(())
        };
        // A new number makes sure of a new epoch, in which a discard that comes late is refused.
        let next = Some(self.number.wrapping_add(1));
        self.change("discarded a partly loaded backup", next, conclude).await.map(drop)
    }

    /// Loads the entries of one backup.
    async fn load(
        &mut self,
        mut batches: impl Iterator<Item = Result<Batch, BackupError>>,
        mut progress: impl FnMut(u64),
    ) -> Result<(), BackupError> {
        let mut round = self.read_round(&mut batches)?;
        let Some(Range { start, mut end }) = offsets_of(&round) else { return Ok(()) };
        let mut gaps = GapCounter::new(start);
        while let Some(offsets) = offsets_of(&round) {
            end = offsets.end;
            check_room(self.taken, self.room)?;
            // Only a pipe's entries can pass the end that the base was chosen for.
            if end > self.cluster.layout().base {
                self.raise_base(&Manifest { end, ..self.backup }).await?;
            }
            let mut from = offsets.start;
            for to in Vec::from_iter(round.iter().flat_map(|batch| gaps.covers(batch, Some))) {
                self.write(&round, from..to).await?;
                self.cover(start..to).await?;
                from = to;
            }
            self.write(&round, from..end).await?;
            self.entries += round.iter().map(count).sum::<u64>();
            progress(self.entries);
            round = self.read_round(&mut batches)?;
        }
        Ok(self.cover(start..end).await?)
    }

    /// The batches that are written at once; none at the end.
    fn read_round(
        &mut self,
        batches: &mut impl Iterator<Item = Result<Batch, BackupError>>,
    ) -> Result<Vec<Batch>, BackupError> {
        let (mut round, full) = (Vec::new(), self.taken + ROUND_BYTES);
        while self.taken < full
            && let Some(batch) = batches.next().transpose()?
        {
            self.taken += room_for(&batch);
            for stretch in batch.stretches() {
                for stream in stretch.stream_ids() {
                    let first = self.firsts.entry(stream).or_insert(stretch.first);
                    *first = stretch.first.min(*first);
                }
            }
            round.push(batch);
        }
        Ok(round)
    }

    async fn write(&mut self, round: &[Batch], range: Range<Offset>) -> Result<(), ControlError> {
        self.step(async |routes| write(routes, round, &range).await).await.map_err(explain_full)
    }

    /// Opens the cluster, and gives its base. Every backup must have been found whole.
    async fn finish(mut self, backup: Manifest, marks: &TrimMarks) -> Result<Offset, ControlError> {
        if self.step(TrimMarks::read_known).await?.are_known_to_have_passed(Offset(0), marks) {
            return Err(ControlError::Refused(
                "the trim marks of another backup are loaded, and cannot be taken back; restore \
                 that backup, or make the cluster anew"
                    .into(),
            ));
        }
        let base = self.raise_base(&backup).await?;
        self.load_marks(marks).await?;
        self.cover(Offset(0)..base).await?;
        Ok(self.change("restored a backup", None, |_, _| Ok(())).await?.base)
    }

    /// Gives the units the marks, and the names of the streams that were loaded.
    async fn load_marks(&mut self, marks: &TrimMarks) -> Result<(), ControlError> {
        // A pipe says only at its end which of its streams were trimmed and then forgotten.
        let overtaken = self.firsts.iter().filter(|(id, first)| **first < marks.of(**id));
        let streams = BTreeSet::from_iter(overtaken.map(|(id, _)| id).chain(marks.streams.keys()));
        let trims = streams.into_iter().map(|id| (Some(*id), marks.of(*id)));
        let trims = [(None, marks.log)].into_iter().chain(trims);
        let mut ops = Vec::from_iter(trims.map(|(stream, below)| UnitOp::Trim { stream, below }));
        if marks.notes.forgotten > marks.log {
            ops.push(UnitOp::MarksMissed(marks.notes.forgotten));
        }
        self.step(async |routes| tell(routes, serving(routes), ops.iter().cloned()).await).await?;
        let is_loaded = |name: &&String| self.firsts.contains_key(&StreamId::named(name));
        let names = Vec::from_iter(marks.notes.names.iter().filter(is_loaded).cloned());
        self.step(async |routes| {
            let told = serving(routes).into_iter().map(|unit| routes.unit(unit).name(&names));
            try_join_all(told).await.map(drop)
        })
        .await
    }

    async fn raise_base(&mut self, backup: &Manifest) -> Result<Offset, ControlError> {
        let base = base::choose(self.wanted_base, backup, self.began)?;
        let raise = |layout: &mut Layout, _: &Facts| {
            layout.base = layout.base.max(base);
            Ok(())
        };
        Ok(self.change("raised the base above a backup", Some(self.number), raise).await?.base)
    }

    /// Has the units count all that they lack in a range as trimmed.
    async fn cover(&mut self, range: Range<Offset>) -> Result<(), ControlError> {
        self.step(async |routes| {
            tell(routes, serving(routes), [UnitOp::Cover(range.clone())]).await
        })
        .await
    }

    /// Calls the units, which refuse the epoch once another run has taken over.
    async fn step<T>(
        &mut self,
        step: impl AsyncFn(&Routes) -> Result<T, CallError>,
    ) -> Result<T, ControlError> {
        let halt = Some(Halt::Restoring(self.number));
        let guarded = async |routes: &Routes| match routes.layout.halt == halt {
            true => step(routes).await.map(Some),
            false => Ok(None),
        };
        self.cluster.persist(guarded).await?.ok_or_else(superseded)
    }

    /// Edits the layout, and gives this run its next number, or with none lifts the halt.
    async fn change(
        &mut self,
        action: &str,
        next: Option<u32>,
        edit: impl Fn(&mut Layout, &Facts) -> Result<(), ControlError>,
    ) -> Result<Arc<Layout>, ControlError> {
        let (before, after) = (Some(Halt::Restoring(self.number)), next.map(Halt::Restoring));
        let was_proposed = Cell::new(false);
        let guarded = |layout: &mut Layout, facts: &mut Facts| {
            if layout.halt == before {
                edit(layout, facts)?;
                layout.halt = after;
                was_proposed.set(true);
            }
            // An attempt that seemed to fail may have been stored.
            let is_done =
                was_proposed.get() && layout.halt.filter(|_| layout.is_restoring()) == after;
            if is_done { Ok(()) } else { Err(superseded()) }
        };
        let layout = self.operator.change(action, &guarded).await?;
        if let Some(number) = next {
            (self.number, self.cluster) = (number, self.operator.follow().await?);
        }
        Ok(layout)
    }
}

/// What the chains of the first extent can hold when they are empty.
fn room(layout: &Layout, facts: &Facts) -> u64 {
    let chains = &layout.extents[0].chains;
    let units = chains.iter().flat_map(|it| &it.units).filter_map(|it| facts.units.get(it));
    units.map(|unit| unit.capacity_bytes).min().unwrap_or(0) * chains.len() as u64
}

fn check_room(needed: u64, room: u64) -> Result<(), ControlError> {
    match needed <= room {
        true => Ok(()),
        false => Err(ControlError::Refused(format!(
            "the backup needs at least {needed} bytes and the cluster has room for {room}; add \
             drives"
        ))),
    }
}

/// Entries need not be spread evenly, so a drive can fill though the cluster has room.
fn explain_full(error: ControlError) -> ControlError {
    match error {
        ControlError::Call(error) if error.is(&Refusal::Full) => {
            ControlError::Refused(format!("the backup does not fit ({error}); add drives"))
        }
        error => error,
    }
}

fn not_empty() -> ControlError {
    ControlError::Refused(
        "this cluster has been written to; restore into a new one, before any gateway or \
         application starts"
            .into(),
    )
}

fn superseded() -> ControlError {
    ControlError::Refused("another restore has taken this cluster over".into())
}

/// From the first offset of rising batches to one past their last.
fn offsets_of(round: &[Batch]) -> Option<Range<Offset>> {
    Some(round.first()?.offsets()?.start..round.last()?.offsets()?.end)
}

/// Nobody reads yet, so all of a chain's units are written at once.
async fn write(routes: &Routes, round: &[Batch], range: &Range<Offset>) -> Result<(), CallError> {
    let mut stores = Vec::new();
    for batch in round {
        let Some(Range { start, end }) = batch.offsets() else { continue };
        let range = start.max(range.start)..end.min(range.end);
        for (share, chain) in routes.shares().filter(|(share, _)| share.clip(&range).is_some()) {
            let own = select(batch, |stretch| share.within(stretch.offsets()));
            for write in own.writes(&range, routes.layout.parts) {
                stores.extend(
                    chain.units().iter().map(|it| it.store(WriteMode::Copy, write.clone())),
                );
            }
        }
    }
    run_all(stores).await
}

async fn discard_all(routes: &Routes) -> Result<(), CallError> {
    let current = routes.layout.members.iter().filter(|it| it.state == MemberState::Current);
    let all = Range { start: Offset(0), end: Offset::END };
    tell(routes, current.map(|member| member.id).collect(), [UnitOp::Discard(vec![all])]).await
}

async fn tell(
    routes: &Routes,
    units: BTreeSet<UnitId>,
    ops: impl IntoIterator<Item = UnitOp> + Clone,
) -> Result<(), CallError> {
    let tell =
        |unit| run_all(ops.clone().into_iter().map(|op| routes.unit(unit).perform(op)).collect());
    try_join_all(units.into_iter().map(tell)).await.map(drop)
}
