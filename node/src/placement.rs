//! Assigning a unit's shards to a node's cores.

use std::sync::{Arc, Weak};

use milonga_protocol::wire::UnitId;
use milonga_server::reactor::Drive;

use crate::shard::{Shard, ShardConfig};
use crate::{Geometry, RecoveredUnit};

/// Where a shard runs.
#[derive(Clone, Copy)]
pub(crate) struct ShardAddress {
    pub(crate) core: usize,
    /// Unique in the node, and never reused.
    pub(crate) slot: usize,
}

/// What every core knows of a unit.
#[derive(Clone)]
pub(crate) struct UnitRoute {
    pub(crate) id: UnitId,
    pub(crate) path: String,
    pub(crate) drive: usize,
    /// Alive until every shard has let go of the drive.
    pub(crate) handle: Weak<Drive>,
    pub(crate) geometry: Geometry,
    pub(crate) shards: Vec<ShardAddress>,
}

/// What one core gets of a unit.
pub(crate) struct CoreAssignment {
    pub(crate) route: UnitRoute,
    /// Each with its slot.
    pub(crate) shards: Vec<(usize, Shard)>,
}

/// Gives shards to the cores in turn.
#[derive(Clone, Copy)]
pub(crate) struct ShardAssignor {
    pub(crate) cores: usize,
    /// For each shard.
    pub(crate) cache_bytes: usize,
}

impl ShardAssignor {
    /// An assignment for each core. `others` is the units that the node has already; a unit
    /// without a real drive is numbered after them.
    pub(crate) fn assign(self, unit: RecoveredUnit, others: &[UnitRoute]) -> Vec<CoreAssignment> {
        let RecoveredUnit { superblock, path, thin, shards, drive } = unit;
        let (drive, handle) =
            drive.map_or((others.len(), None), |(number, handle)| (number, Some(handle)));
        let assigned: usize = others.iter().map(|other| other.shards.len()).sum();
        let address = |number| ShardAddress {
            core: (assigned + number) % self.cores,
            slot: drive * Geometry::MAX_SHARDS as usize + number,
        };
        let route = UnitRoute {
            id: superblock.unit,
            path,
            drive,
            handle: handle.as_ref().map_or_else(Weak::new, Arc::downgrade),
            geometry: superblock.geometry,
            shards: (0..shards.len()).map(address).collect(),
        };
        let empty = |_| CoreAssignment { route: route.clone(), shards: Vec::new() };
        let mut assignments: Vec<_> = (0..self.cores).map(empty).collect();
        for ((number, recovered), &ShardAddress { core, slot }) in
            (0..).zip(shards).zip(&route.shards)
        {
            let (path, handle, cache_bytes) =
                (route.path.clone(), handle.clone(), self.cache_bytes);
            let config =
                ShardConfig { superblock, number, path, thin, drive, handle, slot, cache_bytes };
            assignments[core].shards.push((slot, Shard::new(config, recovered)));
        }
        assignments
    }
}
