//! Seeded requests for one unit: the clients, the sequencer and the controller in one.

use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use milonga_protocol::wire::{
    Batch, Entry, Epoch, Extent, Layout, Offset, Scan, StreamId, UnitId, UnitOp, Wait, Write,
    WriteMode,
};
use milonga_server::reactor::BLOCK;

use crate::fixture::{
    self, A_WHILE, Appended, Shape, apart, each, entry_at, extent, part, read, stream, time, unit,
    write,
};
use crate::model::Model;

pub(crate) const STREAMS: [StreamId; 3] = [stream(1), stream(2), stream(3)];
/// The units of the other chains, which no test runs.
const OTHERS: [UnitId; 2] = [unit(0xa0), unit(0xa1)];
/// No write crosses a multiple of this, and the entries between two have one time.
pub(crate) const RUN: u32 = 8;
/// The bodies of a write of several entries. With its table, a drive of tiny zones takes that.
const PART_BYTES: usize = 14_000;

#[derive(Clone)]
pub(crate) struct Workload {
    pub(crate) model: Model,
    /// The last layout that was sent. It may not have arrived.
    pub(crate) layout: Arc<Layout>,
    /// The next token.
    pub(crate) next: Offset,
    pub(crate) unit: UnitId,
    /// The last epoch that was named in a layout.
    pub(crate) epoch: Epoch,
    /// Whether streams are trimmed often and the log never, so that only compaction frees zones.
    pub(crate) hoards: bool,
    rng: Rng,
}

impl Workload {
    pub(crate) fn new(unit: UnitId, seed: u64) -> Self {
        let layout = fixture::layout(Epoch(0), Offset(0), vec![extent(Offset(0), 1, &[unit])]);
        let (model, rng) = (Model::new(unit), Rng::with_seed(seed));
        let layout = Arc::new(layout);
        Self { model, layout, next: Offset(0), unit, epoch: Epoch(0), hoards: false, rng }
    }

    /// The install that follows a seal. It may deal the offsets above the base anew.
    pub(crate) fn next_layout(&mut self, tail: Offset) -> UnitOp {
        let base = tail.max(self.layout.base);
        let mut extents = self.layout.extents.clone();
        while extents.get(1).is_some_and(|next| next.start <= self.model.mark(None)) {
            extents.remove(0);
        }
        if self.rng.bool() && extents.last().is_some_and(|last| last.start < base) {
            extents.push(self.extent(base));
        }
        (self.epoch, self.next) = (self.epoch.next(), base);
        self.layout = Arc::new(fixture::layout(self.epoch, base, extents));
        UnitOp::Install(self.layout.clone())
    }

    fn extent(&mut self, start: Offset) -> Extent {
        let mut units = OTHERS[..self.rng.usize(..=OTHERS.len())].to_vec();
        units.insert(self.rng.usize(..=units.len()), self.unit);
        extent(start, self.pick(&[1, 1, 3, 16, 64]), &units)
    }

    /// The install that evicts the unit, with a base that does not count its last entries, and
    /// the discard that it must then make.
    pub(crate) fn eviction(&mut self, tail: Offset) -> (Offset, [UnitOp; 2]) {
        let base = self.shortly_before(tail, 8).max(self.layout.base);
        let differs = self.shortly_before(base, 40);
        self.epoch = self.epoch.next();
        let layout = fixture::layout_without(self.unit, self.epoch, base);
        let ranges = vec![differs..Offset(differs.0 + 3).min(base), base..Offset::END];
        (base, [UnitOp::Install(Arc::new(layout)), UnitOp::Discard(ranges)])
    }

    pub(crate) fn request(&mut self) -> UnitOp {
        let recent = self.recent();
        match self.rng.u32(..100) {
            0..42 => self.append(),
            42..54 => self.write_again(recent),
            54..57 => self.repair(recent),
            57..60 => self.copy(recent),
            60..70 => self.scan(recent),
            70..74 => read(recent),
            74..77 => UnitOp::Read { offset: self.own_from(self.next), wait: A_WHILE.into() },
            77..79 => UnitOp::Verify(recent),
            79..84 => {
                let stream = self.rng.bool().then(|| self.pick(&STREAMS));
                UnitOp::List { range: recent.min(self.next)..self.next, stream }
            }
            84..87 => UnitOp::Gaps(recent..Offset(recent.0 + 50)),
            87..88 => UnitOp::Marks(None),
            88..89 => UnitOp::Confirm,
            89..91 => {
                let end = recent.min(self.layout.base);
                UnitOp::Cover(self.shortly_before(end, 8)..end)
            }
            91 => UnitOp::Trim { stream: Some(StreamId::NONE), below: recent },
            92..97 => UnitOp::Trim { stream: Some(self.pick(&STREAMS)), below: recent },
            _ if self.hoards => {
                UnitOp::Trim { stream: Some(self.pick(&STREAMS)), below: self.next }
            }
            _ => {
                let kept = self.rng.usize(10..60);
                let below = self.model.offered().keys().nth_back(kept).copied();
                UnitOp::Trim { stream: None, below: below.unwrap_or_default() }
            }
        }
    }

    fn append(&mut self) -> UnitOp {
        // Skipping leaves holes, and moves on to another shard.
        let skipped = self.pick(&[0, 0, 0, 0, 0, 0, 0, 1, 2, 40]);
        let offset = self.own_from(Offset(self.next.0 + skipped));
        let entries = self.entries_from(offset);
        self.next = offset.plus(entries.len());
        let mode = self.pick(&[WriteMode::Propose, WriteMode::Relay, WriteMode::Complete]);
        self.write_part(mode, &entries)
    }

    fn write_part(&mut self, mode: WriteMode, entries: &[Appended]) -> UnitOp {
        let backpointer = |stream| {
            let is_on = |at: &Offset| self.shape(*at).1.contains(&stream);
            let first = entries.iter().map(|(offset, _)| *offset).find(is_on)?;
            let previous = (self.layout.base.0..first.0).map(Offset).rfind(is_on);
            Some((stream, previous.map_or(self.layout.base.min(first), Offset::next)))
        };
        let backpointers = STREAMS.into_iter().filter_map(backpointer).collect();
        UnitOp::Write(Write {
            more_body: None,
            mode,
            batch: part(entries),
            backpointers,
            says_taken: self.rng.bool(),
        })
    }

    /// A fill, a retry or a slow writer, which may race with a write that is in flight, and need
    /// not have the same bounds.
    fn write_again(&mut self, offset: Offset) -> UnitOp {
        let entries = self.entries_from(offset);
        if entries.iter().any(|(offset, _)| self.model.was_repaired(*offset)) {
            return read(offset);
        }
        let mode = if offset >= self.layout.base { WriteMode::Propose } else { WriteMode::Relay };
        match self.rng.u32(..5) {
            0 | 1 => write(WriteMode::Propose, Batch::junk(offset..offset.plus(entries.len()))),
            2 => self.write_part(WriteMode::Complete, &entries),
            _ => self.write_part(mode, &entries),
        }
    }

    /// Some entries of one stamp, with room between them.
    fn copy(&mut self, from: Offset) -> UnitOp {
        let offsets = each(&self.room_from(from)).filter(|_| self.rng.u32(..3) > 0);
        let offsets = Vec::from_iter(offsets);
        let mut entries = Vec::from_iter(offsets.into_iter().filter_map(|it| self.settled(it)));
        let Some(stamp) = entries.first().map(|(_, entry)| entry.stamp) else { return read(from) };
        entries.retain(|(_, entry)| entry.stamp == stamp);
        write(WriteMode::Copy, apart(&within_limit(entries)))
    }

    fn scan(&mut self, from: Offset) -> UnitOp {
        let stream = self.rng.bool().then(|| self.pick(&STREAMS));
        let bytes = self.pick(&[0, 1, 5000, 20_000, 100_000, u32::MAX]);
        let (awaited, wait) = match self.rng.u32(..4) {
            0 => (self.own_from(self.next), A_WHILE.into()),
            _ => (from, Wait::NONE),
        };
        let range = from..from.max(awaited).plus(self.rng.usize(1..200));
        UnitOp::Scan(Scan { range, stream, bytes, awaited, wait })
    }

    fn repair(&mut self, offset: Offset) -> UnitOp {
        let repair = |(_, entry)| UnitOp::write(offset, WriteMode::Repair, &entry);
        self.settled(offset).map_or(read(offset), repair)
    }

    /// A copy is of what the chain has settled, so it has no rival.
    fn settled(&self, offset: Offset) -> Option<Appended> {
        let is_free = offset < self.next && !self.model.offered().contains_key(&offset);
        let entry = self.model.held(offset).cloned();
        Some((offset, entry.or_else(|| is_free.then(|| self.entry(offset)))?))
    }

    /// The offsets that a write can have, if this is its first.
    fn room_from(&self, first: Offset) -> Range<Offset> {
        let edge = Offset(first.0 | u64::from(RUN - 1)).next();
        let share = self.layout.share_of(first).expect("the offset is the unit's");
        share.within(first..edge).next().expect("the offset is its chain's")
    }

    fn entries_from(&mut self, first: Offset) -> Vec<Appended> {
        let offsets = each(&self.room_from(first)).take(self.pick(&[1, 1, 2, 3, 8]));
        within_limit(offsets.map(|offset| (offset, self.entry(offset))).collect())
    }

    /// The one entry that this epoch has for an offset.
    fn entry(&self, offset: Offset) -> Entry {
        let granted = time(Offset(offset.0 / u64::from(RUN)), self.epoch);
        entry_at(granted, offset, self.epoch, self.shape(offset))
    }

    fn shape(&self, offset: Offset) -> Shape<'static> {
        let mut rng = Rng::with_seed(offset.0 << 16 | self.epoch.0);
        let len = match rng.u32(..20) {
            0 => 0,
            1..12 => rng.usize(1..300),
            12..16 => BLOCK,
            16..18 => rng.usize(BLOCK - 2..2 * BLOCK),
            18 => 3 * BLOCK,
            _ => rng.usize(30_000..50_000),
        };
        // In every other epoch all are on streams, so that stream trims alone free segments.
        let least = usize::from(if self.hoards { rng.u32(..4) > 0 } else { self.epoch.0 % 2 == 1 });
        let (count, first) = (rng.usize(least..=2), rng.usize(..2));
        (len, &STREAMS[first..][..count])
    }

    fn recent(&mut self) -> Offset {
        let reach = self.pick(&[3, 20, 150]);
        let near = self.shortly_before(self.next, reach);
        self.own_from(near)
    }

    fn shortly_before(&mut self, offset: Offset, reach: u64) -> Offset {
        Offset(offset.0.saturating_sub(self.rng.u64(..=reach)))
    }

    /// The unit's first offset at or above `from`.
    pub(crate) fn own_from(&self, from: Offset) -> Offset {
        let own = self.layout.shares().filter(|share| share.chain.units == [self.unit]);
        own.filter_map(|share| share.first_from(from)).next().expect("the last extent has no end")
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())]
    }
}

/// The first of `entries`, and as many more as one write can have.
fn within_limit(mut entries: Vec<Appended>) -> Vec<Appended> {
    while entries.len() > 1 && entries.iter().map(|it| it.1.body.len()).sum::<usize>() > PART_BYTES
    {
        entries.pop();
    }
    entries
}
