//! A gateway on a TCP port, from when it listens until it has left the registry.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::{BoxFuture, LocalBoxFuture};
use futures_util::{StreamExt, stream};
use milonga_objects::client::Client;
use milonga_objects::{Config, Error, Namespace, Runtime, namespace};
use milonga_protocol::wire::Address;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::registry;
use crate::settings::GatewaySettings;
use crate::tasks::{OpenSocket, serve_on};
use crate::threads::ServingThreads;

/// How long a stopping gateway spends on leaving the registry, and then on a last checkpoint.
const STOP_TIME: Duration = Duration::from_secs(3);

/// Where ZooKeeper's clients connect.
#[derive(Debug)]
pub struct ClientPort {
    listener: TcpListener,
    /// The address that it has, whose port is never zero.
    pub bound: SocketAddr,
    /// Where this machine can call it. It may be advertised at an address beyond a NAT.
    pub local: Address,
    /// What the registry lists.
    pub advertised: Address,
}

impl ClientPort {
    /// Listens. Unless it is told otherwise, it is advertised where it listens, with this machine's
    /// name in place of an unspecified address.
    pub async fn bind(listen: &Address, advertised: Option<Address>) -> io::Result<Self> {
        let listener = TcpListener::bind(listen.as_str()).await?;
        let bound = listener.local_addr()?;
        let at = |host: &str| format!("{host}:{}", bound.port()).parse().map_err(io::Error::other);
        // A host is kept as it was typed, which is what its certificate names.
        let host = Some(listen.host()).filter(|_| !bound.ip().is_unspecified());
        let advertised = match (advertised, host) {
            (Some(address), _) => address,
            (None, Some(host)) => at(host)?,
            (None, None) => at(&nix::unistd::gethostname()?.to_string_lossy())?,
        };
        Ok(Self { listener, bound, local: at(host.unwrap_or("localhost"))?, advertised })
    }
}

/// A gateway that has its port and its view, and does not serve yet.
#[derive(Debug)]
pub struct GatewayServer {
    port: ClientPort,
    namespace: Namespace,
}

impl GatewayServer {
    /// Hosts the namespace of this name, which is created if need be.
    pub fn open(port: ClientPort, log: Client, name: &str) -> BoxFuture<'_, Result<Self, Error>> {
        Box::pin(async {
            Ok(Self { port, namespace: Runtime::new(log, Config::default()).open(name).await? })
        })
    }

    /// Puts it in the registry, where it stays unless [`GatewayServer::run`] is stopped.
    pub fn register(&self) -> BoxFuture<'_, Result<(), Error>> {
        let (namespace, address) = (self.namespace.handle(), self.port.advertised.as_str());
        Box::pin(registry::register(namespace.runtime(), address, namespace.name()))
    }

    /// Serves as [`serve`](crate::serve) does until `stop` ends, and then leaves the registry and closes.
    pub fn run(
        self,
        threads: ServingThreads,
        settings: GatewaySettings,
        stop: LocalBoxFuture<'_, ()>,
    ) -> LocalBoxFuture<'_, Result<(), namespace::Error>> {
        let Self { port: ClientPort { listener, bound, advertised, .. }, namespace } = self;
        let runtime = namespace.handle().runtime().clone();
        let incoming = stream::poll_fn(move |context| {
            listener.poll_accept(context).map(|accepted| Some(accepted.and_then(detach)))
        });
        Box::pin(async move {
            let incoming = incoming.take_until(stop).boxed_local();
            serve_on(threads, namespace, settings, bound.port(), incoming).await?;
            let left =
                timeout(STOP_TIME, registry::deregister(&runtime, advertised.as_str())).await;
            if !matches!(left, Ok(Ok(()))) {
                tracing::warn!(
                    "the log cannot be written, so `status` will show this gateway as down"
                );
            }
            let _ = timeout(STOP_TIME, runtime.close()).await;
            Ok(())
        })
    }
}

/// Takes a socket from this thread's executor, for the one that is to serve it.
fn detach((socket, peer): (TcpStream, SocketAddr)) -> io::Result<(OpenSocket, SocketAddr)> {
    socket.set_nodelay(true)?;
    let socket = socket.into_std()?;
    Ok((Box::new(|| Ok(Box::new(TcpStream::from_std(socket)?) as _)), peer))
}
