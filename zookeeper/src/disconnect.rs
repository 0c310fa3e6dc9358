//! Why a connection ends.

use crate::auth::AuthError;
use crate::protocol::Malformed;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum DisconnectReason {
    #[error("its session was closed")]
    Closed,
    #[error("its session has expired")]
    Expired,
    #[error("its session has moved")]
    Moved,
    #[error("its client is silent, or the log has not confirmed its session in time")]
    Unconfirmed,
    #[error("the gateway has lost the log")]
    NoLog,
    #[error("the gateway's view has started again from a checkpoint")]
    Restarted,
    #[error("its client has seen zxid {0:#x}, which this namespace has not reached")]
    Ahead(i64),
    #[error("the gateway is stopping")]
    Stopping,
    #[error(transparent)]
    Auth(#[from] AuthError),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("it has announced a packet of {length} bytes, and the limit is {limit}")]
    PacketSize { length: u32, limit: usize },
    #[error("it has passed the limit on {0}")]
    Over(&'static str),
    #[error(transparent)]
    Runtime(milonga_objects::Error),
    #[error("its socket has closed: {0}")]
    Socket(std::io::ErrorKind),
}

impl From<milonga_objects::Error> for DisconnectReason {
    fn from(error: milonga_objects::Error) -> Self {
        match error {
            // The steps of a `multi` can take more bytes in the log than they did in the packet.
            milonga_objects::Error::TooLarge(_) => Self::Over("the size of a record in the log"),
            _ => Self::Runtime(error),
        }
    }
}

impl From<std::io::Error> for DisconnectReason {
    fn from(error: std::io::Error) -> Self {
        Self::Socket(error.kind())
    }
}
