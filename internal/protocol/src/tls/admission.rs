//! Admitting the other end of a connection, for as long as its certificate is trusted.

use std::io;
use std::sync::Arc;
use std::task::Waker;

use rustls::{CommonState, ServerConfig};

use crate::tls::loaded::Cluster;
use crate::tls::peers::{Direction, PeerCertificate};
use crate::tls::trust::Usage;
use crate::tls::{Credentials, Role, Serial, certificate};
use crate::wire::ClientCertificate;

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
        self.0.peers.withdrawals()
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
        let peer = Arc::new(PeerCertificate::of(connection, usage)?);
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

/// A connection's leave to stay open. It is withdrawn when the other end's certificate is revoked,
/// or its authority is taken out of the folder.
pub struct Admission {
    peer: Arc<PeerCertificate>,
    _followed: Credentials,
}

impl Admission {
    /// The role that the other end's certificate names.
    pub fn role(&self) -> Option<Role> {
        Role::of(&self.peer.certificate)
    }

    pub(crate) fn required_role(&self) -> io::Result<Role> {
        self.role().ok_or_else(|| io::Error::other("its certificate names no role"))
    }

    /// The other end's certificate, for a list of clients.
    pub fn certificate(&self) -> Option<ClientCertificate> {
        let parsed = certificate::parse(&self.peer.certificate)?;
        let name = parsed.subject().iter_common_name().find_map(|name| name.as_str().ok());
        let (role, serial) = (self.role().map(Role::name), Serial::new(parsed.raw_serial()));
        Some(ClientCertificate::new(name.unwrap_or_default(), role, &serial.to_string()))
    }

    /// Fails once it has been withdrawn. It costs one atomic load.
    pub fn check(&self) -> io::Result<()> {
        self.peer.check()
    }

    pub(crate) fn wake_when_withdrawn(&self, direction: Direction, waker: &Waker) {
        self.peer.wake_when_refused(direction, waker);
    }
}
