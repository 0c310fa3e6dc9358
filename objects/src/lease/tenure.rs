//! The holder's side of a lease.

use std::time::Duration;

use milonga_runtime::{Error, Handle};

use super::{LeaseId, Leased, Moment, is_transient};

/// Two renewals can be lost before the lease is, and observers need only read.
pub(super) const RENEWALS_PER_LEASE: u32 = 3;
const RETRY: Duration = Duration::from_millis(20);

/// Why a holder can no longer count on its lease.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Lapse {
    /// It was expired or released.
    #[error("has ended")]
    Ended,
    /// No renewal was confirmed in time. It may still stand, as it does after a stall of the log.
    #[error("could not be renewed in time")]
    Unconfirmed,
    /// It has been held for as long as was allowed, and is no longer renewed.
    #[error("has reached its longest hold")]
    Overstayed,
    /// The handle can no longer be used.
    #[error("cannot be renewed: {0}")]
    Failed(Error),
}

/// Renews one lease, and knows until when nobody can have expired it.
#[derive(Debug)]
pub struct Tenure<O> {
    object: Handle<O>,
    lease: LeaseId,
    ttl: Duration,
    /// When the last renewal that took effect was sent.
    confirmed: Moment,
    /// When the holder is next told that none has.
    deadline: Moment,
}

impl<O: Leased> Tenure<O> {
    /// The tenure of a lease whose grant was sent no earlier than `asked`, which is a [`Moment`].
    pub fn new(object: Handle<O>, lease: LeaseId, ttl: Duration, asked: impl Into<Moment>) -> Self {
        let asked = asked.into();
        Self { object, lease, ttl, confirmed: asked, deadline: asked + ttl }
    }

    /// Renews the lease until it lapses. Its future can be dropped.
    ///
    /// After [`Lapse::Unconfirmed`] it can be called again, and tries for as long again.
    pub async fn keep(&mut self) -> Lapse {
        self.keep_and_tell(|_| {}).await
    }

    /// The same, and tells `confirmed` when each renewal that took effect was sent.
    pub(super) async fn keep_and_tell(&mut self, confirmed: impl Fn(Moment)) -> Lapse {
        let (object, lease) = (self.object.clone(), self.lease);
        let ended = object.wait_for(|view| view.leases().get(lease).is_none().then_some(()));
        tokio::select! {
            biased;
            // If this fails, the renewals tell why.
            Ok(()) = ended => Lapse::Ended,
            lapse = self.renew_until_lapse(confirmed) => lapse,
        }
    }

    async fn renew_until_lapse(&mut self, confirmed: impl Fn(Moment)) -> Lapse {
        loop {
            (self.confirmed + self.ttl / RENEWALS_PER_LEASE).passed().await;
            let sent = Moment::now();
            if sent >= self.deadline {
                self.deadline = sent + self.ttl;
                return Lapse::Unconfirmed;
            }
            match self.deadline.limit(self.renew()).await {
                Some(Ok(true)) => {
                    (self.confirmed, self.deadline) = (sent, sent + self.ttl);
                    confirmed(sent);
                }
                Some(Ok(false)) => return Lapse::Ended,
                Some(Err(error)) if !is_transient(&error) => return Lapse::Failed(error),
                Some(Err(_)) | None => self.deadline.min(Moment::now() + RETRY).passed().await,
            }
        }
    }

    async fn renew(&self) -> Result<bool, Error> {
        self.object.update(O::renewal(vec![self.lease])).await?;
        self.object.read_stale(|view| view.leases().get(self.lease).is_some())
    }
}
