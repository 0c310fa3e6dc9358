//! Why a connection ends.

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
    #[error("its TLS handshake failed: {0}")]
    Tls(String),
    #[error("a reader's certificate may send only four-letter words")]
    ReadOnly,
    #[error("a {0}'s certificate may not use a gateway")]
    Role(milonga_protocol::tls::Role),
    #[error("its credentials are refused")]
    AuthFailed,
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("it has passed the limit on {0}")]
    Over(&'static str),
    #[error(transparent)]
    Runtime(#[from] milonga_objects::Error),
    #[error("its socket has closed: {0}")]
    Socket(std::io::ErrorKind),
}

impl From<std::io::Error> for DisconnectReason {
    fn from(error: std::io::Error) -> Self {
        Self::Socket(error.kind())
    }
}
