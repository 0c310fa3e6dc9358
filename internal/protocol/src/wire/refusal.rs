//! Refusals, which any request can get.

use serde::{Deserialize, Serialize};

/// Why a server did not do what it was asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    /// The epoch is sealed, or has not started at this server, or the server is stopping.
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
    /// The connection lacks the rights that the request [needs](super::Request::needs).
    #[error("this certificate's role does not allow the call")]
    Forbidden,
    /// The caller's layout and the server's have different [origins](super::Layout::origin).
    #[error("it serves another cluster of this name")]
    OtherCluster,
    /// The log has reached the line of the request's [class](super::Class).
    #[error("the log has no room for it")]
    NoRoom {
        /// Whether room may soon be made, with nobody's help.
        may_pass: bool,
    },
}

impl Refusal {
    /// The refusal of a request that breaks the protocol.
    pub fn invalid(why: impl ToString) -> Self {
        Self::Invalid(why.to_string())
    }
}
