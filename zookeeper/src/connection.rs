//! One connection's socket: the only I/O between a client and the processor.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use bytes::{Buf, BytesMut};
use futures_util::future::{Fuse, FutureExt};
use milonga_protocol::tls::{Credentials, Role};
use milonga_protocol::transport::Socket;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::timeout;

use crate::disconnect::DisconnectReason;
use crate::gateway::Gateway;
use crate::limits::{GREETING_TIME, MAX_GREETING};
use crate::log_health::LogCall;
use crate::processor::{Buffers, CnxnId, ServerCnxn, packet_length};
use crate::{four_letter, handshake};

/// The room for one read of the socket. An idle connection never touches most of it.
const READ_BYTES: usize = 64 << 10;
/// An empty buffer that has grown past this is freed.
const KEPT_BYTES: usize = 256 << 10;

/// What a client may do at a gateway.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ClientAccess {
    /// Send four-letter words.
    FourLetterWords,
    /// Also have a session, in which ACLs decide.
    Sessions,
}

impl ClientAccess {
    /// No arm is a wildcard, so that a new role gets nothing by oversight.
    fn of(role: Role) -> Option<Self> {
        match role {
            Role::Server | Role::Admin | Role::Client | Role::ZkClient => Some(Self::Sessions),
            // Even a session is a write.
            Role::Reader => Some(Self::FourLetterWords),
            Role::Monitor => None,
        }
    }
}

pub(crate) async fn serve(gateway: Gateway, socket: Box<dyn Socket>, peer: SocketAddr) {
    let ended = match secure(gateway.settings.tls.as_ref(), socket).await {
        Ok((socket, access)) => ClientSocket::new(gateway.clone(), socket).run(peer, access).await,
        Err(why) => Err(why),
    };
    if let Err(DisconnectReason::Runtime(_)) = ended {
        gateway.log_health().failed(LogCall::Write);
    }
    match ended {
        Ok(()) => {}
        Err(
            why @ (DisconnectReason::Closed
            | DisconnectReason::Stopping
            | DisconnectReason::NoLog
            | DisconnectReason::Socket(_)),
        ) => {
            tracing::debug!("{peer} has gone: {why}")
        }
        Err(why) => tracing::info!("{peer} is dropped: {why}"),
    }
}

/// Makes the TLS handshake, if the gateway has credentials.
async fn secure(
    tls: Option<&Credentials>,
    socket: Box<dyn Socket>,
) -> Result<(Box<dyn Socket>, ClientAccess), DisconnectReason> {
    let Some(tls) = tls else { return Ok((socket, ClientAccess::Sessions)) };
    let accepted = timeout(GREETING_TIME, Box::pin(tls.accept(socket))).await;
    let accepted = accepted.map_err(|_| DisconnectReason::Over("the time for a TLS handshake"))?;
    let (socket, role) = accepted.map_err(|error| DisconnectReason::Tls(error.to_string()))?;
    Ok((Box::new(socket), ClientAccess::of(role).ok_or(DisconnectReason::Role(role))?))
}

struct ClientSocket {
    gateway: Gateway,
    source: ReadHalf<Box<dyn Socket>>,
    sink: WriteHalf<Box<dyn Socket>>,
    buffers: Buffers,
}

/// Takes a connection out of the processor, however its task ends.
struct CnxnGuard(Gateway, CnxnId);

impl Drop for CnxnGuard {
    fn drop(&mut self) {
        self.0.processor().leave(self.1);
    }
}

async fn receive(
    source: &mut (impl AsyncRead + Unpin),
    input: &mut BytesMut,
    room: usize,
) -> Result<(), DisconnectReason> {
    if input.capacity() - input.len() <= room / 4 {
        input.reserve(room);
    }
    match source.read_buf(input).await? {
        0 => Err(DisconnectReason::Socket(ErrorKind::UnexpectedEof)),
        _ => Ok(()),
    }
}

/// Sends the rest of `output`. It can be dropped and called again.
async fn send(
    sink: &mut (impl AsyncWrite + Unpin),
    output: &[u8],
    sent: &mut usize,
) -> io::Result<()> {
    while *sent < output.len() {
        match sink.write(&output[*sent..]).await? {
            0 => return Err(ErrorKind::WriteZero.into()),
            count => *sent += count,
        }
    }
    sink.flush().await
}

impl ClientSocket {
    fn new(gateway: Gateway, socket: Box<dyn Socket>) -> Self {
        let (source, sink) = tokio::io::split(socket);
        Self { gateway, source, sink, buffers: Buffers::default() }
    }

    async fn run(mut self, peer: SocketAddr, access: ClientAccess) -> Result<(), DisconnectReason> {
        let too_slow = |_| DisconnectReason::Over("the time to ask for a session");
        if let Some(length) =
            timeout(GREETING_TIME, self.first_packet()).await.map_err(too_slow)??
        {
            if access != ClientAccess::Sessions {
                return Err(DisconnectReason::ReadOnly);
            }
            // With no answer, the client tries the next gateway, and keeps its session.
            if self.gateway.log_health().is_lost() {
                return Err(DisconnectReason::NoLog);
            }
            let Buffers { input, output, .. } = &mut self.buffers;
            let cnxn = handshake::greet(&self.gateway, peer, &input[4..length], output).await?;
            input.advance(length);
            if let Some(cnxn) = cnxn {
                return self.exchange_packets(cnxn).await;
            }
        }
        timeout(GREETING_TIME, self.sink.write_all(&self.buffers.output))
            .await
            .map_err(too_slow)??;
        Ok(timeout(GREETING_TIME, self.sink.shutdown()).await.map_err(too_slow)??)
    }

    /// The length of the request for a session, or none for a four-letter word, which is answered.
    async fn first_packet(&mut self) -> Result<Option<usize>, DisconnectReason> {
        let Buffers { input, output, .. } = &mut self.buffers;
        loop {
            receive(&mut self.source, input, MAX_GREETING).await?;
            if let Some(word) =
                input.first_chunk::<4>().filter(|word| word.iter().all(u8::is_ascii_lowercase))
            {
                *output = four_letter::answer(&self.gateway, word)?.into();
                return Ok(None);
            }
            if let Some(length) =
                packet_length(input, MAX_GREETING)?.filter(|it| *it <= input.len())
            {
                return Ok(Some(length));
            }
        }
    }

    async fn exchange_packets(self, cnxn: ServerCnxn) -> Result<(), DisconnectReason> {
        let Self { gateway, mut source, mut sink, mut buffers } = self;
        let (namespace, wake) = (gateway.namespace.handle(), cnxn.wake.clone());
        let id = namespace.read_stale(|view| gateway.processor().join(view, cnxn))??;
        let _guard = CnxnGuard(gateway.clone(), id);
        let (mut writer, mut sent) = (None, 0);
        // The processor answers writes as they are played. If one is not, the last one fails.
        let mut last_write = std::pin::pin!(Fuse::terminated());
        loop {
            let wants_input = namespace
                .read_stale(|view| gateway.processor().exchange(id, view, &mut buffers))??;
            let Buffers { input, output, txns } = &mut buffers;
            for txn in txns.drain(..) {
                let writer = match &mut writer {
                    Some(writer) => writer,
                    none => none.insert(namespace.ordered()?),
                };
                last_write.set(writer.send(txn).fuse());
            }
            if !wants_input {
                tokio::task::yield_now().await;
            }
            if input.is_empty() && input.try_reclaim(KEPT_BYTES) {
                *input = BytesMut::new();
            }
            tokio::select! {
                biased;
                written = send(&mut sink, output, &mut sent), if !output.is_empty() => {
                    written?;
                    sent = 0;
                    output.clear();
                    output.shrink_to(KEPT_BYTES);
                }
                () = wake.notified() => {}
                Err(error) = &mut last_write => return Err(error.into()),
                received = receive(&mut source, input, READ_BYTES), if wants_input => received?,
            }
        }
    }
}
