//! Long work on a cluster whose epochs come and go.

use std::sync::Arc;

use milonga_protocol::transport::{CallError, Dialer, Peers, Routes};
use milonga_protocol::wire::{Address, Layout, Refusal};
use tokio::time::{Instant, sleep};

use super::persist::{PERSISTENCE, POLL};
use crate::ControlError;
use crate::status::latest_layout;

/// Routes that are renewed from the servers whenever a step fails. It needs no layout store.
pub(crate) struct EpochTracker {
    dialer: Dialer,
    peers: Peers,
    routes: Routes,
}

impl EpochTracker {
    pub(crate) fn new(dialer: &Dialer, layout: Arc<Layout>) -> Self {
        let dialer = Dialer { cluster: Some(layout.cluster), ..dialer.clone() };
        let mut peers = Peers::new(dialer.clone());
        Self { routes: Routes::new(layout, &mut peers), dialer, peers }
    }

    pub(crate) async fn find(dialer: &Dialer, seeds: &[Address]) -> Result<Self, ControlError> {
        Ok(Self::new(dialer, latest_layout(dialer, seeds).await?))
    }

    pub(crate) fn layout(&self) -> Arc<Layout> {
        self.routes.layout.clone()
    }

    /// Repeats a step until it succeeds, or has failed for longer than a failover takes.
    pub(crate) async fn persist<T>(
        &mut self,
        mut step: impl AsyncFnMut(&Routes) -> Result<T, CallError>,
    ) -> Result<T, ControlError> {
        let mut deadline = None;
        loop {
            let error = match step(&self.routes).await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let now = Instant::now();
            let is_final = error.is(&Refusal::Forbidden) || error.is(&Refusal::OtherCluster);
            if now >= *deadline.get_or_insert(now + PERSISTENCE) || is_final {
                return Err(error.into());
            }
            let known = &self.routes.layout;
            let servers = Vec::from_iter(known.servers().into_iter().cloned());
            match latest_layout(&self.dialer, &servers).await {
                Ok(next) if next.epoch > known.epoch && next.origin == known.origin => {
                    self.routes = Routes::new(next, &mut self.peers);
                }
                _ => sleep(POLL).await,
            }
        }
    }
}
