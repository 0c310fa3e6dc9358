//! What a cluster is wanted for.

use std::time::Duration;

use milonga_protocol::wire::limits::{MAX_COPIES, MAX_PAYLOAD};
use serde::Serialize;

use super::Failure;
use crate::profile::MAX_MACHINES;
use crate::{Error, Profile, Result};

/// The most storage machines in a plan.
pub const MAX_NODES: usize = 1000;
const MAX_RATE: f64 = 1e12;
const MAX_BATCH: usize = 1 << 16;
const MAX_VALUE: usize = 1 << 20;
const MAX_KEYS: f64 = 1e12;

/// Calls to the log, a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct CallRates {
    /// Entries that are appended.
    #[serde(rename = "appends_per_s")]
    pub appends: f64,
    /// Reads of one entry.
    #[serde(rename = "reads_per_s")]
    pub reads: f64,
    /// Bytes in an entry.
    pub size: usize,
}

/// Calls of every kind, a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Mix {
    /// Those to the log itself.
    #[serde(flatten)]
    pub log: CallRates,
    /// Commits that read three keys of a map and write three.
    #[serde(rename = "transactions_per_s")]
    pub transactions: f64,
    /// ZooKeeper's writes.
    #[serde(rename = "zk_writes_per_s")]
    pub zk_writes: f64,
    /// ZooKeeper's reads.
    #[serde(rename = "zk_reads_per_s")]
    pub zk_reads: f64,
}

impl Mix {
    /// Each kind's rate, with its name.
    pub fn rates(&self) -> [(f64, &'static str); 5] {
        [
            (self.log.appends, "appends"),
            (self.log.reads, "reads"),
            (self.transactions, "transactions"),
            (self.zk_writes, "ZooKeeper writes"),
            (self.zk_reads, "ZooKeeper reads"),
        ]
    }

    /// Of all kinds together.
    pub fn total(&self) -> f64 {
        self.rates().iter().map(|(rate, _)| rate).sum()
    }

    /// Whether it has calls for gateways.
    pub fn has_zookeeper(&self) -> bool {
        self.zk_writes + self.zk_reads > 0.0
    }

    pub(super) fn times(&self, factor: f64) -> Self {
        let CallRates { appends, reads, size } = self.log;
        Self {
            log: CallRates { appends: appends * factor, reads: reads * factor, size },
            transactions: self.transactions * factor,
            zk_writes: self.zk_writes * factor,
            zk_reads: self.zk_reads * factor,
        }
    }
}

/// What a cluster is wanted for.
#[derive(Clone, Copy, Debug)]
pub struct Requirements {
    /// The calls. If there are none, the plan is for half the ceiling.
    pub mix: Mix,
    /// The entries that each call appends.
    pub batch: usize,
    /// The copies of each entry.
    pub copies: usize,
    /// Bytes in a map's value, or in a znode.
    pub value_size: usize,
    /// The keys that transactions choose from.
    pub keys: f64,
    /// The znodes in the namespace.
    pub znodes: f64,
    /// The processes that host each map, and share its transactions.
    pub views: usize,
    /// How long an entry is kept. With none, space and the time to rebuild are left out.
    pub retention: Option<Duration>,
    /// How old the entries that are read can be, if not as old as any.
    pub read_window: Option<Duration>,
    /// The most that the 99th percentile of each kind of call may be.
    pub p99: Option<Duration>,
    /// What it must outlast. With none, that is a rack if there are several.
    pub survive: Option<Failure>,
    /// The most of any resource that may be used after that failure.
    pub max_use: f64,
    /// Storage machines, if they are not to be found.
    pub nodes: Option<usize>,
    /// How many of those are spares, likewise.
    pub spares: Option<usize>,
    /// Client machines, likewise.
    pub clients: Option<usize>,
    /// ZooKeeper gateways, likewise.
    pub gateways: Option<usize>,
}

impl Default for Requirements {
    fn default() -> Self {
        Self {
            mix: Mix { log: CallRates { size: 4096, ..CallRates::default() }, ..Mix::default() },
            batch: 1,
            copies: 2,
            value_size: 100,
            keys: 100_000.0,
            znodes: 100_000.0,
            views: 1,
            retention: None,
            read_window: None,
            p99: None,
            survive: None,
            max_use: 0.8,
            nodes: None,
            spares: None,
            clients: None,
            gateways: None,
        }
    }
}

impl Requirements {
    /// Whether it leaves the rate to the plan.
    pub fn is_open(&self) -> bool {
        self.mix.total() == 0.0
    }

    pub(super) fn failure(&self, profile: &Profile) -> Failure {
        let has_racks = profile.storage.racks > 1 && !profile.one_machine;
        self.survive.unwrap_or(if has_racks { Failure::Rack } else { Failure::Node })
    }

    pub(super) fn validate(&self, profile: &Profile) -> Result<()> {
        let Self { mix, copies, nodes, survive, .. } = *self;
        let is_rate = |rate: f64| rate == 0.0 || (1e-3..=MAX_RATE).contains(&rate);
        let machines = [self.clients, self.gateways, Some(self.views)];
        let no_costs = |table| {
            let name = &profile.name;
            format!("{name} has no [cpu.{table}]; `bench probe` measures it")
        };
        let problem = if !mix.rates().iter().all(|(rate, _)| is_rate(*rate)) {
            format!("a rate must be 0, or from 0.001 to {MAX_RATE:e} a second")
        } else if mix.log.size > MAX_PAYLOAD {
            format!("an entry has at most {} MiB", MAX_PAYLOAD >> 20)
        } else if self.value_size > MAX_VALUE {
            format!("a plan's values have at most {} MiB", MAX_VALUE >> 20)
        } else if ![self.keys, self.znodes].iter().all(|it| (1.0..=MAX_KEYS).contains(it)) {
            format!("there must be from 1 to {MAX_KEYS:e} keys or znodes")
        } else if !(1..=MAX_BATCH).contains(&self.batch) {
            format!("a batch has from 1 to {MAX_BATCH} entries")
        } else if !(1..=MAX_COPIES).contains(&copies) {
            format!("copies must be from 1 to {MAX_COPIES}")
        } else if !(0.01..=1.0).contains(&self.max_use) {
            "the most use of a resource must be from 1% to 100%".into()
        } else if nodes.is_some_and(|nodes| !(copies..=MAX_NODES).contains(&nodes)) {
            format!("{copies} copies need from {copies} to {MAX_NODES} nodes")
        } else if self.spares > Some(nodes.unwrap_or(MAX_NODES) - copies) {
            format!("spares count among the nodes, and {copies} others must be left for a chain")
        } else if !machines.iter().flatten().all(|count| (1..=MAX_MACHINES).contains(count)) {
            format!("there must be from 1 to {MAX_MACHINES} client machines, views or gateways")
        } else if survive.is_some() && copies == 1 {
            "one copy survives no failure; ask for more copies".into()
        } else if survive == Some(Failure::Rack)
            && (profile.storage.racks == 1 || profile.one_machine)
        {
            format!("{} has one rack, so nothing survives its loss; raise `racks`", profile.name)
        } else if mix.transactions > 0.0 && profile.cpu.transactions.is_none() {
            no_costs("transactions")
        } else if mix.has_zookeeper() && profile.cpu.gateway.is_none() {
            no_costs("gateway")
        } else {
            return Ok(());
        };
        Err(Error::Settings(problem))
    }
}
