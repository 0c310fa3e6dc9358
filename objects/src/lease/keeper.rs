//! Keeping a lease in the background.

use std::time::Duration;

use milonga_runtime::Handle;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::tenure::RENEWALS_PER_LEASE;
use super::{Lapse, LeaseId, Leased, Tenure};

/// Renews a lease until it is dropped, and goes on trying through a stall of the log.
#[derive(Debug)]
pub(crate) struct Keeper {
    /// None while the lease is confirmed.
    lapse: watch::Receiver<Option<Lapse>>,
    renewals: AbortOnDropHandle<()>,
    limit: Option<AbortOnDropHandle<()>>,
}

impl Keeper {
    /// For a lease whose grant was sent no earlier than `asked`.
    pub(crate) fn start<O: Leased>(
        object: Handle<O>,
        lease: LeaseId,
        ttl: Duration,
        asked: Instant,
    ) -> Self {
        let (tell, lapse) = watch::channel(None);
        let renew = async move {
            // Most leases are over by then, and have cost no look at the log.
            sleep_until(asked + ttl / RENEWALS_PER_LEASE).await;
            Box::pin(keep(Tenure::new(object, lease, ttl, asked), tell)).await;
        };
        Self { lapse, renewals: AbortOnDropHandle::new(tokio::spawn(renew)), limit: None }
    }

    /// Renews for no longer than this from now.
    pub(crate) fn stop_after(&mut self, limit: Duration) {
        let renewals = self.renewals.abort_handle();
        self.limit = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            sleep(limit).await;
            renewals.abort();
        })));
    }

    /// Ends when the holder cannot count on the lease.
    pub(crate) async fn lapsed(&self) -> Lapse {
        self.until(Option::is_some).await.unwrap_or(Lapse::Ended)
    }

    /// Ends when the lease is confirmed, or with the reason that it never will be.
    pub(crate) async fn confirmed(&self) -> Result<(), Lapse> {
        self.until(|lapse| *lapse != Some(Lapse::Unconfirmed)).await.map_or(Ok(()), Err)
    }

    async fn until(&self, holds: impl FnMut(&Option<Lapse>) -> bool) -> Option<Lapse> {
        let lapse = self.lapse.clone().wait_for(holds).await.map(|lapse| lapse.clone());
        lapse.unwrap_or(Some(Lapse::Overstayed))
    }
}

async fn keep<O: Leased>(mut tenure: Tenure<O>, tell: watch::Sender<Option<Lapse>>) {
    let end = loop {
        match tenure.keep().await {
            Lapse::Unconfirmed => tell.send_replace(Some(Lapse::Unconfirmed)),
            end => break end,
        };
        match tenure.confirm().await {
            Ok(()) => tell.send_replace(None),
            Err(end) => break end,
        };
    };
    tell.send_replace(Some(end));
}
