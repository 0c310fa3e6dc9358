//! The fewest machines that meet a workload after a failure.

use super::cluster::LoadedCluster;
use super::{Basis, Failure, Footprint, Forecast, MAX_NODES, Machines, Resource};
use crate::profile::MAX_MACHINES;

/// Clients are added, to meet a latency target, up to this many times what their load needs.
const MOST_CLIENTS_FOR_LATENCY: usize = 8;
/// Each plays every write, so more than this are of no use.
const MOST_GATEWAYS: usize = 100;

/// `case` has had the failure. No machine is added for a fault that more of them cannot cure, such
/// as a full sequencer or a target below the drives' own latency. The plan then reports that fault.
pub(super) fn least_machines(case: &LoadedCluster, basis: &Basis) -> Machines {
    let (wanted, with) = (case.wanted, |machines| LoadedCluster { machines, ..*case });
    let spares = wanted.spares.unwrap_or(0);
    let fewest_nodes = (wanted.copies + spares.max(1)).min(MAX_NODES);
    let [fewest_nodes, most_nodes] = wanted.nodes.map_or([fewest_nodes, MAX_NODES], |it| [it; 2]);
    let mut found = Machines { nodes: MAX_NODES, spares, ..case.machines };

    let is_within = |uses: Vec<(Resource, f64)>, those: &[Resource]| {
        uses.iter().all(|(resource, share)| !those.contains(resource) || *share <= wanted.max_use)
    };
    let suffices = |machines, those| is_within(with(machines).uses(), those);
    // One has to be left.
    let fewest = if case.lost == Some(Failure::Rack) && found.clients > 0 { 2 } else { 1 };
    let [fewest, most] = wanted.clients.map_or([fewest, MAX_MACHINES], |it| [it; 2]);
    if found.clients > 0 {
        let is_enough = |clients| suffices(Machines { clients, ..found }, &OF_CLIENTS);
        found.clients = least(fewest, most, is_enough).unwrap_or(most);
    }
    if found.maps > 0 {
        let is_enough = |maps| suffices(Machines { maps, ..found }, &OF_VIEWS);
        found.maps = least(1, MAX_MACHINES, is_enough).unwrap_or(MAX_MACHINES);
    }
    if found.gateways > 0 && wanted.gateways.is_none() {
        let is_enough = |gateways| suffices(Machines { gateways, ..found }, &OF_GATEWAYS);
        found.gateways = least(2, MOST_GATEWAYS, is_enough).unwrap_or(2);
    }

    // Full frames need no simulation, and take the least, so the search proper starts near its end.
    let might_suffice = |nodes| {
        let case = with(Machines { nodes, ..found });
        let uses = || case.uses().into_iter().chain(Footprint::of(&case, None).uses(case.profile));
        case.chains() > 0
            && is_within(uses().filter(|it| it.0 != Resource::Memory).collect(), &OF_NODES)
    };
    let is_enough = |nodes, clients| {
        Forecast::of(&with(Machines { nodes, clients, ..found }), basis).is_some_and(|forecast| {
            let uses = forecast.resources.iter().map(|it| (it.resource, it.share)).collect();
            is_within(uses, &OF_NODES)
                && (wanted.spares.is_none() || forecast.lack_of_room().is_none())
        })
    };
    let nodes = least(fewest_nodes, most_nodes, might_suffice);
    let nodes = nodes.and_then(|from| least(from, most_nodes, |it| is_enough(it, found.clients)));
    let found = Machines { nodes: nodes.unwrap_or(most_nodes), ..found };
    if wanted.p99.is_none() {
        return found;
    }

    let is_quick = |nodes, clients| {
        let case = with(Machines { nodes, clients, ..found });
        Forecast::of(&case, basis).is_some_and(|it| it.missed_latency(&case, basis).is_none())
    };
    let most_clients = most.min(found.clients * MOST_CLIENTS_FOR_LATENCY);
    if is_quick(found.nodes, found.clients) || !is_quick(most_nodes, most_clients) {
        return found;
    }
    // Nodes cost more than clients, so clients are added first and then pared back.
    let nodes =
        least(found.nodes, most_nodes, |it| is_quick(it, most_clients)).unwrap_or(most_nodes);
    let clients = least(found.clients, most_clients, |it| is_quick(nodes, it));
    let clients = clients.unwrap_or(most_clients);
    // More clients make shorter runs, which take more of the drives.
    let enough = least(nodes, most_nodes, |it| is_enough(it, clients) && is_quick(it, clients));
    Machines { nodes: enough.unwrap_or(nodes), clients, ..found }
}

pub(super) const OF_NODES: [Resource; 6] = {
    use Resource::*;
    [Drive, NodeLink, NodeCpu, Space, Endurance, Memory]
};
const OF_CLIENTS: [Resource; 2] = [Resource::ClientLink, Resource::ClientCpu];
const OF_VIEWS: [Resource; 2] = [Resource::ViewLink, Resource::ViewCpu];
const OF_GATEWAYS: [Resource; 2] = [Resource::GatewayLink, Resource::GatewayCpu];

/// The least count from `low` to `high` that is enough. It looks close to `low` first.
fn least(mut low: usize, high: usize, is_enough: impl Fn(usize) -> bool) -> Option<usize> {
    let (mut enough, mut step) = (low, 1);
    while !is_enough(enough) {
        if enough == high {
            return None;
        }
        (low, enough, step) = (enough + 1, high.min(enough + step), 2 * step);
    }
    while low < enough {
        let middle = low.midpoint(enough);
        if is_enough(middle) { enough = middle } else { low = middle + 1 }
    }
    Some(enough)
}
