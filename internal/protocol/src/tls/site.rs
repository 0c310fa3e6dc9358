//! A gateway's port under a site's own authority.
//!
//! No role is read from the site's certificates, and [`SiteCredentials`] cannot dial or stand in
//! for [`Credentials`]. So whatever that authority signs gives no right on the log.

use std::io;
use std::path::Path;

use futures_util::future::BoxFuture;
use rustls::server::Acceptor;
use tokio_rustls::LazyConfigAcceptor;

use crate::tls::files::Purpose;
use crate::tls::stream::Admitted;
use crate::tls::verify::ALPN;
use crate::tls::{Credentials, CredentialsError, Role};
use crate::transport::Socket;

/// Whether a client must show a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    /// It must.
    Need,
    /// It may, and one that it shows must be good.
    Want,
    /// It is not asked.
    None,
}

/// Who has connected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// One of Milonga's own programs, with a certificate of the cluster's authority.
    Cluster(Role),
    /// A client with this certificate, in DER, of the site's authority.
    Site(Vec<u8>),
    /// A client that has shown none.
    Anonymous,
}

/// A site's certificate for a server, and the authorities of that server's clients. They follow
/// their folder as [`Credentials`] do.
#[derive(Clone, Debug)]
pub struct SiteCredentials {
    folder: Credentials,
    client_auth: ClientAuth,
}

impl SiteCredentials {
    /// Reads a folder, which needs no authority if clients are not asked for certificates.
    pub fn load(folder: &Path, client_auth: ClientAuth) -> Result<Self, CredentialsError> {
        Ok(Self { folder: Credentials::follow(folder, Purpose::Site(client_auth))?, client_auth })
    }

    /// What it asks of clients.
    pub fn client_auth(&self) -> ClientAuth {
        self.client_auth
    }

    /// Shakes hands with a client. Milonga's own programs trust only the cluster's authority, so
    /// they are met with `cluster`. The caller bounds the time.
    pub fn accept<'a>(
        &'a self,
        socket: Box<dyn Socket>,
        cluster: Option<&'a Credentials>,
    ) -> BoxFuture<'a, io::Result<(Box<dyn Socket>, Caller)>> {
        Box::pin(async move {
            let hello = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
            let is_own = hello.client_hello().alpn().is_some_and(|offered| offered.eq([ALPN]));
            let cluster = cluster.filter(|_| is_own);
            let handshake = cluster.unwrap_or(&self.folder).handshake();
            let stream = hello.into_stream(handshake.accepting()).await?;
            let connection = stream.get_ref().1;
            let Some(shown) = connection.peer_certificates().and_then(<[_]>::first) else {
                return Ok((Box::new(stream) as Box<dyn Socket>, Caller::Anonymous));
            };
            let admission = handshake.admit_client(connection)?;
            let caller = match cluster {
                Some(_) => Caller::Cluster(admission.required_role()?),
                None => Caller::Site(shown.to_vec()),
            };
            Ok((Box::new(Admitted { stream, admission }) as Box<dyn Socket>, caller))
        })
    }
}
