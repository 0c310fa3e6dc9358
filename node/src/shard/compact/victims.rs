//! Choosing what to move, from the catalog alone.

use std::collections::BTreeMap;

use milonga_server::reactor::BLOCK;

use super::mover::Move;
use crate::shard::reclaim::Reclaimer;
use crate::store::catalog::Catalog;
use crate::store::segment::SegmentId;

/// Zones that one move empties.
const MAX_ZONES: usize = 8;
/// A moved segment below this share of a zone is a *fragment*. When there are this many, a move
/// takes them along, so that the count of segments follows the live bytes and not that of moves.
const FRAGMENT_SHARE: u32 = 24;
const FRAGMENTS: usize = 4;

/// A zone in which something has died.
#[derive(Default)]
struct VictimZone {
    segments: Vec<SegmentId>,
    live: u64,
    /// The highest rank of its segments.
    rank: SegmentId,
}

pub(super) struct MovePlanner<'a> {
    pub(super) catalog: &'a Catalog,
    pub(super) reclaimer: &'a Reclaimer,
    pub(super) zone_bytes: u32,
    /// The zone that appends are going to.
    pub(super) append_zone: Option<u32>,
    pub(super) has_spare: bool,
}

impl MovePlanner<'_> {
    /// The move that is most worth making, of those that free a zone by copying at most
    /// `most_live` bytes.
    pub(super) fn plan(&self, most_live: u32) -> Option<Move> {
        let zone_bytes = self.zone_bytes;
        let mut victims = Vec::new();
        if !self.has_spare {
            // The last move used the spare and freed nothing. This one must finish in that zone.
            let used = self.catalog.moved_frontier().map_or(zone_bytes, |(_, end)| end);
            victims = self.victims(most_live.min((zone_bytes - used) / 8 * 7));
        }
        if victims.is_empty() {
            victims = self.victims(most_live);
        }
        let rank = |id| self.catalog.segments[id].rank;
        let rank = victims.iter().map(rank).max()?;
        Some(Move::new(victims, rank))
    }

    /// The segments of the best zone, then those of good zones of about its age, whose offsets
    /// are near its own, and then fragments.
    fn victims(&self, most_live: u32) -> Vec<SegmentId> {
        let zone_bytes = self.zone_bytes;
        let mut zones = self.candidates();
        zones.retain(|zone| zone.live <= most_live.into());
        // Space gained for each byte copied, by how long it is likely to stay gained: what has
        // lived long will live on, while a young zone will empty by itself.
        let worth = |zone: &VictimZone| {
            let age = self.catalog.next_segment.0.saturating_sub(zone.rank.0);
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
        let (mut victims, mut live) = (Vec::new(), 0);
        for zone in zones.into_iter().take(MAX_ZONES) {
            live += zone.live;
            if !victims.is_empty() && live > u64::from(zone_bytes / 4) {
                break;
            }
            victims.extend(zone.segments);
        }
        let fragments = self.fragments(&victims);
        victims.extend(fragments.into_iter().flatten());
        victims
    }

    fn candidates(&self) -> Vec<VictimZone> {
        let in_use = [self.append_zone, self.catalog.moved_frontier().map(|(zone, _)| zone)];
        let open = self.catalog.open.map(|place| place.zone);
        let mut zones = BTreeMap::<_, VictimZone>::new();
        for (id, segment) in &self.catalog.segments {
            let zone = segment.place.zone;
            if self.catalog.zones.thinned.contains(&zone)
                && !(in_use.contains(&Some(zone)) || open == Some(zone))
                && !self.reclaimer.is_freeing(*id)
            {
                let candidate = zones.entry(zone).or_default();
                candidate.segments.push(*id);
                candidate.live += u64::from(segment.live);
                candidate.rank = candidate.rank.max(segment.rank);
            }
        }
        zones.into_values().collect()
    }

    fn fragments(&self, taken: &[SegmentId]) -> Option<[SegmentId; FRAGMENTS]> {
        let small = (self.zone_bytes / FRAGMENT_SHARE).max(BLOCK as u32);
        let moved = self.catalog.segments.range(SegmentId::FIRST_MOVED..);
        let fragments = moved.filter(|(_, segment)| segment.live < small).map(|(id, _)| *id);
        let fragments =
            fragments.filter(|id| !taken.contains(id) && !self.reclaimer.is_freeing(*id));
        Vec::from_iter(fragments.take(FRAGMENTS)).try_into().ok()
    }
}
