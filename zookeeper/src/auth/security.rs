//! What a gateway asks of its clients.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::future::BoxFuture;
use milonga_objects::namespace::Identity;
use milonga_protocol::tls::Credentials;
use milonga_protocol::transport::Socket;
use subtle::ConstantTimeEq;

use super::throttle::Throttle;
use super::{AuthError, Authenticator, Kerberos, Port, Shortening, Users};

/// A scheme in which a client proves who it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Scheme {
    /// Any user and password, which only ACLs give a meaning.
    Digest,
    /// DIGEST-MD5 or Kerberos.
    Sasl,
    /// A certificate of the site's authority.
    X509,
}

/// How clients connect and log in. By default they connect without TLS, and need not log in.
#[derive(Default)]
pub struct SecuritySettings {
    /// How they connect.
    pub port: Port,
    /// Who can log in with DIGEST-MD5.
    pub users: Users,
    /// The service that they log in to with Kerberos.
    pub kerberos: Option<Kerberos>,
    /// How a principal becomes a `sasl` identity.
    pub shortening: Shortening,
    /// Unless this is empty, a client is served only once it has an identity of one of these.
    pub required: Vec<Scheme>,
    /// Those whom no ACL binds.
    pub superusers: Vec<Identity>,
}

impl SecuritySettings {
    pub(super) fn is_superuser(&self, identity: &Identity) -> bool {
        // The id of a digest is a password's hash.
        let is_same = |it: &Identity| it.id.as_bytes().ct_eq(identity.id.as_bytes()).into();
        self.superusers.iter().filter(|it| it.scheme == identity.scheme).any(is_same)
    }
}

/// A gateway's [`SecuritySettings`], and what it remembers of failed logins. It is displayed as the
/// mechanisms that are set up.
#[derive(Clone, Default)]
pub struct Security(Arc<Shared>);

/// A client's socket, with any TLS on it, and who it is so far.
type Accepted = (Box<dyn Socket>, Authenticator);

#[derive(Default)]
struct Shared {
    settings: SecuritySettings,
    throttle: Throttle,
    failures: AtomicU64,
}

impl Security {
    /// That of a gateway that has just started.
    pub fn new(settings: SecuritySettings) -> Self {
        Self(Arc::new(Shared { settings, ..Shared::default() }))
    }

    /// That of a gateway whose clients connect as the cluster's own do.
    pub fn of_cluster(tls: Option<Credentials>) -> Self {
        let port = tls.map_or(Port::Plain, Port::Cluster);
        Self::new(SecuritySettings { port, ..SecuritySettings::default() })
    }

    /// What Milonga's own programs dial the clients' port with.
    pub fn cluster_tls(&self) -> Option<Credentials> {
        self.settings().port.cluster_tls().cloned()
    }

    /// Whether the clients' port has TLS.
    pub fn has_tls(&self) -> bool {
        !matches!(self.settings().port, Port::Plain)
    }

    /// How many handshakes and logins have failed.
    pub(crate) fn failures(&self) -> u64 {
        self.0.failures.load(Ordering::Relaxed)
    }

    /// Makes the TLS handshake, if there is one. The caller bounds the time.
    pub(crate) fn accept(
        &self,
        socket: Box<dyn Socket>,
        peer: IpAddr,
    ) -> BoxFuture<'_, Result<Accepted, AuthError>> {
        Box::pin(async move {
            let accepted = self.settings().port.accept(socket).await;
            let (socket, access) = accepted.inspect_err(|_| self.count_failure())?;
            Ok((socket, Authenticator::new(self.clone(), peer, access)))
        })
    }

    pub(super) fn settings(&self) -> &SecuritySettings {
        &self.0.settings
    }

    pub(super) fn throttle(&self) -> &Throttle {
        &self.0.throttle
    }

    pub(super) fn count_failure(&self) {
        self.0.failures.fetch_add(1, Ordering::Relaxed);
    }
}

impl fmt::Display for Security {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let SecuritySettings { port, users, kerberos, .. } = self.settings();
        let sasl = match (users.is_empty(), kerberos) {
            (true, None) => "",
            (false, None) => " and SASL (DIGEST-MD5)",
            (true, Some(_)) => " and SASL (Kerberos)",
            (false, Some(_)) => " and SASL (DIGEST-MD5, Kerberos)",
        };
        write!(f, "{port}{sasl}")
    }
}

impl fmt::Debug for Security {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Security({self})")
    }
}
