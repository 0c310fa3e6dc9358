//! Telling every core to stop.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::reactor::inbox::Doorbell;

/// Stops a [`Reactor`](super::Reactor), from any thread.
#[derive(Clone)]
pub struct Stopper(Arc<(AtomicBool, Vec<Doorbell>)>);

impl Stopper {
    pub(crate) fn new(cores: usize) -> io::Result<Self> {
        let doorbells = (0..cores).map(|_| Doorbell::new()).collect::<io::Result<_>>()?;
        Ok(Self(Arc::new((false.into(), doorbells))))
    }

    /// Asks every core to finish its work and return.
    pub fn stop(&self) {
        self.0.0.store(true, SeqCst);
        self.0.1.iter().for_each(Doorbell::ring);
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.0.0.load(SeqCst)
    }

    pub(crate) fn doorbell(&self, core: usize) -> &Doorbell {
        &self.0.1[core]
    }
}
