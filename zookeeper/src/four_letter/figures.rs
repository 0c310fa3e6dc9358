//! The answers that are numbers: `srvr`, `stat`, `mntr` and `wchs`.

use std::fmt::Display;
use std::fs;

use foldhash::HashSet;
use milonga_objects::lease::{Leased, Moment};
use milonga_objects::{Error, Object};
use nix::sys::resource::{Resource, getrlimit};

use super::VERSION;
use crate::ensemble::Mode;
use crate::gateway::{Gateway, lock};
use crate::processor::Traffic;

/// Go's client parses no `srvr` without a date, and a build does not record its own.
const BUILT: &str = "01/01/1970 00:00 UTC";

/// The namespace's figures, and the sums of the threads'.
#[derive(Default)]
struct Figures {
    zxid: i64,
    nodes: usize,
    ephemerals: usize,
    sessions: usize,
    bytes: u64,
    traffic: Traffic,
    connections: usize,
    outstanding: usize,
    watches: usize,
}

impl Figures {
    fn of(gateway: &Gateway) -> Result<Self, Error> {
        let mut figures = gateway.namespace.handle().read_stale(|view| Self {
            zxid: view.zxid(),
            nodes: view.nodes().descendants("/") + 1,
            ephemerals: view.nodes().ephemerals(),
            sessions: view.leases().len(),
            bytes: view.weight().unwrap_or(0),
            ..Self::default()
        })?;
        for processor in gateway.each_processor() {
            figures.traffic.add(&processor.departed);
            figures.watches += processor.watches.len();
            for (_, cnxn) in &processor.cnxns {
                figures.traffic.add(&cnxn.stats.traffic);
                figures.connections += 1;
                figures.outstanding += cnxn.queued();
            }
        }
        Ok(figures)
    }

    /// The least, mean and longest time that a request waited, in milliseconds. The whole ones are
    /// rounded outwards, so that the mean lies between them.
    fn latency(&self) -> (u128, String, u128) {
        let Traffic { least_wait, longest_wait, .. } = self.traffic;
        let mean = format!("{:.4}", self.traffic.mean_wait().as_secs_f64() * 1e3);
        (
            least_wait.unwrap_or_default().as_millis(),
            mean,
            longest_wait.as_nanos().div_ceil(1_000_000),
        )
    }
}

/// `srvr`, or with a list of clients `stat`.
pub(super) fn summary(gateway: &Gateway, clients: &str) -> Result<String, Error> {
    let figures @ Figures { zxid, nodes, traffic, connections, outstanding, .. } =
        &Figures::of(gateway)?;
    let (least, mean, longest) = figures.latency();
    Ok(format!(
        "Zookeeper version: {VERSION}, built on {BUILT}\n{clients}\
         Latency min/avg/max: {least}/{mean}/{longest}\nReceived: {}\nSent: {}\n\
         Connections: {connections}\nOutstanding: {outstanding}\nZxid: {zxid:#x}\nMode: {}\n\
         Node count: {nodes}\n",
        traffic.requests,
        traffic.sent(),
        lock(&gateway.mode).name(),
    ))
}

/// `mntr`. Some exporters pass over its first line, which they take to be the version.
pub(super) fn metrics(gateway: &Gateway) -> Result<String, Error> {
    let (figures, mode) = (Figures::of(gateway)?, *lock(&gateway.mode));
    let (least, mean, longest) = figures.latency();
    let mut lines = String::new();
    let mut put = |name, value: &dyn Display| lines += &format!("zk_{name}\t{value}\n");
    put("version", &VERSION);
    put("server_state", &mode.name());
    put("uptime", &(Moment::now() - gateway.started).as_millis());
    put("min_latency", &least);
    put("avg_latency", &mean);
    put("max_latency", &longest);
    put("packets_received", &figures.traffic.requests);
    put("packets_sent", &figures.traffic.sent());
    put("bytes_received_count", &figures.traffic.received_bytes);
    put("response_bytes", &figures.traffic.sent_bytes);
    put("num_alive_connections", &figures.connections);
    put("outstanding_requests", &figures.outstanding);
    put("auth_failed_count", &gateway.settings.security.failures());
    put("global_sessions", &figures.sessions);
    put("local_sessions", &0);
    put("znode_count", &figures.nodes);
    put("ephemerals_count", &figures.ephemerals);
    put("watch_count", &figures.watches);
    put("approximate_data_size", &figures.bytes);
    if let Ok((most, _)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // Listing them takes one more, so it fails when all are in use.
        let open = fs::read_dir("/proc/self/fd").map_or(most, |all| all.count() as u64);
        put("open_file_descriptor_count", &open);
        put("max_file_descriptor_count", &most);
    }
    if let Mode::Leader { followers } = mode {
        // The first is the name of the second before ZooKeeper 3.6.
        for name in ["followers", "learners", "synced_followers"] {
            put(name, &followers);
        }
        put("pending_syncs", &0);
    }
    Ok(lines)
}

/// `wchs`.
pub(super) fn watches(gateway: &Gateway) -> String {
    let (mut watchers, mut watches, mut paths) = (0, 0, Vec::new());
    for processor in gateway.each_processor() {
        watchers += processor.watches.watchers();
        watches += processor.watches.len();
        paths.extend(processor.watches.paths().cloned());
    }
    // Playback waits for a processor, so the hashing is done without one.
    let paths = HashSet::from_iter(paths).len();
    format!("{watchers} connections watching {paths} paths\nTotal watches:{watches}\n")
}
