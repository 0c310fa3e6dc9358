//! Turning one client's requests into updates.

use smallvec::SmallVec;

use super::acl::Identity;
use super::attachment::Attachment;
use super::op::{Op, overgrown_step};
use super::txn::{Txn, TxnKind};

/// One client of a server: its session, if it has one, and its identities.
///
/// Its updates must all be applied, in the order made, as an
/// [`OrderedWriter`](crate::OrderedWriter) does. Those of a session give the namespace each
/// authenticated identity once, and later ones refer to that.
#[derive(Debug)]
pub struct Requester {
    attachment: Option<Attachment>,
    identities: Vec<Identity>,
    /// How many of them there were when the authenticated ones last went to the log.
    recorded: usize,
}

impl Requester {
    /// One that has one identity. An attachment must have no other requester.
    pub fn new(attachment: Option<Attachment>, identity: Identity) -> Self {
        Self { attachment, identities: vec![identity], recorded: 0 }
    }

    /// Who it is.
    pub fn identities(&self) -> &[Identity] {
        &self.identities
    }

    /// Gives its later requests this identity too. The server must have checked the credentials.
    pub fn add_identity(&mut self, identity: Identity) {
        self.identities.push(identity);
    }

    /// Whether a request would store too much for its size once each `auth` in its ACLs is spelt
    /// out, as it is for a client with no session. A view must play all that the log has, so the
    /// server must refuse such a request itself, with [`InvalidAcl`](super::Refusal::InvalidAcl).
    pub fn would_store_too_much(&self, steps: &[Op]) -> bool {
        self.attachment.is_none() && overgrown_step(steps, &self.identities).is_some()
    }

    /// Adds to `txns` the updates of one request, which takes all its steps or none.
    pub fn request(&mut self, steps: impl IntoIterator<Item = Op>, txns: &mut Vec<Txn>) {
        txns.extend(self.record_identities());
        txns.push(Txn::request(
            self.attachment,
            self.carried().cloned().collect(),
            steps.into_iter().collect(),
        ));
    }

    /// As [`Requester::request`], but the request joins the last of `txns` if that is this
    /// session's. That costs less, but no read can come between the two, and it has only the
    /// identities that the earlier one had.
    pub fn join_request(&mut self, steps: impl IntoIterator<Item = Op>, txns: &mut Vec<Txn>) {
        match txns.last_mut() {
            Some(Txn(TxnKind::Batch(batch)))
                if batch.by.is_some() && batch.by == self.attachment =>
            {
                let steps = SmallVec::from_iter(steps);
                batch.principals |= steps.iter().any(Op::names_principal);
                batch.requests.push(steps);
            }
            _ => self.request(steps, txns),
        }
    }

    /// The identities that the namespace does not hold, which each update therefore carries.
    pub fn carried(&self) -> impl Iterator<Item = &Identity> {
        let (earlier, later) = self.identities.split_at(self.recorded);
        earlier.iter().filter(|identity| !identity.is_authenticated()).chain(later)
    }

    /// The update that gives the namespace the authenticated identities that it lacks, if any.
    fn record_identities(&mut self) -> Option<Txn> {
        let attachment = self.attachment?;
        let recorded = std::mem::replace(&mut self.recorded, self.identities.len());
        let new = self.identities[recorded..].iter().filter(|it| it.is_authenticated());
        let ids = Vec::from_iter(new.map(|Identity { scheme, id }| format!("{scheme}:{id}")));
        (!ids.is_empty()).then_some(Txn(TxnKind::Identify(attachment, ids)))
    }
}
