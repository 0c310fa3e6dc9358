//! Requests and their replies.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::wire::limits::MAX_WAIT;
use crate::wire::{
    Audit, Backpointers, Entry, Epoch, EpochId, Layout, Offset, Piece, Report, ScrubNote, Stamp,
    Status, StreamId, Streams, UnitId,
};

/// How long a request may wait at the server for news. The server may answer sooner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    millis: u32,
}

impl Wait {
    /// Answer at once.
    pub const NONE: Self = Self { millis: 0 };

    /// The wait, cut to [`MAX_WAIT`].
    pub fn duration(self) -> Duration {
        Duration::from_millis(self.millis.into()).min(MAX_WAIT)
    }
}

impl From<Duration> for Wait {
    fn from(wait: Duration) -> Self {
        Self { millis: wait.min(MAX_WAIT).as_micros().div_ceil(1000) as u32 }
    }
}

/// A call to a server. Any of them can be answered by [`Reply::Refused`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// To any server: its layout, if that is later than `after`. Gives [`Reply::Layout`].
    Layout {
        /// The epoch that the caller has; zero for none.
        after: Epoch,
        /// How long to wait for a later one.
        wait: Wait,
    },
    /// To any server. Gives [`Reply::Status`].
    Status,
    /// From a controller to any server: leaves a report for the other controllers, and gives
    /// theirs in [`Reply::Reports`].
    Gossip(Report),
    /// From a controller to a sequencer: the current layout. The sequencer starts the epoch if
    /// the layout names its process, and stops any earlier one. Gives [`Reply::Done`].
    Announce(Arc<Layout>),
    /// To the sequencer: takes `count` consecutive offsets, each on all of `streams`. Gives
    /// [`Reply::Granted`].
    Tokens {
        /// The caller's epoch.
        epoch: EpochId,
        /// From 1 to [`MAX_TOKENS`](crate::wire::limits::MAX_TOKENS).
        count: u32,
        /// Without repeats, in rising order.
        streams: Streams,
    },
    /// To the sequencer: the next offset, and a stream's last ones. Gives [`Reply::Tail`].
    Tail {
        /// The caller's epoch.
        epoch: EpochId,
        /// The stream, or none for the whole log.
        stream: Option<StreamId>,
        /// The news to wait for: that this epoch granted the stream an offset at or above this
        /// one, or for the whole log that the tail is above it.
        from: Offset,
        /// How long to wait for that.
        wait: Wait,
    },
    /// To a node, for one of its units.
    Unit {
        /// The unit.
        unit: UnitId,
        /// The caller's epoch. Except to seal or install, it must be the one that the unit serves.
        epoch: Epoch,
        /// What to do.
        op: UnitOp,
    },
    /// To a node: serves the formatted drive at this path too. Gives [`Reply::Done`].
    Attach(String),
    /// To a node: stops serving a unit that has left the layout, and closes its drive cleanly. Then
    /// gives [`Reply::Done`].
    Detach(UnitId),
    /// To the sequencer, from a reader that may not write: asks a controller to settle an offset.
    /// Gives [`Reply::Done`], which promises nothing.
    Plead(Offset),
    /// From a controller to the sequencer: takes the offsets that readers wait for, and waits this
    /// long for the first. Gives [`Reply::Pleas`].
    Pleas(Wait),
    /// To a sequencer: asks runtimes to forget no history for at least this long. With no wait, it
    /// only asks whether somebody has. Gives [`Reply::Hold`].
    Hold(Wait),
    /// To any server: what controllers have left with it. Gives [`Reply::Reports`].
    Reports,
    /// To any server: how long it has had the layout of this epoch, which must be its latest, on
    /// its monotonic clock. Gives [`Reply::EpochAge`].
    EpochAge(Epoch),
}

/// What a unit can be asked. Each change is durable before it is answered.
///
/// A unit that has just started may be an older copy of its drive, and lack a seal. So until it is
/// sealed again and has the next layout, it gives out what it holds, and refuses to change or to
/// confirm with [`Refusal::InDoubt`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum UnitOp {
    /// Writes once. Gives [`Reply::Held`] with the stamp of whichever entry has the offset
    /// afterwards, or [`Reply::Trimmed`].
    Write {
        /// Where.
        offset: Offset,
        /// The writer's standing.
        mode: WriteMode,
        /// What.
        entry: Entry,
    },
    /// Gives [`Reply::Entry`], [`Reply::Unwritten`] or [`Reply::Trimmed`].
    Read {
        /// Where.
        offset: Offset,
        /// How long to wait while it is unwritten.
        wait: Wait,
    },
    /// Reads and checks an entry without sending it: [`Reply::Intact`] stands for the entry.
    Verify(Offset),
    /// Gives [`Reply::Done`] if the epoch stands.
    Confirm,
    /// The first page of the entries held in a range. Gives [`Reply::Listing`].
    List {
        /// Where to look.
        range: Range<Offset>,
        /// Only the entries on this stream.
        stream: Option<StreamId>,
    },
    /// The first page of the unit's own offsets in a range that it has never been given. Gives
    /// [`Reply::Gaps`].
    Gaps(Range<Offset>),
    /// Raises a trim mark. Gives [`Reply::Done`].
    Trim {
        /// The stream, or none for the whole log.
        stream: Option<StreamId>,
        /// The first offset to keep.
        below: Offset,
    },
    /// The first page of the trim marks of streams after this one. Gives [`Reply::Marks`].
    Marks(Option<StreamId>),
    /// Refuses the request's epoch and all before it. Gives [`Reply::Sealed`].
    Seal,
    /// Serves this layout from now on, unless it is sealed or old, or counts on a seal that the
    /// unit gave before it last started. Gives [`Reply::Done`].
    Install(Arc<Layout>),
    /// Ends the unit's doubt: it has been given what its chains hold. Gives [`Reply::Done`].
    Vouch {
        /// Whether a unit without damage was asked about every gap. If not, what the unit knows
        /// that it lost stays corrupt.
        complete: bool,
    },
    /// Makes these ranges unwritten again, on an evicted unit, on one that has no chain there,
    /// or during a restore. Gives [`Reply::Done`].
    Discard(Vec<Range<Offset>>),
    /// Counts whatever the unit lacks in this range as trimmed, as its source does. Gives
    /// [`Reply::Done`].
    Cover(Range<Offset>),
    /// Checks a piece of the drive, and begins to repair it if it is damaged. Gives
    /// [`Reply::Audit`].
    Audit(Piece),
    /// Keeps a note for the scrub. Gives [`Reply::Done`].
    Note(ScrubNote),
}

/// On whose word an entry is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WriteMode {
    /// At the head, which settles races: junk, or data with a token of the current epoch.
    Propose,
    /// Further down, by its writer: the entry that the head holds.
    Relay,
    /// Further down, by a fill: the entry that the head holds. It may use a full unit's reserve.
    Complete,
    /// A good copy from another unit, to store unless the offset holds an intact entry.
    Repair,
}

/// The answer to a [`Request`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    /// It is done.
    Done,
    /// It is not done, and will not be. A request that is safe to repeat and goes to every shard
    /// of a unit, such as a trim, may be done on some.
    Refused(Refusal),
    /// The server's layout, or none if it has none later than the caller's.
    Layout(Option<Arc<Layout>>),
    /// The server's state.
    Status(Box<Status>),
    /// The latest report of each other controller, with its age.
    Reports(Vec<(Report, Duration)>),
    /// Tokens.
    Granted {
        /// The first of the offsets.
        first: Offset,
        /// For each stream of the request, its last offsets before `first`.
        backpointers: Vec<Backpointers>,
    },
    /// The sequencer's state at one instant.
    Tail {
        /// The next offset to be granted.
        tail: Offset,
        /// The last offsets of the stream, if one was named. All are below `tail`.
        backpointers: Backpointers,
    },
    /// The offset durably holds the entry with this stamp.
    Held(Stamp),
    /// The entry.
    Entry(Entry),
    /// The offset holds nothing yet.
    Unwritten,
    /// The offset will never hold anything again.
    Trimmed,
    /// A page of entries.
    Listing(Listing),
    /// A page of gaps.
    Gaps(Gaps),
    /// A page of trim marks.
    Marks(Marks),
    /// The epoch is sealed, and no write of it is in flight.
    Sealed {
        /// One past the highest offset written, filled or trimmed.
        tail: Offset,
    },
    /// Offsets to settle, in rising order.
    Pleas(Vec<Offset>),
    /// Whether history is held.
    Hold(bool),
    /// The stamp and the checksum of an entry that was read and found intact.
    Intact(Stamp, u32),
    /// What an audit found.
    Audit(Audit),
    /// How long the server has had the epoch's layout.
    EpochAge(Duration),
}

/// A page of the entries that a unit holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    /// In rising order.
    pub entries: Vec<(Offset, Stamp)>,
    /// The page is complete below this offset.
    pub end: Offset,
    /// The trim mark of the log or of the stream, whichever is higher.
    pub trimmed: Offset,
}

/// A page of the offsets that a unit lacks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gaps {
    /// In rising order.
    pub offsets: Vec<Offset>,
    /// The page is complete below this offset.
    pub end: Offset,
}

/// A page of a unit's trim marks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    /// The mark of the whole log.
    pub log: Offset,
    /// In rising order of stream. A page that is not full is the last.
    pub streams: Vec<(StreamId, Offset)>,
}

/// Why a server did not do what it was asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    /// The epoch is sealed, or has not started at this server.
    #[error("it is not serving this epoch")]
    WrongEpoch,
    /// No drive of the node has that identity.
    #[error("the node does not have the unit")]
    UnknownUnit,
    /// The drive failed. A write that gets this may or may not be on it.
    #[error("the drive is out of service")]
    OutOfService,
    /// The drive has no room, or the sequencer has no room for another stream in this epoch.
    #[error("it is full")]
    Full,
    /// The unit may have lost something in a crash, or be an older copy of its drive.
    #[error("the unit is in doubt until it is compared with its chain")]
    InDoubt,
    /// The unit's copy is damaged.
    #[error("the unit's copy is corrupt")]
    Corrupt,
    /// The unit keeps as many streams as it can.
    #[error("the unit has reached its limit on streams")]
    StreamLimit,
    /// The request breaks the protocol.
    #[error("invalid request: {0}")]
    Invalid(String),
    /// The connection lacks the rights that the request [needs](Request::needs).
    #[error("this certificate's role does not allow the call")]
    Forbidden,
    /// The caller's layout and the server's have different [origins](Layout::origin).
    #[error("it serves another cluster of this name")]
    OtherCluster,
}

impl Reply {
    /// The reply to a request that breaks the protocol.
    pub fn invalid(why: impl ToString) -> Self {
        Self::Refused(Refusal::Invalid(why.to_string()))
    }
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl Request {
    /// The epoch that the request is bound to.
    pub fn epoch(&self) -> Option<Epoch> {
        match self {
            Self::Tokens { epoch, .. } | Self::Tail { epoch, .. } => Some(epoch.epoch),
            Self::Unit { epoch, .. } => Some(*epoch),
            _ => None,
        }
    }

    /// The wait of a request that can wait.
    pub fn wait_mut(&mut self) -> Option<&mut Wait> {
        match self {
            Self::Layout { wait, .. }
            | Self::Tail { wait, .. }
            | Self::Pleas(wait)
            | Self::Unit { op: UnitOp::Read { wait, .. }, .. } => Some(wait),
            _ => None,
        }
    }

    /// Whether only a [`Role::Control`](crate::wire::handshake::Role::Control) connection may send it.
    pub fn is_control(&self) -> bool {
        use UnitOp::{Cover, Discard, Install, Seal, Vouch};
        matches!(
            self,
            Self::Gossip(_)
                | Self::Announce(_)
                | Self::Pleas(_)
                | Self::Attach(_)
                | Self::Detach(_)
                | Self::Unit { op: Seal | Install(_) | Vouch { .. } | Discard(_) | Cover(_), .. }
        )
    }
}
