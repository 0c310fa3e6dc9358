//! What a steady load takes of each resource.

use std::fmt;

use serde::Serialize;

use super::cluster::LoadedCluster;
use super::objects::HostedLoad;
use super::runs::{ROW, message, on_a_link};
use super::{CallRates, Machines, Mix, Requirements};
use crate::Profile;

/// The halvings that find a ceiling, which is then exact to nine digits.
const BISECTIONS: usize = 48;
/// No resource's cost of a call falls by more than this as runs grow.
const MOST_SAVING: f64 = 8192.0;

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
    /// The thread that hosts a view of a map, and makes its transactions.
    ViewCpu,
    /// The busier direction of its machine's link.
    ViewLink,
    /// A ZooKeeper gateway's thread.
    GatewayCpu,
    /// The busier direction of its machine's link.
    GatewayLink,
    /// The cores of a machine that runs every role.
    SharedCpu,
    /// A drive's room, less its part of the log's reserve.
    Space,
    /// A drive's rated writes.
    Endurance,
    /// A node's memory.
    Memory,
}

impl Resource {
    pub(super) fn is_cpu(self) -> bool {
        use Resource::*;
        matches!(self, SequencerCpu | NodeCpu | ClientCpu | ViewCpu | GatewayCpu | SharedCpu)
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
            Self::ViewCpu => "view CPU",
            Self::ViewLink => "view link",
            Self::GatewayCpu => "gateway CPU",
            Self::GatewayLink => "gateway link",
            Self::SharedCpu => "shared CPU",
            Self::Space => "drive space",
            Self::Endurance => "drive endurance",
            Self::Memory => "node memory",
        })
    }
}

/// The cores that a load keeps busy, over all machines.
pub(super) struct BusyCores {
    /// In nodes: with one copy of all that is appended, and with reads.
    pub(super) storing: f64,
    pub(super) serving: f64,
    /// In the log's clients.
    pub(super) calling: f64,
    /// In views and gateways.
    pub(super) hosting: f64,
}

impl LoadedCluster<'_> {
    pub(super) fn busy_cores(&self) -> BusyCores {
        let (CallRates { appends, reads, .. }, size) = (self.mix.log, self.size());
        let (cpu, [recorded, followed]) = (&self.profile.cpu, self.objects_traffic());
        BusyCores {
            storing: appends * cpu.node_write.of(size) + recorded / 1024.0 * cpu.node_write.per_kib,
            serving: reads * cpu.node_read.of(size) + followed / 1024.0 * cpu.node_read.per_kib,
            calling: appends * cpu.of_an_append(size, self.wanted.copies)
                + reads * cpu.client_read.of(size),
            hosting: self.hosted().map(|it| it.cores()).sum(),
        }
    }

    /// The share of one resource that is used, which is none if the cluster lacks it.
    pub(super) fn use_of(&self, resource: Resource) -> f64 {
        self.uses().iter().find(|it| it.0 == resource).map_or(0.0, |it| it.1)
    }

    /// Bytes a second that objects append, and that their hosts fetch from the nodes' memory.
    pub(super) fn objects_traffic(&self) -> [f64; 2] {
        [HostedLoad::appended, HostedLoad::fetched].map(|of| self.hosted().map(|it| of(&it)).sum())
    }

    /// The share of each resource that bounds the rate. Some chain must be left.
    pub(super) fn uses(&self) -> Vec<(Resource, f64)> {
        let Profile { one_machine, storage, drive, network, cpu, .. } = self.profile;
        let (CallRates { appends, reads, .. }, size) = (self.mix.log, self.size());
        let (copies, clients) = (self.wanted.copies as f64, self.clients() as f64);
        let ([recorded, followed], run) = (self.objects_traffic(), self.entries_in_a_run());
        let (part, node) = (self.entries_in_a_part(run), self.share_of_a_node());

        let (pace, device) = (drive.pace(), self.share_of_a_device());
        let writing = pace.occupancy(true, appends * self.stored(part) + recorded) * device;
        let reading = reads * pace.occupancy(false, self.fetched()) * device.min(1.0);
        let BusyCores { storing, serving, calling, hosting } = self.busy_cores();
        // Its cores take turns at one pointer, so only one is counted on.
        let granting = appends / run * cpu.sequencer_token;
        let [node_cores, client_cores] = self.cores();

        let mut uses = vec![
            (Resource::Drive, writing + reading),
            (Resource::NodeCpu, (storing + serving) * node / node_cores),
            (Resource::ClientCpu, calling / clients / client_cores),
            (Resource::SequencerCpu, granting),
        ];
        uses.extend(self.hosted().map(|it| it.cpu_use()));
        if self.machines.clients == 0 {
            uses.retain(|(resource, _)| *resource != Resource::ClientCpu);
        }
        if *one_machine {
            let busy = storing * copies + serving + calling + granting + hosting;
            let cores = storage.cores as f64 * (1.0 - self.profile.lost_to_sharing);
            uses.push((Resource::SharedCpu, busy / cores));
            return uses;
        }

        // One copy's bytes on a link, towards the nodes and from them, less the short messages.
        let (written, read) = (appends / part * self.sent(part), reads * message(size + ROW));
        let (acknowledged, asked) = (appends / part * message(0.0), reads * message(0.0));
        let (all_written, all_read) = (written + on_a_link(recorded), read + on_a_link(followed));
        let of_a_node = f64::max(all_written + asked, all_read + acknowledged) * node;
        let of_a_client =
            f64::max(written * copies + asked, read + acknowledged * copies) / clients;
        uses.push((Resource::NodeLink, of_a_node / network.link));
        let has_clients = self.machines.clients > 0;
        uses.extend(has_clients.then_some((Resource::ClientLink, of_a_client / network.link)));
        uses.push((Resource::SequencerLink, appends / run * message(0.0) / network.link));
        uses.extend(self.hosted().map(|it| it.link_use(copies, network.link)));
        // Clients are in every rack, and the ends of chains may be in only a few.
        let racks = self.racks() as f64;
        let crossing = (all_written * copies + all_read * copies.min(racks)) / racks;
        uses.push((Resource::RackUplink, crossing * (racks - 1.0) / racks / network.between_racks));
        uses
    }

    /// The multiple of the load at which the first of some resources runs out, and which that is.
    pub(super) fn limit(&self, among: impl Fn(Resource) -> bool) -> (Resource, f64) {
        let at = |times: f64| {
            let uses = Self { mix: self.mix.times(times), ..*self }.uses();
            busiest(uses.into_iter().filter(|(resource, _)| among(*resource)))
        };
        let (first, share) = at(1.0);
        if share == 0.0 {
            return (first, f64::INFINITY);
        }
        let in_proportion = 1.0 / share;
        let (mut low, mut high) = (in_proportion / MOST_SAVING, in_proportion * MOST_SAVING);
        for _ in 0..BISECTIONS {
            let middle = (low * high).sqrt();
            if at(middle).1 < 1.0 { low = middle } else { high = middle }
        }
        (at(high).0, high)
    }
}

/// The first of the resources that are used most.
pub(super) fn busiest(uses: impl IntoIterator<Item = (Resource, f64)>) -> (Resource, f64) {
    let busier = |most: (_, f64), next: (_, f64)| if next.1 > most.1 { next } else { most };
    uses.into_iter().fold((Resource::Drive, 0.0), busier)
}

/// The machines of a testbed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MachineCounts {
    pub(crate) nodes: usize,
    pub(crate) clients: usize,
    pub(crate) copies: usize,
}

/// How many times `mix` the drives and the links allow.
pub(crate) fn hardware_ceiling(profile: &Profile, cluster: &MachineCounts, mix: &CallRates) -> f64 {
    let MachineCounts { nodes, clients, copies } = *cluster;
    let case = LoadedCluster {
        profile,
        wanted: &Requirements { copies, ..Requirements::default() },
        machines: Machines { nodes, spares: 0, clients, maps: 0, gateways: 0 },
        mix: Mix { log: *mix, ..Mix::default() },
        lost: None,
    };
    if case.chains() == 0 { 0.0 } else { case.limit(|resource| !resource.is_cpu()).1 }
}
