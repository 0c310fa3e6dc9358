//! What a controller has heard of the servers and the store, shared with the tasks that ask them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use milonga_protocol::transport::Latest;
use milonga_protocol::wire::Layout;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::ControllerSettings;
use super::detector::Detector;

/// Each change to this starts a round of heartbeats.
#[derive(Clone)]
pub(super) struct HeartbeatRound {
    pub(super) number: u64,
    /// The latest that anyone is known to have.
    pub(super) layout: Arc<Layout>,
}

pub(super) struct Observations {
    pub(super) settings: ControllerSettings,
    detector: Mutex<Detector>,
    pub(super) round: Latest<HeartbeatRound>,
    /// Told whenever a heartbeat has ended.
    pub(super) heard: Notify,
}

impl Observations {
    pub(super) fn new(settings: ControllerSettings, layout: Arc<Layout>) -> Self {
        let detector = Mutex::new(Detector::new(settings.clone(), Instant::now()));
        let round = Latest::new(HeartbeatRound { number: 0, layout });
        Self { settings, detector, round, heard: Notify::new() }
    }

    /// The latest layout known.
    pub(super) fn layout(&self) -> Arc<Layout> {
        self.round.get().layout
    }

    /// The detector, as of now.
    pub(super) fn detector(&self) -> MutexGuard<'_, Detector> {
        let mut detector = self.detector.lock().unwrap_or_else(PoisonError::into_inner);
        detector.tick(Instant::now());
        detector
    }

    /// Sends a round of heartbeats now.
    pub(super) fn hurry(&self) {
        self.round.update(|round| round.number += 1);
    }

    /// Takes a layout if it is later than the latest known.
    pub(super) fn offer(&self, layout: Arc<Layout>) {
        self.round.update(|round| {
            if layout.epoch > round.layout.epoch && layout.origin == round.layout.origin {
                *round = HeartbeatRound { number: round.number + 1, layout };
                self.heard.notify_one();
            }
        });
    }
}
