//! Which zones are in use.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// A zone is free while it has no tenant: no segment, and nobody about to write one there.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Zones {
    /// The zones in use in which something has died. Only these are compacted, so compaction ends
    /// even where it cannot pack entries more tightly than they are.
    pub(crate) thinned: BTreeSet<u32>,
    #[serde(skip)]
    tenants: BTreeMap<u32, u32>,
    #[serde(skip)]
    pub(crate) free: BTreeSet<u32>,
}

impl Zones {
    pub(crate) fn occupy(&mut self, zone: u32) {
        *self.tenants.entry(zone).or_default() += 1;
        self.free.remove(&zone);
    }

    pub(crate) fn vacate(&mut self, zone: u32) {
        if let Some(tenants @ 2..) = self.tenants.remove(&zone) {
            self.tenants.insert(zone, tenants - 1);
        } else {
            self.thinned.remove(&zone);
            self.free.insert(zone);
        }
    }
}
