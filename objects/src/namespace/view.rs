//! All of a namespace that is replicated: its nodes, its sessions and its zxid.

use std::time::Duration;

use milonga_runtime::{Class, Keys, Object, Place};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::attachment::{Attachment, Password, grace};
use super::edit::{Acls, Edit};
use super::effect::{Effect, RequestResult, TxnResult};
use super::import::{Staged, Step};
use super::txn::{RequestBatch, Txn, TxnKind};
use super::{Identity, Nodes, Op, Refusal, conflict};
use crate::lease::{Expiry, LeaseId, Leased, Leases};

/// Leaves room for more changes than any log will hold.
pub(super) const HIGHEST_START: i64 = 1 << 62;
/// A restore leaves a gap in the offsets that is wider than this, and than the number of changes
/// that were lost. The zxid leaps with it, so that none is given twice.
const LEAP: u64 = 1 << 32;

/// What a namespace knows of a session.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionRecord {
    pub(super) password: Password,
    pub(super) timeout: Duration,
    /// The number of its latest attachment.
    pub(super) attachment: u64,
    /// From format 2: the zxid of the last import that replaced nodes while it stood.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) replaced_at: Option<i64>,
}

impl SessionRecord {
    pub(super) fn new(password: Password, timeout: Duration) -> Self {
        Self { password, timeout, attachment: 0, replaced_at: None }
    }

    /// The timeout that it was opened with.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Whether this lets it be attached.
    pub fn has_password(&self, password: &Password) -> bool {
        self.password == *password
    }
}

/// The view of a [`Namespace`](super::Namespace): its nodes, its sessions and its zxid.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct NamespaceView {
    pub(super) nodes: Nodes,
    pub(super) sessions: Leases<SessionRecord>,
    pub(super) zxid: i64,
    /// The offset of the last update.
    offset: u64,
    /// From format 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) staged: Option<Box<Staged>>,
}

impl NamespaceView {
    /// The nodes.
    pub fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    /// The number of the last change.
    pub fn zxid(&self) -> i64 {
        self.zxid
    }

    /// Fails unless the session stands, and has not been attached since.
    pub fn admits(&self, Attachment(session, number): Attachment) -> Result<(), Refusal> {
        let record = self.sessions.get(session).ok_or(Refusal::SessionExpired)?;
        if record.attachment == number { Ok(()) } else { Err(Refusal::SessionMoved) }
    }

    fn answer(&mut self, batch: RequestBatch) -> TxnResult {
        let RequestBatch { by, mut ids, time, requests, principals } = batch;
        let admitted = by.map_or(Ok(()), |by| self.admits(by)).map_err(|why| (0, why));
        let session = by.map(|Attachment(session, _)| session);
        let listed = by.and_then(|by| self.nodes.digests.creator(by));
        let creator = listed.filter(|_| !ids.iter().any(Identity::is_authenticated));
        ids.extend(listed.into_iter().flat_map(|listed| self.nodes.digests.identities(listed)));
        let acls = &Acls::default();
        let answer = |steps: SmallVec<[Op; 1]>| {
            let result = admitted.and_then(|()| {
                if !principals && let Some(step) = steps.iter().position(Op::names_principal) {
                    return Err((step, Refusal::InvalidAcl));
                }
                let before = (steps.len() > 1).then(|| self.nodes.clone());
                let (nodes, zxid) = (&mut self.nodes, self.zxid + 1);
                let mut edit = Edit { nodes, session, caller: &ids, creator, zxid, time, acls };
                let perform = |(step, op)| edit.perform(op).map_err(|why| (step, why));
                let result: Result<SmallVec<_>, _> =
                    steps.into_iter().enumerate().map(perform).collect();
                match (&result, before) {
                    (Ok(effects), _) => self.zxid += i64::from(!effects.is_empty()),
                    (Err(_), Some(before)) => self.nodes = before,
                    (Err(_), None) => {}
                }
                result
            });
            RequestResult { zxid: self.zxid, steps: result }
        };
        TxnResult::Answered(by, requests.into_iter().map(answer).collect())
    }

    fn attach(&mut self, session: LeaseId, password: Password) -> Option<TxnResult> {
        self.sessions.get(session).filter(|record| record.has_password(&password))?;
        let record = self.sessions.renew(session)?;
        self.nodes.digests.release(Attachment(session, record.attachment));
        record.attachment += 1;
        Some(TxnResult::Attached(Attachment(session, record.attachment), record.timeout))
    }

    /// Deletes, in one change, the nodes of sessions that have just ended, and what one has staged.
    fn delete_ephemerals(&mut self, sessions: Vec<LeaseId>) -> TxnResult {
        self.staged.take_if(|staged| sessions.contains(&staged.session));
        let owned = sessions.iter().flat_map(|session| self.nodes.owned_by(*session));
        let effects = self.delete(owned.map(String::from).collect());
        TxnResult::Ended(sessions, effects)
    }

    fn delete(&mut self, paths: Vec<String>) -> Vec<Effect> {
        self.zxid += i64::from(!paths.is_empty());
        let (nodes, caller, acls) = (&mut self.nodes, &[Identity::superuser()], &Acls::default());
        let mut edit =
            Edit { nodes, session: None, caller, creator: None, zxid: self.zxid, time: 0, acls };
        paths.into_iter().filter_map(|path| edit.delete(path, None).ok()).collect()
    }
}

impl Object for NamespaceView {
    const KIND: &str = "namespace";
    const READS_BACK: bool = true;
    const CREATION: Class = Class::Frees;
    type Update = Txn;
    type Output = TxnResult;

    fn apply(&mut self, Txn(update): Txn, place: Place) -> TxnResult {
        let offset = if place == Place::PENDING { self.offset } else { place.offset().0 };
        if let gap @ LEAP.. = offset.saturating_sub(std::mem::replace(&mut self.offset, offset)) {
            self.zxid = self.zxid.saturating_add_unsigned(gap);
        }
        match update {
            TxnKind::Batch(batch) => self.answer(batch),
            TxnKind::OpenPlaced(password, timeout) => {
                self.sessions.skip_and_note(place);
                self.apply(Txn(TxnKind::Open(password, timeout)), place)
            }
            TxnKind::Open(password, timeout) => {
                self.zxid += 1;
                let session = self.sessions.grant(timeout, SessionRecord::new(password, timeout));
                TxnResult::Attached(Attachment(session, 0), timeout)
            }
            TxnKind::Attach(session, password) => {
                self.attach(session, password).unwrap_or(TxnResult::Nothing)
            }
            TxnKind::Renew(sessions) => {
                for session in sessions {
                    self.sessions.renew(session);
                }
                TxnResult::Nothing
            }
            TxnKind::Close(by) if self.admits(by).is_err() => TxnResult::Nothing,
            TxnKind::Close(by @ Attachment(session, _)) => {
                self.nodes.digests.release(by);
                self.sessions.release(session);
                self.delete_ephemerals(vec![session])
            }
            TxnKind::Expire(mut expiries) => {
                expiries.retain(|expiry| {
                    let Some(record) = self.sessions.expire(*expiry) else { return false };
                    self.nodes.digests.release(Attachment(expiry.lease(), record.attachment));
                    true
                });
                self.delete_ephemerals(expiries.into_iter().map(Expiry::lease).collect())
            }
            TxnKind::Sweep(time, mut paths) => {
                let due = |path: &str| self.nodes.get(path).ok()?.head.due();
                paths.retain(|path| due(path).is_some_and(|due| due <= time.cast_unsigned()));
                TxnResult::Ended(Vec::new(), self.delete(paths))
            }
            TxnKind::Surpass(zxid) => {
                self.zxid = self.zxid.max(zxid.min(HIGHEST_START));
                TxnResult::Nothing
            }
            TxnKind::Identify(by, ids) => {
                if self.admits(by).is_ok() {
                    self.nodes.digests.extend(by, &ids);
                }
                TxnResult::Nothing
            }
            TxnKind::Import(step) => self.import(step, place),
        }
    }

    fn keys(Txn(update): &Txn) -> Keys {
        conflict::written_by(update)
    }

    /// Sessions go on while the log is full, and can delete.
    fn class(Txn(update): &Txn) -> Class {
        let adds = |op: &Op| !matches!(op, Op::Delete { .. } | Op::Check { .. });
        match update {
            TxnKind::Batch(batch) if batch.requests.iter().flatten().any(adds) => Class::Adds,
            TxnKind::Import(Step::Stage(..)) => Class::Adds,
            _ => Class::Frees,
        }
    }

    fn weight(&self) -> Option<u64> {
        let staged = self.staged.as_deref().map_or(0, Staged::weight);
        Some(self.nodes.weight() + self.sessions.weight() + staged)
    }
}

milonga_runtime::grants_leases!(NamespaceView, |view| {
    let timeout = view.sessions.longest(|_| true);
    timeout + grace(timeout)
});

impl Leased for NamespaceView {
    type Holding = SessionRecord;

    fn leases(&self) -> &Leases<SessionRecord> {
        &self.sessions
    }

    fn renewal(sessions: Vec<LeaseId>) -> Txn {
        Txn::renew(sessions)
    }

    fn expiry(expiries: Vec<Expiry>) -> Txn {
        Txn(TxnKind::Expire(expiries))
    }
}
