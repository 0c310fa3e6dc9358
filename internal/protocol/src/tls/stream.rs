//! Handshakes on tokio's sockets. A stream holds back some of what is written until it is flushed.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use crate::wire::Address;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use crate::tls::peers::Direction;
use crate::tls::verify::Callee;
use crate::tls::{Admission, Credentials, Role};

/// rustls reads 4 KiB at a time, which would be a system call for each entry.
const READ_BYTES: usize = 128 << 10;
/// The most that is encrypted ahead of the socket, and so the most that one system call sends.
/// rustls allocates each record, and glibc would give 128 KiB of them back to the kernel each time.
const WRITE_BYTES: usize = 96 << 10;

type Dialled<S> = Admitted<client::TlsStream<BufReader<S>>>;

impl Credentials {
    /// Shakes hands with the server that `socket` leads to, whose certificate must name its host.
    ///
    /// In TLS 1.3, a server's refusal of our certificate comes only with the first read.
    pub async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        address: &Address,
        socket: S,
    ) -> io::Result<Dialled<S>> {
        self.dial(Callee::Server, address, socket).await
    }

    /// The same, with an application that hosts objects.
    pub async fn connect_to_host<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        address: &Address,
        socket: S,
    ) -> io::Result<Dialled<S>> {
        self.dial(Callee::Host, address, socket).await
    }

    /// Shakes hands with a client, and gives its role. The caller bounds the time.
    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        socket: S,
    ) -> io::Result<(Admitted<server::TlsStream<S>>, Role)> {
        let handshake = self.handshake();
        let stream = TlsAcceptor::from(handshake.accepting()).accept(socket).await?;
        let admission = handshake.admit_client(stream.get_ref().1)?;
        let role = admission.required_role()?;
        Ok((Admitted { stream, admission }, role))
    }

    async fn dial<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        callee: Callee,
        address: &Address,
        socket: S,
    ) -> io::Result<Dialled<S>> {
        let name =
            ServerName::try_from(address.bare_host().to_owned()).map_err(io::Error::other)?;
        let handshake = self.handshake();
        let config = match callee {
            Callee::Host => handshake.cluster.to_hosts.clone(),
            _ => handshake.cluster.to_servers.clone(),
        };
        let socket = BufReader::with_capacity(READ_BYTES, socket);
        let widen = |it: &mut rustls::ClientConnection| it.set_buffer_limit(Some(WRITE_BYTES));
        let stream = TlsConnector::from(config).connect_with(name, socket, widen).await?;
        Ok(Admitted { admission: handshake.admit(stream.get_ref().1, callee.usage())?, stream })
    }
}

/// A stream whose reads and writes fail once its [`Admission`] is withdrawn, even those that wait.
pub struct Admitted<S> {
    pub(crate) stream: S,
    pub(crate) admission: Admission,
}

impl<S: Unpin> Admitted<S> {
    fn poll<T>(
        &mut self,
        direction: Direction,
        cx: &mut Context,
        poll: impl FnOnce(Pin<&mut S>, &mut Context) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        self.admission.check()?;
        let polled = poll(Pin::new(&mut self.stream), cx);
        if polled.is_pending() {
            self.admission.wake_when_withdrawn(direction, cx.waker());
            self.admission.check()?;
        }
        polled
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Admitted<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.poll(Direction::Read, cx, |stream, cx| stream.poll_read(cx, buffer))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Admitted<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll(Direction::Write, cx, |stream, cx| stream.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.poll(Direction::Write, cx, |stream, cx| stream.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.poll(Direction::Write, cx, S::poll_flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.poll(Direction::Write, cx, S::poll_shutdown)
    }
}
