//! Dealing a unit's shards to a node's cores.

use std::sync::{Arc, Weak};

use milonga_protocol::wire::UnitId;
use milonga_server::reactor::Drive;

use crate::shard::{Setup, Shard};
use crate::{Geometry, Unit};

/// Where a shard lives.
#[derive(Clone, Copy)]
pub(crate) struct Home {
    pub(crate) core: usize,
    /// Unique in the node, and never reused.
    pub(crate) slot: usize,
}

/// What every core knows of a unit.
#[derive(Clone)]
pub(crate) struct Berth {
    pub(crate) id: UnitId,
    pub(crate) path: String,
    pub(crate) drive: usize,
    /// Alive until every shard has let go of the drive.
    pub(crate) handle: Weak<Drive>,
    pub(crate) homes: Vec<Home>,
}

/// What one core gets of a unit.
pub(crate) struct Hand {
    pub(crate) berth: Berth,
    pub(crate) shards: Vec<(usize, Shard)>,
}

#[derive(Clone, Copy)]
pub(crate) struct Dealer {
    pub(crate) cores: usize,
    /// For each shard.
    pub(crate) cache_bytes: usize,
}

impl Dealer {
    /// A hand for each core. `others` is the units that the node has already; a unit without a
    /// real drive is numbered after them.
    pub(crate) fn deal(self, unit: Unit, others: &[Berth]) -> Vec<Hand> {
        let Unit { superblock, path, thin, shards, drive } = unit;
        let (drive, handle) =
            drive.map_or((others.len(), None), |(number, handle)| (number, Some(handle)));
        let dealt: usize = others.iter().map(|other| other.homes.len()).sum();
        let home = |number| Home {
            core: (dealt + number) % self.cores,
            slot: drive * Geometry::MAX_SHARDS as usize + number,
        };
        let berth = Berth {
            id: superblock.unit,
            path,
            drive,
            handle: handle.as_ref().map_or_else(Weak::new, Arc::downgrade),
            homes: (0..shards.len()).map(home).collect(),
        };
        let mut hands: Vec<_> =
            (0..self.cores).map(|_| Hand { berth: berth.clone(), shards: Vec::new() }).collect();
        for ((number, recovered), &Home { core, slot }) in (0..).zip(shards).zip(&berth.homes) {
            let (path, handle, cache_bytes) =
                (berth.path.clone(), handle.clone(), self.cache_bytes);
            let setup = Setup { superblock, number, path, thin, drive, handle, slot, cache_bytes };
            hands[core].shards.push((slot, Shard::new(setup, recovered)));
        }
        hands
    }
}
