//! What a run exercised. A check proves nothing about what never happened.

use strum::VariantArray;

/// How a call writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
pub enum WriteKind {
    /// A plain update of a hosted object.
    Update,
    /// One of an object that its caller does not host.
    RemoteUpdate,
    /// An update of an ordered writer.
    OrderedUpdate,
    /// A transaction on one object.
    Commit,
    /// A transaction that touches several.
    WideCommit,
}

/// Something that a run can exercise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Milestone {
    /// A read returned.
    Read,
    /// A read returned from an object that its caller did not host.
    RemoteRead,
    /// A write was done.
    Done(WriteKind),
    /// A transaction was aborted.
    Conflict,
    /// A call ended with its outcome unknown.
    Unknown,
    /// Such a write was settled as applied.
    SettledApplied(WriteKind),
    /// Such a write was settled as not applied.
    SettledUnapplied(WriteKind),
    /// One could not be settled, since its history was gone.
    SettleForgotten,
    /// A snapshot of several objects was read.
    WideSnapshot,
    /// `transact` retried a body that only read hosted objects, until it ended.
    ReaderRetried,
    /// It retried another body until it ended.
    WriterRetried,
    /// The commits of an entry were applied in another order than they were made in.
    Sorted,
    /// A feed gave a commit.
    FeedCommit,
    /// A feed went on from the end of an entry, where another runtime had stopped.
    FeedResumed,
    /// One went on from within an entry.
    FeedResumedInEntry,
    /// A feed ended, since its history was gone.
    FeedForgotten,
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
    pub fn wanted() -> impl Iterator<Item = Self> {
        use Milestone::*;
        let each_write = |&kind| [Done(kind), SettledApplied(kind), SettledUnapplied(kind)];
        WriteKind::VARIANTS.iter().flat_map(each_write).chain([
            Read,
            RemoteRead,
            Conflict,
            Unknown,
            SettleForgotten,
            WideSnapshot,
            ReaderRetried,
            WriterRetried,
            Sorted,
            FeedCommit,
            FeedResumed,
            FeedResumedInEntry,
            FeedForgotten,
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
        ])
    }
}
