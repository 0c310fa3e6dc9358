//! What servers and controllers say about themselves.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::wire::{Address, Epoch, Offset, PartLimits, ProcessId, ScrubState, Space, UnitId};

/// A server's state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// This run of the server.
    pub process: ProcessId,
    /// Its process id on its machine.
    pub pid: u32,
    /// Its release.
    pub version: String,
    /// Present on a sequencer.
    pub sequencer: Option<SequencerStatus>,
    /// On a node, the drives that it could open.
    pub units: Vec<UnitStatus>,
}

impl Status {
    /// The unit with this identity, if the server has it.
    pub fn unit(&self, id: UnitId) -> Option<&UnitStatus> {
        self.units.iter().find(|unit| unit.id == id)
    }
}

/// A sequencer's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SequencerStatus {
    /// The [origin](crate::wire::Layout::origin) of the first layout that was announced to it. It takes
    /// no other's.
    pub origin: Option<UnitId>,
    /// The latest epoch that was announced to it.
    pub epoch: Epoch,
    /// Whether it is granting that epoch's offsets.
    pub active: bool,
    /// Whether it has refused a stream for want of room, which a new epoch cures.
    pub exhausted: bool,
    /// The log's space, as it has been told.
    pub space: Space,
}

/// What a unit may have lost. Later variants are worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Doubt {
    /// Nothing.
    None,
    /// Offsets below this one, which is the base of the first epoch since it started.
    Below(Offset),
    /// Any offset: it has restarted, and no epoch has begun since.
    Everywhere,
}

/// A unit's state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnitStatus {
    /// The identity on the drive.
    pub id: UnitId,
    /// The drive's path on its node.
    pub path: String,
    /// The [origin](crate::wire::Layout::origin) of its layout, if it has one.
    pub origin: Option<UnitId>,
    /// The epoch of its layout; zero if it has none.
    pub epoch: Epoch,
    /// It refuses this epoch and all before it.
    pub sealed: Epoch,
    /// The last epoch whose seal it has answered since it started.
    pub answered_seal: Epoch,
    /// What a crash, or the return of an older copy of its drive, may have cost it.
    pub doubt: Doubt,
    /// Whether it knows that it lost entries, and does not know which.
    pub damaged: bool,
    /// Whether an audit since it started has found damage that it cannot repair.
    pub unrepairable: bool,
    /// Whether a write or a flush has failed.
    pub failed: bool,
    /// The age of the oldest I/O that the drive has not finished.
    pub stalled: Duration,
    /// Whether it has only its reserve left.
    pub full: bool,
    /// The room for appends.
    pub free_bytes: u64,
    /// What it takes until it is full, which is when one shard is: the room of its fullest shard,
    /// times the number of shards.
    pub usable_bytes: u64,
    /// The trim mark of the whole log.
    pub trimmed: Offset,
    /// One past the highest offset durably written, filled or trimmed.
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
    /// What it takes in one write.
    pub parts: PartLimits,
    /// The streams that its fullest shard knows of, with those that are trimmed away and that it
    /// will forget when it needs the room.
    pub streams: u32,
    /// With this many, a shard that heads a chain refuses new streams.
    pub stream_limit: u32,
    /// What it keeps for the scrub.
    pub scrub: ScrubState,
}

/// One controller's view of the servers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// The sequencer that the controller runs beside.
    pub controller: Address,
    /// The [origin](crate::wire::Layout::origin) of its layout, once it has one.
    pub origin: Option<UnitId>,
    /// The servers that it suspects.
    pub suspects: Vec<Address>,
    /// The units that have come back with less than it saw them hold.
    pub outdated: Vec<UnitId>,
    /// How it last found the layout store.
    pub store: StoreHealth,
    /// Whether it reaches the layout store and every node that a reconfiguration would need.
    pub able: bool,
}

impl Report {
    /// That of a controller which knows nothing yet, and so cannot act.
    pub fn new(controller: Address) -> Self {
        let (origin, suspects, outdated, store, able) = Default::default();
        Self { controller, origin, suspects, outdated, store, able }
    }

    /// The bytes that it takes in a message.
    pub fn encoded_len(&self) -> usize {
        postcard::experimental::serialized_size(self).unwrap_or(usize::MAX)
    }
}

/// How a controller last found the layout store.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoreHealth {
    /// Why it could not take a layout now.
    pub fault: Option<StoreFault>,
    /// Whose certificate is the first to end among those that calls to it depend on, and when, in
    /// seconds since 1970.
    pub certificate: Option<(String, u64)>,
}

/// Why the layout store could not take a layout.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum StoreFault {
    /// It has the layouts of another cluster of this name, so one of the two is an earlier one.
    #[error(
        "the layout store holds another cluster of this name; if the cluster was made anew, \
         restart the sequencer, and if not, check [layouts] in its cluster file"
    )]
    OtherCluster,
    /// Anything else.
    #[error("{0}")]
    Unusable(String),
}
