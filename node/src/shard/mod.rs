//! A shard: the state machine that serves one part of a unit, on one core.
//!
//! It is told of three things, and acts only through a [`ShardContext`]:
//!
//! | Event | What follows |
//! |---|---|
//! | [`Shard::run`], for a request | It is answered, or given to the part that will answer it. |
//! | [`Shard::turn`], after each batch of events | The parts queue the I/O that is due, and it is submitted. |
//! | [`Shard::completed`], for an I/O | The part that asked for it goes on. Changes are acknowledged here, as `durable` enforces. |
//!
//! This file only decides and connects. Each part owns its state and is lent what else it needs,
//! and none calls the shard. A request that must wait, for an index, a write in flight or an entry,
//! is kept by a part and later handed back to be run from the start, so it always acts on the
//! present.

mod audit;
mod cache;
mod commit;
mod compact;
mod context;
mod control;
mod disk;
mod durable;
mod fence;
mod idle;
mod indexes;
mod lookup;
mod purpose;
mod query;
mod read;
mod reclaim;
mod reply_to;
mod request;
mod scan;
mod scrub_state;
mod storage;
mod streams;
mod write;

use std::io;
use std::ops::{Range, RangeBounds};
use std::time::Instant;

use milonga_protocol::wire::{
    Doubt, Epoch, Offset, Refusal, Request, Scan, Sealed, StreamId, Stretch, UnitAck, UnitAnswer,
    UnitOp, UnitStatus, Wait, Write, WriteMode,
};
use milonga_server::reactor::DriveIo;
use milonga_server::shell::scan_cost;

use self::audit::{AuditFindings, Auditor};
use self::compact::Compactor;
pub(crate) use self::context::ShardContext;
use self::disk::CompletedWrite;
pub(crate) use self::disk::slot_of;
pub(crate) use self::durable::Durable;
use self::fence::EpochFence;
use self::idle::IdleWork;
use self::indexes::{Indexes, LoadedIndex};
use self::lookup::Lookup;
use self::purpose::{ReadPurpose, WritePurpose};
use self::read::ReadPath;
use self::reclaim::Reclaimer;
pub(crate) use self::reply_to::ReplyTo;
pub(crate) use self::request::ShardRequest;
use self::scan::PageReader;
use self::scrub_state::ScrubRecorder;
pub(crate) use self::storage::ShardConfig;
use self::storage::ShardStorage;
use self::streams::{Sweeper, Tally};
use self::write::WritePath;
use self::write::admit::{self, CheckedWrite, Verdict};
use crate::store::Geometry;
use crate::store::catalog::CatalogChange;
use crate::store::frame::FrameShape;
use crate::store::recovery::Recovered;
use crate::store::segment::{EntryLocation, SegmentId};

#[derive(Clone, Copy, PartialEq, Eq)]
enum ShardState {
    Starting,
    Serving,
    Stopping,
    Failed,
}

pub(crate) struct Shard {
    state: ShardState,
    /// Whether it is to stop for good, and let go of the drive.
    retiring: bool,
    storage: ShardStorage,
    fence: EpochFence,
    writes: WritePath,
    reads: ReadPath,
    pages: PageReader,
    indexes: Indexes,
    reclaimer: Reclaimer,
    compactor: Compactor,
    tally: Tally,
    sweeper: Sweeper,
    idle: IdleWork,
    findings: AuditFindings,
    scrub: ScrubRecorder,
}

impl Shard {
    pub(crate) fn new(config: ShardConfig, recovered: Recovered) -> Self {
        let (journal, mut catalog, scrub) = durable::recovered(recovered);
        Self {
            state: ShardState::Starting,
            retiring: false,
            fence: EpochFence::new(&catalog),
            writes: WritePath::new(&catalog),
            reads: ReadPath::default(),
            pages: PageReader::default(),
            indexes: Indexes::new(config.cache_bytes),
            reclaimer: Reclaimer::new(),
            compactor: Compactor::new(&mut catalog),
            tally: Tally::default(),
            sweeper: Sweeper::default(),
            idle: IdleWork::default(),
            findings: AuditFindings::default(),
            scrub: ScrubRecorder::new(scrub),
            storage: ShardStorage::new(config, journal, catalog),
        }
    }

    // Requests.

    pub(crate) fn run(&mut self, cx: &mut impl ShardContext, mut request: ShardRequest) {
        self.compactor.contended = true;
        if std::mem::replace(&mut request.generation, self.indexes.generation)
            != self.indexes.generation
        {
            request.indexes.clear();
        }
        match request.op {
            _ if self.has_failed() => cx.answer(request.reply_to, Refusal::OutOfService),
            UnitOp::Seal | UnitOp::Install(_) => {
                if self.fence.raise(cx, &self.storage, request) {
                    self.wake_reads(cx, ..);
                    self.end_waits(cx);
                }
            }
            _ if !self.serves(request.epoch) => cx.answer(request.reply_to, Refusal::WrongEpoch),
            // An older copy of the drive would not know that the epoch has been sealed.
            UnitOp::Write(_)
            | UnitOp::Confirm
            | UnitOp::Trim { .. }
            | UnitOp::EndDoubt { .. }
            | UnitOp::Cover(_)
            | UnitOp::MarksMissed(_)
                if self.storage.catalog.doubt == Doubt::Everywhere =>
            {
                cx.answer(request.reply_to, Refusal::InDoubt)
            }
            UnitOp::Usage(_) | UnitOp::Measure { .. }
                if self.storage.catalog.doubt != Doubt::None =>
            {
                cx.answer(request.reply_to, Refusal::InDoubt)
            }
            UnitOp::Scan(Scan { stream: Some(StreamId::NONE), .. })
            | UnitOp::List { stream: Some(StreamId::NONE), .. } => {
                cx.answer(request.reply_to, Refusal::invalid("no entry is on that stream"))
            }
            UnitOp::Write(ref write) => match admit::check(&self.storage, request.epoch, write) {
                Ok(checked) => self.write(cx, request, checked),
                Err(why) => cx.answer(request.reply_to, Refusal::invalid(why)),
            },
            UnitOp::Scan(ref scan) => {
                let scan = scan.clone();
                self.scan(cx, request, scan);
            }
            UnitOp::Read { offset, wait } => self.read(cx, request, offset, wait),
            UnitOp::Verify(offset) => self.read(cx, request, offset, Wait::NONE),
            UnitOp::Confirm => cx.answer(request.reply_to, UnitAnswer::Confirmed),
            UnitOp::List { ref range, stream } => {
                let indexes = (&mut self.indexes.cache, &mut request.indexes);
                match query::list(&self.storage, &self.writes, indexes, range, stream) {
                    Ok(answer) => cx.answer(request.reply_to, answer),
                    Err(segment) => self.indexes.load(segment, Some(request)),
                }
            }
            UnitOp::Gaps(range) => {
                cx.answer(request.reply_to, query::gaps(&self.storage, &self.writes, range))
            }
            UnitOp::Marks(after) => {
                cx.answer(request.reply_to, query::marks(&self.storage.catalog, after))
            }
            UnitOp::Trim { stream, below } => self.trim(cx, request.reply_to, stream, below),
            UnitOp::EndDoubt { complete } => self
                .storage
                .commits
                .push(CatalogChange::DoubtEnded { complete }, Some(request.reply_to)),
            UnitOp::Discard(ranges) => self.commit_after_close(
                cx,
                request.reply_to,
                control::discard(&self.storage, ranges),
            ),
            UnitOp::Cover(range) => {
                self.commit_after_close(cx, request.reply_to, control::cover(&self.storage, range))
            }
            UnitOp::Audit(piece) => self.auditor(cx).start(request, piece),
            UnitOp::Note(note) => self.scrub.add(cx, request.reply_to, note),
            UnitOp::Usage(ids) => self.tally.ask(cx.now(), request.reply_to, ids),
            UnitOp::Measure { stream, ref range } => {
                let indexes = (&mut self.indexes.cache, &mut request.indexes);
                match streams::measure(&self.storage, &self.writes, indexes, stream, range) {
                    Ok(answer) => cx.answer(request.reply_to, answer),
                    Err(segment) => self.indexes.load(segment, Some(request)),
                }
            }
            UnitOp::Name(names) => {
                let known = (&mut self.storage, &self.writes.streams);
                self.writes.names.tell(cx, known, request.reply_to, names);
            }
            UnitOp::Names(ids) => {
                cx.answer(request.reply_to, streams::stored_names(&self.storage.catalog, ids))
            }
            UnitOp::MarksMissed(below) => match control::mark(below) {
                Ok(below) => self
                    .storage
                    .commits
                    .push(CatalogChange::MarksMissed(below), Some(request.reply_to)),
                Err(refusal) => cx.answer(request.reply_to, refusal),
            },
            UnitOp::Compact => {
                self.compactor.hurry(cx.now());
                cx.answer(request.reply_to, UnitAnswer::Confirmed);
            }
        }
    }

    fn run_all(
        &mut self,
        cx: &mut impl ShardContext,
        requests: impl IntoIterator<Item = ShardRequest>,
    ) {
        requests.into_iter().for_each(|request| self.run(cx, request));
    }

    fn serves(&self, epoch: Epoch) -> bool {
        self.fence.admits(&self.storage.catalog, epoch) && self.state != ShardState::Stopping
    }

    /// A new offset is known to be unwritten without any index.
    fn lookup(&mut self, request: &ShardRequest, offset: Offset) -> Lookup {
        let catalog = &self.storage.catalog;
        if offset < catalog.trimmed {
            Lookup::Trimmed
        } else if let Some(found) = self.writes.lookup(offset) {
            found
        } else if catalog.written.contains(&offset) {
            lookup::find(catalog, &mut self.indexes.cache, &request.indexes, offset)
        } else {
            lookup::unsure_of(catalog, offset).map_or(Lookup::Unwritten, Lookup::Unsure)
        }
    }

    /// Whether the shard is sure, without any index, that it never had any of these offsets.
    fn is_unwritten(&self, offsets: &Range<Offset>) -> bool {
        let catalog = &self.storage.catalog;
        offsets.start >= catalog.trimmed.max(catalog.unsure_below())
            && !catalog.written.overlaps(offsets)
            && !self.writes.segment.index().is_some_and(|(_, index)| index.meets(offsets))
    }

    fn write(&mut self, cx: &mut impl ShardContext, request: ShardRequest, checked: CheckedWrite) {
        let UnitOp::Write(write) = &request.op else { return };
        if self.writes.is_writing(&checked.offsets) {
            return self.writes.wait_for(checked.offsets.start, request);
        }
        let held = UnitAck::Held(checked.stamp);
        if self.is_unwritten(&checked.offsets) {
            return self.accept(cx, request, None, held, checked);
        }
        match admit::judge(write, checked.stamp, |offset| self.lookup(&request, offset)) {
            Verdict::Store(free, ack) if free.len() == checked.shape.entries => {
                self.accept(cx, request, None, ack, checked)
            }
            Verdict::Store(free, ack) => {
                let batch = write.batch.filter(|offset| free.binary_search(&offset).is_ok());
                let rest = Write { says_taken: write.says_taken, ..Write::new(write.mode, batch) };
                // In pieces it takes more room in the index.
                match admit::check_limits(&self.storage, &rest.batch) {
                    Ok(checked) => self.accept(cx, request, Some(rest), ack, checked),
                    Err(why) => cx.answer(request.reply_to, Refusal::invalid(why)),
                }
            }
            Verdict::Held(at) if write.mode != WriteMode::Repair => {
                cx.acknowledge(at.repeat(request.reply_to), UnitAck::Held(at.record.header.stamp));
            }
            Verdict::Held(at) if request.has_found_damaged(&at) => {
                // It may divide the stretch of the entry that it replaces, in the index.
                let divided = Stretch::max_table_len(at.record.streams.len(), 1);
                let shape = checked.shape + FrameShape { index_len: divided, ..Default::default() };
                self.accept(cx, request, None, held, CheckedWrite { shape, ..checked });
            }
            Verdict::Held(at) => self.fetch(cx, request, at),
            Verdict::Trimmed => cx.answer(request.reply_to, UnitAnswer::Trimmed),
            Verdict::Refused(why) => cx.answer(request.reply_to, why),
            Verdict::NeedsIndex(segment) => self.indexes.load(segment, Some(request)),
        }
    }

    /// Stores a request's write, or only the `rest` of it.
    fn accept(
        &mut self,
        cx: &mut impl ShardContext,
        request: ShardRequest,
        rest: Option<Write>,
        ack: UnitAck,
        checked: CheckedWrite,
    ) {
        let UnitOp::Write(whole) = &request.op else { return };
        assert!(self.serves(request.epoch), "no write is taken in an epoch that has ended");
        if admit::is_overtaken(&self.storage.catalog, whole, &checked) {
            return cx.answer(request.reply_to, UnitAnswer::Trimmed);
        }
        match self.writes.find_room(&mut self.storage, rest.as_ref().unwrap_or(whole), &checked) {
            Ok(spares_reserve) => {
                let UnitOp::Write(whole) = request.op else { return };
                let write = rest.unwrap_or(whole);
                self.writes.accept((request.reply_to, ack), write, checked, spares_reserve);
            }
            Err(Refusal::StreamLimit) => {
                if let Some(request) = self.sweeper.wait(request) {
                    cx.answer(request.reply_to, Refusal::StreamLimit);
                }
            }
            Err(refusal) => cx.answer(request.reply_to, refusal),
        }
    }

    fn read(
        &mut self,
        cx: &mut impl ShardContext,
        request: ShardRequest,
        offset: Offset,
        wait: Wait,
    ) {
        match self.lookup(&request, offset) {
            // Even if it is damaged: its mirror says the same, and nothing would ever repair it.
            Lookup::At(at) if offset < self.storage.catalog.dead_below(&at.record.streams) => {
                cx.answer(request.reply_to, UnitAnswer::Trimmed)
            }
            Lookup::At(at) if request.has_found_damaged(&at) => {
                self.storage.count_corrupt_entry(offset);
                cx.answer(request.reply_to, Refusal::Corrupt);
            }
            Lookup::At(at) => self.fetch(cx, request, at),
            Lookup::Trimmed | Lookup::Dropped => cx.answer(request.reply_to, UnitAnswer::Trimmed),
            Lookup::Unsure(refusal) => cx.answer(request.reply_to, refusal),
            Lookup::InFlight => self.writes.wait_for(offset, request),
            Lookup::NeedsIndex(segment) => self.indexes.load(segment, Some(request)),
            Lookup::Unwritten => {
                if let Some(request) = self.reads.wait(cx.now(), request, offset, wait) {
                    cx.answer(request.reply_to, UnitAnswer::Unwritten);
                }
            }
        }
    }

    fn scan(&mut self, cx: &mut impl ShardContext, mut request: ShardRequest, scan: Scan) {
        if scan.wait == Wait::NONE {
            let indexes = (&mut self.indexes.cache, &mut request.indexes);
            return match scan::plan(&self.storage, &self.writes, indexes, &scan) {
                Ok(plan) => self.pages.start(cx, &mut self.storage, request.reply_to, plan),
                Err(segment) => self.indexes.load(segment, Some(request)),
            };
        }
        let awaited = scan.awaited..scan.awaited.next();
        if scan.bytes > 0 {
            self.pages.note_follower();
        }
        let request = match self.writes.is_writing(&awaited) || self.is_unwritten(&awaited) {
            true => self.reads.wait(cx.now(), request, scan.awaited, scan.wait),
            false => Some(request),
        };
        // While it waited it had no room for its page, and was with this shard alone.
        if let Some(ShardRequest { reply_to: ReplyTo::Caller(caller), epoch, .. }) = request {
            let (unit, bytes) = (self.storage.unit(), scan_cost(&scan));
            let op = UnitOp::Scan(Scan { wait: Wait::NONE, ..scan });
            cx.defer(caller, Request::Unit { unit, epoch, op }, bytes);
        }
    }

    fn fetch(
        &mut self,
        cx: &mut impl ShardContext,
        request: ShardRequest,
        at: Durable<EntryLocation>,
    ) {
        let again = self.reads.fetch(cx, &mut self.storage, request, at);
        self.run_all(cx, again);
    }

    fn wake_reads(&mut self, cx: &mut impl ShardContext, offsets: impl RangeBounds<Offset>) {
        let woken = self.reads.wake(offsets);
        self.run_all(cx, woken);
    }

    /// Answers those who wait for a count or a sweep, in an epoch that has ended.
    fn end_waits(&mut self, cx: &mut impl ShardContext) {
        if !self.serves(self.storage.catalog.epoch()) {
            let writes = self.sweeper.release().into_iter().map(|request| request.reply_to);
            writes.chain(self.tally.abandon()).for_each(|to| cx.answer(to, Refusal::WrongEpoch));
        }
    }

    fn trim(
        &mut self,
        cx: &mut impl ShardContext,
        to: ReplyTo,
        stream: Option<StreamId>,
        below: Offset,
    ) {
        let change = match control::mark(below) {
            Ok(below) => CatalogChange::Trimmed(stream, below),
            Err(refusal) => return cx.answer(to, refusal),
        };
        match self.storage.catalog.repeat(&change, to) {
            Ok(to) => cx.acknowledge(to, UnitAck::Done),
            Err(to)
                if self.writes.admit_streams(&mut self.storage, || stream.into_iter(), true) =>
            {
                self.storage.commits.push(change, Some(to))
            }
            // The shard has no entry of the stream, so the mark is one that it could forget.
            Err(to) if stream.is_some_and(StreamId::is_forgettable) => {
                self.storage.commits.push(CatalogChange::MarksMissed(below), Some(to))
            }
            Err(to) => cx.answer(to, Refusal::StreamLimit),
        }
    }

    fn commit_after_close(
        &mut self,
        cx: &mut impl ShardContext,
        to: ReplyTo,
        change: Result<CatalogChange, Refusal>,
    ) {
        match change {
            Ok(change) => self.writes.segment.commit_after_close(change, to),
            Err(refusal) => cx.answer(to, refusal),
        }
    }

    fn auditor<'a, C>(&'a mut self, cx: &'a mut C) -> Auditor<'a, C> {
        let Self { findings, storage, indexes, writes, compactor, .. } = self;
        Auditor { cx, findings, storage, indexes, writer: &mut writes.segment, compactor }
    }

    // Turns.

    /// Starts all that the batch of events made due. Returns when more will be.
    pub(crate) fn turn(&mut self, cx: &mut impl ShardContext) -> Option<Instant> {
        if self.state == ShardState::Starting {
            self.state = ShardState::Serving;
            self.storage.catalog.layout.iter().for_each(|layout| cx.publish(layout.clone()));
        }
        if self.retiring && self.stop() {
            self.fail(cx);
        }
        if self.has_failed() {
            // Lets go of the drive, so that it can be replaced while the node serves its others.
            if self.storage.disk.is_idle() && self.storage.config.handle.take().is_some() {
                self.indexes.cache.clear();
                self.storage.disk.drop_buffers();
            }
            return None;
        }
        let (now, is_serving) = (cx.now(), self.state == ShardState::Serving);
        while let Some(request) = self.reads.expire(now) {
            self.run(cx, request);
        }
        let streams_at = self.tend_streams(cx);
        let Self { storage, indexes, reclaimer, compactor, writes, .. } = self;
        reclaimer.reclaim(storage, indexes, |segment| compactor.is_moving(segment));
        let writer = &mut writes.segment;
        let compact_at =
            is_serving.then(|| compactor.step(now, storage, indexes, reclaimer, writer));
        self.flush_writes(cx);
        if self.fence.is_draining() && self.writes.is_drained() {
            let sealed = self.sealed(cx);
            self.fence.drained(cx, &mut self.storage, sealed);
        }

        let Self { storage, indexes, writes, idle, scrub, .. } = self;
        indexes.start_loads(storage);
        let idle_at = is_serving.then(|| idle.step(now, storage, writes));
        scrub.write(storage);
        if storage.commits.write(&mut storage.disk, &mut storage.catalog).is_err() {
            tracing::error!("{}: the catalog has outgrown its journal", storage.config.path);
            self.fail(cx);
        }
        self.storage.disk.submit(now, |io| cx.submit(io));
        let stalled_until = self.writes.segment.stalled_until();
        let due = [self.reads.deadline(), stalled_until, compact_at.flatten(), idle_at.flatten()];
        due.into_iter().flatten().chain(streams_at).min()
    }

    /// Takes a count and a sweep one step further. Returns when more is due.
    fn tend_streams(&mut self, cx: &mut impl ShardContext) -> Option<Instant> {
        if self.state != ShardState::Serving {
            self.end_waits(cx);
            return None;
        }
        let (Self { storage, writes, indexes, tally, sweeper, .. }, mut failed) =
            (&mut *self, Vec::new());
        let count_at = tally.step(cx, storage, writes, indexes);
        let sweep_at = sweeper.step(cx.now(), (storage, writes, indexes), &mut failed);
        self.run_all(cx, failed);
        count_at.into_iter().chain(sweep_at).min()
    }

    fn flush_writes(&mut self, cx: &mut impl ShardContext) {
        // Clients who outrun compaction are slowed, since a full unit would cost an epoch. A seal
        // or a stop waits for the queued writes, and must not wait for compaction too.
        let is_stopping = self.state == ShardState::Stopping;
        let may_stall = !is_stopping
            && !self.fence.is_draining()
            && self.compactor.is_making_room(&self.storage, &self.reclaimer);
        loop {
            self.writes.flush(cx, &mut self.storage, is_stopping, may_stall);
            // A write that was refused leaves its offset to those behind it.
            match self.writes.take_unblocked() {
                unblocked if unblocked.is_empty() => return,
                unblocked => self.run_all(cx, unblocked),
            }
        }
    }

    // Completions.

    pub(crate) fn completed(
        &mut self,
        cx: &mut impl ShardContext,
        io: DriveIo,
        result: io::Result<()>,
    ) {
        if let Err(error) = &result {
            let (path, verb) = (&self.storage.config.path, if io.write { "write" } else { "read" });
            tracing::error!("{path}: cannot {verb} at byte {}: {error}", io.position);
        }
        if io.write {
            let ended = self.storage.disk.write_ended(&io, result);
            match ended {
                Ok((WritePurpose::Frame, _)) if !self.has_failed() => {
                    self.pages.frame_written(&mut self.storage.disk, io.position, io.buffer);
                }
                _ => self.storage.disk.recycle(io.buffer),
            }
            return match ended {
                // Nobody knows what the drive or its cache now holds, so no retry can be trusted.
                Err(_) => self.fail(cx),
                Ok(_) if self.has_failed() => {}
                Ok((purpose, written)) => self.written(cx, purpose, written),
            };
        }
        // A failed read is damage like any other.
        let mut reads = self.storage.disk.read_ended(&io);
        if result.is_err() && !self.has_failed() {
            self.storage.disk.retry_apart(&mut reads);
        }
        while let Some((purpose, bytes)) = self.storage.disk.take(&mut reads, &io) {
            self.read_ended(cx, purpose, result.is_ok().then_some(bytes));
        }
        self.storage.disk.recycle(io.buffer);
    }

    fn written(
        &mut self,
        cx: &mut impl ShardContext,
        purpose: WritePurpose,
        written: CompletedWrite,
    ) {
        match purpose {
            WritePurpose::Frame => {
                let (mut has_entries, mut woken, unit) = (false, Vec::new(), self.storage.unit());
                self.writes.frame_written(cx, written, |offsets| {
                    has_entries = true;
                    self.tally.written(unit, &offsets);
                    woken.extend(self.reads.wake(offsets));
                });
                if has_entries {
                    self.idle.postpone(cx.now());
                }
                let unblocked = self.writes.take_unblocked();
                self.run_all(cx, unblocked.into_iter().chain(woken));
            }
            WritePurpose::ClosingIndex => self.writes.segment.index_written(),
            WritePurpose::Journal => {
                let Some(mut commits) = self.storage.commits.written(written) else { return };
                for (change, reply_to) in commits.drain().map(Durable::unzip) {
                    let ack = self.apply(cx, &change);
                    reply_to.transpose().into_iter().for_each(|to| cx.acknowledge(to, ack));
                }
            }
            WritePurpose::Copy => self.compactor.io_ended(cx.now()),
            WritePurpose::ScrubState => self.scrub.written(cx, written),
            WritePurpose::Background => self.storage.background_writes -= 1,
        }
    }

    /// It has no bytes if it failed.
    fn read_ended(
        &mut self,
        cx: &mut impl ShardContext,
        purpose: ReadPurpose,
        bytes: Option<&[u8]>,
    ) {
        let again = match purpose {
            _ if self.has_failed() => purpose.into_request(),
            ReadPurpose::Entry(request, at) => read::finish(cx, &self.storage, request, at, bytes),
            ReadPurpose::Page(piece) => return self.pages.piece_read(cx, piece, bytes),
            ReadPurpose::Audit(request, check) => {
                self.auditor(cx).piece_read(request, check, bytes)
            }
            ReadPurpose::Index(segment) => {
                let loaded = self.indexes.index_read(&mut self.storage, segment, bytes);
                return self.index_loaded(cx, loaded);
            }
            ReadPurpose::Salvage(segment, part) => {
                let loaded = self.indexes.frames_read(&mut self.storage, segment, part, bytes);
                return self.index_loaded(cx, loaded);
            }
            ReadPurpose::Survivor(number) => {
                return self.compactor.survivor_read(cx.now(), number, bytes);
            }
        };
        self.run_all(cx, again);
    }

    fn index_loaded(&mut self, cx: &mut impl ShardContext, loaded: Option<LoadedIndex>) {
        let Some(LoadedIndex { segment, index, requests }) = loaded else { return };
        let is_moving = self.compactor.is_moving(segment);
        self.reclaimer.examine(&mut self.storage, segment, &index, is_moving);
        self.compactor.loaded(segment, Some(&index));
        self.tally.indexes.loaded(segment, Some(&index));
        self.sweeper.indexes.loaded(segment, Some(&index));
        self.run_all(cx, requests);
    }

    /// Changes the catalog, and brings the parts into line. Returns the reply to whoever asked.
    fn apply(&mut self, cx: &mut impl ShardContext, change: &Durable<CatalogChange>) -> UnitAck {
        let free = self.storage.catalog.zones.free.len();
        self.storage.catalog.apply(change);
        match &**change {
            CatalogChange::Sealed(epoch) => {
                let sealed = self.sealed(cx);
                return self.fence.seal_ack(&self.storage.catalog, *epoch, sealed);
            }
            CatalogChange::Opened(place) => {
                self.writes.segment.opened(&mut self.storage, *place);
                self.pages.keep_frames(&mut self.storage.disk, 0);
                self.compactor.review();
            }
            CatalogChange::Closed(closing) => {
                if let Some((index, closing)) = self.writes.segment.closed().zip(closing.as_ref()) {
                    let segment = &closing.listed.segment;
                    self.indexes.cache.insert(segment.place.id, index);
                    self.compactor.earn(segment, self.storage.geometry().zone_bytes);
                }
                self.writes.streams.forget_known(&self.storage.catalog);
                self.review_space();
            }
            CatalogChange::Freed(segment) => {
                self.forget_segment(cx, *segment);
                self.compactor.review();
            }
            CatalogChange::Moved(moving) => {
                self.compactor.moved(&mut self.storage, &mut self.indexes, &mut self.reclaimer);
                moving.emptied.iter().for_each(|victim| self.forget_segment(cx, *victim));
            }
            CatalogChange::Trimmed(stream, _) => {
                match stream {
                    Some(stream) => {
                        self.writes.streams.forget(*stream);
                        self.tally.stream_trimmed(&self.storage.catalog, *stream);
                        self.sweeper.stream_trimmed();
                    }
                    None => self.review_streams(),
                }
                self.wake_reads(cx, ..self.storage.catalog.trimmed);
                self.review_space();
            }
            CatalogChange::Installed(layout) => {
                cx.publish(layout.clone());
                self.review_streams();
                // Another controller's install of this layout would otherwise wait for the new
                // epoch's writes to drain, which under load they never do.
                let draining = self.fence.take_draining();
                self.run_all(cx, draining);
                self.review_space();
            }
            CatalogChange::Discarded(ranges) => {
                ranges.iter().for_each(|range| self.tally.changed(range.clone()));
                self.reload_indexes();
            }
            CatalogChange::Partial(segment, _) => {
                let spans = self.storage.catalog.segments.get(segment).map(|it| it.spans.clone());
                spans.into_iter().flatten().for_each(|span| self.tally.changed(span));
            }
            CatalogChange::Named(name) => {
                let stream = StreamId::named(&**name);
                if self.storage.catalog.streams.contains_key(&stream) {
                    self.writes.streams.forget(stream);
                }
            }
            CatalogChange::Forgotten(_) => {
                self.reload_indexes();
                self.writes.recount_streams(&mut self.storage);
                self.sweeper.forgotten();
                let waiting = self.sweeper.release();
                self.run_all(cx, waiting);
            }
            CatalogChange::Initialized(_)
            | CatalogChange::MarksMissed(_)
            | CatalogChange::Started(_)
            | CatalogChange::DoubtEnded { .. }
            | CatalogChange::Covered(_)
            | CatalogChange::Timed(_)
            | CatalogChange::Noop => {}
        }
        self.writes.segment.leave_free_zone(&self.storage.catalog);
        if self.storage.catalog.zones.free.len() > free {
            self.storage.catalog.zones_mut().take_spare();
        }
        UnitAck::Done
    }

    /// A segment has left the catalog.
    fn forget_segment(&mut self, cx: &mut impl ShardContext, segment: SegmentId) {
        self.reclaimer.forget(segment);
        self.findings.unrepairable.remove(&segment);
        self.review_streams();
        self.compactor.loaded(segment, None);
        self.tally.indexes.loaded(segment, None);
        self.sweeper.indexes.loaded(segment, None);
        let waiting = self.indexes.forget(segment);
        self.run_all(cx, waiting);
    }

    /// Entries have left the indexes, so none that was loaded may be used again.
    fn reload_indexes(&mut self) {
        self.indexes.invalidate();
        self.compactor.spoil();
        self.tally.indexes.held.clear();
        self.sweeper.indexes.held.clear();
        self.review_space();
    }

    /// Streams may have gone, or lost their last entries.
    fn review_streams(&mut self) {
        self.writes.streams.invalidate();
        self.sweeper.review();
    }

    fn review_space(&mut self) {
        self.reclaimer.review();
        self.compactor.review();
    }

    // Stopping, and status.

    /// Takes the shard out of service, and answers all who wait.
    pub(crate) fn fail(&mut self, cx: &mut impl ShardContext) {
        if std::mem::replace(&mut self.state, ShardState::Failed) == ShardState::Failed {
            return;
        }
        let ShardStorage { config, commits, disk, .. } = &mut self.storage;
        tracing::warn!("{}: shard {} is out of service", config.path, config.number);
        let reads = self.reads.wake(..).chain(disk.abandon().filter_map(ReadPurpose::into_request));
        reads
            .chain(self.sweeper.release())
            .map(|request| request.reply_to)
            .chain(self.tally.abandon())
            .chain(self.pages.abandon())
            .chain(self.fence.abandon())
            .chain(self.indexes.abandon())
            .chain(self.writes.abandon())
            .chain(commits.abandon())
            .chain(self.scrub.abandon())
            .for_each(|reply_to| cx.answer(reply_to, Refusal::OutOfService));
    }

    /// Stops taking work. Returns whether the drive now needs no recovery, or cannot be helped.
    pub(crate) fn stop(&mut self) -> bool {
        if self.has_failed() {
            return true;
        }
        self.state = ShardState::Stopping;
        let ShardStorage { catalog, commits, .. } = &self.storage;
        catalog.open.is_none() && !self.writes.has_pending() && commits.is_empty()
    }

    /// Stops cleanly, and then goes out of service. It has once [`Shard::is_closed`].
    pub(crate) fn retire(&mut self) {
        self.retiring = true;
    }

    /// Whether it is out of service, and has let go of the drive.
    pub(crate) fn is_closed(&self) -> bool {
        self.has_failed() && self.storage.disk.is_idle() && self.storage.config.handle.is_none()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.state == ShardState::Failed
    }

    pub(crate) fn drive(&self) -> usize {
        self.storage.config.drive
    }

    /// What the shard says to a seal.
    fn sealed(&self, cx: &impl ShardContext) -> Sealed {
        let (catalog, open) = (&self.storage.catalog, self.writes.segment.index());
        let (tail, latest) =
            open.map(|(_, index)| (index.tail(), index.latest())).unwrap_or_default();
        let (tail, latest) = (catalog.tail().max(tail), catalog.latest.max(latest));
        Sealed { tail, latest, clock: cx.wall_clock().into() }
    }

    pub(crate) fn status(&self, now: Instant) -> UnitStatus {
        let ShardStorage { config, catalog, disk, corruptions, .. } = &self.storage;
        let (geometry, full) = (self.storage.geometry(), self.storage.is_full());
        let free_zones = catalog.zones.free.len().saturating_sub(Geometry::RESERVED_ZONES) as u64;
        let part_filled =
            self.writes.segment.room(geometry) + catalog.zones.frontier_room(geometry.zone_bytes);
        let room = free_zones * u64::from(geometry.zone_bytes) + u64::from(part_filled);
        let capacity_bytes = geometry.capacity() / u64::from(geometry.shards);
        let free_bytes = if full { 0 } else { room.min(capacity_bytes) };
        UnitStatus {
            id: config.superblock.unit,
            path: config.path.clone(),
            origin: catalog.layout.as_ref().map(|layout| layout.origin),
            epoch: catalog.epoch(),
            sealed: self.fence.sealed(),
            answered_seal: self.fence.answered_seal(),
            doubt: catalog.doubt,
            damaged: catalog.is_damaged(),
            unrepairable: !self.findings.unrepairable.is_empty(),
            failed: self.has_failed(),
            stalled: disk.stalled(now),
            full,
            free_bytes,
            usable_bytes: free_bytes * u64::from(geometry.shards),
            trimmed: catalog.trimmed,
            tail: catalog.tail().max(self.writes.segment.durable_tail()),
            written_bytes: disk.written_bytes,
            moved_bytes: self.compactor.moved_bytes(),
            reads: self.reads.reads + self.pages.entries,
            capacity_bytes,
            corruptions: *corruptions,
            parts: geometry.parts(),
            streams: self.writes.streams.len(catalog) as u32,
            stream_limit: self.storage.stream_limit() as u32,
            scrub: self.scrub.state(catalog.trimmed),
        }
    }
}
