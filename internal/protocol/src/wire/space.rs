//! How the log's last room is shared, so that letting go of data always brings writes back.
//!
//! Deletes, acknowledgements and checkpoints are appends too. So each append has a [`Class`], and
//! the sequencer grants each class up to its own line:
//!
//! ```text
//! |------------- used -------------|---- adds ----|-- frees --|-- the largest checkpoint --|
//!                                            first line   second line
//! ```

use serde::{Deserialize, Serialize};

use crate::wire::Wait;

/// What an append does to the space that the log needs. Later ones may use more of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Class {
    /// It may add data. It is refused once the log is full.
    #[default]
    Adds,
    /// It lets go of data, or replaces a little with as much, as a lease's renewal does. It may use
    /// the reserve of a full log.
    Frees,
    /// It is part of a checkpoint, or of the deletion of an object, after which a trim makes room.
    Checkpoint,
}

/// What a run will store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    /// That of all its entries.
    pub class: Class,
    /// About what it takes on each drive.
    pub bytes: u32,
}

/// How full the log is. Later ones are worse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fullness {
    /// There is room to spare.
    #[default]
    Ample,
    /// It is nearly full, so objects and drives give back what they can.
    Short,
    /// Appends that add are refused.
    Full,
    /// Renewals have spent over half the reserve too. No backup holds history any longer, and no object with leases
    /// keeps any.
    Critical,
}

/// The bytes that one sequencer process has granted since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Granted {
    /// For everything.
    pub all: u64,
    /// The part of that for objects' records.
    pub records: u64,
    /// And for their checkpoints.
    pub checkpoints: u64,
}

/// The log's space, in bytes of one copy, as a sequencer sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Space {
    /// How full the log is.
    pub fullness: Fullness,
    /// What its drives hold when empty. It is zero until the controller has counted them.
    pub capacity: u64,
    /// What they have left.
    pub free: u64,
    /// The part of that which is kept for deletes, renewals and the largest object's checkpoint.
    pub reserved: u64,
    /// Whether a backup has asked that no history be dropped.
    pub is_held: bool,
    /// What the sequencer has granted.
    pub granted: Granted,
}

impl Space {
    /// What appends can still add.
    pub fn available(&self) -> u64 {
        self.free.saturating_sub(self.reserved)
    }
}

/// A controller's count of the room on the drives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Room {
    /// See [`Space::capacity`].
    pub capacity: u64,
    /// See [`Space::free`].
    pub free: u64,
    /// What the sequencer had granted before the drives were asked.
    pub after: Granted,
}

/// A keeper's count of what is stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Need {
    /// The most that any one object's next checkpoint can take: its last, and its records since.
    pub bytes: u64,
    /// What the sequencer had granted before that was measured.
    pub after: Granted,
    /// For people: the streams and objects that hold the most. At most [`Need::MAX_HOLDERS`] bytes.
    pub holders: String,
}

impl Need {
    /// See [`Need::holders`].
    pub const MAX_HOLDERS: usize = 1024;
}

/// What a sequencer, active or not, can be told or asked of space. None of it is stored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SpaceOp {
    /// Changes nothing.
    Ask,
    /// From its own controller.
    Room(Room),
    /// From the keeper.
    Need(Need),
    /// From a backup: asks runtimes to forget no history for at least this long.
    Hold(Wait),
    /// From a host: sets room aside for a checkpoint. It gets
    /// [`NoRoom`](super::Refusal::NoRoom) while others have the room.
    Reserve {
        /// A number that the host has drawn for this checkpoint.
        id: u64,
        /// The most that it can take.
        bytes: u64,
        /// For how long from now. A repeat replaces it.
        wait: Wait,
    },
}
