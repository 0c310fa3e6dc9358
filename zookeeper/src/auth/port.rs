//! TLS on the clients' port, and what a client's certificate lets it do.

use std::{fmt, io};

use milonga_objects::namespace::Identity;
use milonga_protocol::tls::{Caller, ClientAuth, Credentials, Role, SiteCredentials};
use milonga_protocol::transport::Socket;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{AuthError, x500};

/// The first byte that a TLS client sends. No packet or four-letter word starts so.
const TLS_HANDSHAKE: u8 = 22;

/// How clients connect.
#[derive(Clone, Debug, Default)]
pub enum Port {
    /// Without TLS.
    #[default]
    Plain,
    /// With a certificate of the cluster's authority, whose role decides. It gives no identity.
    Cluster(Credentials),
    /// With TLS under the site's own authority.
    Site {
        /// What they are shown, and checked against.
        site: SiteCredentials,
        /// What Milonga's own programs are met with, to be told only how the gateway is. If there
        /// is none, they come without TLS.
        cluster: Option<Credentials>,
        /// Whether clients can also do without TLS.
        allows_plain: bool,
    },
}

/// What a client may do.
pub(super) enum Access {
    /// Send four-letter words. This is why it can have no session.
    FourLetterWords(AuthError),
    /// Also have a session, in which ACLs decide, and perhaps this identity.
    Sessions(Option<Identity>),
}

impl Access {
    /// No arm is a wildcard, so that a new role gets nothing by oversight.
    fn of(role: Role) -> Result<Self, AuthError> {
        match role {
            Role::Server | Role::Admin | Role::Client | Role::ZkClient => Ok(Self::Sessions(None)),
            // Even a session is a write.
            Role::Reader => Ok(Self::FourLetterWords(AuthError::Reader)),
            Role::Monitor => Err(AuthError::Role(role)),
        }
    }
}

impl Port {
    pub(super) fn cluster_tls(&self) -> Option<&Credentials> {
        match self {
            Self::Plain => None,
            Self::Cluster(cluster) => Some(cluster),
            Self::Site { cluster, .. } => cluster.as_ref(),
        }
    }

    pub(super) async fn accept(
        &self,
        socket: Box<dyn Socket>,
    ) -> Result<(Box<dyn Socket>, Access), AuthError> {
        let failed = |error: io::Error| AuthError::Tls(error.to_string());
        let (site, cluster, allows_plain) = match self {
            Self::Plain => return Ok((socket, Access::Sessions(None))),
            Self::Cluster(cluster) => {
                let (socket, role) = cluster.accept(socket).await.map_err(failed)?;
                return Ok((Box::new(socket), Access::of(role)?));
            }
            Self::Site { site, cluster, allows_plain } => (site, cluster.as_ref(), *allows_plain),
        };

        // Later reads go past so small a buffer.
        let mut socket = Box::new(BufReader::with_capacity(1, socket));
        if socket.fill_buf().await.map_err(failed)? != [TLS_HANDSHAKE] {
            return match (allows_plain, cluster) {
                (true, _) => Ok((socket, Access::Sessions(None))),
                (false, None) => Ok((socket, Access::FourLetterWords(AuthError::NoTls))),
                (false, Some(_)) => Err(AuthError::NoTls),
            };
        }
        let (socket, caller) = site.accept(socket, cluster).await.map_err(failed)?;
        let access = match caller {
            Caller::Cluster(role) => {
                Access::of(role).map(|_| Access::FourLetterWords(AuthError::Probe))?
            }
            Caller::Site(certificate) => {
                let unreadable = || AuthError::Tls("its certificate's subject is malformed".into());
                let subject = x500::subject(&certificate).ok_or_else(unreadable)?;
                Access::Sessions(Some(Identity::x509(subject)))
            }
            Caller::Anonymous => Access::Sessions(None),
        };
        Ok((socket, access))
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Plain => "no TLS",
            Self::Cluster(_) => "mutual TLS",
            Self::Site { allows_plain: true, .. } => "optional TLS",
            Self::Site { site, .. } if site.client_auth() == ClientAuth::Need => "mutual TLS",
            Self::Site { .. } => "TLS",
        })
    }
}
