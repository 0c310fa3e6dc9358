//! What a controller is told.

use std::time::Duration;

use milonga_protocol::wire::Address;

use crate::ClusterFile;

/// A controller's place and its timers. No guarantee depends on the timers.
#[derive(Clone, Debug)]
pub(crate) struct ControllerSettings {
    /// The sequencer that it runs beside.
    pub(crate) address: Address,
    /// How long a server can be silent before it is suspected.
    pub(crate) suspicion_timeout: Duration,
    /// How long a lost unit has to return before its ranges are copied to another.
    pub(crate) rebuild_delay: Duration,
    /// How long the background scrub takes over the whole log; zero for never.
    pub(crate) scrub_interval: Duration,
}

impl ControllerSettings {
    /// The settings of a cluster file, for the sequencer at `address`.
    pub(crate) fn new(file: &ClusterFile, address: Address) -> Self {
        let ClusterFile { suspicion_timeout, rebuild_delay, scrub_interval, .. } = *file;
        Self { address, suspicion_timeout, rebuild_delay, scrub_interval }
    }

    /// How often each server is asked how it is.
    pub(crate) fn heartbeat(&self) -> Duration {
        self.suspicion_timeout / 5
    }

    /// How long a server that has never answered has to start, and a drive to finish an I/O.
    pub(crate) fn long_timeout(&self) -> Duration {
        self.suspicion_timeout * 3
    }
}
