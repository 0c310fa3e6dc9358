//! A namespace's updates, and what they tell. A gateway works with these directly; they are not
//! part of the stable interface.

use std::sync::Arc;
use std::time::Duration;

use milonga_runtime::Handle;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Acl, Identity, Op, Refusal, Stat, View};
use crate::ambient;
use crate::lease::{Expiry, LeaseId, has_placed_ids};

/// What lets a session be attached again.
pub type Password = [u8; 16];

/// One stay of a session with one process. Its writes are refused once another has begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment(pub LeaseId, pub u64);

/// Requests of one caller, which take effect in order, each one whole or not at all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    /// The session, if there is one.
    pub by: Option<Attachment>,
    /// Who the caller is, besides what its attachment has [identified](Update::Identify) as.
    pub ids: Vec<Identity>,
    /// The caller's [`wall_clock`].
    pub time: i64,
    /// The steps of each.
    pub requests: Vec<SmallVec<[Op; 1]>>,
}

/// Milliseconds since 1970. They stamp nodes and end TTL nodes, and decide nothing else.
pub fn wall_clock() -> i64 {
    ambient::since_1970().as_millis() as i64
}

/// An update of a namespace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Update {
    /// Changes nodes.
    Batch(Batch),
    /// Starts a session.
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
    /// From format 2: gives an attachment the digest identities that have these ids, for all its
    /// later batches.
    Identify(Attachment, Vec<String>),
}

impl Update {
    /// Starts a session, in the way that the cluster's format allows.
    pub fn open(namespace: &Handle<View>, password: Password, timeout: Duration) -> Self {
        let open = if has_placed_ids(namespace) { Self::OpenPlaced } else { Self::Open };
        open(password, timeout)
    }
}

/// What an update has done.
#[derive(Clone, Debug)]
pub enum Output {
    /// Nothing that anyone need hear of.
    Nothing,
    /// A session is attached, with this timeout.
    Attached(Attachment, Duration),
    /// The requests of a batch, with its session.
    Answered(Option<Attachment>, Vec<Outcome>),
    /// These sessions have ended, if any, and these nodes are deleted.
    Ended(Vec<LeaseId>, Vec<Effect>),
}

impl Output {
    /// Every step that took effect, in order.
    pub fn effects(&self) -> impl Iterator<Item = &Effect> {
        let (outcomes, effects) = match self {
            Self::Answered(_, outcomes) => (&outcomes[..], &[][..]),
            Self::Ended(_, effects) => (&[][..], &effects[..]),
            Self::Nothing | Self::Attached(..) => (&[][..], &[][..]),
        };
        outcomes.iter().flat_map(|outcome| outcome.result.iter().flatten()).chain(effects)
    }
}

/// What became of one request.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The namespace's zxid just after it.
    pub zxid: i64,
    /// The effect of each step, or else the step that was refused.
    pub result: Result<SmallVec<[Effect; 1]>, (usize, Refusal)>,
}

/// What a step did to a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// It was created.
    Created,
    /// It was deleted.
    Deleted,
    /// Its data was set.
    DataSet,
    /// Its ACL was set.
    AclSet,
    /// It was only checked.
    Checked,
}

/// A step that took effect.
#[derive(Clone, Debug)]
pub struct Effect {
    /// What it did.
    pub action: Action,
    /// The node, with its suffix if it is sequential.
    pub path: String,
    /// The node just afterwards, or as it was when it was deleted.
    pub stat: Stat,
    pub(super) acl: SharedAcl,
    pub(super) parent_acl: SharedAcl,
}

/// An [`Acl`], apart from its view. An empty part is none.
#[derive(Clone, Debug, Default)]
pub(super) struct SharedAcl {
    pub(super) packed: Option<Arc<[u8]>>,
    pub(super) creator: Option<Arc<[u8]>>,
}

impl SharedAcl {
    fn as_acl(&self) -> Acl<'_> {
        let [packed, creator] = [&self.packed, &self.creator].map(|it| it.as_deref());
        Acl { packed: packed.unwrap_or_default(), creator: creator.unwrap_or_default() }
    }
}

impl Effect {
    /// The node's ACL, which says who may hear of this.
    pub fn acl(&self) -> Acl<'_> {
        self.acl.as_acl()
    }

    /// If the node was created or deleted, its parent's ACL.
    /// For `milonga-zookeeper`: this is not part of the stable interface.
    #[doc(hidden)]
    pub fn parent_acl(&self) -> Option<Acl<'_>> {
        matches!(self.action, Action::Created | Action::Deleted).then(|| self.parent_acl.as_acl())
    }
}
