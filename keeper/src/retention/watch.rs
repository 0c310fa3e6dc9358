//! Keeping a fast stream near its size between sweeps.
//!
//! No stream can grow by more than the sequencer has granted, and that takes one call to learn. So
//! a stream is counted again only once the grants could have taken it a step further. The step is a
//! share of its size while it grows, and doubles while it does not.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use milonga_client::{Offset, Space, StreamId, StreamUsage};
use milonga_objects::Retention;

pub(super) const MAX_WATCHED: usize = 32;
/// A step is at most one part in this many of a growing stream's size, and of the log's room.
const STEPS: u64 = 8;
const LEAST_STEP: u64 = 64 << 10;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
/// A burst this fast must not use up the log's room within one pause.
const BURST_BYTES_PER_MILLI: u64 = 1 << 20;
const SHORTEST_IDLE_PAUSE: Duration = Duration::from_millis(25);

#[derive(Default)]
struct Watched {
    retention: Retention,
    last: Option<Offset>,
    step: u64,
    /// It is counted again when the sequencer has granted this much.
    due: u64,
}

/// The streams with a limit on size that were furthest over it in the last sweep.
#[derive(Default)]
pub(super) struct Watchlist {
    streams: BTreeMap<StreamId, Watched>,
    pause: Duration,
}

impl Watchlist {
    pub(super) fn choose(
        &mut self,
        retentions: &BTreeMap<StreamId, Retention>,
        usages: &BTreeMap<StreamId, StreamUsage>,
        space: Space,
    ) {
        let mut limited = Vec::from_iter(retentions.iter().filter_map(|(id, retention)| {
            let over = usages.get(id).map_or(0, |it| it.bytes).checked_sub(retention.size?);
            Some((Reverse(over), *id))
        }));
        if limited.len() > MAX_WATCHED {
            limited.select_nth_unstable(MAX_WATCHED);
            limited.truncate(MAX_WATCHED);
        }
        let mut before = std::mem::take(&mut self.streams);
        for (_, id) in limited {
            let watched = before.remove(&id).unwrap_or_default();
            self.streams.insert(id, Watched { retention: retentions[&id], ..watched });
            self.note(id, usages.get(&id), space);
        }
    }

    pub(super) fn due(&self, space: Space) -> BTreeMap<StreamId, Retention> {
        let due = self.streams.iter().filter(|(_, it)| it.due <= space.granted.all);
        due.map(|(id, it)| (*id, it.retention)).collect()
    }

    /// Takes in a count that was made after `space` was learned.
    pub(super) fn note(&mut self, id: StreamId, usage: Option<&StreamUsage>, space: Space) {
        self.note_last(id, usage.map(|usage| usage.last), space);
    }

    fn note_last(&mut self, id: StreamId, last: Option<Offset>, space: Space) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let mut step = stream.step.saturating_mul(2);
        if last > stream.last {
            (stream.last, self.pause) = (last, Duration::ZERO);
            step = stream.retention.size.unwrap_or_default() / STEPS;
        }
        stream.step = step.min(space.available() / STEPS).max(LEAST_STEP);
        stream.due = space.granted.all.saturating_add(stream.step);
    }

    /// How long to wait before asking the sequencer again. It doubles until a stream is seen to grow.
    pub(super) fn pause(&mut self, space: Space) -> Duration {
        if self.streams.is_empty() {
            return Duration::MAX;
        }
        let burst = Duration::from_millis(space.available() / BURST_BYTES_PER_MILLI);
        self.pause = (self.pause * 2).clamp(SHORTEST_PAUSE, burst.max(SHORTEST_IDLE_PAUSE));
        self.pause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// Watches a stream of 16 MiB for ten seconds, on a log with 256 MiB of room, while it and the
    /// others each grow by so many bytes a millisecond. Gives how often it was counted, and the most
    /// that it grew in between.
    fn watch(own: u64, others: u64) -> (u64, u64) {
        let (id, mut watchlist) = (StreamId::named("s"), Watchlist::default());
        let mut space = Space { free: 256 * MIB, ..Space::default() };
        let retentions = BTreeMap::from([(id, Retention::FOREVER.with_size(16 * MIB))]);
        watchlist.choose(&retentions, &BTreeMap::new(), space);
        let (mut now, mut counted, mut counts, mut most) = (0, 0, 0, 0);
        while now < 10_000 {
            now += watchlist.pause(space).as_millis() as u64;
            space.granted.all = now * (own + others);
            if !watchlist.due(space).is_empty() {
                watchlist.note_last(id, Some(Offset(now * own)), space);
                (most, counted, counts) = (most.max((now - counted) * own), now, counts + 1);
            }
        }
        (counts, most)
    }

    #[test]
    fn a_stream_is_counted_as_often_as_it_needs_to_be() {
        assert_eq!(watch(0, 0), (0, 0));
        let (counts, _) = watch(0, MIB / 8);
        assert!(counts < 50, "an idle stream beside busy ones, {counts} times");
        for rate in [MIB / 1024, MIB / 32, MIB / 2] {
            let (counts, most) = watch(rate, 0);
            assert!(most <= 6 * MIB && counts <= 2 + 10_000 * rate / (2 * MIB), "{counts}, {most}");
        }
    }
}
