//! What a caller can ask of a namespace, and how that can fail.

use serde::{Deserialize, Serialize};

use super::{Grant, Image};

/// When a node is deleted unasked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Lifetime {
    /// Never.
    #[default]
    Persistent,
    /// With the session that created it. It can have no children.
    Ephemeral,
    /// Once it has had children, and has none.
    Container,
    /// Once it has no children, and its data has not been set for this long.
    Ttl {
        /// From 1 to 2⁴⁰ − 1.
        millis: u64,
    },
}

/// How a node is created. The default is persistent, under the very name given, and open to all.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
#[must_use]
pub struct Mode {
    #[serde(skip_serializing_if = "is_default")]
    pub(super) lifetime: Lifetime,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) sequential: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) acl: Option<Vec<Grant>>,
}

impl Default for Mode {
    fn default() -> Self {
        Self::new(Lifetime::Persistent)
    }
}

impl Mode {
    /// A node with this lifetime.
    pub fn new(lifetime: Lifetime) -> Self {
        Self { lifetime, sequential: false, acl: None }
    }

    /// Ends the name with the count of its parent's creates, in ten digits.
    pub fn sequential(self) -> Self {
        Self { sequential: true, ..self }
    }

    /// Gives the node this ACL.
    pub fn acl(self, acl: Vec<Grant>) -> Self {
        Self { acl: Some(acl).filter(|acl| !Grant::is_open(acl)), ..self }
    }
}

/// One step of a [`multi`](super::Namespace::multi). With a `version`, it is refused unless the
/// node's data, or for `SetAcl` its ACL, is at that version.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the variants say what their fields are")]
pub enum Op {
    /// Creates a node.
    Create {
        path: String,
        #[serde(with = "serde_bytes")]
        data: Option<Vec<u8>>,
        mode: Mode,
    },
    /// Deletes a node that has no children.
    Delete { path: String, version: Option<i32> },
    /// Sets a node's data.
    SetData {
        path: String,
        #[serde(with = "serde_bytes")]
        data: Option<Vec<u8>>,
        #[serde(default, skip_serializing_if = "is_default")]
        version: Option<i32>,
    },
    /// Sets a node's ACL.
    SetAcl { path: String, acl: Vec<Grant>, version: Option<i32> },
    /// Changes nothing.
    Check { path: String, version: Option<i32> },
    /// Creates a node that comes from elsewhere.
    #[doc(hidden)]
    Adopt { path: String, image: Box<Image> },
    /// Puts a copy of a node in place, whether or not one is there. The parent is a copy too, and
    /// has counted the child already. Only a superuser may.
    #[doc(hidden)]
    Restore { path: String, image: Box<Image> },
}

impl Op {
    /// The path that it names.
    pub fn path(&self) -> &str {
        let (Self::Create { path, .. }
        | Self::Delete { path, .. }
        | Self::SetData { path, .. }
        | Self::SetAcl { path, .. }
        | Self::Check { path, .. }
        | Self::Adopt { path, .. }
        | Self::Restore { path, .. }) = self;
        path
    }

    /// The ACL that its caller asks for, if that is not the open one of a create.
    pub(super) fn acl(&self) -> &[Grant] {
        match self {
            Self::Create { mode: Mode { acl: Some(acl), .. }, .. } | Self::SetAcl { acl, .. } => {
                acl
            }
            _ => &[],
        }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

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
