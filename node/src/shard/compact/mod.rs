//! Compaction: freeing a zone that is mostly dead by moving out what is not.
//!
//! This file decides when and how fast, `victims` decides which zones, and `mover` does it.
//! Survivors go to zones of their own, where new entries that die young do not dilute them again.
//! Appends get the rest of such a zone only when they have nothing else.
//!
//! The later a zone is compacted the less of it is alive, so the shard does only as much as its
//! [`Pressure`] calls for, unless it is [hurried](Compactor::hurry). A frame's padding counts as
//! dead. With little of that, and nothing trimmed, it does nothing.

mod batch;
mod mover;
mod victims;
mod workspace;

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use milonga_protocol::wire::Offset;

use self::mover::Move;
use self::victims::{MovePlanner, most_worth_moving};
use self::workspace::MoveWorkspace;
use super::durable::Durable;
use super::indexes::Indexes;
use super::reclaim::Reclaimer;
use super::storage::ShardStorage;
use super::write::SegmentWriter;
use crate::store::Geometry;
use crate::store::catalog::Catalog;
use crate::store::index::SegmentIndex;
use crate::store::segment::{Segment, SegmentId, Weight};

/// Segments that are weighed before victims are chosen, if as many are stale.
const SURVEY: usize = 32;
/// Beside clients, compaction rests for this many times as long as its last I/O took.
const REST: u32 = 2;
const MAX_REST: Duration = Duration::from_millis(100);
/// How long a shard hurries after each word that the log is short of space.
const HURRY: Duration = Duration::from_secs(3);

/// How short of free zones a shard is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Pressure {
    /// Half are in use.
    Low,
    /// About a sixteenth are free.
    High,
    /// Appends can open no other. Compaction is no longer paced.
    Urgent,
}

impl Pressure {
    fn of(storage: &ShardStorage) -> Option<Self> {
        let (free, zones) = (storage.catalog.zones.free.len(), storage.geometry().zones as usize);
        match free.saturating_sub(Geometry::RESERVED_ZONES) {
            0 => Some(Self::Urgent),
            usable if usable <= (zones / 16).max(1) => Some(Self::High),
            _ => (free <= zones / 2).then_some(Self::Low),
        }
    }

    /// The most live bytes that it is worth moving to free a zone.
    fn most_live(self, zone_bytes: u32) -> u32 {
        match self {
            Self::Low => zone_bytes / 16,
            Self::High => zone_bytes / 2,
            Self::Urgent => zone_bytes / 4 * 3,
        }
    }
}

/// The two zones that are still being added to.
#[derive(Clone, Copy)]
enum PartFilled {
    /// The one that copies go to.
    Frontier,
    Appends,
}

#[derive(Default)]
pub(super) struct Compactor {
    /// Whether there may be something to weigh or to move.
    due: bool,
    moving: Option<Move>,
    workspace: MoveWorkspace,
    /// A segment to move whatever is alive in it, because its frames or its index are damaged.
    damaged: Option<SegmentId>,
    /// Stale segments are weighed in turn, from this one.
    next_to_weigh: SegmentId,
    /// How many have been since victims were last sought.
    weighed: usize,
    /// How many have been in this hurry, since it last took all that it could get.
    lap: usize,
    /// The bytes of indexes that may be weighed. Appends earn them.
    credit: u32,
    /// Whether a client has been served since the last rest.
    pub(super) contended: bool,
    resting_until: Option<Instant>,
    hurried_until: Option<Instant>,
    /// Whether the zone that appends are going to may be weighed. Trims can come far more often
    /// than that is worth, so each word to hurry allows it once.
    may_weigh_open: bool,
}

impl Compactor {
    pub(super) fn new(catalog: &mut Durable<Catalog>) -> Self {
        let frontier = catalog.moved_frontier();
        if let Some((zone, end)) = frontier.filter(|(zone, end)| catalog.is_vacant(*zone, *end)) {
            catalog.zones_mut().set_frontier(zone, end);
        }
        catalog.zones_mut().take_spare();
        Self { due: true, ..Self::default() }
    }

    /// Takes compaction one step further. Returns when the next is due, unless an I/O will say.
    pub(super) fn step(
        &mut self,
        now: Instant,
        storage: &mut ShardStorage,
        indexes: &mut Indexes,
        reclaimer: &mut Reclaimer,
        writer: &mut SegmentWriter,
    ) -> Option<Instant> {
        let is_ready = self.moving.as_ref().map_or(self.due, |moving| !moving.is_waiting());
        if !is_ready || self.workspace.awaited.is_some() {
            return None;
        }
        let pressure = Pressure::of(storage);
        if self.resting_until > Some(now) && pressure != Some(Pressure::Urgent) {
            return self.resting_until;
        }
        if storage.background_writes > 0 {
            return None;
        }
        if self.moving.is_none() {
            self.moving = self.plan_rewrite(storage, reclaimer);
        }
        self.hurried_until.take_if(|until| *until <= now);
        if let Some(moving) = &mut self.moving {
            if moving.advance(now, storage, indexes, &mut self.workspace).is_break() {
                self.end_move(storage, reclaimer);
            }
        } else if let Some(pressure) = pressure.max(self.hurried_until.map(|_| Pressure::High)) {
            self.survey(storage, indexes, reclaimer, writer, pressure);
        } else {
            self.due = false;
            return None;
        }
        // One step a turn, since each may go through a whole index.
        Some(now)
    }

    /// Weighs one more stale segment, or else starts a move if one is worth making.
    fn survey(
        &mut self,
        storage: &mut ShardStorage,
        indexes: &mut Indexes,
        reclaimer: &Reclaimer,
        writer: &mut SegmentWriter,
        pressure: Pressure,
    ) {
        let (zone_bytes, catalog) = (storage.geometry().zone_bytes, &mut storage.catalog);
        let is_hurried = self.hurried_until.is_some();
        let mut in_turn = catalog.segments.range(self.next_to_weigh..).chain(&catalog.segments);
        let stale = in_turn
            .find(|(_, segment)| segment.stale)
            .map(|(id, segment)| (*id, segment.index_len))
            .filter(|(_, cost)| *cost <= self.credit || pressure == Pressure::Urgent || is_hurried);
        if let Some((id, cost)) = stale.filter(|_| self.weighed < SURVEY) {
            self.next_to_weigh = id;
            let Some(index) = self.workspace.await_index(indexes, id) else { return };
            catalog.weigh(id, &index);
            (self.next_to_weigh, self.weighed) = (id.next(), self.weighed + 1);
            self.lap = if is_hurried { self.lap + 1 } else { 0 };
            self.credit = self.credit.saturating_sub(cost);
        } else {
            // Moves that gain little wait until every stale segment has had its turn, since any of
            // those may be nearly empty.
            let takes_all = is_hurried && (stale.is_none() || self.lap >= catalog.segments.len());
            let most_live = match takes_all {
                true => most_worth_moving(zone_bytes),
                false => pressure.most_live(zone_bytes),
            };
            let append_zone = writer.zone();
            let planner = MovePlanner { catalog, reclaimer, zone_bytes, append_zone, is_hurried };
            self.moving = planner.plan(most_live);
            self.due = self.moving.is_none() && stale.is_some();
            (self.weighed, self.lap) = (0, if takes_all { 0 } else { self.lap });
            if takes_all && self.moving.is_none() {
                let left = self.zone_to_leave(&planner, writer);
                match left {
                    Some(PartFilled::Frontier) => catalog.zones_mut().leave_frontier(),
                    Some(PartFilled::Appends) => writer.leave_zone(catalog.zones_mut()),
                    None => {}
                }
                self.due |= left.is_some();
            }
        }
        self.workspace.held.clear();
    }

    /// A part-filled zone that is worth emptying. On a small drive, these two are most of it.
    fn zone_to_leave(
        &mut self,
        planner: &MovePlanner,
        writer: &SegmentWriter,
    ) -> Option<PartFilled> {
        let (catalog, zones) = (planner.catalog, &planner.catalog.zones);
        let frontier = zones.frontier().filter(|_| zones.has_spare());
        if frontier.is_some_and(|it| planner.is_worth_leaving(it, Weight::default())) {
            return Some(PartFilled::Frontier);
        }
        let cursor = writer.durable_cursor().filter(|_| mem::take(&mut self.may_weigh_open))?;
        let open = writer.index().map(|(_, index)| index.stretches(Offset(0)..Offset::END, None));
        let open = catalog.weight_of(open.into_iter().flatten());
        // However little a zone of the reserve holds, the shard is full until it has that back.
        let is_in_reserve = zones.free.len() < Geometry::RESERVED_ZONES;
        (planner.is_worth_leaving(cursor, open)
            || (is_in_reserve && planner.fits_at_frontier(cursor.0, open)))
        .then_some(PartFilled::Appends)
    }

    /// Has a damaged segment moved, and says whether it can be.
    pub(super) fn rewrite(&mut self, storage: &ShardStorage, id: SegmentId) -> bool {
        (self.damaged, self.due) = (Some(id), true);
        can_rewrite(storage, id)
    }

    fn plan_rewrite(&mut self, storage: &ShardStorage, reclaimer: &Reclaimer) -> Option<Move> {
        let id = self.damaged.take()?;
        (can_rewrite(storage, id) && !reclaimer.is_freeing(id))
            .then(|| Move::new(vec![id], storage.catalog.segments[&id].rank))
    }

    pub(super) fn survivor_read(&mut self, now: Instant, number: usize, blocks: Option<&[u8]>) {
        self.moving.iter_mut().for_each(|moving| moving.batch.fill(number, blocks));
        self.io_ended(now);
    }

    pub(super) fn io_ended(&mut self, now: Instant) {
        if let Some(began) = self.moving.as_mut().and_then(Move::io_ended)
            && mem::take(&mut self.contended)
        {
            self.resting_until = Some(now + MAX_REST.min(REST * (now - began)));
        }
    }

    /// A load has ended: with the index, or because its segment was freed.
    pub(super) fn loaded(&mut self, segment: SegmentId, index: Option<&Arc<SegmentIndex>>) {
        if self.workspace.awaited.take_if(|awaited| *awaited == segment).is_some() {
            self.workspace.held.extend(index.map(|index| (segment, index.clone())));
        }
    }

    /// The catalog has the move's copy, and no longer its victims.
    pub(super) fn moved(
        &mut self,
        storage: &mut ShardStorage,
        indexes: &mut Indexes,
        reclaimer: &mut Reclaimer,
    ) {
        if let Some(moving) = &mut self.moving {
            moving.committed(storage, indexes);
        }
        self.end_move(storage, reclaimer);
        self.review();
    }

    fn end_move(&mut self, storage: &mut ShardStorage, reclaimer: &mut Reclaimer) {
        let Some(moving) = self.moving.take() else { return };
        self.due |= moving.skipped;
        moving.end(storage, &mut self.workspace);
        reclaimer.review();
    }

    /// What has been read so far may include entries that a discard has now dropped.
    pub(super) fn spoil(&mut self) {
        self.workspace.held.clear();
        self.moving.iter_mut().for_each(|moving| moving.spoiled = true);
    }

    /// The log is short of space, though this shard may not be. For a while it gets back all that
    /// it can.
    pub(super) fn hurry(&mut self, now: Instant) {
        (self.hurried_until, self.may_weigh_open, self.due) = (Some(now + HURRY), true, true);
    }

    pub(super) fn review(&mut self) {
        self.due = true;
    }

    /// A segment of appends pays for two reads of its index, and a sixteenth of its size more.
    pub(super) fn earn(&mut self, closed: &Segment, zone_bytes: u32) {
        let earned = 2 * closed.index_len + closed.len() / 16;
        self.credit = self.credit.saturating_add(earned).min(zone_bytes);
    }

    pub(super) fn is_moving(&self, segment: SegmentId) -> bool {
        self.moving.as_ref().is_some_and(|moving| moving.has(segment))
    }

    /// Whether appends have no zone left, and one may soon be freed.
    pub(super) fn is_making_room(&self, storage: &ShardStorage, reclaimer: &Reclaimer) -> bool {
        let is_closing = storage.catalog.open.is_some();
        Pressure::of(storage) == Some(Pressure::Urgent)
            && (self.due || self.moving.is_some() || reclaimer.is_busy() || is_closing)
    }

    pub(super) fn moved_bytes(&self) -> u64 {
        self.workspace.moved_bytes
    }
}

/// Such a move may free no zone, so it must not take the last one that compaction has.
fn can_rewrite(storage: &ShardStorage, id: SegmentId) -> bool {
    storage.catalog.segments.get(&id).is_some_and(|segment| !segment.partial)
        && Pressure::of(storage) != Some(Pressure::Urgent)
}
