//! What servers and controllers say about themselves.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Address, Epoch, Offset, ProcessId, UnitId};

/// A server's state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// This run of the server.
    pub process: ProcessId,
    /// Its process id on its machine.
    pub pid: u32,
    /// Its release.
    pub version: String,
    /// The newest [format](crate::Layout::format) that it knows.
    pub newest_format: u16,
    /// Present on a sequencer.
    pub sequencer: Option<SequencerStatus>,
    /// On a node, the drives that it could open.
    pub units: Vec<UnitStatus>,
}

/// A sequencer's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SequencerStatus {
    /// The latest epoch that was announced to it.
    pub epoch: Epoch,
    /// Whether it is granting that epoch's offsets.
    pub active: bool,
    /// Whether it has refused a stream for want of room, which a new epoch cures.
    pub exhausted: bool,
}

/// What a unit may have lost. Later variants are worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Doubt {
    /// Nothing.
    None,
    /// Offsets below this one, which is the base of the first epoch after its crash.
    Below(Offset),
    /// Any offset: it crashed, and no epoch has started since.
    Everywhere,
}

/// A unit's state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnitStatus {
    /// The identity on the drive.
    pub id: UnitId,
    /// The drive's path on its node.
    pub path: String,
    /// The [origin](crate::Layout::origin) of its layout, if it has one.
    pub origin: Option<UnitId>,
    /// The epoch of its layout; zero if it has none.
    pub epoch: Epoch,
    /// It refuses this epoch and all before it.
    pub sealed: Epoch,
    /// What a crash may have cost it.
    pub doubt: Doubt,
    /// Whether it knows that it lost entries, and does not know which.
    pub damaged: bool,
    /// Whether a write or a flush has failed.
    pub failed: bool,
    /// The age of the oldest I/O that the drive has not finished.
    pub stalled: Duration,
    /// Whether it has only its reserve left.
    pub full: bool,
    /// The room for appends.
    pub free_bytes: u64,
    /// The trim mark of the whole log.
    pub trimmed: Offset,
    /// One past the highest offset written, filled or trimmed.
    pub tail: Offset,
    /// Bytes written to the drive since the node started, of every kind.
    pub written_bytes: u64,
    /// The part of those that compaction wrote.
    pub moved_bytes: u64,
    /// Entries read from the drive since the node started.
    pub reads: u64,
    /// The room for appends on the empty drive.
    pub capacity_bytes: u64,
    /// Damaged entries and indexes met since the node started.
    pub corruptions: u64,
}

/// One controller's view of the servers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// The sequencer that the controller runs beside.
    pub controller: Address,
    /// The servers that it suspects.
    pub suspects: Vec<Address>,
    /// Whether it reaches the layout store and every node that a reconfiguration would need.
    pub able: bool,
}
