//! Keeping a lease in the background.

use std::time::Duration;

use futures_util::future::BoxFuture;
use milonga_runtime::Handle;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::tenure::RENEWALS_PER_LEASE;
use super::{Lapse, LeaseId, Leased, Moment, Tenure};

/// Until when the holder may act, or why it never may again.
type Term = Result<Moment, Lapse>;

/// Renews a lease until it is dropped, and goes on trying through a stall of the log.
///
/// Its answers come from the clock, so they are right in a process that has just woken.
#[derive(Debug)]
pub(crate) struct KeepAlive {
    term: watch::Receiver<Term>,
    renewals: AbortOnDropHandle<()>,
    limit: Option<AbortOnDropHandle<()>>,
}

impl KeepAlive {
    /// For a lease whose grant was sent no earlier than `asked`.
    pub(crate) fn start<O: Leased>(
        object: Handle<O>,
        lease: LeaseId,
        ttl: Duration,
        asked: Moment,
    ) -> Self {
        // The last tenth is the holder's time to stop.
        let usable = ttl - ttl / 10;
        let (tell, term) = watch::channel(Ok(asked + usable));
        let renew = async move {
            // Most leases are over by then, and have cost no look at the log.
            (asked + ttl / RENEWALS_PER_LEASE).passed().await;
            let confirmed = |sent| drop(tell.send_replace(Ok(sent + usable)));
            let mut tenure = Tenure::new(object, lease, ttl, asked);
            let end = loop {
                match Box::pin(tenure.keep_and_tell(&confirmed)).await {
                    Lapse::Unconfirmed => {}
                    end => break end,
                }
            };
            drop(tell.send_replace(Err(end)));
        };
        Self { term, renewals: AbortOnDropHandle::new(tokio::spawn(renew)), limit: None }
    }

    /// Renews for no longer than this from now.
    pub(crate) fn stop_after(&mut self, limit: Duration) {
        let (renewals, end) = (self.renewals.abort_handle(), Moment::now() + limit);
        self.limit = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            end.passed().await;
            renewals.abort();
        })));
    }

    /// When the holder must stop, unless a renewal is confirmed first. None if that time has come.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        // In this order, a pause between the two clocks only makes it earlier.
        let now = Instant::now();
        Some(now + self.term.borrow().as_ref().ok()?.left()?)
    }

    /// Ends when the holder cannot count on the lease.
    pub(crate) fn lapsed(&self) -> BoxFuture<'static, Lapse> {
        let mut term = self.term.clone();
        Box::pin(async move {
            loop {
                let has_stopped = term.has_changed().is_err();
                let deadline = match term.borrow_and_update().clone() {
                    Err(lapse) => return lapse,
                    Ok(_) if has_stopped => return Lapse::Overstayed,
                    Ok(deadline) if deadline <= Moment::now() => return Lapse::Unconfirmed,
                    Ok(deadline) => deadline,
                };
                deadline.limit(term.changed()).await;
            }
        })
    }

    /// Ends when the holder can count on the lease, or with the reason that it never will.
    pub(crate) async fn confirmed(&self) -> Result<(), Lapse> {
        let is_known = |term: &Term| !term.as_ref().is_ok_and(|end| *end <= Moment::now());
        let mut term = self.term.clone();
        term.wait_for(is_known).await.map_or(Err(Lapse::Overstayed), |term| term.clone().map(drop))
    }
}
