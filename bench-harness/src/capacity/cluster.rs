//! A cluster's machines, and what a failure leaves of them.

use std::fmt;

use serde::Serialize;

use super::{Mix, Requirements};
use crate::Profile;

/// What can be lost at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    /// One storage machine, and one gateway
    Node,
    /// Every machine of one rack, clients and gateways included
    Rack,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Node => "node",
            Self::Rack => "rack",
        })
    }
}

/// Machines of a profile. Each kind is dealt to its racks in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Machines {
    /// Storage machines.
    pub nodes: usize,
    /// Those of them that stand empty until another is lost.
    pub spares: usize,
    /// Machines that append and read.
    pub clients: usize,
    /// The maps that transactions are split among. Each view of each has a machine.
    pub maps: usize,
    /// ZooKeeper gateways, each on a machine.
    pub gateways: usize,
}

/// A load on a cluster.
#[derive(Clone, Copy)]
pub(super) struct LoadedCluster<'a> {
    pub(super) profile: &'a Profile,
    /// All but its rates and its machines holds.
    pub(super) wanted: &'a Requirements,
    pub(super) machines: Machines,
    pub(super) mix: Mix,
    pub(super) lost: Option<Failure>,
}

impl LoadedCluster<'_> {
    pub(super) fn after(&self, lost: Option<Failure>) -> Self {
        Self { lost, ..*self }
    }

    /// How many the failure takes, of machines of one kind.
    pub(super) fn lost_of(&self, count: usize) -> usize {
        match self.lost {
            None => 0,
            Some(Failure::Node) => count.min(1),
            Some(Failure::Rack) => count.div_ceil(self.profile.storage.racks),
        }
    }

    pub(super) fn racks(&self) -> usize {
        self.profile.storage.racks - usize::from(self.lost == Some(Failure::Rack))
    }

    /// The nodes that take appends. Spares take the places of those that are lost.
    pub(super) fn working_nodes(&self) -> usize {
        let Machines { nodes, spares, .. } = self.machines;
        nodes - spares.max(self.lost_of(nodes))
    }

    /// The application is taken to move to those that are left, or to a new one.
    pub(super) fn clients(&self) -> usize {
        self.outside_lost_rack(self.machines.clients)
    }

    /// Of each map.
    pub(super) fn views(&self) -> usize {
        self.outside_lost_rack(self.wanted.views)
    }

    fn outside_lost_rack(&self, count: usize) -> usize {
        let lost = if self.lost == Some(Failure::Rack) { self.lost_of(count) } else { 0 };
        (count - lost).max(1)
    }

    pub(super) fn gateways(&self) -> usize {
        self.machines.gateways - self.lost_of(self.machines.gateways)
    }

    /// The chains that take appends. Each must span racks, if any can.
    pub(super) fn chains(&self) -> usize {
        let (working, copies) = (self.working_nodes(), self.wanted.copies);
        let (nodes, drives) = (self.machines.nodes, self.profile.storage.drives);
        let living = nodes - self.lost_of(nodes);
        // The worst that can go is the largest rack, or a node of the smallest.
        let largest_rack = match self.lost {
            Some(Failure::Rack) => living.div_ceil(self.racks()),
            _ => nodes.div_ceil(self.racks()),
        };
        let most = if working < copies { 0 } else { working * drives / copies };
        match living.saturating_sub(largest_rack) {
            outside @ 1.. if copies > 1 => most.min(outside * drives),
            _ => most,
        }
    }

    /// The part of all that is appended which one device stores. On one machine it has every copy.
    pub(super) fn share_of_a_device(&self) -> f64 {
        match self.profile.one_machine {
            true => self.wanted.copies as f64,
            false => 1.0 / self.chains() as f64,
        }
    }

    /// The part of all calls that reaches the busiest node, every drive of which may end a chain.
    pub(super) fn share_of_a_node(&self) -> f64 {
        self.profile.storage.drives.min(self.chains()) as f64 / self.chains() as f64
    }

    /// The cores that a node has, and a client machine.
    pub(super) fn cores(&self) -> [f64; 2] {
        let Profile { one_machine, storage, clients, .. } = self.profile;
        [storage.cores, clients.cores].map(|cores| if *one_machine { 1.0 } else { cores as f64 })
    }
}
