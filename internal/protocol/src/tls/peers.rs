//! The certificates of open connections, which a reload may stop trusting.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::task::Waker;

use futures_util::task::AtomicWaker;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::{CommonState, Error};

use crate::tls::lock;
use crate::tls::trust::{Trust, Usage};

/// Which half of a connection waits. They may be on different tasks.
#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Read,
    Write,
}

/// What the other end of a connection showed.
pub(crate) struct PeerCertificate {
    pub(crate) certificate: CertificateDer<'static>,
    intermediates: Vec<CertificateDer<'static>>,
    usage: Usage,
    /// It is judged as of this time, so that a connection outlives its certificate's last day.
    since: UnixTime,
    refusal: OnceLock<Error>,
    /// By [`Direction`].
    wakers: [AtomicWaker; 2],
}

impl PeerCertificate {
    /// That of a connection whose handshake is over.
    pub(crate) fn of(connection: &CommonState, usage: Usage) -> io::Result<Self> {
        let chain = connection.peer_certificates().and_then(<[_]>::split_first);
        let (certificate, intermediates) =
            chain.ok_or_else(|| io::Error::other(Error::NoCertificatesPresented))?;
        Ok(Self {
            certificate: certificate.clone(),
            intermediates: intermediates.into(),
            usage,
            since: UnixTime::now(),
            refusal: OnceLock::new(),
            wakers: Default::default(),
        })
    }

    /// Fails once a review has refused it.
    pub(crate) fn check(&self) -> io::Result<()> {
        self.refusal.get().map_or(Ok(()), |refusal| Err(io::Error::other(refusal.clone())))
    }

    pub(crate) fn wake_when_refused(&self, direction: Direction, waker: &Waker) {
        self.wakers[direction as usize].register(waker);
    }

    /// Says whether it has just been refused.
    pub(crate) fn review(&self, trust: &Trust) -> bool {
        let verdict = trust.check(&self.certificate, &self.intermediates, self.usage, self.since);
        let is_new = verdict.is_err_and(|error| self.refusal.set(error).is_ok());
        self.wakers.iter().filter(|_| is_new).for_each(AtomicWaker::wake);
        is_new
    }
}

/// Those of every connection that was made with one folder.
#[derive(Default)]
pub(crate) struct PeerCertificates {
    open: Mutex<Vec<Weak<PeerCertificate>>>,
    withdrawals: AtomicU64,
}

impl PeerCertificates {
    /// How many reviews have refused some certificate.
    pub(crate) fn withdrawals(&self) -> u64 {
        self.withdrawals.load(Ordering::Acquire)
    }

    pub(crate) fn add(&self, peer: &Arc<PeerCertificate>) {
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
