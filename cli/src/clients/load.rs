//! Adding up connections into clients.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use milonga_protocol::wire::{ClientCertificate, ClientConnection, Clients, ProcessId, Traffic};
use serde::Serialize;

/// Some connections. Its JSON is a line of `milonga clients --json`.
#[derive(Default, Serialize)]
pub(crate) struct ClientLoad {
    pub(crate) program: Option<String>,
    pub(super) pid: Option<u32>,
    process: Option<ProcessId>,
    /// A machine may reach different servers from different addresses.
    pub(crate) hosts: BTreeSet<IpAddr>,
    pub(super) certificate: Option<ClientCertificate>,
    /// Whether it is a node or a sequencer of the cluster.
    pub(super) server: bool,
    pub(super) connections: u64,
    /// That of the oldest.
    pub(super) age_s: u64,
    pub(crate) rates: Rates,
    total: Traffic,
    #[serde(skip)]
    weight_per_s: f64,
}

#[derive(Default, Serialize)]
pub(crate) struct Rates {
    pub(crate) requests_per_s: f64,
    pub(crate) refusals_per_s: f64,
    pub(crate) appends_per_s: f64,
    pub(crate) bytes_in_per_s: f64,
    pub(crate) bytes_out_per_s: f64,
}

impl ClientLoad {
    /// One for each `key` among the connections that servers have listed, the busiest first. This
    /// process's own are left out.
    pub(crate) fn by<K: Ord>(
        lists: &[Clients],
        own: ProcessId,
        key: impl Fn(&ClientConnection) -> K,
    ) -> Vec<Self> {
        let servers = BTreeSet::from_iter(lists.iter().map(|list| list.server));
        let mut loads = BTreeMap::new();
        let connections = lists.iter().flat_map(|list| &list.busiest);
        for connection in connections.filter(|it| process(it) != Some(own)) {
            let new = || Self::like(connection, &servers);
            loads.entry(key(connection)).or_insert_with(new).add(connection);
        }
        let mut loads = Vec::from_iter(loads.into_values());
        loads.sort_by(|one, other| other.weight_per_s.total_cmp(&one.weight_per_s));
        loads
    }

    fn like(connection: &ClientConnection, servers: &BTreeSet<ProcessId>) -> Self {
        let said = connection.introduction.as_ref();
        Self {
            program: said.map(|it| it.program.clone()),
            pid: said.map(|it| it.pid),
            process: process(connection),
            certificate: connection.certificate.clone(),
            server: said.is_some_and(|it| servers.contains(&it.process)),
            ..Self::default()
        }
    }

    fn add(&mut self, connection: &ClientConnection) {
        let ClientConnection { peer, age, total, recent, period, .. } = *connection;
        self.hosts.extend(host(peer));
        self.connections += 1;
        self.age_s = self.age_s.max(age.as_secs());
        self.total += total;
        // Only a server that has just started has a shorter period.
        let per_s = |count: u64| count as f64 / period.max(Clients::PERIOD).as_secs_f64();
        self.rates.requests_per_s += per_s(recent.requests);
        self.rates.refusals_per_s += per_s(recent.refusals);
        self.rates.appends_per_s += per_s(recent.tokens);
        self.rates.bytes_in_per_s += per_s(recent.bytes_in);
        self.rates.bytes_out_per_s += per_s(recent.bytes_out);
        self.weight_per_s += per_s(recent.weight());
    }
}

/// A server that listens on IPv6 sees a client of IPv4 at a mapped address.
pub(crate) fn host(peer: Option<SocketAddr>) -> Option<IpAddr> {
    peer.map(|peer| peer.ip().to_canonical())
}

fn process(connection: &ClientConnection) -> Option<ProcessId> {
    connection.introduction.as_ref().map(|it| it.process)
}

/// What the connections of one client share. One that names no process stands alone, and naming
/// another's process does not hide a certificate.
pub(super) fn client(connection: &ClientConnection) -> impl Ord + use<> {
    let serial = connection.certificate.as_ref().map(|it| it.serial.clone());
    (process(connection).ok_or(connection.peer), serial)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use milonga_protocol::wire::Introduction;

    use super::*;

    fn id(process: u8) -> ProcessId {
        ProcessId::from_bytes([process; 16])
    }

    fn connection(process: Option<u8>, port: u16, requests: u64, seconds: u64) -> ClientConnection {
        let (traffic, period) =
            (Traffic { requests, ..Traffic::default() }, Duration::from_secs(seconds));
        let said = |it| Introduction { process: id(it), pid: it.into(), program: "program".into() };
        ClientConnection {
            peer: Some(([10, 0, 0, 1], port).into()),
            introduction: process.map(said),
            certificate: None,
            age: period,
            total: traffic,
            recent: traffic,
            period,
        }
    }

    #[test]
    fn a_process_is_one_client_and_each_connection_counts_over_its_own_period() {
        let list = |server, busiest| Clients { server: id(server), busiest, left_out: 0 };
        let first = vec![connection(Some(7), 1, 90, 3), connection(Some(9), 2, 999, 1)];
        let second = [(Some(7), 3, 10), (Some(1), 4, 50), (None, 5, 2), (None, 6, 1)];
        let second = second.map(|(process, port, requests)| connection(process, port, requests, 1));
        let loads = ClientLoad::by(&[list(1, first), list(2, second.into())], id(9), client);
        let loads =
            loads.iter().map(|it| (it.pid, it.server, it.connections, it.rates.requests_per_s));
        assert_eq!(
            Vec::from_iter(loads),
            [
                (Some(1), true, 1, 50.0),
                (Some(7), false, 2, 40.0),
                (None, false, 1, 2.0),
                (None, false, 1, 1.0)
            ]
        );
    }
}
