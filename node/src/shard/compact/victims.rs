//! Choosing what to move, from the catalog alone.

use std::collections::{BTreeMap, BTreeSet};

use milonga_server::reactor::BLOCK;

use super::mover::Move;
use crate::shard::reclaim::Reclaimer;
use crate::store::catalog::Catalog;
use crate::store::segment::{SegmentId, Weight};

/// Zones that one move empties.
const MAX_ZONES: usize = 8;
/// A moved segment below this share of a zone is a *fragment*. When there are this many, a move
/// takes them along, so that the count of segments follows the live bytes and not that of moves.
const FRAGMENT_SHARE: u32 = 24;
const FRAGMENTS: usize = 4;
/// A move that frees less may gain nothing, since its frames and its index end in padding too.
const LEAST_GAIN: u64 = 4 * BLOCK as u64;
/// A part-filled zone is left only if this share of a zone is dead in it.
const LEAVING_SHARE: u32 = 16;

/// The most that is ever moved to get `bytes` back.
pub(super) fn most_worth_moving(bytes: u32) -> u32 {
    bytes / 8 * 7
}

/// Whether entries are worth packing though none has died. An entry of a block that has a frame to
/// itself takes just under twice its copy, and is left where it is.
fn is_mostly_padding(live: u64, stored: u32) -> bool {
    16 * live < 7 * u64::from(stored)
}

/// A zone in which something has died, or that is mostly padding.
#[derive(Default)]
struct VictimZone {
    segments: Vec<SegmentId>,
    live: u64,
    /// Where its last segment ends.
    end: u32,
    /// The highest rank of its segments.
    rank: SegmentId,
}

pub(super) struct MovePlanner<'a> {
    pub(super) catalog: &'a Catalog,
    pub(super) reclaimer: &'a Reclaimer,
    pub(super) zone_bytes: u32,
    /// The zone that appends are going to.
    pub(super) append_zone: Option<u32>,
    /// Whether space now matters more than how long it will stay free.
    pub(super) is_hurried: bool,
}

impl MovePlanner<'_> {
    /// The move that is most worth making, of those that free a zone by copying at most
    /// `most_live` bytes.
    pub(super) fn plan(&self, most_live: u32) -> Option<Move> {
        let (zones, zone_bytes) = (&self.catalog.zones, self.zone_bytes);
        let mut victims = Vec::new();
        if !zones.has_spare() {
            // The last move used the spare and freed nothing. This one must finish in that zone.
            let used = zones.frontier().map_or(zone_bytes, |(_, end)| end);
            victims = self.victims(most_live.min(most_worth_moving(zone_bytes - used)));
        }
        if victims.is_empty() {
            victims = self.victims(most_live);
        }
        let rank = |id| self.catalog.segments[id].rank;
        let rank = victims.iter().map(rank).max()?;
        Some(Move::new(victims, rank))
    }

    /// Whether a zone that is filled up to `end` should take no more, so that it can be emptied.
    /// `open` is the weight of its open segment.
    pub(super) fn is_worth_leaving(&self, (zone, end): (u32, u32), open: Weight) -> bool {
        let (live, has_dead) = (self.live_in(zone, open), open.dead > 0);
        (has_dead || self.catalog.zones.thinned.contains(&zone) || is_mostly_padding(live, end))
            && live <= most_worth_moving(end).into()
            && self.gains_enough(live, end)
    }

    /// Whether all that lives in a zone fits beside the last copy, with room for appends after it.
    pub(super) fn fits_at_frontier(&self, zone: u32, open: Weight) -> bool {
        let (live, room) =
            (self.live_in(zone, open), self.catalog.zones.frontier_room(self.zone_bytes));
        live <= most_worth_moving(room).into() && self.gains_enough(live, room)
    }

    fn live_in(&self, zone: u32, open: Weight) -> u64 {
        let closed = self.catalog.segments.values().filter(|it| it.place.zone == zone);
        closed.map(|it| it.live).chain([open.live]).map(u64::from).sum()
    }

    fn gains_enough(&self, live: u64, bytes: u32) -> bool {
        live + LEAST_GAIN.max((self.zone_bytes / LEAVING_SHARE).into()) <= bytes.into()
    }

    /// The segments of the best zone, then those of good zones of about its age, whose offsets
    /// are near its own, and then fragments.
    fn victims(&self, most_live: u32) -> Vec<SegmentId> {
        let zone_bytes = self.zone_bytes;
        let mut zones = self.candidates();
        zones.retain(|zone| {
            zone.live <= most_live.into() && zone.live + LEAST_GAIN <= zone_bytes.into()
        });
        // Space gained for each byte copied, by how long it is likely to stay gained: what has
        // lived long will live on, while a young zone will empty by itself.
        let worth = |zone: &VictimZone| {
            let age = self.catalog.next_segment.0.saturating_sub(zone.rank.0);
            let age = if self.is_hurried { 1 } else { age };
            (u64::from(zone_bytes) - zone.live) as f64 * age as f64
                / (zone.live + BLOCK as u64) as f64
        };
        let Some(best) = zones.iter().max_by(|a, b| worth(a).total_cmp(&worth(b))) else {
            return Vec::new();
        };
        let (least_worth, rank) = (worth(best) / 4.0, best.rank);
        zones.retain(|zone| worth(zone) >= least_worth);
        zones.sort_by_key(|zone| zone.rank.0.abs_diff(rank.0));

        // No zone is freed until the move ends, so it must not be long.
        let (mut victims, mut live, mut dead) = (Vec::new(), 0, 0);
        for zone in zones.into_iter().take(MAX_ZONES) {
            live += zone.live;
            if !victims.is_empty() && live > u64::from(zone_bytes / 4) {
                break;
            }
            dead += u64::from(zone.end).saturating_sub(zone.live);
            victims.extend(zone.segments);
        }
        let fragments = self.fragments(&victims, dead);
        victims.extend(fragments.into_iter().flatten());
        victims
    }

    fn candidates(&self) -> Vec<VictimZone> {
        let Catalog { segments, zones, open, .. } = self.catalog;
        let frontier = zones.frontier().map(|(zone, _)| zone);
        let in_use = [self.append_zone, frontier, open.map(|place| place.zone)];
        // Most shards have neither kind, and must not pay for a list of all their zones.
        let padded = segments.values().filter(|it| is_mostly_padding(it.live.into(), it.len()));
        let padded = BTreeSet::from_iter(padded.map(|it| it.place.zone));
        let mut found = BTreeMap::<_, VictimZone>::new();
        for (id, segment) in segments {
            let zone = segment.place.zone;
            if (zones.thinned.contains(&zone) || padded.contains(&zone))
                && !in_use.contains(&Some(zone))
                && !self.reclaimer.is_freeing(*id)
            {
                let candidate = found.entry(zone).or_default();
                candidate.segments.push(*id);
                candidate.live += u64::from(segment.live);
                candidate.end = candidate.end.max(segment.end());
                candidate.rank = candidate.rank.max(segment.rank);
            }
        }
        found.retain(|zone, it| zones.thinned.contains(zone) || is_mostly_padding(it.live, it.end));
        found.into_values().collect()
    }

    /// They leave dead bytes behind, which may make their zones victims in turn. So that this ends,
    /// they are at most half of the `dead` bytes that the move gets rid of.
    fn fragments(&self, taken: &[SegmentId], dead: u64) -> Option<[SegmentId; FRAGMENTS]> {
        let small = (self.zone_bytes / FRAGMENT_SHARE).max(BLOCK as u32);
        let small = u64::from(small).min(dead / 2 / FRAGMENTS as u64);
        let moved = self.catalog.segments.range(SegmentId::FIRST_MOVED..);
        let fragments = moved.filter(|(_, it)| u64::from(it.live) < small).map(|(id, _)| *id);
        let fragments =
            fragments.filter(|id| !taken.contains(id) && !self.reclaimer.is_freeing(*id));
        Vec::from_iter(fragments.take(FRAGMENTS)).try_into().ok()
    }
}
