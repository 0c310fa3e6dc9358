//! Compaction: freeing a zone that is mostly dead by moving out what is not.
//!
//! This file decides when and how fast, `victims` decides which zones, and `mover` does it.
//! Survivors go to zones of their own, where new entries that die young do not dilute them again.
//!
//! The later a zone is compacted the less of it is alive, so the shard does only as much as its
//! [`Pressure`] calls for. With nothing trimmed, it does nothing.

mod batch;
mod mover;
mod victims;

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::mover::Move;
use super::{Life, Shard};
use crate::router::Cx;
use crate::store::Geometry;
use crate::store::catalog::Catalog;
use crate::store::index::Index;
use crate::store::segment::{Segment, SegmentId};

/// Segments that are weighed before victims are chosen, if as many are stale.
const SURVEY: usize = 32;
/// Beside clients, compaction rests for this many times as long as its last I/O took.
const REST: u32 = 2;
const MAX_REST: Duration = Duration::from_millis(100);

/// How short of free zones a shard is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pressure {
    /// Half are in use.
    Low,
    /// About a sixteenth are free.
    High,
    /// Appends can open no other. Compaction is no longer paced.
    Urgent,
}

impl Pressure {
    /// The most live bytes that it is worth moving to free a zone.
    fn most_live(self, zone_bytes: u32) -> u32 {
        match self {
            Self::Low => zone_bytes / 16,
            Self::High => zone_bytes / 2,
            Self::Urgent => zone_bytes / 4 * 3,
        }
    }
}

#[derive(Default)]
pub(super) struct Compactor {
    /// Whether there may be something to weigh or to move.
    due: bool,
    moving: Option<Move>,
    /// A segment to move whatever is alive in it, because its frames or its index are damaged.
    damaged: Option<SegmentId>,
    /// An empty zone that no client can have, so that a full shard can still move entries.
    spare: Option<u32>,
    /// The indexes that were loaded for the present step, and the one that it waits for.
    indexes: Vec<(SegmentId, Arc<Index>)>,
    awaited: Option<SegmentId>,
    /// Stale segments are weighed in turn, from this one.
    hand: SegmentId,
    /// How many have been since victims were last sought.
    weighed: usize,
    /// The bytes of indexes that may be weighed. Appends earn them.
    credit: u32,
    /// Whether a client has been served since the last rest.
    pub(super) contended: bool,
    resting_until: Option<Instant>,
    pub(super) moved_bytes: u64,
}

impl Compactor {
    pub(super) fn new(catalog: &mut Catalog) -> Self {
        let mut compactor = Self { due: true, ..Self::default() };
        compactor.take_spare(catalog);
        compactor
    }

    pub(super) fn review(&mut self) {
        self.due = true;
    }

    /// Sets a zone aside if none is: the highest, since appends take the lowest.
    pub(super) fn take_spare(&mut self, catalog: &mut Catalog) {
        if self.spare.is_none() {
            self.spare = catalog.zones.free.last().copied();
            self.spare.into_iter().for_each(|zone| catalog.zones.occupy(zone));
        }
    }

    /// A segment of appends pays for two reads of its index, and a sixteenth of its size more.
    pub(super) fn earn(&mut self, closed: &Segment, zone_bytes: u32) {
        let earned = 2 * closed.index_len + closed.len() / 16;
        self.credit = self.credit.saturating_add(earned).min(zone_bytes);
    }

    pub(super) fn is_moving(&self, segment: SegmentId) -> bool {
        self.moving.as_ref().is_some_and(|moving| moving.has(segment))
    }

    /// A load has ended: with the index, or because its segment was freed.
    pub(super) fn loaded(&mut self, segment: SegmentId, index: Option<&Arc<Index>>) {
        if self.awaited.take_if(|awaited| *awaited == segment).is_some() {
            self.indexes.extend(index.map(|index| (segment, index.clone())));
        }
    }

    /// What has been read so far may include entries that a discard has now dropped.
    pub(super) fn spoil(&mut self) {
        self.indexes.clear();
        self.moving.iter_mut().for_each(|moving| moving.spoiled = true);
    }

    fn rest(&mut self, began: Instant, now: Instant) {
        if mem::take(&mut self.contended) {
            self.resting_until = Some(now + MAX_REST.min(REST * (now - began)));
        }
    }
}

impl Shard {
    /// Takes compaction one step further. Returns when the next is due, unless an I/O will say.
    pub(super) fn compact(&mut self, cx: Cx) -> Option<Instant> {
        let Compactor { due, moving, awaited, resting_until, .. } = &self.compactor;
        let is_ready = moving.as_ref().map_or(*due, |moving| !moving.is_waiting());
        if !is_ready || awaited.is_some() || self.life != Life::Serving {
            return None;
        }
        let pressure = self.pressure();
        if resting_until.is_some_and(|until| until > cx.now()) && pressure != Some(Pressure::Urgent)
        {
            return *resting_until;
        }
        // A write of upkeep may be on its way to a zone that has since become the spare.
        if self.groomer.writes > 0 {
            return None;
        }
        if self.compactor.moving.is_none() {
            self.compactor.moving = self.plan_rewrite();
        }
        match (self.compactor.moving.take(), pressure) {
            (Some(moving), _) => self.advance_move(cx, moving),
            (None, Some(pressure)) => self.survey(pressure),
            (None, None) => {
                self.compactor.due = false;
                return None;
            }
        }
        // One step a turn, since each may go through a whole index.
        Some(cx.now())
    }

    /// Has a damaged segment moved, and says whether it can be.
    pub(super) fn rewrite(&mut self, id: SegmentId) -> bool {
        (self.compactor.damaged, self.compactor.due) = (Some(id), true);
        self.can_rewrite(id)
    }

    /// Such a move may free no zone, so it must not take the last one that compaction has.
    fn can_rewrite(&self, id: SegmentId) -> bool {
        self.catalog.segments.get(&id).is_some_and(|segment| !segment.partial)
            && self.pressure() != Some(Pressure::Urgent)
    }

    fn plan_rewrite(&mut self) -> Option<Move> {
        let id = self.compactor.damaged.take()?;
        (self.can_rewrite(id) && !self.reclaimer.has_condemned(id))
            .then(|| Move::new(vec![id], self.catalog.segments[&id].rank))
    }

    fn pressure(&self) -> Option<Pressure> {
        let (free, zones) = (self.catalog.zones.free.len(), self.geometry().zones as usize);
        match free.saturating_sub(Geometry::RESERVED_ZONES) {
            0 => Some(Pressure::Urgent),
            usable if usable <= (zones / 16).max(1) => Some(Pressure::High),
            _ => (free <= zones / 2).then_some(Pressure::Low),
        }
    }

    /// Weighs one more stale segment, or else starts a move if one is worth making.
    fn survey(&mut self, pressure: Pressure) {
        let Compactor { hand, credit, weighed, .. } = self.compactor;
        let mut in_turn = self.catalog.segments.range(hand..).chain(&self.catalog.segments);
        let stale = in_turn
            .find(|(_, segment)| segment.stale)
            .map(|(id, segment)| (*id, segment.index_len))
            .filter(|(_, cost)| *cost <= credit || pressure == Pressure::Urgent);
        if let Some((id, cost)) = stale.filter(|_| weighed < SURVEY) {
            self.compactor.hand = id;
            let Some(index) = self.await_index(id) else { return };
            self.catalog.weigh(id, &index);
            self.compactor.indexes.clear();
            (self.compactor.hand, self.compactor.weighed) = (id.next(), weighed + 1);
            self.compactor.credit = credit.saturating_sub(cost);
            return;
        }
        self.compactor.indexes.clear();
        self.compactor.weighed = 0;
        self.compactor.moving = self.plan_move(pressure.most_live(self.geometry().zone_bytes));
        self.compactor.due = self.compactor.moving.is_none() && stale.is_some();
    }

    /// A segment's index, or else none until it has been loaded.
    fn await_index(&mut self, segment: SegmentId) -> Option<Arc<Index>> {
        let index = self.cache.get_or_held(&self.compactor.indexes, segment);
        if index.is_none() {
            self.compactor.awaited = Some(segment);
            self.loads.want(segment, None);
        }
        index
    }

    /// Whether appends have no zone left, and one may soon be freed.
    pub(super) fn is_making_room(&self) -> bool {
        let (compactor, is_closing) = (&self.compactor, self.catalog.open.is_some());
        self.pressure() == Some(Pressure::Urgent)
            && (compactor.due
                || compactor.moving.is_some()
                || self.reclaimer.is_busy()
                || is_closing)
    }
}
