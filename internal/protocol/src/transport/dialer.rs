//! Opening connections.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::tls::Credentials;
use crate::wire::handshake::{ConnectionRole, Greeting};
use crate::wire::{Address, ClusterId, Rights};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use crate::transport::{Failure, Network, Socket, Tcp};

/// How connections are made.
#[derive(Clone)]
pub struct Dialer {
    /// Where sockets come from.
    pub network: Arc<dyn Network>,
    /// What the connections are for.
    pub role: ConnectionRole,
    /// What to show and to trust, if the cluster uses TLS.
    pub tls: Option<Credentials>,
    /// The most that its user will ask for. This grants nothing: the servers go by the certificate,
    /// and those without TLS allow everything.
    pub rights: Rights,
    /// The cluster that servers must belong to, if it is known.
    pub cluster: Option<ClusterId>,
    /// How long a server can stay silent while it owes an answer before its connection is closed.
    pub patience: Duration,
}

impl Dialer {
    /// A dialer on the machine's own network.
    pub fn new(role: ConnectionRole, cluster: Option<ClusterId>) -> Self {
        let patience = Duration::from_secs(3);
        Self { network: Arc::new(Tcp), role, tls: None, rights: Rights::Admin, cluster, patience }
    }

    /// This dialer, with these credentials and no more rights than they give.
    #[must_use]
    pub fn with_tls(self, tls: Option<Credentials>) -> Self {
        let given = |tls: &Credentials| tls.role().rights().unwrap_or(Rights::Monitor);
        Self { rights: tls.iter().map(given).fold(self.rights, Rights::min), tls, ..self }
    }

    /// A socket to a server, secured if there are credentials.
    pub async fn connect(&self, address: &Address) -> io::Result<Box<dyn Socket>> {
        let socket = self.network.connect(address).await?;
        let Some(tls) = &self.tls else { return Ok(socket) };
        Ok(Box::new(Box::pin(tls.connect(address, socket)).await?))
    }

    /// A socket on which both ends have greeted.
    pub async fn open(&self, address: &Address) -> Result<Box<dyn Socket>, Failure> {
        let open = async { self.greet(self.connect(address).await.map_err(failed)?).await };
        let opened = timeout(self.patience, open).await;
        opened.unwrap_or_else(|_| Err(Failure::Connect(Arc::new(self.silence()))))
    }

    /// Exchanges greetings on a new socket, whichever end opened it.
    pub async fn greet(&self, mut socket: Box<dyn Socket>) -> Result<Box<dyn Socket>, Failure> {
        let ours = Greeting::new(self.role, self.cluster);
        socket.write_all(&ours.encode()).await.map_err(failed)?;
        socket.flush().await.map_err(failed)?;
        let mut input = Vec::with_capacity(Greeting::LEN);
        loop {
            if let Some(theirs) = Greeting::decode(&input).map_err(Failure::Handshake)? {
                return ours.agree(&theirs).map(|_| socket).map_err(Failure::Handshake);
            }
            if socket.read_buf(&mut input).await.map_err(failed)? == 0 {
                return Err(failed(hung_up()));
            }
        }
    }

    pub(crate) fn silence(&self) -> io::Error {
        io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {:?}", self.patience))
    }
}

pub(crate) fn failed(error: io::Error) -> Failure {
    crate::tls::explain(&error).map_or_else(|| Failure::Connect(Arc::new(error)), Failure::Tls)
}

pub(crate) fn hung_up() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the server closed the connection")
}
