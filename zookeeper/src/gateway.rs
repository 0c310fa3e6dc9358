//! The tasks of a gateway.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::{FutureExt, Stream, StreamExt};
use milonga_objects::namespace::Error;
use milonga_objects::namespace::record::Update;
use milonga_objects::{Error as RuntimeError, Namespace};
use milonga_reactor::Quota;
use milonga_tls::Credentials;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::connection;
use crate::hub::Hub;
use crate::limits::MAX_CONNECTIONS;

/// Sessions are looked at this many times in the shortest timeout.
const TICKS_PER_TIMEOUT: u32 = 20;
/// The pause after a failure to accept, which is usually for want of descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// How long the requests in flight have to be answered, once a gateway stops.
const DRAIN_TIME: Duration = Duration::from_secs(3);

/// What a gateway can be told.
#[derive(Clone, Debug)]
pub struct Settings {
    /// A client that asks for a shorter session timeout gets this.
    pub min_session_timeout: Duration,
    /// One that asks for a longer gets this.
    pub max_session_timeout: Duration,
    /// How often container and TTL nodes are swept.
    pub sweep_interval: Duration,
    /// The digest identity, written `user:hash`, that no ACL binds.
    pub superuser: Option<String>,
    /// With these, every client must speak TLS and show a certificate.
    pub tls: Option<Credentials>,
    /// The connections that one host may have.
    pub connections_per_host: usize,
}

impl Default for Settings {
    /// ZooKeeper's timeouts, at its usual tick of two seconds.
    fn default() -> Self {
        Self {
            min_session_timeout: Duration::from_secs(4),
            max_session_timeout: Duration::from_secs(40),
            sweep_interval: Duration::from_secs(5),
            superuser: None,
            tls: None,
            connections_per_host: Quota::USUAL,
        }
    }
}

/// What a gateway's tasks share. Whoever needs both the view and the hub reads the view first.
#[derive(Clone)]
pub(crate) struct Gateway {
    pub(crate) namespace: Namespace,
    pub(crate) settings: Arc<Settings>,
    hub: Arc<Mutex<Hub>>,
}

/// Serves these connections, each from its address, until the namespace can no longer be used. It
/// outlasts failures of the log. Dropping it drops the connections, and leaves their sessions.
///
/// When `connections` ends, it takes no more requests, answers those that it has, and returns.
pub async fn serve<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
    namespace: Namespace,
    settings: Settings,
    connections: impl Stream<Item = io::Result<(S, SocketAddr)>>,
) -> Result<(), Error> {
    let hub = Arc::new(Mutex::new(Hub::new(settings.superuser.clone())));
    let gateway = Gateway { namespace, settings: Arc::new(settings), hub };
    gateway.note_format();
    tokio::select! {
        biased;
        Err(error) = gateway.follow() => Err(error.into()),
        error = gateway.namespace.upkeep(gateway.settings.sweep_interval) => Err(error),
        never = gateway.renew() => match never {},
        never = gateway.drop_unconfirmed() => match never {},
        () = gateway.accept(connections) => Ok(()),
    }
}

fn lock(hub: &Mutex<Hub>) -> MutexGuard<'_, Hub> {
    hub.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Gateway {
    pub(crate) fn hub(&self) -> MutexGuard<'_, Hub> {
        lock(&self.hub)
    }

    fn note_format(&self) {
        let format = self.namespace.handle().runtime().client().format();
        self.hub().set_format(format);
    }

    async fn follow(&self) -> Result<Infallible, RuntimeError> {
        loop {
            let hub = self.hub.clone();
            let witness = self.namespace.handle().witness(
                |view| self.hub().restart(view),
                move |view, output| lock(&hub).played(view, output),
            );
            match witness?.await {
                RuntimeError::Lagged(_) => {
                    tracing::warn!("fell behind the log; clients must reconnect")
                }
                error => return Err(error),
            }
        }
    }

    async fn tick(&self) -> Instant {
        sleep(self.settings.min_session_timeout / TICKS_PER_TIMEOUT).await;
        Instant::now()
    }

    /// Renews the sessions that have been heard from, in one update for all.
    async fn renew(&self) -> Infallible {
        loop {
            let now = self.tick().await;
            let sessions = self.hub().renewals(now);
            if sessions.is_empty() {
                continue;
            }
            match self.namespace.handle().update(Update::Renew(sessions.clone())).await {
                Ok(_) => self.hub().renewed(&sessions, now),
                Err(error) => tracing::warn!("cannot renew sessions: {error}"),
            }
        }
    }

    async fn drop_unconfirmed(&self) -> Infallible {
        loop {
            let now = self.tick().await;
            self.hub().drop_unconfirmed(now);
            self.note_format();
        }
    }

    async fn accept<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        &self,
        connections: impl Stream<Item = io::Result<(S, SocketAddr)>>,
    ) {
        let (mut connections, mut tasks) = (pin!(connections), JoinSet::new());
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
        self.hub().stop();
        let _ = timeout(DRAIN_TIME, async { while tasks.join_next().await.is_some() {} }).await;
    }
}
