//! Starting a controller, which waits for a first layout, and stopping it.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use milonga_protocol::transport::{Dialer, Latest};
use milonga_protocol::wire::{Address, Layout, Report, Request, StoreHealth};
use tokio::time::{sleep, timeout};

use super::control_loop::ControlLoop;
use super::error_log::ErrorLog;
use super::{ControllerSettings, store_check};
use crate::{ClusterFile, ControlError, LayoutStore, Tails};

/// How soon to ask the store again for a first layout, at first and at most.
const FIRST_POLL: Duration = Duration::from_millis(5);
const LONGEST_POLL: Duration = Duration::from_millis(500);

/// Runs beside every sequencer. One at a time is on duty, but nothing depends on that: the store
/// gives each epoch to one proposal.
pub struct Controller {
    settings: ControllerSettings,
    file: Arc<Latest<Arc<ClusterFile>>>,
    store: Arc<dyn LayoutStore>,
    dialer: Dialer,
}

impl Controller {
    /// The controller of the sequencer at `address`. It takes its timers from the cluster file
    /// once, and follows the file's servers. `dialer` must have the control role.
    pub fn new(
        address: Address,
        file: Arc<Latest<Arc<ClusterFile>>>,
        store: Arc<dyn LayoutStore>,
        dialer: Dialer,
    ) -> Self {
        Self { settings: ControllerSettings::new(&file.get(), address), file, store, dialer }
    }

    /// Runs until `stop`, and then leaves what it knows of the units in the store.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let mut stop = pin!(stop);
        let (layout, tails) = tokio::select! {
            biased;
            () = &mut stop => return,
            first = self.first_layout() => first,
        };
        let Self { settings, file, store, dialer } = self;
        let mut control = ControlLoop::new(settings, file, store, dialer, layout, &tails);
        loop {
            tokio::select! {
                biased;
                () = &mut stop => return control.save_tails().await,
                () = control.step() => {}
            }
        }
    }

    async fn first_layout(&self) -> (Arc<Layout>, Tails) {
        let (mut pause, mut errors) = (FIRST_POLL, ErrorLog::default());
        let sequencer = self.dialer.peer(self.settings.address.clone());
        loop {
            let ask = async {
                let layout = self.store.latest().await?.ok_or(ControlError::NoLayout)?;
                Ok((layout, self.store.tails().await?))
            };
            match ask.await {
                Ok(first) => return first,
                // `cluster init` often comes a moment later, and that is not worth a warning.
                Err(ControlError::NoLayout) if pause < LONGEST_POLL => {}
                Err(error) => {
                    errors.log(error.clone());
                    let report = Request::Gossip(self.report_without_layout(error));
                    let _ = timeout(self.settings.heartbeat(), sequencer.call(report)).await;
                }
            }
            sleep(pause).await;
            pause = LONGEST_POLL.min(pause + pause / 8);
        }
    }

    /// What `status` and the health check go by until there is a layout.
    fn report_without_layout(&self, why: ControlError) -> Report {
        let store = StoreHealth { fault: Some(store_check::fault(why)), certificate: None };
        Report { store, ..Report::new(self.settings.address.clone()) }
    }
}
