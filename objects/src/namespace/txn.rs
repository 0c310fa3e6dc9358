//! A namespace's updates, which ZooKeeper calls transactions.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::acl::Identity;
use super::attachment::{Attachment, Password};
use super::error::Error;
use super::import::Step;
use super::op::Op;
use crate::environment;
use crate::lease::{Expiry, LeaseId, check_ttl};

/// An update of a namespace. A [`Requester`](super::server::Requester) makes those of a session's
/// requests.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Txn(pub(super) TxnKind);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum TxnKind {
    /// Changes nodes.
    Batch(RequestBatch),
    /// Starts a session, as format 1 stored it.
    Open(Password, Duration),
    /// Renews a session, and ends its earlier attachment.
    Attach(LeaseId, Password),
    /// Renews sessions.
    Renew(Vec<LeaseId>),
    /// Ends a session at its own wish.
    Close(Attachment),
    /// Ends sessions that have run out.
    Expire(Vec<Expiry>),
    /// Deletes those of the container and TTL nodes that are due at this [`wall_clock`].
    Sweep(i64, Vec<String>),
    /// Makes every later zxid higher than this.
    Surpass(i64),
    /// Starts a session whose id follows from its place in the log. Format 1 lacks this.
    OpenPlaced(Password, Duration),
    /// From format 2: gives an attachment these authenticated identities, each `scheme:id`, for all
    /// its later batches.
    Identify(Attachment, Vec<String>),
    /// From format 2: a step of an import.
    Import(Step),
}

/// Requests of one caller, which take effect in order, each one whole or not at all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct RequestBatch {
    /// The session, if there is one.
    pub(super) by: Option<Attachment>,
    /// Who the caller is, besides what its attachment has [identified](TxnKind::Identify) as.
    pub(super) ids: Vec<Identity>,
    /// The caller's [`wall_clock`].
    pub(super) time: i64,
    /// The steps of each.
    pub(super) requests: Vec<SmallVec<[Op; 1]>>,
    /// Set if an ACL in it names a `sasl` or `x509` identity. Format 1 lacks this and refused those,
    /// so its requests must be refused again when they are replayed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) principals: bool,
}

/// Milliseconds since 1970. They stamp nodes and end TTL nodes, and decide nothing else.
pub(super) fn wall_clock() -> i64 {
    environment::since_1970().as_millis() as i64
}

impl Txn {
    /// Starts a session, with a new password. The timeout must be from 10 ms to a day.
    pub fn create_session(timeout: Duration) -> Result<(Self, Password), Error> {
        check_ttl(timeout).map_err(|_| Error::SessionTimeout(timeout))?;
        let password = environment::password();
        Ok((Self(TxnKind::OpenPlaced(password, timeout)), password))
    }

    /// Renews a session and ends its earlier attachment, if it stands and has this password.
    pub fn attach(session: LeaseId, password: Password) -> Self {
        Self(TxnKind::Attach(session, password))
    }

    /// Renews those of these sessions that stand.
    pub fn renew(sessions: Vec<LeaseId>) -> Self {
        Self(TxnKind::Renew(sessions))
    }

    /// Ends a session and deletes its ephemeral nodes, unless it has been attached since.
    pub fn close_session(attachment: Attachment) -> Self {
        Self(TxnKind::Close(attachment))
    }

    /// Makes every later zxid higher than this one, or than 2⁶² if that is less. It is for a tree
    /// that is copied from elsewhere, whose clients may fence with zxids.
    pub fn advance_zxid(zxid: i64) -> Self {
        Self(TxnKind::Surpass(zxid))
    }

    /// One request of a caller who has these identities, and perhaps a session.
    pub(super) fn request(
        by: Option<Attachment>,
        ids: Vec<Identity>,
        steps: SmallVec<[Op; 1]>,
    ) -> Self {
        let (time, principals) = (wall_clock(), steps.iter().any(Op::names_principal));
        Self(TxnKind::Batch(RequestBatch { by, ids, time, requests: vec![steps], principals }))
    }
}
