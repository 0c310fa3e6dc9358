//! What a client can be told.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use milonga_protocol::tls::Credentials;
use milonga_protocol::transport::{Dialer, Network};
use milonga_protocol::wire::handshake::ConnectionRole;
use milonga_protocol::wire::{ClusterId, Rights};

use crate::Error;

/// Longer than any caller waits, and short enough to add to an instant.
const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// The settings of a [`Client`](crate::Client).
#[derive(Clone)]
#[must_use]
pub struct Config {
    pub(crate) servers: String,
    dialer: Dialer,
    tls: Option<PathBuf>,
    pub(crate) timeout: Duration,
    pub(crate) hole_timeout: Duration,
}

impl std::fmt::Debug for Config {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Config").field("servers", &self.servers).finish_non_exhaustive()
    }
}

impl Config {
    /// Settings for the cluster of these servers, written `HOST:PORT,HOST:PORT,…`. One live node
    /// or sequencer is enough to find the rest.
    pub fn new(servers: impl Into<String>) -> Self {
        Self {
            servers: servers.into(),
            dialer: Dialer::new(ConnectionRole::Client, None),
            tls: None,
            timeout: Duration::from_secs(10),
            hole_timeout: Duration::from_millis(100),
        }
    }

    /// Refuses servers of a cluster with any other name. By default the first server to answer
    /// decides the cluster.
    pub fn cluster_name(mut self, name: &str) -> Self {
        self.dialer.cluster = Some(ClusterId::named(name));
        self
    }

    /// Connects with mutual TLS. The folder is one that `milonga certs` made, with `ca.pem`,
    /// `cert.pem` and `key.pem`. A reader's certificate makes the client
    /// [read-only](Config::read_only).
    ///
    /// A thread reads the folder every second, so a renewed certificate or a revocation list takes
    /// effect with no new client.
    pub fn tls(mut self, folder: impl Into<PathBuf>) -> Self {
        self.tls = Some(folder.into());
        self
    }

    /// Makes the client write nothing: appends and trims fail with [`Error::Denied`], and it has a
    /// controller fill the holes that it meets, which takes about 100 ms more.
    pub fn read_only(mut self) -> Self {
        self.dialer.rights = Rights::Read;
        self
    }

    /// How long a call keeps trying. The default is 10 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.min(FOREVER);
        self
    }

    /// How long a reader waits for the writer of an offset before it fills the hole. A writer
    /// that loses its offset this way appends again. The default is 100 ms.
    pub fn hole_timeout(mut self, timeout: Duration) -> Self {
        self.hole_timeout = timeout.min(FOREVER);
        self
    }

    /// Takes sockets from this in place of the machine's own TCP: to go through a proxy, to count
    /// bytes, or to run in a simulator. TLS runs on top of them.
    pub fn network(mut self, network: Arc<dyn Network>) -> Self {
        self.dialer.network = network;
        self
    }

    pub(crate) fn dialer(&self) -> Result<Dialer, Error> {
        let tls = self.tls.as_ref().map(Credentials::load).transpose();
        Ok(self.dialer.clone().with_tls(tls.map_err(|error| Error::Tls(error.to_string()))?))
    }
}
