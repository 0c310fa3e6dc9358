//! Whether an object is worth a checkpoint, and whether this host should write it now.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use milonga_client::{Fullness, Space};

use super::forget::gives_way;
use crate::History;
use crate::playback::Playback;
use crate::replica::Replica;

/// A busy object waits this long between checkpoints, and before it forgets the records that one
/// covers, so that the views which lag a little need not start again.
const PAUSE: Duration = Duration::from_secs(1);
/// The same while writers wait for room.
const PAUSE_WHEN_FULL: Duration = Duration::from_millis(100);
/// The pause ends early after this many times the least history that is worth a checkpoint.
const BURST: u64 = 64;
/// It takes this many times less history if the log is short of space, or if the view is closing
/// and the next would have to play it again.
const EAGER_SHARE: u64 = 16;
/// Another host's claim lasts this long, and as long again as the last checkpoint's bytes would
/// take at a rate that any drive beats.
const CLAIM: Duration = Duration::from_secs(30);
const CLAIM_WHEN_FULL: Duration = Duration::from_secs(5);
const SLOW_BYTES_PER_MILLI: u64 = 10_000;
const MAX_DOUBLINGS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Due {
    No,
    /// Only if the log's space changes.
    IfSpaceChanges,
    Later,
    Now,
}

pub(super) fn pause(space: Space) -> Duration {
    if space.fullness >= Fullness::Full { PAUSE_WHEN_FULL } else { PAUSE }
}

/// What an object has in the log, in bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Footprint {
    /// Its last checkpoint.
    size: u64,
    /// Its records since, and whether any wrote it.
    since: u64,
    is_written: bool,
    /// Its view's weight then and now, if it has one.
    weights: Option<(u64, u64)>,
}

impl Footprint {
    pub(super) fn of(playback: &Playback) -> Self {
        let (state, played) = (&playback.state, playback.applied().played);
        let (cursor, size) =
            state.anchor.as_ref().map(|it| (it.cursor, it.size)).unwrap_or_default();
        Self {
            size,
            since: played.saturating_sub(cursor.played),
            is_written: state.last_write.is_some_and(|write| write >= cursor.position),
            weights: playback.stored_weight.zip(playback.view.as_ref().and_then(|it| it.weight())),
        }
    }

    /// The most that its next checkpoint takes.
    pub(super) fn bound(self) -> u64 {
        self.size + self.since
    }

    /// Half its size bounds both the space that an object takes and the time to open it.
    fn usual_history(self, least: u64) -> u64 {
        least.max(self.size / 2).max(1)
    }

    fn has_shrunk(self, least: u64) -> bool {
        self.weights.is_some_and(|(then, now)| then.saturating_sub(now) >= least.max(then / 4))
    }

    /// Whether a checkpoint is due that lets nothing be forgotten yet. It only saves readers time, so
    /// it must not take the room that is kept for those which make room.
    fn is_affordable(self, least: u64, space: Space) -> bool {
        self.is_worthwhile(least, Space::default())
            && (space.capacity == 0 || space.available() >= self.bound())
    }

    /// Whether a checkpoint would repay its writing. The fuller the log, the less it has to free.
    fn is_worthwhile(self, least: u64, Space { fullness, capacity, .. }: Space) -> bool {
        if self.since >= self.usual_history(least) || self.has_shrunk(least) {
            return true;
        }
        let little = (least / EAGER_SHARE).max(1);
        let Some((then, now)) = self.weights else {
            // A few deletes may have emptied it.
            return match fullness {
                Fullness::Ample => false,
                Fullness::Short => self.since >= little.max(self.size / 8),
                Fullness::Full | Fullness::Critical => self.is_written && self.bound() >= little,
            };
        };
        let freed = (then + self.since).saturating_sub(now);
        match fullness {
            Fullness::Ample => false,
            Fullness::Short => freed >= little.max(now / 32),
            // That much fits between the log's lines, so renewals cannot use them up.
            Fullness::Full | Fullness::Critical => {
                freed >= little.max((now / 32).min(capacity / 512))
            }
        }
    }
}

pub(super) fn due(replica: &Replica, closing: bool) -> Due {
    let (core, space) = (&replica.core, replica.core.space.last());
    let history = replica.inspect(|playback| playback.state.history).unwrap_or_default();
    let gives_way = gives_way(replica, history, space.fullness);
    let decide = |playback: &Playback| {
        let (state, footprint) = (&playback.state, Footprint::of(playback));
        let least = core.config.checkpoint_after / if closing { EAGER_SHARE } else { 1 };
        if playback.view.as_ref().is_none_or(|view| view.version() < state.version) {
            return Due::No;
        }
        let makes_room = match history {
            _ if space.is_held => false,
            _ if gives_way || history == History::default() => true,
            History::Bytes(kept) => kept < footprint.bound(),
            // In time it will, and nothing else can.
            History::For(_) => footprint.has_shrunk(least),
            History::All => false,
        };
        let is_wanted = match makes_room {
            true => {
                footprint.is_worthwhile(least, space) || replica.renewals_owed.load(Relaxed) > 0
            }
            false => footprint.is_affordable(least, space),
        };
        if !is_wanted {
            let full = Space { fullness: Fullness::Full, capacity: 0, ..space };
            return if footprint.is_worthwhile(least, full) {
                Due::IfSpaceChanges
            } else {
                Due::No
            };
        }
        // An attempt that cannot fit would only hold up the deletes that it waits for. But the chunks
        // of an unfinished one may be what is in the way, and only a new claim drops those.
        let least_size = footprint.weights.map_or(0, |(_, now)| now.min(footprint.bound()));
        let fits = space.capacity == 0 || least_size + least_size / 16 <= space.free;
        if !fits && state.turn.holder.is_none() {
            return Due::Later;
        }
        let burst = footprint.usual_history(least).max(least * BURST);
        let (pause, burst) = match state.turn.holder {
            Some(holder) if holder != core.origin || !fits => {
                let claim = if space.fullness >= Fullness::Full { CLAIM_WHEN_FULL } else { CLAIM };
                (claim + Duration::from_millis(footprint.size / SLOW_BYTES_PER_MILLI), 2 * burst)
            }
            _ if closing => (Duration::ZERO, 0),
            _ => (pause(space), burst),
        };
        // A takeover voids the displaced checkpoint, so slow hosts must not go on displacing each other.
        // On a full log they wait for each other's room, and a dead one's chunks are in the way.
        let doublings = if space.fullness >= Fullness::Full { 1 } else { MAX_DOUBLINGS };
        let patience = 1 << state.turn.takeovers.min(doublings);
        let (pause, burst) = (pause * patience, burst.saturating_mul(patience.into()));
        let waited = Duration::from_millis(core.clock().abs_diff(state.turn.clock));
        let played = playback.applied().played.saturating_sub(state.turn.played);
        if waited >= pause || played >= burst { Due::Now } else { Due::Later }
    };
    let may_write = replica.is_current() && !core.client.is_read_only();
    if may_write { replica.inspect(decide).unwrap_or(Due::No) } else { Due::No }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// The least fullness at which it is worth a checkpoint, on a log of 1 GiB.
    fn worthwhile_from(footprint: Footprint) -> Option<Fullness> {
        let space = |fullness| Space { fullness, capacity: 1024 * MIB, ..Space::default() };
        let levels = [Fullness::Ample, Fullness::Short, Fullness::Full];
        levels.into_iter().find(|it| footprint.is_worthwhile(MIB, space(*it)))
    }

    #[test]
    fn the_fuller_the_log_the_less_a_checkpoint_must_free() {
        let large = |since, now| {
            let weights = Some((400 * MIB, now * MIB));
            worthwhile_from(Footprint {
                size: 400 * MIB,
                since: since * MIB,
                is_written: true,
                weights,
            })
        };
        assert_eq!(large(200, 400), Some(Fullness::Ample), "overwritten");
        assert_eq!(large(0, 300), Some(Fullness::Ample), "shrunk");
        assert_eq!(large(13, 400), Some(Fullness::Short));
        assert_eq!(large(2, 400), Some(Fullness::Full));
        assert_eq!(large(1, 400), None);
        assert_eq!(large(100, 500), None, "it has only grown");
    }

    #[test]
    fn one_that_lets_nothing_go_leaves_the_reserve_alone() {
        let due = Footprint { size: 100 * MIB, since: 50 * MIB, ..Footprint::default() };
        let space = |free| Space {
            capacity: 1024 * MIB,
            free: free * MIB,
            reserved: 166 * MIB,
            ..Space::default()
        };
        assert!(due.is_affordable(MIB, space(316)) && !due.is_affordable(MIB, space(315)));
    }

    #[test]
    fn on_a_full_log_any_write_may_have_emptied_a_view_that_has_no_weight() {
        let idle = Footprint { size: 400 * MIB, since: 600, ..Footprint::default() };
        assert_eq!(worthwhile_from(idle), None);
        assert_eq!(worthwhile_from(Footprint { is_written: true, ..idle }), Some(Fullness::Full));
    }
}
