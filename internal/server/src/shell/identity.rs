//! Who a server is.

use milonga_protocol::wire::{ClusterId, ProcessId, SequencerStatus, Status, UnitStatus};

/// One run of a server.
#[derive(Clone, Copy, Debug)]
pub struct ServerIdentity {
    /// Its cluster.
    pub cluster: ClusterId,
    /// This run of it.
    pub process: ProcessId,
    /// Its process id on its machine.
    pub pid: u32,
}

impl ServerIdentity {
    /// A new identity for this process.
    pub fn new(cluster: ClusterId) -> Self {
        Self { cluster, process: ProcessId::random(), pid: std::process::id() }
    }

    /// Its status, with what is particular to its kind.
    pub fn status(&self, sequencer: Option<SequencerStatus>, units: Vec<UnitStatus>) -> Status {
        let Self { process, pid, .. } = *self;
        let version = env!("CARGO_PKG_VERSION").into();
        Status { process, pid, version, sequencer, units }
    }
}
