//! How a call fails.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::wire::handshake::HandshakeError;
use crate::wire::{Address, Offset, Refusal};

/// A call that got no useful answer.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{server}: {failure}")]
pub struct CallError {
    /// Who was called.
    pub server: Address,
    /// What went wrong.
    pub failure: Failure,
}

/// What went wrong with a call.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// It was not sent.
    #[error("cannot connect: {0}")]
    Connect(Arc<io::Error>),
    /// It was not sent, and will fail again.
    #[error(transparent)]
    Handshake(HandshakeError),
    /// It was not sent, because one end refused the other's certificate.
    #[error("{0}")]
    Tls(String),
    /// A reader that may not write has asked a controller to settle the offset, and none has yet.
    #[error("offset {0} is a hole, and no controller has filled it for this read-only client")]
    Unsettled(Offset),
    /// The unit has not finished counting, and goes on with that.
    #[error("it is still counting its streams; try again")]
    Counting,
    /// The connection broke or fell silent.
    #[error("the connection was lost: {0}")]
    Lost(Arc<io::Error>),
    /// The caller stopped waiting after this long.
    #[error("no answer in {0:?}")]
    Silent(Duration),
    /// The caller stopped waiting, because it learned of a later epoch.
    #[error("the epoch ended during the call")]
    Superseded,
    /// The server said no.
    #[error(transparent)]
    Refused(Refusal),
    /// The reply does not fit the request.
    #[error("its reply does not fit the request")]
    Unexpected,
}

impl CallError {
    /// Whether the server may have acted on the call, or may yet.
    pub fn may_have_run(&self) -> bool {
        match self.failure {
            Failure::Refused(Refusal::OutOfService) => true,
            Failure::Connect(_) | Failure::Handshake(_) | Failure::Refused(_) => false,
            Failure::Tls(_) | Failure::Unsettled(_) | Failure::Counting => false,
            Failure::Lost(_) | Failure::Silent(_) | Failure::Superseded | Failure::Unexpected => {
                true
            }
        }
    }

    /// Whether the server refused the call for this reason.
    pub fn is(&self, refusal: &Refusal) -> bool {
        matches!(&self.failure, Failure::Refused(given) if given == refusal)
    }
}
