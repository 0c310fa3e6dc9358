//! How calls fail.

use milonga_protocol::wire::limits::{MAX_PAYLOAD, MAX_STREAMS};
use milonga_protocol::wire::{Halt, Offset, StreamId};

use crate::AppendId;

/// Why a call failed. Every error but [`Error::OutcomeUnknown`] means that it was not done.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The list of servers is not `HOST:PORT,…`.
    #[error("{0}")]
    InvalidAddress(String),
    /// The payload has this many bytes, which is over [`MAX_PAYLOAD`].
    #[error("an entry of {0} bytes is over the limit of {MAX_PAYLOAD}; split it")]
    TooLarge(usize),
    /// The entry names this many streams, which is over [`MAX_STREAMS`].
    #[error("an entry can be on {MAX_STREAMS} streams, and this one names {0}")]
    TooManyStreams(usize),
    /// A fill or a trim named an offset that has not been granted.
    #[error("offset {offset} has not been reached: the log's next offset is {tail}")]
    #[non_exhaustive]
    BeyondTail {
        /// The offset.
        offset: Offset,
        /// The next offset to be granted.
        tail: Offset,
    },
    /// A trim has overtaken a reader.
    #[error("the entries below offset {below} have been trimmed; read from there")]
    #[non_exhaustive]
    Trimmed {
        /// The first offset that was kept.
        below: Offset,
    },
    /// Objects may need what a trim of the log would drop.
    #[error(
        "a trim to {below} may destroy objects, and only {safe} is known to be safe; use \
         `Runtime::trim`, which finds out what they need, or `trim_destroying_objects`"
    )]
    #[non_exhaustive]
    ObjectsInTheWay {
        /// The offset that the trim named.
        below: Offset,
        /// The highest offset that [`Client::trim`](crate::Client::trim) takes.
        safe: Offset,
    },
    /// A trim named one of the streams that objects are kept on.
    #[error("the stream {0} belongs to objects, which trim it themselves; delete the object")]
    StreamOfObjects(StreamId),
    /// A conditional append found that its stream's last entry is not the one expected.
    #[error("{}", match last {
        Some(last) => format!("the stream's last entry is at offset {last}"),
        None => "the stream has no entries".into(),
    })]
    #[non_exhaustive]
    ConditionFailed {
        /// The offset of its last entry, a moment later.
        last: Option<Offset>,
    },
    /// An earlier entry of the same [`Producer`](crate::Producer) has failed.
    #[error("it was not appended, because an earlier entry failed")]
    Abandoned,
    /// An append or a reader named [`StreamId::NONE`].
    #[error("no entry is on `StreamId::NONE`; append with no streams, and read the whole log")]
    NoStream,
    /// The log has no room for it.
    #[error(
        "the log is full; see what holds it with `milonga log streams` and `milonga object list`, \
         then trim streams or set their retention, delete objects or keys, or add drives"
    )]
    Full,
    /// A drive keeps as many live streams as it can, and the call names a new one.
    #[error(
        "a drive has reached its limit on streams; see them with `milonga log streams` and \
         `milonga object list`, then trim some to their end or set their retention, or replace \
         the smallest drives"
    )]
    StreamLimit,
    /// No chain of full strength can be formed. Reads go on.
    #[error("{}", Halt::TooFewUnits)]
    TooFewUnits,
    /// Every copy of something that the call needed is damaged.
    #[error("no intact copy is left: {0}")]
    Corrupt(String),
    /// The servers are of another cluster, or speak another protocol.
    #[error("{0}")]
    Incompatible(String),
    /// The credentials cannot be read, or one end refused the other's certificate.
    #[error("{0}")]
    Tls(String),
    /// The client's certificate does not allow the call, or the client is read-only.
    #[error("permission denied: {0}")]
    Denied(String),
    /// A backup is being loaded into the cluster, which serves nothing until that ends.
    #[error("{}", Halt::Restoring(0))]
    Restoring,
    /// The cluster did not answer in time.
    #[error("the cluster is unavailable: {0}")]
    Unavailable(String),
    /// The call may have been done, or may yet be.
    #[error("the outcome at offset {offset} is unknown: {cause}")]
    #[non_exhaustive]
    OutcomeUnknown {
        /// The only offset that an append can have. For a fill or a trim, which are safe to repeat,
        /// the offset that it named.
        offset: Offset,
        /// What kept the call from finishing.
        cause: String,
        /// For an append, what [`Client::settle`](crate::Client::settle) takes.
        id: Option<AppendId>,
    },
}

impl Error {
    pub(crate) fn halted(halt: Halt) -> Self {
        match halt {
            Halt::Full => Self::Full,
            Halt::TooFewUnits => Self::TooFewUnits,
            Halt::Restoring(_) => Self::Restoring,
        }
    }

    pub(crate) fn shut_down() -> Self {
        Self::Unavailable("the client's runtime has shut down".into())
    }

    /// This error, for a call that may have taken effect at `offset`.
    pub(crate) fn unknown_at(self, offset: Offset) -> Self {
        match self {
            Self::OutcomeUnknown { .. } => self,
            _ => Self::OutcomeUnknown { offset, cause: self.to_string(), id: None },
        }
    }
}
