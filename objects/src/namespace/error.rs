//! How a call on a namespace can fail.

/// Why a namespace said no. Nothing was changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Refusal {
    #[error("there is no such node, or it has no parent")]
    NoNode,
    #[error("the node exists")]
    NodeExists,
    #[error("the node has children")]
    NotEmpty,
    #[error("the node is at another version")]
    BadVersion,
    #[error("an ACL forbids it")]
    NoAuth,
    #[error("the ACL is empty or too large, or has an entry that can name nobody")]
    InvalidAcl,
    #[error("the path is malformed or reserved, or the node cannot have that lifetime")]
    BadArguments,
    #[error("an ephemeral node can have no children")]
    NoChildrenForEphemerals,
    #[error("the session has ended")]
    SessionExpired,
    #[error("the session has been attached elsewhere")]
    SessionMoved,
}

/// Why a call on a namespace failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The namespace said no.
    #[error("{path}: {why}")]
    #[non_exhaustive]
    Refused {
        /// The reason.
        why: Refusal,
        /// The path that it was given.
        path: String,
        /// Which step of a `multi` that was.
        step: usize,
    },
    /// No session can have this timeout.
    #[error("a session's timeout must be from 10ms to a day, not {0:?}")]
    SessionTimeout(std::time::Duration),
    /// The session may have expired unknown to this process.
    #[error("the session could not be renewed in time; close it, and start another")]
    Unconfirmed,
    /// The runtime or the log failed.
    #[error(transparent)]
    Runtime(#[from] milonga_runtime::Error),
}

impl Error {
    pub(super) fn refused(why: Refusal, path: &str) -> Self {
        Self::Refused { why, path: path.into(), step: 0 }
    }

    /// The reason, if the namespace said no.
    pub fn refusal(&self) -> Option<Refusal> {
        match self {
            Self::Refused { why, .. } => Some(*why),
            _ => None,
        }
    }
}
