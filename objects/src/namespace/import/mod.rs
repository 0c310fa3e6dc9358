//! Bringing a subtree in from elsewhere, all or nothing, with its zxids and its sessions.
//!
//! A tree is larger than any update. So an import *stages* it in the view, where no reader sees it,
//! and one last update puts it in place. What is staged belongs to a session of the importer's, and
//! goes when that ends, or when another import begins.

mod error;
mod imported;
mod staged;
mod step;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

pub use self::error::ImportError;
pub use self::imported::Imported;
pub(super) use self::staged::Staged;
pub(super) use self::step::Step;
use self::step::{MAX_NODE, Record};
use super::attachment::{Attachment, Password};
use super::effect::TxnResult;
use super::node::StatPersisted;
use super::txn::{Txn, TxnKind};
use super::{Acl, Grant, Lifetime, Namespace};
use crate::environment;
use crate::lease::{Lapse, LeaseId, Moment, Tenure, nearest_ttl};

/// The bytes that one update stages, and how many such updates are in flight.
const CHUNK: usize = 512 << 10;
const CHUNKS_IN_FLIGHT: usize = 16;

/// All of an import but its nodes.
#[derive(Clone, Debug)]
pub struct Import {
    /// The top of the subtree. With `/`, the namespace keeps its `/zookeeper` unless the import has
    /// nodes there.
    pub top: String,
    /// Whether a subtree that the namespace has at `top` may be replaced.
    pub overwrite: bool,
    /// The last zxid that the source can have shown. Every later one here is higher.
    pub zxid: i64,
    /// The sessions that are to go on here, among them the owner of each ephemeral node.
    pub sessions: Vec<ImportedSession>,
    /// The timeout of the importer's own session.
    pub timeout: Duration,
}

/// A session that was opened elsewhere.
#[derive(Clone, Copy, Debug)]
pub struct ImportedSession {
    /// Its id. If this namespace may ever have given that to another, the session gets a new one
    /// that no client can attach, and its nodes last until it expires.
    pub id: LeaseId,
    /// What its client will show. With none, it too gets a new id.
    pub password: Option<Password>,
    /// It is brought within the bounds of any session's.
    pub timeout: Duration,
}

/// A node as its source has it. The numbers are those of a [`Stat`](super::Stat).
#[derive(Clone, Copy, Debug, Default)]
#[expect(missing_docs, reason = "`Stat` and `Image` say what the fields are")]
pub struct ImportedNode<'a> {
    pub path: &'a str,
    pub data: Option<&'a [u8]>,
    pub acl: &'a [Grant],
    pub czxid: i64,
    pub mzxid: i64,
    pub pzxid: i64,
    pub ctime: i64,
    pub mtime: i64,
    pub version: i32,
    pub aversion: i32,
    pub creates: u64,
    pub lifetime: Lifetime,
    pub owner: Option<LeaseId>,
}

type ImportedNodes<'a, 'b> = Box<dyn Iterator<Item = ImportedNode<'a>> + Send + 'b>;

impl ImportedNode<'_> {
    fn encode(&self, out: &mut Vec<u8>) -> Result<(), ImportError> {
        let Self { path, data, czxid, ctime, version, aversion, creates, lifetime, owner, .. } =
            *self;
        let head = StatPersisted {
            czxid,
            to_mzxid: self.mzxid.wrapping_sub(czxid),
            to_pzxid: self.pzxid.wrapping_sub(czxid),
            ctime,
            to_mtime: self.mtime.wrapping_sub(ctime),
            version,
            aversion,
            creates,
            lifetime,
            owner,
            ..StatPersisted::default()
        };
        let acl = &Acl::copy(self.acl);
        let bytes = path.len() + acl.len() + data.map_or(0, <[u8]>::len);
        if bytes > MAX_NODE {
            return Err(ImportError::TooLarge(path.into(), bytes));
        }
        Record::Node { path, head, acl, data }.encode(out);
        Ok(())
    }
}

impl Import {
    /// The bytes to stage, in pieces that fit an update. A record can lie across several.
    fn chunks<'a>(
        &self,
        mut nodes: impl Iterator<Item = ImportedNode<'a>>,
    ) -> impl Iterator<Item = Result<Vec<u8>, ImportError>> {
        let mut bytes = Vec::new();
        for ImportedSession { id, password, timeout } in self.sessions.iter().copied() {
            Record::Session(id, password, nearest_ttl(timeout)).encode(&mut bytes);
        }
        std::iter::from_fn(move || {
            while bytes.len() < CHUNK
                && let Some(node) = nodes.next()
            {
                if let Err(error) = node.encode(&mut bytes) {
                    return Some(Err(error));
                }
            }
            let rest = bytes.split_off(bytes.len().min(CHUNK));
            Some(std::mem::replace(&mut bytes, rest)).filter(|chunk| !chunk.is_empty()).map(Ok)
        })
    }
}

impl Namespace {
    /// Puts a subtree in place in one step, or changes nothing. This checks no ACL.
    ///
    /// `nodes` are the top's ancestors, of which the namespace takes those that it lacks, the top,
    /// and all below it. Each must come after its parent, and siblings are quickest side by side.
    pub fn import<'a: 'b, 'b>(
        &'b self,
        import: &'b Import,
        nodes: impl IntoIterator<Item = ImportedNode<'a>, IntoIter: Send + 'b>,
    ) -> BoxFuture<'b, Result<Arc<Imported>, ImportError>> {
        self.run_import(import, Box::new(nodes.into_iter()))
    }

    fn run_import<'a: 'b, 'b>(
        &'b self,
        import: &'b Import,
        nodes: ImportedNodes<'a, 'b>,
    ) -> BoxFuture<'b, Result<Arc<Imported>, ImportError>> {
        Box::pin(async move {
            let (asked, timeout) = (Moment::now(), nearest_ttl(import.timeout));
            let (top, overwrite) = (import.top.clone(), import.overwrite);
            let begin = Step::Begin { top, overwrite, password: environment::password(), timeout };
            let TxnResult::Attached(attachment @ Attachment(session, _), _) =
                staging(self.handle.update(begin.into()).await)?
            else {
                unreachable!("an import that is not refused has a session")
            };
            let mut tenure = Tenure::new(self.handle.clone(), session, timeout, asked);
            let renew = async {
                while tenure.keep().await == Lapse::Unconfirmed {}
                // The import's next update tells why.
                std::future::pending::<Infallible>().await
            };
            let result = tokio::select! {
                biased;
                never = renew => match never {},
                result = self.stage_and_commit(session, import, nodes) => result,
            };
            // If this fails too, the session expires. Only a checkpoint gives the space back.
            if result.is_err() && self.handle.update(Txn::close_session(attachment)).await.is_ok() {
                let _ = self.handle.checkpoint().await;
            }
            result
        })
    }

    async fn stage_and_commit(
        &self,
        session: LeaseId,
        import: &Import,
        nodes: ImportedNodes<'_, '_>,
    ) -> Result<Arc<Imported>, ImportError> {
        let mut writer = self.handle.ordered().map_err(ImportError::Staging)?;
        let mut in_flight = VecDeque::new();
        for chunk in import.chunks(nodes) {
            in_flight.push_back(writer.send(Step::Stage(session, chunk?).into()));
            if in_flight.len() == CHUNKS_IN_FLIGHT
                && let Some(oldest) = in_flight.pop_front()
            {
                staging(oldest.await)?;
            }
        }
        for answer in in_flight {
            staging(answer.await)?;
        }
        let commit = self.handle.update(Step::Commit(session, import.zxid).into());
        match commit.await.map_err(ImportError::Commit)? {
            TxnResult::Imported(imported) => Ok(imported),
            TxnResult::NotImported(error) => Err(error),
            _ => unreachable!("a commit takes effect or is refused"),
        }
    }
}

/// The answer to an update that comes before the commit.
fn staging(answer: Result<TxnResult, milonga_runtime::Error>) -> Result<TxnResult, ImportError> {
    match answer.map_err(ImportError::Staging)? {
        TxnResult::NotImported(error) => Err(error),
        result => Ok(result),
    }
}

impl From<Step> for Txn {
    fn from(step: Step) -> Self {
        Self(TxnKind::Import(step))
    }
}
