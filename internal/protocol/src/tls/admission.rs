//! The certificates of open connections, which a reload may stop trusting.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::Waker;

use futures_util::task::AtomicWaker;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::{CommonState, Error, ServerConfig};

use crate::tls::loaded::Cluster;
use crate::tls::trust::{Trust, Usage};
use crate::tls::{Credentials, Role, lock};

/// The other end of a connection.
struct Peer {
    certificate: CertificateDer<'static>,
    intermediates: Vec<CertificateDer<'static>>,
    usage: Usage,
    /// It is judged as of this time, so that a connection outlives its certificate's last day.
    since: UnixTime,
    refusal: OnceLock<Error>,
    /// By [`Direction`].
    wakers: [AtomicWaker; 2],
}

impl Peer {
    /// Says whether it has just been refused.
    fn review(&self, trust: &Trust) -> bool {
        let verdict = trust.check(&self.certificate, &self.intermediates, self.usage, self.since);
        let is_news = verdict.is_err_and(|error| self.refusal.set(error).is_ok());
        self.wakers.iter().filter(|_| is_news).for_each(AtomicWaker::wake);
        is_news
    }
}

/// Those of every connection that was made with one folder.
#[derive(Default)]
pub(crate) struct Peers {
    open: Mutex<Vec<Weak<Peer>>>,
    withdrawals: AtomicU64,
}

impl Peers {
    fn add(&self, peer: &Arc<Peer>) {
        let mut open = lock(&self.open);
        if open.len() == open.capacity() {
            open.retain(|peer| peer.strong_count() > 0);
            let live = open.len();
            open.reserve(live);
        }
        open.push(Arc::downgrade(peer));
    }

    /// Checks every certificate again, with no lock held, and on no thread that serves.
    pub(crate) fn review(&self, trust: &Trust) {
        let open = lock(&self.open).clone();
        let refused = open.iter().filter_map(Weak::upgrade).filter(|it| it.review(trust)).count();
        if refused > 0 {
            self.withdrawals.fetch_add(1, Ordering::Release);
            tracing::warn!(
                count = refused,
                "ending connections whose certificates are no longer trusted"
            );
        }
    }
}

/// The credentials as they were when a handshake began.
pub struct Handshake {
    credentials: Credentials,
    pub(crate) cluster: Arc<Cluster>,
}

impl Credentials {
    /// Begins a handshake.
    pub fn handshake(&self) -> Handshake {
        Handshake { credentials: self.clone(), cluster: self.0.loaded.load().cluster.clone() }
    }

    /// A number that changes when some [`Admission`] has been withdrawn, for one who holds many.
    pub fn withdrawals(&self) -> u64 {
        self.0.peers.withdrawals.load(Ordering::Acquire)
    }
}

impl Handshake {
    /// The settings of a listener, which admits only the authority's certificates.
    pub fn accepting(&self) -> Arc<ServerConfig> {
        self.cluster.accepting.clone()
    }

    /// Admits the client of a connection whose handshake is over.
    pub fn admit_client(&self, connection: &CommonState) -> io::Result<Admission> {
        self.admit(connection, Usage::Client)
    }

    pub(crate) fn admit(&self, connection: &CommonState, usage: Usage) -> io::Result<Admission> {
        let chain = connection.peer_certificates().and_then(<[_]>::split_first);
        let (certificate, intermediates) =
            chain.ok_or_else(|| io::Error::other(Error::NoCertificatesPresented))?;
        let peer = Arc::new(Peer {
            certificate: certificate.clone(),
            intermediates: intermediates.into(),
            usage,
            since: UnixTime::now(),
            refusal: OnceLock::new(),
            wakers: Default::default(),
        });
        // A reload stores and then reviews, and this adds and then loads, so one sees the other.
        let shared = &self.credentials.0;
        shared.peers.add(&peer);
        let latest = shared.loaded.load().cluster.clone();
        if !Arc::ptr_eq(&latest, &self.cluster) {
            peer.review(&latest.trust);
        }
        let admission = Admission { peer, _followed: self.credentials.clone() };
        admission.check().map(|()| admission)
    }
}

/// Which half of a connection waits. They may be on different tasks.
#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Read,
    Write,
}

/// A connection's leave to stay open. It is withdrawn when the other end's certificate is revoked,
/// or its authority is taken out of the folder.
pub struct Admission {
    peer: Arc<Peer>,
    _followed: Credentials,
}

impl Admission {
    /// The role that the other end's certificate names.
    pub fn role(&self) -> Option<Role> {
        Role::of(&self.peer.certificate)
    }

    /// Fails once it has been withdrawn. It costs one atomic load.
    pub fn check(&self) -> io::Result<()> {
        self.peer.refusal.get().map_or(Ok(()), |refusal| Err(io::Error::other(refusal.clone())))
    }

    pub(crate) fn wake_when_withdrawn(&self, direction: Direction, waker: &Waker) {
        self.peer.wakers[direction as usize].register(waker);
    }
}
