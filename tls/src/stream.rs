//! Handshakes on tokio's sockets. A stream holds back some of what is written until it is flushed.

use std::io;
use std::sync::Arc;

use milonga_wire::Address;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use crate::{Credentials, Role};

/// rustls reads 4 KiB at a time, which would be a system call for each entry.
const READ_BYTES: usize = 128 << 10;
/// The most that is encrypted ahead of the socket, and so the most that one system call sends.
const WRITE_BYTES: usize = 512 << 10;

impl Credentials {
    /// Shakes hands with the server that `socket` leads to, whose certificate must name its host.
    ///
    /// In TLS 1.3, a server's refusal of our certificate comes only with the first read.
    pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        address: &Address,
        socket: S,
    ) -> io::Result<client::TlsStream<BufReader<S>>> {
        dial(self.to_servers(), address, socket).await
    }

    /// The same, with an application that hosts objects.
    pub async fn connect_to_host<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        address: &Address,
        socket: S,
    ) -> io::Result<client::TlsStream<BufReader<S>>> {
        dial(self.to_hosts(), address, socket).await
    }

    /// Shakes hands with a client, and gives its role. The caller bounds the time.
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: S,
    ) -> io::Result<(server::TlsStream<S>, Role)> {
        let stream = TlsAcceptor::from(self.accepting()).accept(socket).await?;
        let role = Role::of_peer(stream.get_ref().1);
        Ok((stream, role.ok_or_else(|| io::Error::other("its certificate names no role"))?))
    }
}

async fn dial<S: AsyncRead + AsyncWrite + Unpin>(
    config: Arc<ClientConfig>,
    address: &Address,
    socket: S,
) -> io::Result<client::TlsStream<BufReader<S>>> {
    let name = ServerName::try_from(address.bare_host().to_owned()).map_err(io::Error::other)?;
    let socket = BufReader::with_capacity(READ_BYTES, socket);
    let widen = |it: &mut rustls::ClientConnection| it.set_buffer_limit(Some(WRITE_BYTES));
    TlsConnector::from(config).connect_with(name, socket, widen).await
}
