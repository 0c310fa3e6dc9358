//! The fewest machines that meet a workload once a node is lost.

use super::demand::{LoadedCluster, MachineCounts, Resource};
use super::{Forecast, MAX_NODES, Requirements};
use crate::Profile;
use crate::profile::MAX_MACHINES;

/// Clients are added, to meet a latency target, up to this many times what their load needs.
const MOST_CLIENTS_FOR_LATENCY: usize = 8;

/// No machine is added for a fault that more of them cannot cure, such as a full sequencer or a
/// target below the drives' own latency. The plan then reports that fault.
pub(super) fn least_cluster(profile: &Profile, wanted: &Requirements) -> MachineCounts {
    let Requirements { mix, copies, max_use, .. } = *wanted;
    let case = |nodes, clients| LoadedCluster {
        profile,
        cluster: MachineCounts { nodes, clients, copies },
        mix,
        has_lost_a_node: true,
    };
    let forecast = |nodes, clients| Forecast::of(&case(nodes, clients), wanted);
    let (fewest_nodes, most_nodes) = wanted.nodes.map_or((copies + 1, MAX_NODES), |it| (it, it));
    let (fewest, most) = wanted.clients.map_or((1, MAX_MACHINES), |it| (it, it));

    let clients = least(fewest, most, |clients| {
        let uses = LoadedCluster { has_lost_a_node: false, ..case(most_nodes, clients) }.uses();
        uses.iter().all(|(resource, share)| !resource.is_of_clients() || *share <= max_use)
    });
    let nodes = least(fewest_nodes, most_nodes, |nodes| {
        forecast(nodes, clients).is_some_and(|forecast| {
            forecast.resources.iter().all(|it| !it.resource.is_of_nodes() || it.share <= max_use)
        })
    });

    let is_quick = |nodes, clients| {
        forecast(nodes, clients)
            .is_some_and(|it| it.latency_us.is_some() && it.missed_latency(wanted).is_none())
    };
    let most_clients = most.min(clients * MOST_CLIENTS_FOR_LATENCY);
    if wanted.p99.is_none() || !is_quick(most_nodes, most_clients) {
        return MachineCounts { nodes, clients, copies };
    }
    // Nodes cost more than clients, so clients are added first and then pared back.
    let nodes = least(nodes, most_nodes, |nodes| is_quick(nodes, most_clients));
    MachineCounts { nodes, clients: least(clients, most_clients, |it| is_quick(nodes, it)), copies }
}

impl Resource {
    fn is_of_nodes(self) -> bool {
        use Resource::*;
        matches!(self, Drive | NodeLink | NodeCpu | Space | Endurance | Memory)
    }

    fn is_of_clients(self) -> bool {
        matches!(self, Self::ClientLink | Self::ClientCpu)
    }
}

/// The least count from `low` that is enough, or `high` if none below it is.
fn least(mut low: usize, mut high: usize, is_enough: impl Fn(usize) -> bool) -> usize {
    if is_enough(low) {
        return low;
    }
    while low < high {
        let middle = low.midpoint(high);
        if is_enough(middle) { high = middle } else { low = middle + 1 }
    }
    high
}
