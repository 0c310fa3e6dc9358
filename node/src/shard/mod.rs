//! A shard: the state machine that serves one part of a unit, on one core.
//!
//! A request is a [`Job`]. One that must wait, for an index, a write in flight or news, is put
//! aside and later [run](Shard::run) again from the start, so it always acts on the present.

mod audit;
mod cache;
mod census;
mod commit;
mod compact;
mod control;
pub(crate) mod disk;
mod groom;
mod load;
mod lookup;
mod notes;
mod opening;
mod query;
mod read;
mod reclaim;
mod write;
mod writer;

use std::io;
use std::sync::Arc;
use std::time::Instant;

use milonga_protocol::wire::{Doubt, Epoch, Offset, Refusal, Reply, UnitOp, UnitStatus, Wait};
use milonga_server::reactor::{Drive, DriveIo};
use milonga_server::shell::Waiters;

use self::audit::Findings;
use self::cache::Cache;
use self::census::Census;
use self::commit::Commits;
use self::compact::Compactor;
use self::disk::{Disk, Purpose};
use self::groom::Groomer;
use self::load::Loads;
use self::lookup::Location;
use self::notes::Notes;
use self::reclaim::Reclaimer;
use self::write::Intake;
use self::writer::Writer;
use crate::router::{Asker, Cx};
use crate::store::catalog::{Catalog, Change};
use crate::store::index::Index;
use crate::store::ownership::Owner;
use crate::store::recovery::Recovered;
use crate::store::segment::SegmentId;
use crate::store::{Geometry, Superblock};

/// A request, on its way through a shard.
pub(crate) struct Job {
    asker: Asker,
    epoch: Epoch,
    op: UnitOp,
    /// The indexes that were loaded for it. It keeps them, so it ends however small the cache is.
    indexes: Vec<(SegmentId, Arc<Index>)>,
    /// Where it has found a damaged body. That is rare, and jobs are many.
    damaged: Option<Box<Location>>,
}

impl Job {
    pub(crate) fn new(asker: Asker, epoch: Epoch, op: UnitOp) -> Self {
        Self { asker, epoch, op, indexes: Vec::new(), damaged: None }
    }

    pub(crate) fn answer(self, cx: Cx, reply: impl Into<Reply>) {
        self.asker.answer(cx, reply);
    }
}

/// What a shard is told when it is made.
pub(crate) struct Setup {
    pub(crate) superblock: Superblock,
    /// Which of the unit's shards it is.
    pub(crate) number: u32,
    pub(crate) path: String,
    pub(crate) thin: bool,
    /// Which of the node's drives it is on.
    pub(crate) drive: usize,
    /// Keeps a real drive open.
    pub(crate) handle: Option<Arc<Drive>>,
    /// Which of the node's shards it is.
    pub(crate) slot: usize,
    pub(crate) cache_bytes: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    Starting,
    Serving,
    Stopping,
    Failed,
}

pub(crate) struct Shard {
    setup: Setup,
    life: Life,
    catalog: Catalog,
    /// This epoch and all before it are refused. It leads the catalog while a seal is written.
    fence: Epoch,
    /// The last epoch whose seal it has answered since it started.
    answered_seal: Epoch,
    disk: Disk,
    commits: Commits,
    intake: Intake,
    census: Census,
    writer: Writer,
    cache: Cache,
    loads: Loads,
    reclaimer: Reclaimer,
    compactor: Compactor,
    groomer: Groomer,
    notes: Notes,
    /// Reads that wait for their offset to be written.
    readers: Waiters<Offset, Job>,
    /// Seals and installs that wait for the writes before them.
    draining: Vec<Job>,
    /// Those who wait for the shard to stop for good, and to let go of the drive.
    retiring: Vec<Asker>,
    reads: u64,
    corruptions: u64,
    findings: Findings,
}

impl Shard {
    pub(crate) fn new(setup: Setup, recovered: Recovered) -> Self {
        let Recovered { journal, mut catalog, scrub } = recovered;
        Self {
            life: Life::Starting,
            fence: catalog.sealed,
            answered_seal: Epoch(0),
            disk: Disk::new(setup.drive, setup.slot),
            commits: Commits::new(journal),
            intake: Intake::default(),
            census: Census::default(),
            writer: Writer::new(&catalog),
            cache: Cache::new(setup.cache_bytes),
            loads: Loads::default(),
            reclaimer: Reclaimer::new(),
            compactor: Compactor::new(&mut catalog),
            groomer: Groomer::default(),
            notes: Notes::new(scrub),
            readers: Waiters::default(),
            draining: Vec::new(),
            retiring: Vec::new(),
            reads: 0,
            corruptions: 0,
            findings: Findings::default(),
            catalog,
            setup,
        }
    }

    fn geometry(&self) -> Geometry {
        self.setup.superblock.geometry
    }

    fn owner(&self) -> Owner {
        Owner { shard: self.setup.number, shards: self.geometry().shards }
    }

    /// The byte of the drive that is `position` into a zone.
    fn locate(&self, zone: u32, position: u32) -> u64 {
        self.geometry().zone_at(self.setup.number, zone) + u64::from(position)
    }

    pub(crate) fn drive(&self) -> usize {
        self.setup.drive
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.life == Life::Failed
    }

    fn serves(&self, epoch: Epoch) -> bool {
        epoch == self.catalog.epoch() && epoch > self.fence && self.life != Life::Stopping
    }

    pub(crate) fn run(&mut self, cx: Cx, job: Job) {
        self.compactor.contended = true;
        match job.op {
            _ if self.has_failed() => job.answer(cx, Refusal::OutOfService),
            UnitOp::Seal | UnitOp::Install(_) => self.end_epoch(cx, job),
            _ if !self.serves(job.epoch) => job.answer(cx, Refusal::WrongEpoch),
            // An older copy of the drive would not know that the epoch has been sealed.
            UnitOp::Write { .. }
            | UnitOp::Confirm
            | UnitOp::Trim { .. }
            | UnitOp::Vouch { .. }
            | UnitOp::Cover(_)
                if self.catalog.doubt == Doubt::Everywhere =>
            {
                job.answer(cx, Refusal::InDoubt)
            }
            UnitOp::Write { .. } => self.write(cx, job),
            UnitOp::Read { offset, wait } => self.read(cx, job, offset, wait),
            UnitOp::Verify(offset) => self.read(cx, job, offset, Wait::NONE),
            UnitOp::Confirm => job.answer(cx, Reply::Done),
            UnitOp::List { ref range, stream } => {
                let range = range.clone();
                self.list(cx, job, range, stream);
            }
            UnitOp::Gaps(range) => job.asker.answer(cx, self.gap_page(range)),
            UnitOp::Marks(after) => job.answer(cx, self.marks(after)),
            UnitOp::Trim { stream, below } => self.trim(cx, job.asker, stream, below),
            UnitOp::Vouch { complete } => {
                self.commits.push(Change::Vouched { complete }, Some(job.asker))
            }
            UnitOp::Discard(ranges) => self.discard(cx, job.asker, ranges),
            UnitOp::Cover(range) => self.cover(cx, job.asker, range),
            UnitOp::Audit(piece) => self.audit(cx, job, piece),
            UnitOp::Note(note) => self.notes.add(cx, job.asker, note),
        }
    }

    pub(crate) fn completed(&mut self, cx: Cx, io: DriveIo, result: io::Result<()>) {
        let mut parts = self.disk.completed(&io);
        if let Err(error) = &result {
            let verb = if io.write { "write" } else { "read" };
            tracing::error!("{}: cannot {verb} at byte {}: {error}", self.setup.path, io.position);
            // After a failed write nobody knows what the drive or its cache holds, so no retry
            // can be trusted. A failed read is damage like any other.
            if io.write {
                self.fail(cx);
            } else if !self.has_failed() {
                self.disk.retry_apart(&mut parts);
            }
        }
        while let Some((purpose, bytes)) = self.disk.take(&mut parts, &io) {
            self.fulfil(cx, purpose, result.is_ok().then_some(bytes));
        }
        self.disk.recycle(io.buffer);
    }

    /// Goes on with what an I/O was for. It has no bytes if it failed.
    fn fulfil(&mut self, cx: Cx, purpose: Purpose, bytes: Option<&[u8]>) {
        match purpose {
            Purpose::Entry(job, _) | Purpose::Audit(job, _) if self.has_failed() => {
                job.answer(cx, Refusal::OutOfService)
            }
            _ if self.has_failed() => {}
            Purpose::Entry(job, location) => self.entry_read(cx, job, location, bytes),
            Purpose::Frame(position) => self.frame_written(cx, position),
            Purpose::ClosingIndex => self.writer.index_written(),
            Purpose::Journal => self.journal_written(cx),
            Purpose::Index(segment) => self.index_read(cx, segment, bytes),
            Purpose::Salvage(segment, part) => self.frames_read(cx, segment, part, bytes),
            Purpose::Survivors(part) => self.survivors_read(cx.now(), part, bytes),
            Purpose::Copy => self.move_io_ended(cx.now()),
            Purpose::Audit(job, check) => self.piece_read(cx, job, check, bytes),
            Purpose::Notes => self.notes.written(cx),
            Purpose::Upkeep => self.groomer.writes -= 1,
        }
    }

    /// Starts all that the batch of events made due.
    pub(crate) fn turn(&mut self, cx: Cx) -> Option<Instant> {
        if self.life == Life::Starting {
            self.life = Life::Serving;
            self.catalog.layout.iter().for_each(|layout| cx.publish(layout.clone()));
        }
        if !self.retiring.is_empty() && self.stop() {
            self.fail(cx);
        }
        if self.has_failed() {
            // Lets go of the drive, so that it can be replaced while the node serves its others.
            if self.disk.is_idle() && self.setup.handle.take().is_some() {
                self.cache.clear();
                self.disk.drop_buffers();
            }
            if self.disk.is_idle() {
                self.retiring.drain(..).for_each(|asker| asker.answer(cx, Reply::Done));
            }
            return None;
        }
        while let Some(job) = self.readers.expire(cx.now()) {
            self.resume_reader(cx, job);
        }
        self.reclaim();
        let compact_at = self.compact(cx);
        self.write_frames(cx);
        self.finish_draining(cx);
        self.start_loads();
        let idle_at = self.use_idle_time(cx);
        self.write_journal(cx);
        self.write_notes(cx);
        self.disk.start_reads(cx);
        [self.readers.deadline(), self.writer.stalled_until, compact_at, idle_at]
            .into_iter()
            .flatten()
            .min()
    }

    /// Takes the shard out of service, and answers all who wait.
    pub(crate) fn fail(&mut self, cx: Cx) {
        if std::mem::replace(&mut self.life, Life::Failed) == Life::Failed {
            return;
        }
        tracing::warn!("{}: shard {} is out of service", self.setup.path, self.setup.number);
        let readers = self.readers.wake(..).into_iter().map(|(_, job)| job);
        let jobs = readers
            .chain(self.draining.drain(..))
            .chain(self.loads.abandon())
            .chain(self.disk.abandon());
        let askers =
            jobs.map(|job| job.asker).chain(self.intake.abandon()).chain(self.writer.abandon());
        askers
            .chain(self.commits.abandon())
            .chain(self.notes.abandon())
            .for_each(|asker| asker.answer(cx, Refusal::OutOfService));
    }

    /// Stops cleanly, goes out of service, and then answers.
    pub(crate) fn retire(&mut self, asker: Asker) {
        self.retiring.push(asker);
    }

    /// Stops taking work. Returns whether the drive now needs no recovery, or cannot be helped.
    pub(crate) fn stop(&mut self) -> bool {
        if !self.has_failed() {
            self.life = Life::Stopping;
        }
        self.has_failed()
            || (self.catalog.open.is_none() && self.intake.is_empty() && self.commits.is_empty())
    }

    /// One past the highest offset written, filled or trimmed.
    fn tail(&self) -> Offset {
        self.catalog.tail().max(self.writer.index().map_or(Offset(0), |(_, index)| index.tail()))
    }

    /// Whether only the reserve is left.
    fn is_full(&self) -> bool {
        self.catalog.zones.free.len() < Geometry::RESERVED_ZONES
            || self.commits.journal.is_crowded()
    }

    pub(crate) fn status(&self, now: Instant) -> UnitStatus {
        let zone_bytes = self.geometry().zone_bytes;
        let zones = self.catalog.zones.free.len().saturating_sub(Geometry::RESERVED_ZONES) as u64;
        let room = zones * u64::from(zone_bytes) + u64::from(self.writer.room(zone_bytes));
        let usable = u64::from(self.geometry().zones) - Geometry::RESERVED_ZONES as u64;
        let (free_bytes, capacity_bytes) =
            (if self.is_full() { 0 } else { room }, usable * u64::from(zone_bytes));
        UnitStatus {
            id: self.setup.superblock.unit,
            path: self.setup.path.clone(),
            origin: self.catalog.layout.as_ref().map(|layout| layout.origin),
            epoch: self.catalog.epoch(),
            sealed: self.fence,
            answered_seal: self.answered_seal,
            doubt: self.catalog.doubt,
            damaged: self.catalog.is_damaged(),
            unrepairable: !self.findings.unrepairable.is_empty(),
            failed: self.has_failed(),
            stalled: self.disk.stalled(now),
            full: self.is_full(),
            free_bytes,
            least_free_percent: (free_bytes * 100 / capacity_bytes).min(100) as u8,
            trimmed: self.catalog.trimmed,
            tail: self.catalog.tail().max(self.writer.durable_tail()),
            written_bytes: self.disk.written_bytes,
            moved_bytes: self.compactor.moved_bytes,
            reads: self.reads,
            capacity_bytes,
            corruptions: self.corruptions,
            scrub: self.notes.state(self.catalog.trimmed),
        }
    }
}
