//! A session of this process.

use std::ops::Deref;
use std::time::Duration;

use milonga_runtime::{Handle, Transaction};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::record::{Attachment, Output, Update};
use super::upkeep::expire_sessions;
use super::{Error, Namespace, Refusal, View, conflict};
use crate::ambient;
use crate::lease::{Lapse, LeaseId, Moment, Tenure, check_ttl};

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
        check_ttl(timeout).map_err(|_| Error::SessionTimeout(timeout))?;
        let (password, asked) = (ambient::password(), Moment::now());
        let Output::Attached(attachment, _) =
            self.handle.update(Update::open(&self.handle, password, timeout)).await?
        else {
            unreachable!("a session can always be opened")
        };
        let tenure = Tenure::new(self.handle.clone(), attachment.0, timeout, asked);
        let doubt = CancellationToken::new();
        let upkeep = tokio::spawn(live(self.handle.clone(), tenure, doubt.clone()));
        let namespace = Self { session: Some(attachment), ..self.clone() };
        Ok(Session { namespace, attachment, doubt, _upkeep: AbortOnDropHandle::new(upkeep) })
    }
}

async fn live(namespace: Handle<View>, mut tenure: Tenure<View>, doubt: CancellationToken) {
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
        _ = expire_sessions(&namespace, |_, _| None) => {}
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
    /// ended already, the transaction is aborted.
    pub async fn require_in(&self, transaction: &mut Transaction) -> Result<(), Error> {
        let admits = |view: &View| view.admits(self.attachment);
        let admitted =
            transaction.read_without_pending(&self.handle, &conflict::sessions(), admits).await?;
        admitted.map_err(|why: Refusal| {
            transaction.abort(milonga_runtime::Error::Aborted(why.to_string()));
            Error::refused(why, "/")
        })
    }

    /// Ends the session now, and deletes its ephemeral nodes.
    pub async fn close(self) -> Result<(), Error> {
        Ok(self.handle.update(Update::Close(self.attachment)).await.map(drop)?)
    }
}

impl Deref for Session {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}
