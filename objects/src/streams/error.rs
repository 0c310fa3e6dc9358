//! How a call on streams or their consumers can fail.

use std::ops::Range;

use milonga_runtime::{Error, Offset, client};

use super::Streams;

/// Why a call on [`Streams`] or a [`Consumer`](super::Consumer) failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StreamError {
    /// A trim has overtaken the consumer. Any entries that its stream had at these offsets are gone.
    #[error(
        "the consumer was overtaken by a trim, and has missed any entries from offset {} to {}",
        .0.start,
        .0.end.0.saturating_sub(1)
    )]
    Missed(Range<Offset>),
    /// The consumer is no longer where the caller found it. The field is its name.
    #[error("another worker, or a reset, has moved the consumer {0:?}")]
    Moved(String),
    /// The consumer has been deleted, or was never made.
    #[error("there is no consumer {name:?} of {stream}")]
    #[non_exhaustive]
    NoConsumer {
        /// Its stream.
        stream: super::StreamRef,
        /// Its name.
        name: String,
    },
    /// [`Streams::MAX_CONSUMERS`] has been reached.
    #[error("a log can have {} consumers; delete those that are not used", Streams::MAX_CONSUMERS)]
    TooManyConsumers,
    /// [`Streams::MAX_RETAINED`] has been reached.
    #[error(
        "{} streams can have a retention; have those that are not used keep everything",
        Streams::MAX_RETAINED
    )]
    TooManyRetained,
    /// A name or a limit is out of bounds. The field is the cause.
    #[error("{0}")]
    Invalid(String),
    /// The runtime failed.
    #[error(transparent)]
    Runtime(#[from] Error),
}

impl From<client::Error> for StreamError {
    fn from(error: client::Error) -> Self {
        Self::Runtime(error.into())
    }
}
