//! The tasks of a gateway.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::LocalBoxStream;
use futures_util::{FutureExt, StreamExt};
use milonga_objects::client::Error as LogError;
use milonga_objects::lease::Moment;
use milonga_objects::namespace::Error;
use milonga_objects::namespace::server::Txn;
use milonga_objects::{Error as RuntimeError, Namespace};
use milonga_protocol::transport::{Quota, Socket};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::connection;
use crate::disconnect::DisconnectReason;
use crate::gateway::{Gateway, lock};
use crate::limits::MAX_CONNECTIONS;
use crate::log_health::{LogCall, PROBES_PER_TIMEOUT};
use crate::settings::GatewaySettings;

/// Sessions are looked at this many times in the shortest timeout.
const TICKS_PER_TIMEOUT: u32 = 20;
/// The pause after a failure to accept, which is usually for want of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const EXPLANATION_INTERVAL: Duration = Duration::from_secs(10);

/// How long the requests in flight have to be answered, once a gateway stops.
const DRAIN_TIME: Duration = Duration::from_secs(3);

/// Clients' sockets as they are accepted, each with its address.
pub type Incoming<'a> = LocalBoxStream<'a, io::Result<(Box<dyn Socket>, SocketAddr)>>;

/// Serves these connections until the namespace can no longer be used. It outlasts failures of the
/// log. Dropping it drops the connections, and leaves their sessions.
///
/// When `connections` ends, it takes no more requests, answers those that it has, and returns.
pub fn serve(
    namespace: Namespace,
    settings: GatewaySettings,
    connections: Incoming<'_>,
) -> LocalBoxFuture<'_, Result<(), Error>> {
    // It is boxed so that the gateway is compiled in this crate, and not in its caller's.
    Box::pin(async move {
        let gateway = Gateway::new(namespace, settings);
        let upkeep = gateway
            .namespace
            .upkeep_for_clients(gateway.settings.sweep_interval, |view, session| {
                gateway.processor().heard_within(view, session)
            });
        tokio::select! {
            biased;
            Err(error) = gateway.follow() => Err(error.into()),
            error = upkeep => Err(error),
            never = gateway.renew() => match never {},
            never = gateway.supervise() => match never {},
            never = gateway.explain_refusals() => match never {},
            () = gateway.accept(connections) => Ok(()),
        }
    })
}

impl Gateway {
    async fn follow(&self) -> Result<Infallible, RuntimeError> {
        loop {
            let processor = self.processor.clone();
            let observed = self.namespace.handle().observe(
                |view| self.processor().restart(view),
                move |view, output| lock(&processor).played(view, output),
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
        let GatewaySettings { min_session_timeout, log_timeout, .. } = *self.settings;
        sleep((min_session_timeout / TICKS_PER_TIMEOUT).min(log_timeout / PROBES_PER_TIMEOUT)).await
    }

    /// Renews the sessions that have been heard from, in one update for all. With none to renew, it
    /// sees that the log still answers.
    async fn renew(&self) -> Infallible {
        let (namespace, renew_now) = (self.namespace.handle(), self.processor().renew_now.clone());
        loop {
            tokio::select! {
                biased;
                () = self.tick() => {}
                () = renew_now.notified() => {}
            }
            let now = Moment::now();
            let sessions = self.processor().renewals(now);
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
                    self.processor().renewed(&sessions, now);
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
            if self.log_health().is_lost() {
                self.processor().end_all(&DisconnectReason::NoLog);
            }
            self.processor().drop_unconfirmed(now);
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

    async fn accept(&self, mut connections: Incoming<'_>) {
        let mut tasks = JoinSet::new();
        let quota = Quota::new(self.settings.connections_per_host);
        while let Some(accepted) = connections.next().await {
            while tasks.try_join_next().is_some() {}
            match accepted {
                Ok((socket, peer)) if tasks.len() < MAX_CONNECTIONS => {
                    let Some(permit) = quota.admit(peer.ip()) else { continue };
                    tasks.spawn(
                        connection::serve(self.clone(), socket, peer).map(|()| drop(permit)),
                    );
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
        self.processor().stop();
        let _ = timeout(DRAIN_TIME, async { while tasks.join_next().await.is_some() {} }).await;
    }
}
