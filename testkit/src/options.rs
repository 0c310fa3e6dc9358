//! What a cluster is made of.

use std::time::Duration;

use milonga_local::ClusterShape;

/// The settings of a [`Cluster`](crate::Cluster). By default it survives the loss of any one server.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) shape: ClusterShape,
    pub(crate) suspicion_timeout: Option<Duration>,
}

impl Default for Options {
    fn default() -> Self {
        let shape = ClusterShape { drive_size: 64 << 20, ..ClusterShape::default() };
        Self { shape, suspicion_timeout: None }
    }
}

impl Options {
    /// How many nodes hold each entry. The default is 2.
    pub fn copies(mut self, copies: usize) -> Self {
        self.shape.copies = copies;
        self
    }

    /// How many more nodes wait to replace one that is lost. The default is 1.
    pub fn spares(mut self, spares: usize) -> Self {
        self.shape.spares = spares;
        self
    }

    /// The bytes of each node's drive, from 48 MiB up. The default is 64 MiB, of which entries can
    /// fill half.
    pub fn drive_size(mut self, bytes: u64) -> Self {
        self.shape.drive_size = bytes;
        self
    }

    /// How long a paused server can be silent before it is replaced. The default is a second. A
    /// killed one is not waited for.
    pub fn suspicion_timeout(mut self, timeout: Duration) -> Self {
        self.suspicion_timeout = Some(timeout);
        self
    }
}
