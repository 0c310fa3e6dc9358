//! Seeded requests for one unit: the clients, the sequencer and the controller in one.

use std::sync::Arc;

use fastrand::Rng;
use milonga_protocol::wire::{
    Entry, Epoch, Extent, Layout, Offset, StreamId, UnitId, UnitOp, WriteMode,
};
use milonga_server::reactor::BLOCK;

use crate::fixture::{self, A_WHILE, entry, extent, fill, read, stream, unit};
use crate::model::Model;

pub(crate) const STREAMS: [StreamId; 3] = [stream(1), stream(2), stream(3)];
/// The units of the other chains, which no test runs.
const OTHERS: [UnitId; 2] = [unit(0xa0), unit(0xa1)];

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
            0..50 => self.append(),
            50..62 => self.write_again(recent),
            62..67 => self.repair(recent),
            67..74 => read(recent),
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
            91..97 => UnitOp::Trim { stream: Some(self.pick(&STREAMS)), below: recent },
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
        self.next = offset.next();
        let mode = self.pick(&[WriteMode::Propose, WriteMode::Relay, WriteMode::Complete]);
        UnitOp::Write { offset, mode, entry: self.entry(offset) }
    }

    /// A fill, a retry or a slow writer, which may race with a write that is in flight.
    fn write_again(&mut self, offset: Offset) -> UnitOp {
        if self.model.was_repaired(offset) {
            return read(offset);
        }
        let mode = if offset >= self.layout.base { WriteMode::Propose } else { WriteMode::Relay };
        match self.rng.bool() {
            true => fill(offset),
            false => UnitOp::Write { offset, mode, entry: self.entry(offset) },
        }
    }

    /// A repair copies what the chain has settled, so it has no rival.
    fn repair(&mut self, offset: Offset) -> UnitOp {
        let entry = match self.model.held(offset) {
            Some(entry) => entry.clone(),
            None if self.model.offered().contains_key(&offset) => return read(offset),
            None if offset >= self.next => return read(offset),
            None => self.entry(offset),
        };
        UnitOp::Write { offset, mode: WriteMode::Repair, entry }
    }

    /// The one entry that this epoch has for an offset.
    fn entry(&self, offset: Offset) -> Entry {
        let mut rng = Rng::with_seed(offset.0 << 16 | self.epoch.0);
        let len = match rng.u32(..20) {
            0 => 0,
            1..9 => rng.usize(1..300),
            9..15 => BLOCK,
            15..18 => rng.usize(BLOCK - 2..2 * BLOCK),
            18 => 3 * BLOCK,
            _ => rng.usize(30_000..50_000),
        };
        // In every other epoch all are on streams, so that stream trims alone free segments.
        let least = usize::from(if self.hoards { rng.u32(..4) > 0 } else { self.epoch.0 % 2 == 1 });
        let (count, first) = (rng.usize(least..=2), rng.usize(..2));
        entry(offset, self.epoch, len, &STREAMS[first..][..count])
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
