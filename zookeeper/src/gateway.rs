//! What a gateway's tasks share.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use milonga_objects::Namespace;
use milonga_objects::lease::Moment;
use milonga_objects::namespace::server::{NamespaceView, TxnResult};
use tokio::sync::Notify;

use crate::ensemble::Mode;
use crate::log_health::LogHealth;
use crate::processor::RequestProcessor;
use crate::settings::GatewaySettings;

pub(crate) type SharedProcessor = Arc<Mutex<RequestProcessor>>;

/// Whoever needs both the view and a processor reads the view first. Only playback holds two
/// processors at once.
pub(crate) struct Gateway {
    pub(crate) namespace: Namespace,
    pub(crate) settings: GatewaySettings,
    /// The one that clients connect to.
    pub(crate) port: u16,
    pub(crate) started: Moment,
    /// One for each thread, with that thread's connections and their watches.
    pub(crate) processors: Vec<SharedProcessor>,
    /// Tells the task that renews sessions that a request waits for it.
    pub(crate) renew_now: Arc<Notify>,
    pub(crate) mode: Mutex<Mode>,
    log_health: Mutex<LogHealth>,
}

pub(crate) fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Tells every thread's processor of an update, with the view as the update left it.
pub(crate) fn play(processors: &[SharedProcessor], view: &NamespaceView, output: &TxnResult) {
    let all = || processors.iter().map(|processor| lock(processor));
    all().for_each(|mut processor| processor.played(view, output));
    // An import's effects take a comparison of two whole trees, so that is made once at most.
    if let TxnResult::Imported(import) = output {
        let mut watching = Vec::from_iter(all().filter(|processor| !processor.watches.is_empty()));
        if !watching.is_empty() {
            for effect in import.effects() {
                watching.iter_mut().for_each(|processor| processor.trigger_watches(&effect));
            }
        }
    }
}

impl Gateway {
    pub(crate) fn new(
        namespace: Namespace,
        settings: GatewaySettings,
        port: u16,
        threads: usize,
    ) -> Self {
        let renew_now = Arc::<Notify>::default();
        let processor = |_| Arc::new(Mutex::new(RequestProcessor::new(renew_now.clone())));
        let (processors, started) = ((0..threads).map(processor).collect(), Moment::now());
        let log_health = Mutex::new(LogHealth::new(settings.log_timeout, started));
        let mode = Mutex::new(Mode::Follower);
        Self { namespace, settings, port, started, processors, renew_now, mode, log_health }
    }

    /// Locks each processor in turn.
    pub(crate) fn each_processor(&self) -> impl Iterator<Item = MutexGuard<'_, RequestProcessor>> {
        self.processors.iter().map(|processor| lock(processor))
    }

    pub(crate) fn log_health(&self) -> MutexGuard<'_, LogHealth> {
        lock(&self.log_health)
    }
}
