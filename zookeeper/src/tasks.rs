//! The tasks of a gateway.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::LocalBoxStream;
use futures_util::{StreamExt, TryStreamExt};
use milonga_objects::client::Error as LogError;
use milonga_objects::lease::Moment;
use milonga_objects::namespace::Error;
use milonga_objects::namespace::server::Txn;
use milonga_objects::{Error as RuntimeError, Namespace};
use milonga_protocol::transport::{Quota, Socket};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::connection;
use crate::disconnect::DisconnectReason;
use crate::gateway::{Gateway, play};
use crate::limits::MAX_CONNECTIONS;
use crate::log_health::{LogCall, PROBES_PER_TIMEOUT};
use crate::settings::GatewaySettings;
use crate::threads::ServingThreads;

/// Sessions are looked at this many times in the shortest timeout.
const TICKS_PER_TIMEOUT: u32 = 20;
/// The pause after a failure to accept, which is usually for want of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const EXPLANATION_INTERVAL: Duration = Duration::from_secs(10);

/// How long the requests in flight have to be answered, once a gateway stops.
const DRAIN_TIME: Duration = Duration::from_secs(3);

/// Clients' sockets as they are accepted, each with its address.
pub type Incoming<'a> = LocalBoxStream<'a, io::Result<(Box<dyn Socket>, SocketAddr)>>;

/// Registers an accepted socket with the executor of the thread that calls it.
pub(crate) type OpenSocket = Box<dyn FnOnce() -> io::Result<Box<dyn Socket>> + Send>;
type Accepted<'a> = LocalBoxStream<'a, io::Result<(OpenSocket, SocketAddr)>>;

/// Serves these connections, on this thread, until the namespace can no longer be used. It outlasts failures of the
/// log. Dropping it drops the connections, and leaves their sessions.
///
/// When `connections` ends, it takes no more requests, answers those that it has, and returns.
pub fn serve(
    namespace: Namespace,
    settings: GatewaySettings,
    connections: Incoming<'_>,
) -> LocalBoxFuture<'_, Result<(), Error>> {
    let connections = connections.map_ok(|(socket, peer)| (Box::new(|| Ok(socket)) as _, peer));
    Box::pin(async move {
        serve_on(ServingThreads::current(), namespace, settings, 0, connections.boxed_local()).await
    })
}

/// [`serve`], on several threads, for the connections to a port.
pub(crate) fn serve_on(
    threads: ServingThreads,
    namespace: Namespace,
    settings: GatewaySettings,
    port: u16,
    connections: Accepted<'_>,
) -> LocalBoxFuture<'_, Result<(), Error>> {
    // It is boxed so that the gateway is compiled in this crate, and not in its caller's.
    Box::pin(async move {
        let executors = threads.executors();
        let gateway = Arc::new(Gateway::new(namespace, settings, port, executors.len()));
        let upkeep = gateway
            .namespace
            .upkeep_for_clients(gateway.settings.sweep_interval, |view, session| {
                gateway.each_processor().find_map(|it| it.heard_within(view, session))
            });
        tokio::select! {
            biased;
            Err(error) = gateway.follow() => Err(error.into()),
            error = upkeep => Err(error),
            never = gateway.renew() => match never {},
            never = gateway.supervise() => match never {},
            never = gateway.explain_refusals() => match never {},
            never = gateway.watch_ensemble() => match never {},
            () = gateway.accept(connections, executors) => Ok(()),
        }
    })
}

impl Gateway {
    async fn follow(&self) -> Result<Infallible, RuntimeError> {
        loop {
            let processors = self.processors.clone();
            let observed = self.namespace.handle().observe(
                |view| self.each_processor().for_each(|mut it| it.restart(view)),
                move |view, output| play(&processors, view, output),
            );
            match observed?.await {
                RuntimeError::Lagged(_) => {
                    tracing::warn!("fell behind the log; clients must reconnect")
                }
                error => return Err(error),
            }
        }
    }

    async fn tick(&self) {
        let GatewaySettings { min_session_timeout, log_timeout, .. } = self.settings;
        sleep((min_session_timeout / TICKS_PER_TIMEOUT).min(log_timeout / PROBES_PER_TIMEOUT)).await
    }

    /// Renews the sessions that have been heard from, in one update for all. With none to renew, it
    /// sees that the log still answers.
    async fn renew(&self) -> Infallible {
        let namespace = self.namespace.handle();
        loop {
            tokio::select! {
                biased;
                () = self.tick() => {}
                () = self.renew_now.notified() => {}
            }
            let now = Moment::now();
            let sessions = Vec::from_iter(self.each_processor().flat_map(|it| it.renewals(now)));
            let call = if sessions.is_empty() {
                self.log_health().probe(now)
            } else {
                Some(LogCall::Write)
            };
            let Some(call) = call else { continue };
            let result = match call {
                LogCall::Read => namespace.read(|_| ()).await,
                LogCall::Write => namespace.update(Txn::renew(sessions.clone())).await.map(drop),
            };
            match result {
                Ok(()) => {
                    self.each_processor().for_each(|mut it| it.renewed(&sessions, now));
                    self.log_health().answered(call, Moment::now());
                }
                Err(error) => {
                    if !sessions.is_empty() {
                        tracing::warn!("cannot renew sessions: {error}");
                    }
                    self.log_health().failed(call);
                }
            }
        }
    }

    /// Drops the connections that the log no longer backs. It waits for no call on the log.
    async fn supervise(&self) -> Infallible {
        loop {
            self.tick().await;
            let now = Moment::now();
            self.log_health().expire(now);
            let is_lost = self.log_health().is_lost();
            for mut processor in self.each_processor() {
                if is_lost {
                    processor.end_all(&DisconnectReason::NoLog);
                }
                processor.drop_unconfirmed(now);
            }
        }
    }

    /// ZooKeeper's protocol has no error for a full log, so a client only loses its connection.
    async fn explain_refusals(&self) -> Infallible {
        let runtime = self.namespace.handle().runtime();
        loop {
            if let error @ RuntimeError::Log(LogError::Full) = runtime.next_failure().await {
                let holders = runtime.client().space_holders().await.unwrap_or_default();
                tracing::warn!(holders, "clients can only read and delete: {error}");
                sleep(EXPLANATION_INTERVAL).await;
            }
        }
    }

    /// Gives each connection to the thread that has the fewest.
    async fn accept(self: &Arc<Self>, mut connections: Accepted<'_>, executors: &[Handle]) {
        let mut tasks = JoinSet::new();
        let quota = Quota::new(self.settings.connections_per_host);
        while let Some(accepted) = connections.next().await {
            while tasks.try_join_next().is_some() {}
            match accepted {
                Ok((open, peer)) if tasks.len() < MAX_CONNECTIONS => {
                    let Some(permit) = quota.admit(peer.ip()) else { continue };
                    // Each connection's task holds a reference to its processor.
                    let threads = self.processors.iter().zip(executors);
                    let least_busy = threads.min_by_key(|(it, _)| Arc::strong_count(it));
                    let (processor, executor) = least_busy.expect("there is always this thread");
                    let (gateway, processor) = (self.clone(), processor.clone());
                    let serve = async move {
                        match open() {
                            Ok(socket) => {
                                connection::serve(&gateway, &processor, socket, peer).await
                            }
                            Err(error) => tracing::warn!("cannot serve {peer}: {error}"),
                        }
                        drop(permit);
                    };
                    tasks.spawn_on(serve, executor);
                }
                Ok((_, peer)) => {
                    tracing::warn!("{peer} is refused: there are {MAX_CONNECTIONS} connections")
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(ACCEPT_RETRY).await;
                }
            }
        }
        self.each_processor().for_each(|mut it| it.stop());
        let _ = timeout(DRAIN_TIME, async { while tasks.join_next().await.is_some() {} }).await;
    }
}
