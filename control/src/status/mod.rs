//! The state of a whole cluster, as its servers tell it. The layout store is not asked, so this
//! works while the store is down, and from a machine that cannot reach it.

mod assess;
mod store;
mod survey;
#[cfg(test)]
mod tests;
mod warnings;

use std::fmt;
use std::sync::Arc;

use milonga_protocol::transport::Dialer;
use milonga_protocol::wire::{Address, Epoch, Fullness, Layout, Offset, UnitId};
use serde::{Deserialize, Serialize};

pub use self::store::StoreVerdict;
pub use self::survey::StatusError;
use self::survey::Survey;

/// A cluster at about one instant. Its JSON is what `milonga status --json` prints.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterStatus {
    /// The epoch of the latest layout that any server has.
    pub epoch: Epoch,
    /// Why that epoch began.
    pub why: String,
    /// The generation of stored formats that is enabled.
    pub format: u16,
    /// The next offset, from the sequencer, or from the units if it is down.
    pub tail: Offset,
    /// Whether it is replicated and writable, every sequencer could carry out a failover, and the
    /// layout is not near its limit.
    pub healthy: bool,
    /// Whether every range has all its copies, each on a sound unit of its own node that serves this
    /// epoch, and no scrub has left an entry damaged.
    pub replicated: bool,
    /// Whether the sequencer is granting this epoch's offsets, appends are not halted, the log is
    /// not full, and new streams are taken.
    pub writable: bool,
    /// What an operator should know, a sentence each.
    pub warnings: Vec<String>,
    /// Every sequencer, then every node.
    pub members: Vec<MemberStatus>,
    /// The chains that hold the log, in the order of their offsets.
    pub extents: Vec<ExtentStatus>,
    /// The offset that the background scrub has reached.
    pub scrubbed: Offset,
    /// The log's space, once the active sequencer has been told it.
    pub space: Option<SpaceStatus>,
    /// The size of the layout.
    pub layout_bytes: u64,
    /// The most that it can be.
    pub layout_limit_bytes: u64,
    /// The bytes a second that an operator allows rebuilds, if there is a limit. Zero pauses them.
    pub rebuild_rate: Option<u64>,
    /// Whether a range lacks a copy that no drive has room for, beside what appends need.
    pub rebuild_lacks_room: bool,
}

/// The log's space, in bytes of one copy. Spares count if the log may grow onto them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpaceStatus {
    /// How full it is.
    pub fullness: Fullness,
    /// What its drives hold when empty.
    pub capacity_bytes: u64,
    /// What they have left.
    pub free_bytes: u64,
    /// The part of that which is kept for deletes, renewals and the largest object's checkpoint.
    pub reserved_bytes: u64,
    /// The rest, which appends can add.
    pub available_bytes: u64,
    /// Whether a backup has asked that no history be dropped.
    pub held: bool,
}

/// A range of offsets, which is dealt in stripes to chains.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExtentStatus {
    /// Its first offset.
    pub start: Offset,
    /// One past its last, unless new entries go to it.
    pub end: Option<Offset>,
    /// Its chains.
    pub chains: Vec<ChainStatus>,
}

/// The drives that hold copies of the same offsets, by their [ids](DriveStatus::id).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChainStatus {
    /// Those that serve, head first.
    pub drives: Vec<UnitId>,
    /// Those that are being given a copy.
    pub joining: Vec<UnitId>,
    /// The racks of those that serve, each once.
    pub racks: Vec<String>,
}

/// One server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberStatus {
    /// What kind of server it is.
    pub role: MemberRole,
    /// Where it listens.
    pub address: Address,
    /// A node's rack, if it has one.
    pub rack: Option<String>,
    /// Its process id on its machine, if it answered.
    pub pid: Option<u32>,
    /// Its release, if it answered.
    pub version: Option<String>,
    /// For a node, the first of rebuilding, active, spare and down that any of its drives is.
    pub state: State,
    /// A node's drives.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drives: Vec<DriveStatus>,
}

/// One drive. Its figures are zero if its node did not report it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DriveStatus {
    /// Its path on its node.
    pub path: String,
    /// The identity that it was formatted with.
    pub id: UnitId,
    /// What it does in the layout.
    pub state: State,
    /// The room for appends.
    pub free_bytes: u64,
    /// That room, when it is empty.
    pub capacity_bytes: u64,
    /// How full its fullest shard is. The drive is full when one is.
    pub fullest_shard_percent: u8,
    /// The room until then, if its shards fill evenly.
    pub usable_bytes: u64,
    /// The streams that its fullest shard knows of, some of which it may be able to forget.
    pub streams: u32,
    /// With this many, new streams are refused.
    pub stream_limit: u32,
    /// While it is rebuilding, how much of the offsets that it is to hold it has been through.
    pub rebuilt_percent: Option<u8>,
    /// Entries read from it since its node started.
    pub reads: u64,
    /// Whether it has only its reserve left.
    pub full: bool,
    /// Bytes written to it since its node started, of every kind.
    pub written_bytes: u64,
    /// The part of those that compaction wrote.
    pub moved_bytes: u64,
    /// Damaged entries and indexes met since its node started.
    pub corruptions: u64,
}

/// A kind of server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MemberRole {
    /// It stores entries.
    Node,
    /// It grants offsets, or stands by to.
    Sequencer,
    /// It serves ZooKeeper's clients. Gateways are listed in the log, and no layout names them.
    Zk,
}

/// What a server or a drive is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// It grants this epoch's offsets, or serves a chain or ZooKeeper's clients.
    Active,
    /// A sequencer that is ready to take over.
    Standby,
    /// It is in no chain, and is ready to join one.
    Spare,
    /// It is being given a copy.
    Rebuilding,
    /// It is silent, has failed, or was evicted and has not rejoined.
    Down,
}

impl ClusterStatus {
    /// Asks the seeds, and every server that their layouts name. It changes nothing, and however
    /// many servers are silent, they delay it by about a second and a half in all.
    pub async fn gather(dialer: &Dialer, seeds: &[Address]) -> Result<Self, StatusError> {
        Ok(Survey::take(dialer, seeds).await?.assess())
    }
}

/// The latest layout that the seeds, or the servers that they name, have.
pub(crate) async fn latest_layout(
    dialer: &Dialer,
    seeds: &[Address],
) -> Result<Arc<Layout>, StatusError> {
    Ok(Survey::take(dialer, seeds).await?.layout)
}

impl fmt::Display for MemberRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
