//! Finding a place for the next segment of appends.

use std::time::{Duration, Instant};

use milonga_protocol::wire::Refusal;

use super::writer::space_for;
use super::{Life, Shard};
use crate::router::Cx;
use crate::store::catalog::Change;
use crate::store::segment::Place;

/// How long writes wait for a zone to be freed before they take one of the reserve.
const MAX_STALL: Duration = Duration::from_secs(1);

impl Shard {
    /// Opens a segment for the first queued write: in the rest of the zone in use if that will
    /// do, so that restarts waste no space, and else in the lowest free zone, which is the most
    /// likely to have been written before.
    pub(super) fn open_segment(&mut self, cx: Cx) {
        let stalled_until = self.writer.stalled_until.take();
        // A write of upkeep may be on its way to a zone that is now free.
        while self.groomer.writes == 0
            && let Some(write) = self.intake.queue.front()
        {
            let fits =
                space_for(&write.entry) <= self.writer.room(self.geometry().zone_bytes) as usize;
            let deadline = stalled_until.unwrap_or(cx.now() + MAX_STALL);
            if !fits && self.should_stall(cx.now(), deadline) {
                self.writer.stalled_until = Some(deadline);
                return;
            }
            let free = self.catalog.zones.free.first().map(|zone| (*zone, 0));
            if let Some((zone, start)) = self.writer.cursor.filter(|_| fits).or(free) {
                assert!(
                    self.catalog.is_vacant(zone, start),
                    "a new segment overwrites none that lives"
                );
                self.writer.cursor = Some((zone, start));
                self.writer.opening = true;
                // Until the catalog has the segment, this keeps compaction out of the zone.
                self.catalog.zones.occupy(zone);
                let place = Place { id: self.catalog.next_segment, zone, start };
                return self.commits.push(Change::Opened(place), None);
            }
            if let Some(write) = self.intake.pop() {
                self.conclude(cx, write.asker, write.offset, Refusal::Full.into());
            }
        }
    }

    /// Clients who outrun compaction are slowed, since a full unit would cost an epoch. A seal or
    /// a stop waits for the queued writes, and must not wait for compaction too.
    fn should_stall(&self, now: Instant, deadline: Instant) -> bool {
        now < deadline
            && self.life == Life::Serving
            && self.draining.is_empty()
            && self.is_making_room()
    }
}
