//! One connection's socket: the only I/O between a client and the processor.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::pin;

use bytes::{Buf, BytesMut};
use futures_util::future::{Fuse, FutureExt};
use milonga_protocol::transport::Socket;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::timeout;

use crate::auth::{Answer, Authenticator, LINGER};
use crate::disconnect::DisconnectReason;
use crate::gateway::{Gateway, SharedProcessor, lock};
use crate::limits::{GREETING_TIME, MAX_GREETING};
use crate::log_health::LogCall;
use crate::processor::{Buffers, CnxnId, ServerCnxn, packet_length};
use crate::{four_letter, handshake};

/// The room for one read of the socket. An idle connection never touches most of it.
const READ_BYTES: usize = 64 << 10;
/// An empty buffer that has grown past this is freed.
const KEPT_BYTES: usize = 256 << 10;

/// Serves one connection, on the thread that has this processor.
pub(crate) async fn serve(
    gateway: &Gateway,
    processor: &SharedProcessor,
    socket: Box<dyn Socket>,
    peer: SocketAddr,
) {
    let ended = async {
        let accepted = timeout(GREETING_TIME, gateway.settings.security.accept(socket, peer.ip()));
        let too_slow = |_| DisconnectReason::Over("the time for a TLS handshake");
        let (socket, authenticator) = accepted.await.map_err(too_slow)??;
        let ((source, sink), buffers) = (tokio::io::split(socket), Buffers::default());
        ClientSocket { gateway, processor, source, sink, buffers }.run(peer, authenticator).await
    }
    .await;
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

struct ClientSocket<'a> {
    gateway: &'a Gateway,
    processor: &'a SharedProcessor,
    source: ReadHalf<Box<dyn Socket>>,
    sink: WriteHalf<Box<dyn Socket>>,
    buffers: Buffers,
}

/// Takes a connection out of the processor, however its task ends.
struct CnxnGuard<'a>(&'a SharedProcessor, CnxnId);

impl Drop for CnxnGuard<'_> {
    fn drop(&mut self) {
        lock(self.0).leave(self.1);
    }
}

/// It owns the authenticator meanwhile, so that the connection can go on sending events.
async fn log_in(mut authenticator: Authenticator, packet: Box<[u8]>) -> (Authenticator, Answer) {
    let answer = authenticator.answer(&packet).await;
    (authenticator, answer)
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

impl ClientSocket<'_> {
    async fn run(
        mut self,
        peer: SocketAddr,
        authenticator: Authenticator,
    ) -> Result<(), DisconnectReason> {
        let too_slow = |_| DisconnectReason::Over("the time to ask for a session");
        if let Some(length) =
            timeout(GREETING_TIME, self.first_packet()).await.map_err(too_slow)??
        {
            authenticator.may_have_session()?;
            // With no answer, the client tries the next gateway, and keeps its session.
            if self.gateway.log_health().is_lost() {
                return Err(DisconnectReason::NoLog);
            }
            let Buffers { input, output, .. } = &mut self.buffers;
            let cnxn = handshake::greet(self.gateway, peer, &input[4..length], output).await?;
            input.advance(length);
            if let Some(cnxn) = cnxn {
                let Err(why) = self.exchange_packets(cnxn, authenticator).await;
                if let DisconnectReason::Auth(_) = why {
                    // A client that sees the stream end before it has acted on its refusal takes
                    // that for a lost connection, and tries again for ever.
                    let (source, nowhere) = (&mut self.source, &mut tokio::io::sink());
                    let _ = timeout(LINGER, tokio::io::copy(source, nowhere)).await;
                }
                return Err(why);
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
                *output = four_letter::answer(self.gateway, &String::from_utf8_lossy(word))?.into();
                return Ok(None);
            }
            if let Some(length) =
                packet_length(input, MAX_GREETING)?.filter(|it| *it <= input.len())
            {
                return Ok(Some(length));
            }
        }
    }

    async fn exchange_packets(
        &mut self,
        mut cnxn: ServerCnxn,
        authenticator: Authenticator,
    ) -> Result<Infallible, DisconnectReason> {
        let Self { gateway, processor, source, sink, buffers } = self;
        cnxn.authorize(authenticator.identities(), authenticator.gate());
        let (namespace, wake) = (gateway.namespace.handle(), cnxn.wake.clone());
        let id = namespace.read_stale(|view| lock(processor).join(view, cnxn))??;
        let _guard = CnxnGuard(processor, id);
        let (mut writer, mut sent) = (None, 0);
        // The processor answers writes as they are played. If one is not, the last one fails.
        let mut last_write = pin!(Fuse::terminated());
        let (mut idle_authenticator, mut logging_in) =
            (Some(authenticator), pin!(Fuse::terminated()));
        loop {
            let wants_input =
                namespace.read_stale(|view| lock(processor).exchange(id, view, buffers))??;
            let Buffers { input, output, txns, login } = buffers;
            if let Some(packet) = login.take() {
                let authenticator =
                    idle_authenticator.take().expect("one packet is answered at a time");
                logging_in.set(log_in(authenticator, packet).fuse());
            }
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
                written = send(sink, output, &mut sent), if !output.is_empty() => {
                    written?;
                    sent = 0;
                    output.clear();
                    output.shrink_to(KEPT_BYTES);
                }
                () = wake.notified() => {}
                Err(error) = &mut last_write => return Err(error.into()),
                (authenticator, answer) = &mut logging_in => {
                    lock(processor).authenticated(id, answer, authenticator.gate());
                    idle_authenticator = Some(authenticator);
                }
                received = receive(source, input, READ_BYTES), if wants_input => received?,
            }
        }
    }
}
