//! Which zones are in use.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// A zone is free while nothing uses it: no segment, and nobody about to write one there.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Zones {
    /// The zones in use in which something has died. Only these are compacted, so compaction ends
    /// even where it cannot pack entries more tightly than they are.
    pub(crate) thinned: BTreeSet<u32>,
    #[serde(skip)]
    users: BTreeMap<u32, u32>,
    #[serde(skip)]
    pub(crate) free: BTreeSet<u32>,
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
            self.free.insert(zone);
        }
    }
}
