//! A session of this process.

use std::ops::Deref;
use std::time::Duration;

use futures_util::future::BoxFuture;
use milonga_runtime::{Handle, Transaction};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::attachment::Attachment;
use super::effect::TxnResult;
use super::txn::Txn;
use super::upkeep::expire_sessions;
use super::{Error, Namespace, NamespaceView, Refusal};
use crate::lease::{Lapse, LeaseId, Moment, Tenure};

/// A lease on ephemeral nodes, which is renewed for as long as this lives.
///
/// It has the methods of its [`Namespace`], and their writes are refused once it has ended. While
/// it lives it also expires the sessions of the dead. If it is dropped, it is itself left to expire.
#[derive(Debug)]
pub struct Session {
    namespace: Namespace,
    attachment: Attachment,
    /// Cancelled once a renewal has gone unconfirmed for the whole timeout.
    doubt: CancellationToken,
    _upkeep: AbortOnDropHandle<()>,
}

impl Namespace {
    /// Starts a session, which outlasts this process's silence by `timeout`, and by up to half as
    /// much again. That is from 10 ms to a day.
    pub async fn session(&self, timeout: Duration) -> Result<Session, Error> {
        self.start_session(timeout).await
    }

    fn start_session(&self, timeout: Duration) -> BoxFuture<'_, Result<Session, Error>> {
        Box::pin(async move {
            let (create, _) = Txn::create_session(timeout)?;
            let asked = Moment::now();
            let TxnResult::Attached(attachment, _) = self.handle.update(create).await? else {
                unreachable!("a session can always be opened")
            };
            let tenure = Tenure::new(self.handle.clone(), attachment.0, timeout, asked);
            let doubt = CancellationToken::new();
            let upkeep = tokio::spawn(keep_alive(self.handle.clone(), tenure, doubt.clone()));
            let namespace = Self { session: Some(attachment), ..self.clone() };
            Ok(Session { namespace, attachment, doubt, _upkeep: AbortOnDropHandle::new(upkeep) })
        })
    }
}

async fn keep_alive(
    namespace: Handle<NamespaceView>,
    mut tenure: Tenure<NamespaceView>,
    doubt: CancellationToken,
) {
    let renew = async {
        loop {
            match tenure.keep().await {
                Lapse::Unconfirmed => doubt.cancel(),
                lapse => return lapse,
            }
        }
    };
    tokio::select! {
        biased;
        lapse = renew => if lapse == Lapse::Ended { return },
        _ = expire_sessions(&namespace, &|_, _| None) => {}
    }
    // It may still stand, and nothing renews it.
    doubt.cancel();
}

impl Session {
    /// What its ephemeral nodes show as their owner. Later sessions have higher ones.
    pub fn id(&self) -> LeaseId {
        self.attachment.0
    }

    /// Ends when the session has. It fails with [`Error::Unconfirmed`], before anyone can have
    /// expired the session, if that could not be renewed in time, and does so from then on.
    pub async fn ended(&self) -> Result<(), Error> {
        let ended = self.handle.wait_for(|view| view.admits(self.attachment).err().map(drop));
        tokio::select! {
            biased;
            ended = ended => Ok(ended?),
            () = self.doubt.cancelled() => Err(Error::Unconfirmed),
        }
    }

    /// Lets a transaction, on any objects, commit only while the session stands. If that has
    /// ended already, the transaction is aborted. No renewal conflicts with it, and nothing that
    /// another session does.
    pub async fn require_in(&self, transaction: &mut Transaction) -> Result<(), Error> {
        let admits = |view: &NamespaceView| view.admits(self.attachment);
        let admitted =
            transaction.read_without_pending(&self.handle, &self.id().key(), admits).await?;
        admitted.map_err(|why: Refusal| {
            transaction.abort(milonga_runtime::Error::Aborted(why.to_string()));
            Error::refused(why, "/")
        })
    }

    /// Ends the session now, and deletes its ephemeral nodes.
    pub async fn close(self) -> Result<(), Error> {
        Ok(self.handle.update(Txn::close_session(self.attachment)).await.map(drop)?)
    }
}

impl Deref for Session {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}
