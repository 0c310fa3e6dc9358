//! Which zones are in use, and the room that compaction has in them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// A zone is free while nothing uses it: no segment, and nobody about to write one there.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Zones {
    /// The zones in use in which something has died, or that were left part filled. Only these and
    /// the ones that are mostly padding are compacted. A copy is neither, so compaction ends.
    pub(crate) thinned: BTreeSet<u32>,
    #[serde(skip)]
    users: BTreeMap<u32, u32>,
    #[serde(skip)]
    pub(crate) free: BTreeSet<u32>,
    /// An empty zone that no client can have, so that a full shard can still move entries.
    #[serde(skip)]
    spare: Option<u32>,
    #[serde(skip)]
    frontier: Option<Frontier>,
}

/// Where the last copy ends. Nothing lives beyond it in its zone.
#[derive(Clone, Copy)]
struct Frontier {
    zone: u32,
    end: u32,
    state: FrontierState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FrontierState {
    Idle,
    /// The next copy is being written there.
    Copying,
    /// Its zone is to be emptied, so it takes no more copies.
    Left,
}

impl Zones {
    pub(crate) fn occupy(&mut self, zone: u32) {
        *self.users.entry(zone).or_default() += 1;
        self.free.remove(&zone);
    }

    pub(crate) fn vacate(&mut self, zone: u32) {
        if let Some(users @ 2..) = self.users.remove(&zone) {
            self.users.insert(zone, users - 1);
        } else {
            self.thinned.remove(&zone);
            self.frontier.take_if(|frontier| frontier.zone == zone);
            self.free.insert(zone);
        }
    }

    /// Sets a zone aside if none is: the highest, since appends take the lowest.
    pub(crate) fn take_spare(&mut self) {
        if self.spare.is_none() {
            self.spare = self.free.last().copied();
            self.spare.into_iter().for_each(|zone| self.occupy(zone));
        }
    }

    pub(crate) fn has_spare(&self) -> bool {
        self.spare.is_some()
    }

    /// The zone that copies are going to, and its first unused byte.
    pub(crate) fn frontier(&self) -> Option<(u32, u32)> {
        self.frontier.filter(|it| it.state != FrontierState::Left).map(|it| (it.zone, it.end))
    }

    /// Notes that the catalog's last copy ends here. If that is in the spare, there is none now.
    pub(crate) fn set_frontier(&mut self, zone: u32, end: u32) {
        if self.spare.take_if(|spare| *spare == zone).is_some() {
            self.vacate(zone);
        }
        self.frontier = Some(Frontier { zone, end, state: FrontierState::Idle });
    }

    /// Makes the frontier's zone one that compaction can empty.
    pub(crate) fn leave_frontier(&mut self) {
        if let Some(frontier) = &mut self.frontier {
            frontier.state = FrontierState::Left;
            self.thinned.insert(frontier.zone);
        }
    }

    /// Occupies a place of at least `len` bytes: at the frontier, or else in the spare.
    pub(crate) fn begin_copy(&mut self, len: usize, zone_bytes: u32) -> Option<(u32, u32)> {
        let (zone, start) = match &mut self.frontier {
            Some(Frontier { zone, end, state: state @ FrontierState::Idle })
                if len <= (zone_bytes - *end) as usize =>
            {
                *state = FrontierState::Copying;
                (*zone, *end)
            }
            _ => {
                self.take_spare();
                (self.spare?, 0)
            }
        };
        self.occupy(zone);
        Some((zone, start))
    }

    /// Lets go of that place, whether or not the catalog has the copy.
    pub(crate) fn end_copy(&mut self, zone: u32) {
        if let Some(frontier) = self.frontier.as_mut().filter(|it| it.zone == zone) {
            frontier.state = FrontierState::Idle;
        }
        self.vacate(zone);
    }

    /// The bytes beyond the frontier that appends can have once they have no other. With no spare,
    /// compaction needs them all.
    pub(crate) fn frontier_room(&self, zone_bytes: u32) -> u32 {
        self.frontier.filter(|_| self.has_spare()).map_or(0, |it| zone_bytes - it.end)
    }

    /// Gives that room up, if it has `len` bytes and no copy is being written there.
    pub(crate) fn yield_frontier(&mut self, len: usize, zone_bytes: u32) -> Option<(u32, u32)> {
        let fits = len <= self.frontier_room(zone_bytes) as usize;
        let frontier = self.frontier.take_if(|it| fits && it.state != FrontierState::Copying)?;
        Some((frontier.zone, frontier.end))
    }
}
