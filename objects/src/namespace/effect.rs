//! What a namespace's updates tell.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::acl::Acl;
use super::attachment::Attachment;
use super::error::Refusal;
use super::import::{ImportError, Imported};
use super::node::Stat;
use crate::lease::LeaseId;

/// What a [`Txn`](super::server::Txn) has done.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum TxnResult {
    /// Nothing that a client need hear of. A refused [attach](super::server::Txn::attach) gives
    /// this too.
    Nothing,
    /// A session is attached, with this timeout. Any earlier attachment of it has ended.
    Attached(Attachment, Duration),
    /// The requests of one caller, in order, with its attachment if it has a session.
    Answered(Option<Attachment>, Vec<RequestResult>),
    /// These sessions have ended, if any, and these nodes are deleted.
    Ended(Vec<LeaseId>, Vec<Effect>),
    /// An import has taken effect. It has [effects](Imported::effects) of its own.
    Imported(Arc<Imported>),
    /// An import has ended, and changed nothing.
    NotImported(ImportError),
}

impl TxnResult {
    /// Every step that took effect, in order, but those of an import.
    pub fn effects(&self) -> impl Iterator<Item = &Effect> {
        let (results, effects) = match self {
            Self::Answered(_, results) => (&results[..], &[][..]),
            Self::Ended(_, effects) => (&[][..], &effects[..]),
            _ => (&[][..], &[][..]),
        };
        results.iter().flat_map(|result| result.steps.iter().flatten()).chain(effects)
    }

    /// What became of a batch of one request.
    pub(super) fn into_only_request(self) -> Result<Vec<Effect>, (usize, Refusal)> {
        let Self::Answered(_, mut results) = self else { unreachable!("a batch is answered") };
        results.remove(0).steps.map(SmallVec::into_vec)
    }
}

/// What became of one request.
#[derive(Clone, Debug)]
pub struct RequestResult {
    /// The namespace's zxid just after it.
    pub zxid: i64,
    pub(super) steps: Result<SmallVec<[Effect; 1]>, (usize, Refusal)>,
}

impl RequestResult {
    /// The effect of each step, or else the index of the step that was refused, and why.
    #[inline]
    pub fn steps(&self) -> Result<&[Effect], (usize, Refusal)> {
        self.steps.as_deref().map_err(|refused| *refused)
    }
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

    /// If the node was created or deleted, its parent's ACL, which says who may hear that the
    /// parent's children have changed.
    pub fn parent_acl(&self) -> Option<Acl<'_>> {
        matches!(self.action, Action::Created | Action::Deleted).then(|| self.parent_acl.as_acl())
    }
}
