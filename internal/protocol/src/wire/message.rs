//! Requests and their replies.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::wire::{
    Audit, Clients, Entry, Epoch, EpochId, Gaps, Introduction, Layout, Listing, Load, Marks,
    Measured, Offset, Page, Refusal, Report, Scan, Sealed, Space, SpaceOp, Stamp, Status, StreamId,
    Timestamp, UnitAck, UnitAnswer, UnitId, UnitOp, UsagePage, Wait,
};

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
    /// To the sequencer: takes a run of `count` consecutive offsets. Gives [`Reply::Granted`].
    Tokens {
        /// The caller's epoch.
        epoch: EpochId,
        /// From 1 to [`MAX_TOKENS`](crate::wire::limits::MAX_TOKENS).
        count: u32,
        /// The streams of the run, without repeats and in rising order. Each has the place in the
        /// run of its last entry, counted from zero.
        streams: Vec<(StreamId, u32)>,
        /// What it will store.
        load: Load,
    },
    /// To the sequencer: the next offset, and a stream's last one. Gives [`Reply::Tail`].
    Tail {
        /// The caller's epoch.
        epoch: EpochId,
        /// The stream, or none for the whole log.
        stream: Option<StreamId>,
        /// What to wait for: that this epoch granted the stream an offset at or above this
        /// one, or for the whole log that the tail is above it.
        from: Offset,
        /// How long to wait for that.
        wait: Wait,
    },
    /// To a node, for one of its units. The [`unit`](mod@super::unit) module has the contract.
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
    /// To the sequencer, from a reader that may not write: asks a controller to settle offsets.
    /// Gives [`Reply::Done`], which promises nothing.
    RequestFill(Range<Offset>),
    /// From a controller to the sequencer: takes the offsets that readers wait for, and waits this
    /// long for the first. Gives [`Reply::FillRequests`].
    FillRequests(Wait),
    /// To a sequencer. Gives [`Reply::Space`].
    Space(SpaceOp),
    /// To any server: what controllers have left with it. Gives [`Reply::Reports`].
    Reports,
    /// To any server: how long it has had the layout of this epoch, which must be its latest, on
    /// its monotonic clock. Gives [`Reply::EpochAge`].
    EpochAge(Epoch),
    /// To any server. Gives [`Reply::Clients`].
    Clients,
    /// To any server, first on a connection: says whose it is. Gives [`Reply::Done`].
    Introduce(Introduction),
}

/// The answer to a [`Request`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    /// It is done.
    Done,
    /// It is not done, and will not be. A unit's [contract](mod@super::unit) has two exceptions.
    Refused(Refusal),
    /// The server's layout, or none if it has none later than the caller's.
    Layout(Option<Arc<Layout>>),
    /// The server's state.
    Status(Box<Status>),
    /// The latest report of each other controller, with its age.
    Reports(Vec<(Report, Duration)>),
    /// A run.
    Granted(Tokens),
    /// The sequencer's state at one instant.
    Tail {
        /// The next offset to be granted.
        tail: Offset,
        /// The last offset that this epoch granted the stream, if one was named.
        last: Option<Offset>,
    },
    /// The unit has sent a write to its drive, and will answer again. See [`Write::says_taken`].
    ///
    /// [`Write::says_taken`]: crate::wire::Write::says_taken
    Taken,
    /// See [`UnitAck::Held`].
    Held(Stamp),
    /// See [`UnitOp::Read`].
    Entry(Entry),
    /// See [`UnitAnswer::Unwritten`].
    Unwritten,
    /// See [`UnitAnswer::Trimmed`].
    Trimmed,
    /// See [`UnitOp::Scan`].
    Page(Box<Page>),
    /// A page of offsets.
    Listing(Listing),
    /// A page of gaps.
    Gaps(Gaps),
    /// A page of trim marks.
    Marks(Marks),
    /// See [`UnitAck::Sealed`].
    Sealed(Sealed),
    /// Offsets to settle, in rising order.
    FillRequests(Vec<Range<Offset>>),
    /// The log's space, and its [holders](super::Need::holders).
    Space(Box<(Space, String)>),
    /// See [`UnitAnswer::Intact`].
    Intact(Stamp, u32),
    /// What an audit found.
    Audit(Audit),
    /// The epoch stands.
    Confirmed,
    /// How long the server has had the epoch's layout.
    EpochAge(Duration),
    /// The server's connections.
    Clients(Clients),
    /// A page of streams, with their entries.
    Usage(UsagePage),
    /// See [`UnitAnswer::Counting`].
    Counting,
    /// A stream's entries in a range.
    Measured(Measured),
    /// See [`UnitAnswer::Names`].
    Names(Vec<(StreamId, String)>),
}

/// The consecutive offsets that one request was granted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    /// The first of them.
    pub first: Offset,
    /// The time of their entries.
    pub time: Timestamp,
    /// For each stream of the request, its *backpointer*: the last offset that this epoch granted
    /// it before the run.
    pub previous: Vec<Option<Offset>>,
}

impl Reply {
    /// The reply to a request that breaks the protocol.
    pub fn invalid(why: impl ToString) -> Self {
        Self::Refused(Refusal::invalid(why))
    }
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<UnitAck> for Reply {
    #[inline]
    fn from(ack: UnitAck) -> Self {
        match ack {
            UnitAck::Held(stamp) => Self::Held(stamp),
            UnitAck::Trimmed => Self::Trimmed,
            UnitAck::Sealed(sealed) => Self::Sealed(sealed),
            UnitAck::Done => Self::Done,
        }
    }
}

impl From<UnitAnswer> for Reply {
    #[inline]
    fn from(answer: UnitAnswer) -> Self {
        match answer {
            UnitAnswer::Refused(refusal) => Self::Refused(refusal),
            UnitAnswer::Unwritten => Self::Unwritten,
            UnitAnswer::Trimmed => Self::Trimmed,
            UnitAnswer::Intact(stamp, checksum) => Self::Intact(stamp, checksum),
            UnitAnswer::Confirmed => Self::Confirmed,
            UnitAnswer::Page(page) => Self::Page(page),
            UnitAnswer::Listing(page) => Self::Listing(page),
            UnitAnswer::Gaps(page) => Self::Gaps(page),
            UnitAnswer::Marks(page) => Self::Marks(page),
            UnitAnswer::Audit(audit) => Self::Audit(audit),
            UnitAnswer::Usage(page) => Self::Usage(page),
            UnitAnswer::Counting => Self::Counting,
            UnitAnswer::Measured(measured) => Self::Measured(measured),
            UnitAnswer::Names(names) => Self::Names(names),
        }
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
            | Self::FillRequests(wait)
            | Self::Unit {
                op: UnitOp::Read { wait, .. } | UnitOp::Scan(Scan { wait, .. }), ..
            } => Some(wait),
            _ => None,
        }
    }

    /// Whether only a [`ConnectionRole::Control`](crate::wire::handshake::Role::Control) connection may send
    /// it.
    pub fn is_control(&self) -> bool {
        use UnitOp::{Cover, Discard, EndDoubt, Install, MarksMissed, Seal};
        matches!(
            self,
            Self::Gossip(_)
                | Self::Announce(_)
                | Self::FillRequests(_)
                | Self::Space(SpaceOp::Room(_))
                | Self::Attach(_)
                | Self::Detach(_)
                | Self::Unit {
                    op: Seal
                        | Install(_)
                        | EndDoubt { .. }
                        | Discard(_)
                        | Cover(_)
                        | MarksMissed(_),
                    ..
                }
        )
    }
}
