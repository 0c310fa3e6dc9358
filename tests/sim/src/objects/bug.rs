//! Deliberate bugs, made from outside: an object that lies, and callers that cut corners.

/// A way to break every client of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub enum Bug {
    /// Updates name no keys, so validation finds no conflict.
    WritesUndeclared,
    /// A read of a range or a length names only one key.
    RangesUndeclared,
    /// Every update names every key.
    WritesOverdeclared,
    /// A transaction's reads are made outside it.
    ReadsOutside,
    /// A read does not check the tail.
    StaleReads,
    /// An update is made twice.
    UpdatesRepeated,
    /// An unknown outcome is reported as not done.
    UnknownCalledNotDone,
    /// A checkpoint loses a row.
    CheckpointDropsRow,
    /// A view of the past is opened one offset early.
    PastTooEarly,
    /// A subscriber reads first, and subscribes afterwards.
    SubscribesLate,
    /// A snapshot is a plain transaction.
    SnapshotUnforked,
    /// Each read of a snapshot takes a new one.
    SnapshotsApart,
    /// A snapshot was taken before it was asked for.
    SnapshotStale,
    /// A transaction that only reads is retried with no snapshot.
    RetriesUnforked,
    /// Only the offset of a feed's position is stored.
    FeedResumesAtOffset,
    /// A feed whose history is gone goes on from the present.
    FeedSkipsForgotten,
    /// A feed gives each update of a transaction as a commit.
    FeedSplitsCommits,
    /// An unknown outcome is settled as not applied, with nothing asked.
    SettledUnasked,
    /// A commit is settled as applied if its entry is in the log.
    SettledByEntry,
    /// An ordered run is sent as plain updates.
    OrderUnasked,
    /// The whole log is trimmed, whatever the objects need.
    LogTrimmed,
    /// A call waits for what never comes.
    WaitsForEver,
}
