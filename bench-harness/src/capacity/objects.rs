//! What transactions and ZooKeeper's calls take of their hosts, and what they put in the log.
//!
//! Every host of an object plays all its writes, on one thread. So more hosts share the making of
//! writes and the reads, and only more objects share the playback.

use super::cluster::LoadedCluster;
use super::demand::Resource;
use super::runs::{message, on_a_link};
use crate::profile::HostCosts;

/// A commit has three values, and beside them six keys of 16 bytes, the written ones twice.
const VALUES_IN_A_COMMIT: f64 = 3.0;
const COMMIT_OVERHEAD: f64 = 200.0;
/// In a checkpoint, a key and its version.
const KEY_OVERHEAD: f64 = 40.0;
/// A znode's path, in a write; that and its Stat, in a reply or a checkpoint; and all of it in memory.
const ZNODE_WRITE_OVERHEAD: f64 = 40.0;
const ZNODE_OVERHEAD: f64 = 80.0;
const ZNODE_MEMORY_OVERHEAD: f64 = 170.0;
/// A checkpoint is written once the updates since the last reach this, and half its size.
const CHECKPOINT_AFTER: f64 = (1 << 20) as f64;
const MOST_CHECKPOINT_SHARE: f64 = 2.0;
/// The log has the last checkpoint, the next, and room for another.
const CHECKPOINTS_KEPT: f64 = 3.0;
const HISTORY: f64 = (8 << 20) as f64;

/// Objects of one kind, which share a load evenly.
#[derive(Clone, Copy)]
pub(super) struct HostedLoad {
    /// Its hosts' threads, and their links.
    resources: [Resource; 2],
    costs: HostCosts,
    objects: f64,
    /// Of each object.
    hosts: f64,
    /// A second, over them all.
    writes: f64,
    reads: f64,
    value: f64,
    /// The bytes of a write in the log, and of one object's checkpoint.
    record: f64,
    checkpoint: f64,
    /// The bytes on a link of a call from another machine, or of its reply.
    call: f64,
}

impl LoadedCluster<'_> {
    pub(super) fn hosted(&self) -> impl Iterator<Item = HostedLoad> + use<> {
        let (wanted, mix, cpu) = (self.wanted, self.mix, &self.profile.cpu);
        let (value, maps) = (wanted.value_size as f64, self.machines.maps as f64);
        let transactions =
            cpu.transactions.filter(|_| mix.transactions > 0.0).map(|costs| HostedLoad {
                resources: [Resource::ViewCpu, Resource::ViewLink],
                costs,
                objects: maps,
                hosts: self.views() as f64,
                writes: mix.transactions,
                reads: 0.0,
                value,
                record: VALUES_IN_A_COMMIT * value + COMMIT_OVERHEAD,
                checkpoint: wanted.keys / maps * (value + KEY_OVERHEAD),
                call: 0.0,
            });
        let zookeeper = cpu.gateway.filter(|_| mix.has_zookeeper()).map(|costs| HostedLoad {
            resources: [Resource::GatewayCpu, Resource::GatewayLink],
            costs,
            objects: 1.0,
            hosts: self.gateways().max(1) as f64,
            writes: mix.zk_writes,
            reads: mix.zk_reads,
            value,
            record: value + ZNODE_WRITE_OVERHEAD,
            checkpoint: wanted.znodes * (value + ZNODE_OVERHEAD),
            call: message(value + ZNODE_OVERHEAD),
        });
        transactions.into_iter().chain(zookeeper)
    }

    /// What a gateway holds, if there are any.
    pub(super) fn gateway_memory(&self) -> Option<f64> {
        let each = self.wanted.value_size as f64 + ZNODE_MEMORY_OVERHEAD;
        self.mix.has_zookeeper().then_some(self.wanted.znodes * each)
    }
}

impl HostedLoad {
    /// Bytes a second, of records and checkpoints.
    pub(super) fn appended(&self) -> f64 {
        let checkpoints = (self.checkpoint / CHECKPOINT_AFTER).min(MOST_CHECKPOINT_SHARE);
        self.writes * self.record * (1.0 + checkpoints)
    }

    /// Bytes a second that hosts fetch: each other's records, and their own checkpoints to check.
    pub(super) fn fetched(&self) -> f64 {
        self.appended() + self.writes * self.record * (self.hosts - 2.0)
    }

    /// The bytes of the log that they hold.
    pub(super) fn held(&self) -> f64 {
        self.objects * (CHECKPOINTS_KEPT * self.checkpoint + HISTORY)
    }

    /// The cores that all the hosts keep busy.
    pub(super) fn cores(&self) -> f64 {
        let HostCosts { write, playback, read } = self.costs;
        let played = (self.hosts - 1.0) * playback.of(self.value);
        self.writes * (write.of(self.value) + played) + self.reads * read.of(self.value)
    }

    pub(super) fn cpu_use(&self) -> (Resource, f64) {
        (self.resources[0], self.cores() / (self.objects * self.hosts))
    }

    /// Of the busier direction.
    pub(super) fn link_use(&self, copies: f64, link: f64) -> (Resource, f64) {
        let sent = on_a_link(self.appended() * copies) + self.reads * self.call;
        let received = on_a_link(self.fetched()) + self.writes * self.call;
        (self.resources[1], sent.max(received) / (self.objects * self.hosts) / link)
    }
}
