//! What a steady load takes of each resource. All of it is in proportion to the load.

use std::fmt;

use milonga_server::reactor::BLOCK;
use serde::Serialize;

use crate::Profile;

/// An entry's rows in its frame's table and in its segment's index, which have 8 bytes each, and
/// its share of the headers of a part of a few entries.
const STORED_OVERHEAD: f64 = 32.0;
/// A message, less the entry that it may carry.
const MESSAGE: f64 = 40.0;
/// A request for a token, or its answer.
const TOKEN_MESSAGE: f64 = 16.0;
/// Ethernet, IP and TCP headers, on packets of 1,500 bytes.
const HEADERS: f64 = 1514.0 / 1448.0;

/// Calls a second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct CallRates {
    /// Appends.
    #[serde(rename = "appends_per_s")]
    pub appends: f64,
    /// Reads of one entry.
    #[serde(rename = "reads_per_s")]
    pub reads: f64,
    /// Bytes in an entry.
    pub size: usize,
}

impl CallRates {
    pub(super) fn times(&self, factor: f64) -> Self {
        Self { appends: self.appends * factor, reads: self.reads * factor, ..*self }
    }

    /// The bytes of a drive that an entry takes, beside others.
    pub(super) fn stored(&self) -> f64 {
        self.size as f64 + STORED_OVERHEAD
    }

    /// The bytes of the blocks that an entry lies in, on average.
    pub(super) fn fetched(&self) -> f64 {
        (if self.size.is_multiple_of(BLOCK) { self.size } else { self.size + BLOCK }) as f64
    }

    /// The bytes on a link of a message with an entry.
    pub(super) fn sent(&self) -> f64 {
        (self.size as f64 + MESSAGE) * HEADERS
    }
}

/// Machines of a profile.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MachineCounts {
    pub(crate) nodes: usize,
    pub(crate) clients: usize,
    pub(crate) copies: usize,
}

/// What can run out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Resource {
    /// The time of a drive that ends a chain, and so serves reads as well as writes.
    Drive,
    /// The busier direction of a node's link.
    NodeLink,
    /// The same of a client machine.
    ClientLink,
    /// The same of a rack.
    RackUplink,
    /// The sequencer machine's link.
    SequencerLink,
    /// One core of the sequencer.
    SequencerCpu,
    /// A node's cores.
    NodeCpu,
    /// A client machine's cores.
    ClientCpu,
    /// The cores of a machine that runs every role.
    SharedCpu,
    /// A drive's room.
    Space,
    /// A drive's rated writes.
    Endurance,
    /// A node's memory.
    Memory,
}

impl Resource {
    pub(super) fn is_cpu(self) -> bool {
        matches!(self, Self::SequencerCpu | Self::NodeCpu | Self::ClientCpu | Self::SharedCpu)
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Drive => "drive time",
            Self::NodeLink => "node link",
            Self::ClientLink => "client link",
            Self::RackUplink => "rack uplink",
            Self::SequencerLink => "sequencer link",
            Self::SequencerCpu => "sequencer CPU",
            Self::NodeCpu => "node CPU",
            Self::ClientCpu => "client CPU",
            Self::SharedCpu => "shared CPU",
            Self::Space => "drive space",
            Self::Endurance => "drive endurance",
            Self::Memory => "node memory",
        })
    }
}

/// A load on a cluster.
#[derive(Clone, Copy)]
pub(super) struct LoadedCluster<'a> {
    pub(super) profile: &'a Profile,
    pub(super) cluster: MachineCounts,
    pub(super) mix: CallRates,
    /// Whether a node of the smallest rack is gone, which is the worst that one loss can do.
    pub(super) has_lost_a_node: bool,
}

impl LoadedCluster<'_> {
    /// The chains that take appends. Each must span racks, if any can.
    pub(super) fn chains(&self) -> f64 {
        let (MachineCounts { nodes, copies, .. }, storage) = (self.cluster, self.profile.storage);
        let living = nodes - usize::from(self.has_lost_a_node);
        let outside_largest_rack = living.saturating_sub(nodes.div_ceil(storage.racks));
        let most = if living < copies { 0 } else { living * storage.drives / copies };
        match copies > 1 && outside_largest_rack > 0 {
            true => most.min(outside_largest_rack * storage.drives) as f64,
            false => most as f64,
        }
    }

    /// The calls that reach one drive. Only the last of a chain gets the reads.
    pub(super) fn of_a_drive(&self) -> CallRates {
        self.mix.times(1.0 / self.chains())
    }

    /// The same for the device under it, which on one machine holds every copy.
    pub(super) fn of_a_device(&self) -> CallRates {
        match self.profile.one_machine {
            true => {
                CallRates { appends: self.mix.appends * self.cluster.copies as f64, ..self.mix }
            }
            false => self.of_a_drive(),
        }
    }

    /// The calls that reach the busiest node, every drive of which may end a chain.
    pub(super) fn of_a_node(&self) -> CallRates {
        self.of_a_drive().times(self.profile.storage.drives as f64)
    }

    pub(super) fn of_a_client(&self) -> CallRates {
        self.mix.times(1.0 / self.cluster.clients as f64)
    }

    /// A client's next run takes the appends that come while it waits for a token.
    pub(super) fn entries_in_a_part(&self) -> f64 {
        let Profile { storage, network, .. } = self.profile;
        (self.of_a_client().appends * network.round_trip).clamp(1.0, storage.stripe as f64)
    }

    /// The cores that a node has, and a client machine.
    pub(super) fn cores(&self) -> [f64; 2] {
        let Profile { one_machine, storage, clients, .. } = self.profile;
        [storage.cores, clients.cores].map(|cores| if *one_machine { 1.0 } else { cores as f64 })
    }

    /// The share of a drive's time that goes to writes, and to reads.
    pub(super) fn drive_time(&self) -> [f64; 2] {
        let (pace, CallRates { appends, reads, .. }) =
            (self.profile.drive.pace(), self.of_a_device());
        let (stored, fetched) = (self.mix.stored(), self.mix.fetched());
        [appends * pace.occupancy(true, stored), reads * pace.occupancy(false, fetched)]
    }

    /// The share of each resource that bounds the rate. It is infinite if no chain is left.
    pub(super) fn uses(&self) -> Vec<(Resource, f64)> {
        let Profile { one_machine, storage, network, cpu, .. } = self.profile;
        let (all, node, client) = (self.mix, self.of_a_node(), self.of_a_client());
        let (copies, size) = (self.cluster.copies as f64, all.size as f64);
        let on_nodes = |it: CallRates, copies: f64| {
            it.appends * copies * cpu.node_write.of(size) + it.reads * cpu.node_read.of(size)
        };
        let on_clients = |it: CallRates| {
            it.appends * (cpu.client_token + copies * cpu.client_write.of(size))
                + it.reads * cpu.client_read.of(size)
        };
        let busier_way = |writes: f64, reads: f64| {
            writes.max(reads) * all.sent() + writes.min(reads) * MESSAGE * HEADERS
        };
        let ([node_cores, client_cores], [writing, reading]) = (self.cores(), self.drive_time());
        let sequencer = all.appends * cpu.sequencer_token;

        let mut uses = vec![
            (Resource::Drive, writing + reading),
            (Resource::NodeCpu, on_nodes(node, 1.0) / node_cores),
            (Resource::ClientCpu, on_clients(client) / client_cores),
            // Its cores take turns at one pointer, so only one is counted on.
            (Resource::SequencerCpu, sequencer),
        ];
        if *one_machine {
            let busy = on_nodes(all, copies) + on_clients(all) + sequencer;
            uses.push((Resource::SharedCpu, busy / storage.cores as f64));
        } else {
            // Clients are in every rack, and the ends of chains may be in only a few.
            let racks = storage.racks as f64;
            let crossing = (all.appends * copies + all.reads * copies.min(racks)) / racks;
            let links = [
                (Resource::NodeLink, busier_way(node.appends, node.reads)),
                (Resource::ClientLink, busier_way(client.appends * copies, client.reads)),
                (Resource::SequencerLink, all.appends * TOKEN_MESSAGE * HEADERS),
            ];
            uses.extend(links.map(|(link, bytes)| (link, bytes / network.link)));
            let uplink = crossing * all.sent() * (racks - 1.0) / racks;
            uses.push((Resource::RackUplink, uplink / network.between_racks));
        }
        if self.chains() == 0.0 {
            uses.iter_mut().for_each(|(_, share)| *share = f64::INFINITY);
        }
        uses
    }
}

/// The first of the resources that are used most.
pub(super) fn busiest(uses: impl IntoIterator<Item = (Resource, f64)>) -> (Resource, f64) {
    let busier = |most: (_, f64), next: (_, f64)| if next.1 > most.1 { next } else { most };
    uses.into_iter().fold((Resource::Drive, 0.0), busier)
}

/// How many times `mix` the drives and the links allow.
pub(crate) fn hardware_ceiling(profile: &Profile, cluster: &MachineCounts, mix: &CallRates) -> f64 {
    let uses =
        LoadedCluster { profile, cluster: *cluster, mix: *mix, has_lost_a_node: false }.uses();
    1.0 / busiest(uses.into_iter().filter(|(resource, _)| !resource.is_cpu())).1
}
