//! Looking after the layout store between failovers, so that its troubles show before one needs it.
//!
//! Nothing waits for this.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use milonga_protocol::wire::{Layout, MemberState, StoreFault};
use tokio::time::{Instant, sleep};

use super::observations::Observations;
use crate::{ControlError, LayoutStore, StoreError, Tails};

/// How often a store that is well is checked, and one that is not.
const ROUTINE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);
/// Tails are saved as often as this rate allows, which is 90 MB a year. etcd keeps every value until
/// it is compacted, and may never be.
const SAVED_BYTES_A_SECOND: u32 = 3;
/// Characters of a fault that a report has room for.
const MAX_FAULT: usize = 600;

pub(super) async fn watch_store(observed: Arc<Observations>, store: Arc<dyn LayoutStore>) {
    let (mut failures, mut save_at) = (0_u32, Instant::now());
    loop {
        let layout = observed.layout();
        let checked = check(&*store, &layout).await;
        failures = if checked.is_ok() { 0 } else { failures.saturating_add(1) };
        let (tails, is_troubled) = {
            let mut detector = observed.detector();
            let health = &mut detector.store_health;
            match checked {
                Ok(certificate) => (health.fault, health.certificate) = (None, certificate),
                // One failure can be an election of etcd's, which a failover would wait out.
                Err(_) if failures == 1 => {}
                Err(error) => {
                    let fault = fault(error);
                    if health.fault.as_ref() != Some(&fault) {
                        tracing::warn!("nothing could fail over: {fault}");
                    }
                    health.fault = Some(fault);
                }
            }
            let mut in_use = layout.members.iter().filter(|it| it.state == MemberState::Current);
            let is_troubled = in_use.any(|member| detector.suspects(&member.node))
                || detector.outdated(&layout).next().is_some();
            (detector.tails.clone(), is_troubled)
        };
        let is_active =
            layout.sequencer.as_ref().is_some_and(|it| it.address == observed.settings.address);
        if failures == 0
            && (is_troubled || (is_active && Instant::now() >= save_at))
            && save_tails(&*store, &layout, &tails).await == Ok(true)
        {
            save_at = Instant::now() + Duration::from_secs(tails.cost()) / SAVED_BYTES_A_SECOND;
        }
        sleep(if failures == 0 { ROUTINE } else { RETRY }).await;
    }
}

async fn check(
    store: &dyn LayoutStore,
    known: &Layout,
) -> Result<Option<(String, u64)>, ControlError> {
    let certificate = store.examine().await?;
    latest_since(store, known).await?;
    store.probe().await?;
    let seconds = |end: SystemTime| end.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    Ok(certificate.map(|(whose, end)| (whose, seconds(end).as_secs())))
}

/// The store's layout, which must be `known` or follow from it.
pub(super) async fn latest_since(
    store: &dyn LayoutStore,
    known: &Layout,
) -> Result<Arc<Layout>, ControlError> {
    match store.latest().await? {
        Some(stored) if stored.origin != known.origin => Err(ControlError::OtherCluster),
        Some(stored) if stored.epoch >= known.epoch => Ok(stored),
        _ => Err(ControlError::NoLayout),
    }
}

/// An error, for a report.
pub(super) fn fault(error: ControlError) -> StoreFault {
    match error {
        ControlError::OtherCluster => StoreFault::OtherCluster,
        error => StoreFault::Unusable(error.to_string().chars().take(MAX_FAULT).collect()),
    }
}

/// Adds to the store's tails, for the controllers that start later. Says whether that took a write.
pub(super) async fn save_tails(
    store: &dyn LayoutStore,
    layout: &Layout,
    seen: &Tails,
) -> Result<bool, StoreError> {
    if !seen.fits(layout) {
        return Ok(false);
    }
    let stored = store.tails().await?;
    let mut tails = if stored.fits(layout) { stored.clone() } else { Tails::default() };
    tails.merge(seen);
    let has_changed = tails != stored
        && store.latest().await?.is_some_and(|latest| latest.epoch_id() == layout.epoch_id());
    if has_changed {
        store.save_tails(&tails).await?;
    }
    Ok(has_changed)
}
