//! Drives, layouts and entries for tests, and a node of one unit that is easy to talk to.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use milonga_node::{Geometry, Superblock, format_medium};
use milonga_protocol::wire::frame::CallId;
use milonga_protocol::wire::limits::MAX_PAGE_BYTES;
use milonga_protocol::wire::{
    Address, Batch, BatchBuilder, Chain, ClusterId, Entry, Epoch, Extent, Layout, Member,
    MemberState, Offset, Page, PartHeader, Reply, Request, Scan, Sealed, Stamp, StreamId, Stretch,
    Timestamp, UnitId, UnitOp, UnitStatus, Wait, Write, WriteMode, row,
};
use milonga_server::reactor::BLOCK;
use milonga_sim::{Rig, RigConfig, SimDrive};

pub(crate) const CLUSTER: ClusterId = ClusterId::from_bytes([0xc1; 16]);
pub(crate) const UNIT: UnitId = unit(0);
pub(crate) const EVERYTHING: Range<Offset> = Offset(0)..Offset::END;
/// Longer than a shard takes to count as idle.
pub(crate) const A_WHILE: Duration = Duration::from_secs(1);

pub(crate) const fn unit(number: u8) -> UnitId {
    UnitId::from_bytes([number; 16])
}

pub(crate) const fn stream(number: u64) -> StreamId {
    StreamId::from_bytes((number as u128).to_be_bytes())
}

/// Zones and journals so small that they roll over every few writes.
pub(crate) const fn tiny(shards: u32, zones: u32) -> Geometry {
    Geometry { shards, zones, zone_bytes: 64 << 10, journal_bytes: 32 << 10, block: 64 }
}

pub(crate) const fn config(cores: usize) -> RigConfig {
    RigConfig { cluster: CLUSTER, cores, index_cache_bytes: 16 << 20 }
}

pub(crate) fn superblock(unit: UnitId, geometry: Geometry, seed: u64) -> Superblock {
    Superblock { cluster: CLUSTER, unit, salt: Rng::with_seed(seed).u64(..), geometry }
}

pub(crate) fn formatted(unit: UnitId, geometry: Geometry, seed: u64) -> SimDrive {
    let drive = SimDrive::new(geometry.size(), seed);
    format_medium(&drive, superblock(unit, geometry, seed)).unwrap();
    drive
}

/// An extent with a chain for each of `units`.
pub(crate) fn extent(start: Offset, stripe: u32, units: &[UnitId]) -> Extent {
    Extent { start, stripe, chains: units.iter().map(|unit| Chain::new(vec![*unit])).collect() }
}

/// A layout whose members are the units of `extents`.
pub(crate) fn layout(epoch: Epoch, base: Offset, extents: Vec<Extent>) -> Layout {
    let chains = extents.iter().flat_map(|extent| &extent.chains);
    let mut units: Vec<_> = chains.flat_map(Chain::holders).collect();
    units.sort();
    units.dedup();
    let members = units.into_iter().map(|unit| member(unit, MemberState::Current)).collect();
    Layout {
        epoch,
        base,
        members,
        extents,
        ..Layout::of_one(CLUSTER, UnitId::from_bytes([0; 16]), node())
    }
}

/// A layout in which another unit has all of the log, and `evicted` has none.
pub(crate) fn layout_without(evicted: UnitId, epoch: Epoch, base: Offset) -> Layout {
    let mut layout = layout(epoch, base, vec![extent(Offset(0), 1, &[unit(0xee)])]);
    layout.members.push(member(evicted, MemberState::Evicted { base }));
    layout
}

fn member(id: UnitId, state: MemberState) -> Member {
    Member { state, ..Member::new(id, node()) }
}

fn node() -> Address {
    "127.0.0.1:1".parse().unwrap()
}

/// A time that differs from one offset or epoch to the next.
pub(crate) fn time(offset: Offset, epoch: Epoch) -> Timestamp {
    Timestamp((epoch.0 << 32).wrapping_add(offset.0))
}

/// An entry whose payload is random, and is the same whenever these arguments are.
pub(crate) fn entry(offset: Offset, epoch: Epoch, len: usize, streams: &[StreamId]) -> Entry {
    entry_at(time(offset, epoch), offset, epoch, (len, streams))
}

/// The length of an entry's payload, and its streams.
pub(crate) type Shape<'a> = (usize, &'a [StreamId]);

pub(crate) fn entry_at(time: Timestamp, offset: Offset, epoch: Epoch, shape: Shape) -> Entry {
    let mut payload = vec![0; shape.0];
    Rng::with_seed(offset.0 ^ epoch.0.rotate_right(16)).fill(&mut payload);
    Entry::data(offset, epoch, time, shape.1, payload.into())
}

/// The entries of one grant.
pub(crate) fn run(first: Offset, epoch: Epoch, shapes: &[Shape]) -> Vec<Appended> {
    let entry = |(at, shape): (_, &Shape)| (at, entry_at(time(first, epoch), at, epoch, *shape));
    (0..).map(|nth| first.plus(nth)).zip(shapes).map(entry).collect()
}

/// Consecutive entries, as their writer sends them.
pub(crate) fn part(entries: &[Appended]) -> Batch {
    let whole = (entries.len() > 1).then(|| (entries[0].0, entries.len() as u16));
    let mut batch = BatchBuilder::default();
    for (offset, Entry { stamp, form, streams, checksum, body }) in entries {
        let header = PartHeader { stamp: *stamp, form: *form, whole };
        let rows = [row(body.len() as u32, *checksum)];
        batch.push(&Stretch::new(header, *offset, streams, 0, &rows), body);
    }
    batch.finish()
}

/// Entries that were not appended together.
pub(crate) fn apart(entries: &[Appended]) -> Batch {
    let mut batch = BatchBuilder::default();
    entries.iter().for_each(|(offset, entry)| batch.push_entry(*offset, entry));
    batch.finish()
}

pub(crate) fn write(mode: WriteMode, batch: Batch) -> UnitOp {
    UnitOp::Write(Write::new(mode, batch))
}

/// A scan with the largest page.
pub(crate) fn scan(range: Range<Offset>, stream: Option<StreamId>) -> Scan {
    Scan { stream, ..Scan::new(range, MAX_PAGE_BYTES) }
}

pub(crate) fn read(offset: Offset) -> UnitOp {
    UnitOp::Read { offset, wait: Wait::NONE }
}

pub(crate) fn fill(offset: Offset) -> UnitOp {
    UnitOp::write(offset, WriteMode::Propose, &Entry::junk(offset))
}

/// A node with one drive, whose unit is alone in the only chain.
pub(crate) struct Node {
    pub(crate) rig: Rig,
    pub(crate) drive: SimDrive,
    pub(crate) geometry: Geometry,
    pub(crate) config: RigConfig,
    pub(crate) epoch: Epoch,
    /// One past the last offset that [`Node::append`] has taken.
    pub(crate) next: Offset,
    unit: UnitId,
    seed: u64,
}

/// An entry that a node has acknowledged.
pub(crate) type Appended = (Offset, Entry);

/// All the pages of a scan.
#[derive(Default)]
pub(crate) struct Scanned {
    pub(crate) entries: Vec<Appended>,
    pub(crate) gaps: Vec<Offset>,
    pub(crate) omitted: Vec<Offset>,
    pub(crate) pages: Vec<Page>,
}

impl Node {
    /// One core and one shard.
    pub(crate) fn small() -> Self {
        Self::new(tiny(1, 16), config(1), 0)
    }

    pub(crate) fn new(geometry: Geometry, config: RigConfig, seed: u64) -> Self {
        let mut node = Self::on(formatted(UNIT, geometry, seed), UNIT, geometry, config, seed);
        node.install_at(Offset(0));
        node
    }

    /// One that is given no layout.
    pub(crate) fn on(
        drive: SimDrive,
        unit: UnitId,
        geometry: Geometry,
        config: RigConfig,
        seed: u64,
    ) -> Self {
        let mut rig = Rig::start(std::slice::from_ref(&drive), config, seed).unwrap();
        rig.settle();
        Self { rig, drive, geometry, config, epoch: Epoch(0), next: Offset(0), unit, seed }
    }

    pub(crate) fn send_in(&mut self, epoch: Epoch, op: UnitOp) -> CallId {
        self.rig.send(&Request::Unit { unit: self.unit, epoch, op })
    }

    pub(crate) fn send(&mut self, op: UnitOp) -> CallId {
        self.send_in(self.epoch, op)
    }

    pub(crate) fn call_in(&mut self, epoch: Epoch, op: UnitOp) -> Reply {
        self.rig.call(&Request::Unit { unit: self.unit, epoch, op })
    }

    pub(crate) fn call(&mut self, op: UnitOp) -> Reply {
        self.call_in(self.epoch, op)
    }

    #[track_caller]
    pub(crate) fn perform(&mut self, op: UnitOp) {
        assert_eq!(self.call(op), Reply::Done);
    }

    pub(crate) fn read(&mut self, offset: Offset) -> Reply {
        self.call(read(offset))
    }

    /// Sends all the reads before the node takes any.
    pub(crate) fn read_together(&mut self, offsets: impl Iterator<Item = Offset>) -> Vec<Reply> {
        let calls = Vec::from_iter(offsets.map(|offset| self.send(read(offset))));
        self.rig.settle();
        calls.into_iter().map(|call| self.rig.take_reply(call).unwrap()).collect()
    }

    pub(crate) fn write(&mut self, offset: Offset, mode: WriteMode, entry: &Entry) -> Reply {
        self.call(UnitOp::write(offset, mode, entry))
    }

    /// Takes the next offsets.
    pub(crate) fn grant(&mut self, shapes: &[Shape]) -> Vec<Appended> {
        let entries = run(self.next, self.epoch, shapes);
        self.next = self.next.plus(shapes.len());
        entries
    }

    #[track_caller]
    pub(crate) fn append_part(&mut self, shapes: &[Shape]) -> Vec<Appended> {
        let entries = self.grant(shapes);
        assert_eq!(self.call(write(WriteMode::Propose, part(&entries))), self.held());
        entries
    }

    /// Takes the next offset, and sends an entry for it.
    pub(crate) fn begin_append(&mut self, len: usize, streams: &[StreamId]) -> (CallId, Appended) {
        let (offset, entry) = (self.next, entry(self.next, self.epoch, len, streams));
        self.next = offset.next();
        (self.send(UnitOp::write(offset, WriteMode::Propose, &entry)), (offset, entry))
    }

    pub(crate) fn try_append(
        &mut self,
        len: usize,
        streams: &[StreamId],
    ) -> Result<Appended, Reply> {
        let (call, appended) = self.begin_append(len, streams);
        self.rig.settle();
        match self.rig.take_reply(call).expect("an append is answered") {
            reply if reply == self.held() => Ok(appended),
            reply => Err(reply),
        }
    }

    #[track_caller]
    pub(crate) fn append(&mut self, len: usize, streams: &[StreamId]) -> Appended {
        self.try_append(len, streams).unwrap()
    }

    /// Appends blocks, each in a frame of its own.
    #[track_caller]
    pub(crate) fn append_many(&mut self, count: usize, streams: &[StreamId]) -> Vec<Appended> {
        (0..count).map(|_| self.append(BLOCK, streams)).collect()
    }

    /// The reply to an append that has won its offset.
    pub(crate) fn held(&self) -> Reply {
        Reply::Held(Stamp::Data(self.epoch))
    }

    #[track_caller]
    pub(crate) fn assert_holds(&mut self, entries: &[Appended]) {
        for (offset, entry) in entries {
            let reply = self.read(*offset);
            assert!(reply == Reply::Entry(entry.clone()), "offset {offset}: {}", brief(&reply));
        }
    }

    #[track_caller]
    pub(crate) fn trim(&mut self, stream: Option<StreamId>, below: Offset) {
        self.perform(UnitOp::Trim { stream, below });
    }

    /// The offsets of a stream, or of the log, from every page.
    #[track_caller]
    pub(crate) fn list(&mut self, stream: Option<StreamId>) -> Vec<Offset> {
        let (mut range, mut offsets) = (Offset(0)..self.next, Vec::new());
        while !range.is_empty() {
            let reply = self.call(UnitOp::List { range: range.clone(), stream });
            let Reply::Listing(page) = reply else { panic!("{reply:?}") };
            offsets.extend(page.entries.iter().map(|(offset, _)| *offset));
            assert!(page.end > range.start);
            range.start = page.end;
        }
        offsets
    }

    #[track_caller]
    pub(crate) fn gaps(&mut self) -> Vec<Offset> {
        let reply = self.call(UnitOp::Gaps(Offset(0)..self.next));
        let Reply::Gaps(page) = reply else { panic!("{reply:?}") };
        page.offsets().collect()
    }

    #[track_caller]
    pub(crate) fn page(&mut self, scan: Scan) -> Page {
        let reply = self.call(UnitOp::Scan(scan));
        let Reply::Page(page) = reply else { panic!("{}", brief(&reply)) };
        assert!(page.batch.is_well_formed());
        *page
    }

    #[track_caller]
    pub(crate) fn pages(&mut self, mut scan: Scan) -> Scanned {
        let mut found = Scanned::default();
        while !scan.range.is_empty() {
            let page = self.page(scan.clone());
            assert!(page.end > scan.range.start);
            scan.range.start = page.end;
            found.entries.extend(page.batch.entries());
            found.gaps.extend(page.gaps.iter().flat_map(each));
            found.omitted.extend(page.omitted.iter().flat_map(each));
            found.pages.push(page);
        }
        found
    }

    /// Scans a stream, or the log, as far as offsets have been taken.
    #[track_caller]
    pub(crate) fn scan(&mut self, stream: Option<StreamId>) -> Scanned {
        self.pages(scan(Offset(0)..self.next, stream))
    }

    /// A scan gives just those of `entries` that are on the stream.
    #[track_caller]
    pub(crate) fn assert_scans(&mut self, stream: Option<StreamId>, entries: &[Appended]) {
        let wanted = Vec::from_iter(entries.iter().filter(|it| is_on(&it.1, stream)).cloned());
        let found = self.scan(stream);
        assert_eq!((offsets(&found.entries), found.omitted), (offsets(&wanted), Vec::new()));
        assert!(found.entries == wanted, "a scan has changed an entry");
    }

    pub(crate) fn status(&mut self) -> UnitStatus {
        let Reply::Status(mut status) = self.rig.call(&Request::Status) else { panic!() };
        status.units.remove(0)
    }

    #[track_caller]
    pub(crate) fn sealed(&mut self) -> Sealed {
        let reply = self.call(UnitOp::Seal);
        let Reply::Sealed(sealed) = reply else { panic!("{reply:?}") };
        sealed
    }

    #[track_caller]
    pub(crate) fn seal(&mut self) -> Offset {
        self.sealed().tail
    }

    pub(crate) fn next_layout(&self, base: Offset) -> Layout {
        layout(self.epoch.next(), base, vec![extent(Offset(0), 1, &[UNIT])])
    }

    #[track_caller]
    pub(crate) fn install(&mut self, layout: Layout) {
        (self.epoch, self.next) = (layout.epoch, layout.base);
        self.perform(UnitOp::Install(Arc::new(layout)));
    }

    /// Starts the next epoch.
    #[track_caller]
    pub(crate) fn install_at(&mut self, base: Offset) {
        self.install(self.next_layout(base));
    }

    /// Starts an epoch in which the unit is evicted.
    #[track_caller]
    pub(crate) fn evict(&mut self, base: Offset) {
        self.install(layout_without(UNIT, self.epoch.next(), base));
    }

    /// Starts an epoch above every offset that was taken, as if a mirror had them all.
    #[track_caller]
    pub(crate) fn reconfigure(&mut self) {
        let tail = self.seal();
        self.install_at(tail.max(self.next));
    }

    /// What a controller does for a unit that has no mirror to ask.
    #[track_caller]
    pub(crate) fn reconfigure_and_end_doubt(&mut self) {
        self.reconfigure();
        self.perform(UnitOp::EndDoubt { complete: false });
    }

    pub(crate) fn idle(&mut self) {
        self.rig.advance(A_WHILE);
        self.rig.settle();
    }

    #[track_caller]
    pub(crate) fn stop(&mut self) {
        self.rig.begin_stop();
        self.rig.settle();
        assert!(self.rig.has_stopped());
    }

    /// Cuts the power, whatever the node is doing, and starts it again.
    #[track_caller]
    pub(crate) fn reboot(&mut self) {
        self.drive.power_cut();
        self.start();
    }

    /// The same, and has it taken back with no mirror to ask.
    #[track_caller]
    pub(crate) fn crash(&mut self) {
        self.reboot();
        self.reconfigure_and_end_doubt();
    }

    /// Starts another process on the drive, as it is.
    #[track_caller]
    pub(crate) fn start(&mut self) {
        self.seed += 1;
        self.rig = Rig::start(std::slice::from_ref(&self.drive), self.config, self.seed).unwrap();
        self.rig.settle();
    }

    /// Stops cleanly and starts again, and is taken back with no mirror to ask.
    #[track_caller]
    pub(crate) fn restart(&mut self) {
        self.stop();
        self.crash();
    }

    /// The last position on the drive of an entry's body, found by its bytes.
    pub(crate) fn position_of(&self, (_, entry): &Appended) -> u64 {
        let start = &entry.body[..entry.body.len().min(64)];
        let find = |position: u64| {
            let at = self.drive.peek(position).windows(start.len()).position(|it| it == start)?;
            Some(position + at as u64)
        };
        self.drive.written_blocks().into_iter().rev().find_map(find).expect("it is on the drive")
    }

    /// The position of the frame that holds only this entry, of one block.
    pub(crate) fn frame_of(&self, entry: &Appended) -> u64 {
        self.position_of(entry) - BLOCK as u64
    }

    /// The position of the index that follows a segment's last entry, of one block.
    pub(crate) fn index_after(&self, entry: &Appended) -> u64 {
        self.position_of(entry) + BLOCK as u64
    }

    pub(crate) fn damage(&self, position: u64) {
        self.drive.flip(position..position + 1);
    }

    /// The bytes of one copy of all the journals.
    pub(crate) fn journals(&self, copy: usize) -> Range<u64> {
        let start = self.geometry.journal_at(0, copy, 0);
        start..start + u64::from(2 * self.geometry.shards * self.geometry.journal_bytes)
    }
}

/// A reply, without the body of its entry.
pub(crate) fn brief(reply: &Reply) -> String {
    match reply {
        Reply::Entry(entry) => format!("{:?}, of {} bytes", entry.stamp, entry.body.len()),
        reply => format!("{reply:?}"),
    }
}

pub(crate) fn offsets(entries: &[Appended]) -> Vec<Offset> {
    entries.iter().map(|(offset, _)| *offset).collect()
}

pub(crate) fn each(range: &Range<Offset>) -> impl Iterator<Item = Offset> + use<> {
    (range.start.0..range.end.0).map(Offset)
}

/// Every entry is on the log.
pub(crate) fn is_on(entry: &Entry, stream: Option<StreamId>) -> bool {
    stream.is_none_or(|stream| entry.streams().any(|it| it == stream))
}
