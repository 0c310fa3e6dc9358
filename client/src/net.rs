//! Where a client's sockets come from, and sockets between the clients of one cluster.

use std::{fmt, io};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use milonga_protocol::transport::Dialer;
pub use milonga_protocol::transport::{Network, Socket};
use milonga_protocol::wire::Rights;
pub use milonga_protocol::wire::{Address, ClusterId};

/// Connects the clients of a cluster to each other, on their own [`Network`] and with their own
/// certificates. See [`Client::peer_network`](crate::Client::peer_network).
///
/// One end calls [`Network::connect`], and the other gives the socket that it accepted to
/// [`PeerNetwork::accept`]. Neither has a timeout.
#[derive(Clone)]
pub struct PeerNetwork {
    pub(crate) dialer: Dialer,
    pub(crate) cluster: ClusterId,
}

impl fmt::Debug for PeerNetwork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PeerNetwork").field("cluster", &self.cluster).finish_non_exhaustive()
    }
}

impl PeerNetwork {
    /// The client's cluster, which the two ends should compare.
    pub fn cluster(&self) -> ClusterId {
        self.cluster
    }

    /// Whether its sockets have mutual TLS. If not, they are open to anyone who reaches them.
    pub fn is_secure(&self) -> bool {
        self.dialer.tls.is_some()
    }

    /// Secures a socket that a peer has opened. With TLS, it fails unless the peer's certificate
    /// may read the log.
    pub async fn accept(&self, socket: Box<dyn Socket>) -> io::Result<Box<dyn Socket>> {
        self.admit(socket).await
    }

    fn admit(&self, socket: Box<dyn Socket>) -> BoxFuture<'_, io::Result<Box<dyn Socket>>> {
        async move {
            let Some(tls) = &self.dialer.tls else { return Ok(socket) };
            match tls.accept(socket).await? {
                (socket, role) if role.may(Rights::Read) => Ok(Box::new(socket) as _),
                _ => Err(io::ErrorKind::PermissionDenied.into()),
            }
        }
        .boxed()
    }
}

impl Network for PeerNetwork {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        async move {
            let socket = self.dialer.network.connect(address).await?;
            let Some(tls) = &self.dialer.tls else { return Ok(socket) };
            Ok(Box::new(tls.connect_to_host(address, socket).await?) as _)
        }
        .boxed()
    }
}
