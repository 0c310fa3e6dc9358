//! The tasks of a gateway.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::{FutureExt, Stream, StreamExt};
use milonga_objects::lease::Moment;
use milonga_objects::namespace::Error;
use milonga_objects::namespace::record::Update;
use milonga_objects::{Error as RuntimeError, Namespace};
use milonga_protocol::tls::Credentials;
use milonga_protocol::transport::Quota;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::connection;
use crate::contact::{Call, Contact, PROBES_PER_TIMEOUT};
use crate::hub::{End, Hub};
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
    /// A gateway that the log has not answered for this long serves nobody until it does.
    pub log_timeout: Duration,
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
    /// ZooKeeper's timeouts, at its usual tick of two seconds and `syncLimit` of five.
    fn default() -> Self {
        Self {
            min_session_timeout: Duration::from_secs(4),
            max_session_timeout: Duration::from_secs(40),
            log_timeout: Duration::from_secs(10),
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
    contact: Arc<Mutex<Contact>>,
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
    let contact = Arc::new(Mutex::new(Contact::new(settings.log_timeout, Moment::now())));
    let gateway = Gateway { namespace, settings: Arc::new(settings), hub, contact };
    let upkeep =
        gateway.namespace.upkeep_knowing(gateway.settings.sweep_interval, |view, session| {
            gateway.hub().heard_within(view, session)
        });
    gateway.note_format();
    tokio::select! {
        biased;
        Err(error) = gateway.follow() => Err(error.into()),
        error = upkeep => Err(error),
        never = gateway.renew() => match never {},
        never = gateway.supervise() => match never {},
        () = gateway.accept(connections) => Ok(()),
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Gateway {
    pub(crate) fn hub(&self) -> MutexGuard<'_, Hub> {
        lock(&self.hub)
    }

    pub(crate) fn contact(&self) -> MutexGuard<'_, Contact> {
        lock(&self.contact)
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

    async fn tick(&self) {
        let Settings { min_session_timeout, log_timeout, .. } = *self.settings;
        sleep((min_session_timeout / TICKS_PER_TIMEOUT).min(log_timeout / PROBES_PER_TIMEOUT)).await
    }

    /// Renews the sessions that have been heard from, in one update for all. With none to renew, it
    /// sees that the log still answers.
    async fn renew(&self) -> Infallible {
        let (namespace, renew_now) = (self.namespace.handle(), self.hub().renew_now.clone());
        loop {
            tokio::select! {
                biased;
                () = self.tick() => {}
                () = renew_now.notified() => {}
            }
            let now = Moment::now();
            let sessions = self.hub().renewals(now);
            let call =
                if sessions.is_empty() { self.contact().probe(now) } else { Some(Call::Write) };
            let Some(call) = call else { continue };
            let result = match call {
                Call::Read => namespace.read(|_| ()).await,
                Call::Write => namespace.update(Update::Renew(sessions.clone())).await.map(drop),
            };
            match result {
                Ok(()) => {
                    self.hub().renewed(&sessions, now);
                    self.contact().answered(call, Moment::now());
                }
                Err(error) => {
                    if !sessions.is_empty() {
                        tracing::warn!("cannot renew sessions: {error}");
                    }
                    self.contact().failed(call);
                }
            }
        }
    }

    /// Drops the connections that the log no longer backs. It waits for no call on the log.
    async fn supervise(&self) -> Infallible {
        loop {
            self.tick().await;
            let now = Moment::now();
            self.contact().expire(now);
            if self.contact().is_lost() {
                self.hub().end_all(&End::NoLog);
            }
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
