//! Finding streams to forget, when a shard is at its limit.
//!
//! A *sweep* follows each stream back through its segments, the latest first, until it finds a live
//! entry. So it reads an index at most once, and none for a stream that was never trimmed. Of the
//! streams that have none, those with the lowest marks are forgotten, which troubles the fewest
//! readers. A write that needs the room waits for that.
//!
//! A shard that has never been at its limit forgets nothing. One that has sweeps a little early, so
//! that writes need not wait.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use milonga_protocol::wire::{Offset, StreamId};

use crate::shard::indexes::{BackgroundIndexes, Indexes};
use crate::shard::request::ShardRequest;
use crate::shard::storage::ShardStorage;
use crate::shard::write::WritePath;
use crate::store::catalog::{Catalog, CatalogChange, Forgetting};
use crate::store::segment::SegmentId;

/// The least time between sweeps that no write waits for, at a limit that live streams fill.
const REST: Duration = Duration::from_secs(1);

#[derive(Default)]
enum SweepStage {
    #[default]
    Idle,
    Reading(Sweep),
    /// This open segment has dead streams, which can be forgotten only in a closed one.
    Closing(SegmentId),
    /// The journal is being told.
    Committing,
}

struct Sweep {
    /// See [`Forgetting::unseen`].
    unseen: [SegmentId; 2],
    /// The streams that may be dead, each under the next segment that must show it.
    undecided: BTreeMap<SegmentId, Vec<StreamId>>,
    dead: Vec<StreamId>,
}

#[derive(Default)]
pub(crate) struct Sweeper {
    stage: SweepStage,
    /// Whether the last sweep found nothing, and no entry can have died since it began.
    is_futile: bool,
    /// The marks that have risen since then.
    trims: usize,
    resting_until: Option<Instant>,
    /// The writes that wait for this sweep, and those that came too late for it.
    waiting: Vec<ShardRequest>,
    late: Vec<ShardRequest>,
    pub(crate) indexes: BackgroundIndexes,
}

impl Sweeper {
    /// Entries may have died.
    pub(crate) fn review(&mut self) {
        self.is_futile = false;
    }

    pub(crate) fn stream_trimmed(&mut self) {
        self.trims += 1;
        self.review();
    }

    /// Keeps a write that has too many new streams, or gives it back if no sweep can help it.
    pub(crate) fn wait(&mut self, request: ShardRequest) -> Option<ShardRequest> {
        match self.stage {
            _ if request.has_waited => return Some(request),
            SweepStage::Idle if self.is_futile => return Some(request),
            _ => self.late.push(request),
        }
        None
    }

    /// The catalog has forgotten some streams, and more may be dead.
    pub(crate) fn forgotten(&mut self) {
        (self.stage, self.is_futile, self.resting_until) = (SweepStage::Idle, false, None);
    }

    /// Takes the writes that wait, to be run again.
    pub(crate) fn release(&mut self) -> Vec<ShardRequest> {
        self.waiting.drain(..).chain(self.late.drain(..)).collect()
    }

    /// Takes a sweep one step further. Returns when the next is due, unless an I/O will say, and
    /// puts in `failed` the writes for which it found no room.
    pub(crate) fn step(
        &mut self,
        now: Instant,
        (storage, writes, indexes): (&mut ShardStorage, &mut WritePath, &mut Indexes),
        failed: &mut Vec<ShardRequest>,
    ) -> Option<Instant> {
        match &mut self.stage {
            SweepStage::Idle => {
                let due = self.due(now, storage, writes)?;
                if due > now {
                    return Some(due);
                }
                self.waiting.append(&mut self.late);
                self.begin(now, storage, writes);
            }
            SweepStage::Reading(_) if self.indexes.is_waiting() => return None,
            SweepStage::Reading(sweep) if !sweep.undecided.is_empty() => {
                sweep.read_index(&storage.catalog, indexes, &mut self.indexes);
            }
            SweepStage::Reading(sweep) => {
                self.stage = sweep.conclude(storage, writes);
                if matches!(self.stage, SweepStage::Idle) {
                    self.waiting.iter_mut().for_each(|request| request.has_waited = true);
                    failed.append(&mut self.waiting);
                }
            }
            SweepStage::Closing(id) if storage.catalog.open.is_none_or(|open| open.id != *id) => {
                self.begin(now, storage, writes);
            }
            SweepStage::Closing(_) | SweepStage::Committing => return None,
        }
        Some(now)
    }

    fn due(&self, now: Instant, storage: &ShardStorage, writes: &WritePath) -> Option<Instant> {
        if !self.late.is_empty() {
            return Some(now);
        } else if self.is_futile {
            return None;
        }
        let (known, limit) = (writes.streams.len(&storage.catalog), storage.stream_limit());
        if known >= threshold(storage) && self.trims > limit / 8 {
            Some(now)
        } else {
            (known >= limit).then(|| self.resting_until.unwrap_or(now))
        }
    }

    fn begin(&mut self, now: Instant, storage: &mut ShardStorage, writes: &mut WritePath) {
        (self.is_futile, self.trims, self.resting_until) = (true, 0, Some(now + REST));
        writes.recount_streams(storage);
        let catalog = &storage.catalog;
        if self.waiting.is_empty() && writes.streams.len(catalog) < threshold(storage) {
            self.stage = SweepStage::Idle;
            return;
        }
        let unseen =
            [catalog.open.map_or(catalog.next_segment, |open| open.id), catalog.next_moved];
        let mut sweep = Sweep { unseen, undecided: BTreeMap::new(), dead: Vec::new() };
        for id in catalog.streams.keys().filter(|id| id.is_forgettable()) {
            sweep.follow(catalog, *id, SegmentId(u64::MAX));
        }
        self.stage = SweepStage::Reading(sweep);
    }
}

/// With fewer streams than this, a shard forgets none unless a write needs the room.
fn threshold(storage: &ShardStorage) -> usize {
    let (limit, has_forgotten) = (storage.stream_limit(), storage.catalog.forgotten > Offset(0));
    if has_forgotten { limit / 8 * 7 } else { limit }
}

impl Sweep {
    /// Goes on with a stream that has no live entry in the segments from `before` on.
    fn follow(&mut self, catalog: &Catalog, id: StreamId, before: SegmentId) {
        let Some(stream) = catalog.streams.get(&id) else { return };
        let Some(segment) = stream.last_before(before, &catalog.segments) else {
            return self.dead.push(id);
        };
        let may_be_trimmed =
            segment.spans.first().is_some_and(|it| it.start < catalog.mark(Some(id)));
        if may_be_trimmed || !segment.void.is_empty() {
            self.undecided.entry(segment.place.id).or_default().push(id);
        }
    }

    fn read_index(
        &mut self,
        catalog: &Catalog,
        indexes: &mut Indexes,
        own: &mut BackgroundIndexes,
    ) {
        let Some(last) = self.undecided.last_entry() else { return };
        let (segment, mut live) = (*last.key(), BTreeSet::new());
        if catalog.segments.contains_key(&segment) {
            let Some(index) = indexes.cache.get_or_held(&own.held, segment) else {
                return own.load(indexes, segment);
            };
            live.extend(
                index.iter().filter_map(|it| catalog.live(it)).flat_map(|it| it.stream_ids()),
            );
            if index.partial {
                live.extend(last.get());
            }
        }
        own.held.clear();
        let dead_here = last.remove().into_iter().filter(|id| !live.contains(id));
        dead_here.for_each(|id| self.follow(catalog, id, segment));
    }

    /// Forgets the oldest of the dead streams, up to a quarter of the limit.
    fn conclude(&self, storage: &mut ShardStorage, writes: &mut WritePath) -> SweepStage {
        let (catalog, unlisted, unseen) =
            (&storage.catalog, writes.unlisted_streams(), self.unseen);
        let still_dead = self.dead.iter().filter(|id| !unlisted.contains(id)).filter_map(|id| {
            let stream = catalog.streams.get(id)?;
            (!stream.is_in_any_since(unseen, &catalog.segments)).then_some((stream.trimmed, *id))
        });
        let mut dead = Vec::from_iter(still_dead);
        dead.sort_unstable();
        dead.truncate(storage.stream_limit().div_ceil(4));
        if !dead.is_empty() {
            let forgetting =
                Forgetting { streams: dead.into_iter().map(|(_, id)| id).collect(), unseen };
            storage.commits.push(CatalogChange::Forgotten(Box::new(forgetting)), None);
            return SweepStage::Committing;
        }
        // Only another sweep can judge the streams that this one found in the open segment.
        let is_unjudged =
            |id: &StreamId| catalog.streams.get(id).is_some_and(|it| it.is_in(unseen[0]));
        if catalog.segments.contains_key(&unseen[0]) && self.dead.iter().any(is_unjudged) {
            return SweepStage::Closing(unseen[0]);
        }
        let Some((place, index)) = writes.segment.index() else { return SweepStage::Idle };
        let (mut live, mut dying) = (BTreeSet::new(), BTreeSet::new());
        for stretch in index.stretches(Offset(0)..Offset::END, None) {
            let streams = if catalog.live(stretch).is_some() { &mut live } else { &mut dying };
            streams.extend(stretch.stream_ids());
        }
        let was_dead = BTreeSet::from_iter(&self.dead);
        let is_dead = |id: &StreamId| was_dead.contains(id) || !catalog.streams.contains_key(id);
        if !dying.difference(&live).any(|id| id.is_forgettable() && is_dead(id)) {
            return SweepStage::Idle;
        }
        writes.segment.close_early();
        SweepStage::Closing(place.id)
    }
}
