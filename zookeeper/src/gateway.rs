//! What a gateway's tasks share.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use milonga_objects::Namespace;
use milonga_objects::lease::Moment;

use crate::log_health::LogHealth;
use crate::processor::RequestProcessor;
use crate::settings::GatewaySettings;

/// Whoever needs both the view and the processor reads the view first.
#[derive(Clone)]
pub(crate) struct Gateway {
    pub(crate) namespace: Namespace,
    pub(crate) settings: Arc<GatewaySettings>,
    pub(crate) processor: Arc<Mutex<RequestProcessor>>,
    log_health: Arc<Mutex<LogHealth>>,
}

pub(crate) fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Gateway {
    pub(crate) fn new(namespace: Namespace, settings: GatewaySettings) -> Self {
        let processor = Arc::new(Mutex::new(RequestProcessor::new(settings.superuser.clone())));
        let log_health = Arc::new(Mutex::new(LogHealth::new(settings.log_timeout, Moment::now())));
        Self { namespace, settings: Arc::new(settings), processor, log_health }
    }

    pub(crate) fn processor(&self) -> MutexGuard<'_, RequestProcessor> {
        lock(&self.processor)
    }

    pub(crate) fn log_health(&self) -> MutexGuard<'_, LogHealth> {
        lock(&self.log_health)
    }
}
