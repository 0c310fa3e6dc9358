//! What a run exercised. A check proves nothing about what never happened.

/// Something that a run can exercise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Milestone {
    /// A read returned.
    Read,
    /// A read returned from an object that its caller did not host.
    RemoteRead,
    /// A plain update was done.
    Update,
    /// An update of an ordered writer was done.
    OrderedUpdate,
    /// A transaction that wrote was committed.
    Commit,
    /// Such a transaction had touched several objects.
    WideCommit,
    /// A transaction was aborted.
    Conflict,
    /// A call ended with its outcome unknown.
    Unknown,
    /// A call was dropped.
    DroppedCall,
    /// A client was killed, or lost power.
    Death,
    /// A client closed its runtime.
    Close,
    /// A view started from a checkpoint.
    Restore,
    /// A view of the past was read.
    Past,
    /// A view of the past was refused, since its history was gone.
    Forgotten,
    /// A subscription gave a change.
    Change,
    /// A trim overtook a view that had a subscriber.
    Overtaken,
    /// An object was deleted.
    Deletion,
    /// `porcupine-rs` found a serial order for a whole run.
    OrderFound,
    /// `porcupine-rs` ran out of steps, so a part of a run went unjudged.
    SearchAbandoned,
}

impl Milestone {
    /// Those that a run should reach.
    pub const WANTED: [Self; 18] = {
        use Milestone::*;
        [
            Read,
            RemoteRead,
            Update,
            OrderedUpdate,
            Commit,
            WideCommit,
            Conflict,
            Unknown,
            DroppedCall,
            Death,
            Close,
            Restore,
            Past,
            Forgotten,
            Change,
            Overtaken,
            Deletion,
            OrderFound,
        ]
    };
}
