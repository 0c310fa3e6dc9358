//! One connection's socket: the only I/O between a client and the hub.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use bytes::{Buf, BytesMut};
use futures_util::future::{Fuse, FutureExt};
use milonga_protocol::tls::Role;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::timeout;

use crate::contact::Call;
use crate::gateway::Gateway;
use crate::hub::{Buffers, End, Link, LinkId, packet_length};
use crate::limits::{GREETING_TIME, MAX_GREETING};
use crate::{handshake, words};

/// The room for one read of the socket. An idle connection never touches most of it.
const READ_BYTES: usize = 64 << 10;
/// An empty buffer that has grown past this is freed.
const KEPT_BYTES: usize = 256 << 10;

/// What a client may do at a gateway.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    /// Send four-letter words.
    Words,
    /// Also have a session, in which ACLs decide.
    Sessions,
}

impl Access {
    /// No arm is a wildcard, so that a new role gets nothing by oversight.
    fn of(role: Role) -> Option<Self> {
        match role {
            Role::Server | Role::Admin | Role::Client | Role::ZkClient => Some(Self::Sessions),
            // Even a session is a write.
            Role::Reader => Some(Self::Words),
            Role::Monitor => None,
        }
    }
}

pub(crate) async fn serve(
    gateway: Gateway,
    socket: impl AsyncRead + AsyncWrite + Unpin,
    peer: SocketAddr,
) {
    let ended = match gateway.settings.tls.clone() {
        None => Connection::new(gateway.clone(), socket).run(peer, Access::Sessions).await,
        Some(tls) => match timeout(GREETING_TIME, Box::pin(tls.accept(socket))).await {
            Ok(Ok((socket, role))) => match Access::of(role) {
                Some(access) => Connection::new(gateway.clone(), socket).run(peer, access).await,
                None => Err(End::Role(role)),
            },
            Ok(Err(error)) => Err(End::Tls(error.to_string())),
            Err(_) => Err(End::Over("the time for a TLS handshake")),
        },
    };
    if let Err(End::Runtime(_)) = ended {
        gateway.contact().failed(Call::Write);
    }
    match ended {
        Ok(()) => {}
        Err(end @ (End::Closed | End::Stopping | End::NoLog | End::Socket(_))) => {
            tracing::debug!("{peer} has gone: {end}")
        }
        Err(end) => tracing::info!("{peer} is dropped: {end}"),
    }
}

struct Connection<S> {
    gateway: Gateway,
    source: ReadHalf<S>,
    sink: WriteHalf<S>,
    buffers: Buffers,
}

/// Takes a link out of the hub, however its task ends.
struct Seat(Gateway, LinkId);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.hub().leave(self.1);
    }
}

async fn receive(
    source: &mut (impl AsyncRead + Unpin),
    input: &mut BytesMut,
    room: usize,
) -> Result<(), End> {
    if input.capacity() - input.len() <= room / 4 {
        input.reserve(room);
    }
    match source.read_buf(input).await? {
        0 => Err(End::Socket(ErrorKind::UnexpectedEof)),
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

impl<S: AsyncRead + AsyncWrite> Connection<S> {
    fn new(gateway: Gateway, socket: S) -> Self {
        let (source, sink) = tokio::io::split(socket);
        Self { gateway, source, sink, buffers: Buffers::default() }
    }

    async fn run(mut self, peer: SocketAddr, access: Access) -> Result<(), End> {
        let too_slow = |_| End::Over("the time to ask for a session");
        if let Some(length) =
            timeout(GREETING_TIME, self.first_packet()).await.map_err(too_slow)??
        {
            if access != Access::Sessions {
                return Err(End::ReadOnly);
            }
            // With no answer, the client tries the next gateway, and keeps its session.
            if self.gateway.contact().is_lost() {
                return Err(End::NoLog);
            }
            let Buffers { input, output, .. } = &mut self.buffers;
            let link = handshake::greet(&self.gateway, peer, &input[4..length], output).await?;
            input.advance(length);
            if let Some(link) = link {
                return self.converse(link).await;
            }
        }
        timeout(GREETING_TIME, self.sink.write_all(&self.buffers.output))
            .await
            .map_err(too_slow)??;
        Ok(timeout(GREETING_TIME, self.sink.shutdown()).await.map_err(too_slow)??)
    }

    /// The length of the request for a session, or none for a four-letter word, which is answered.
    async fn first_packet(&mut self) -> Result<Option<usize>, End> {
        let Buffers { input, output, .. } = &mut self.buffers;
        loop {
            receive(&mut self.source, input, MAX_GREETING).await?;
            if let Some(word) =
                input.first_chunk::<4>().filter(|word| word.iter().all(u8::is_ascii_lowercase))
            {
                *output = words::answer(&self.gateway, word)?.into();
                return Ok(None);
            }
            if let Some(length) =
                packet_length(input, MAX_GREETING)?.filter(|it| *it <= input.len())
            {
                return Ok(Some(length));
            }
        }
    }

    async fn converse(self, link: Link) -> Result<(), End> {
        let Self { gateway, mut source, mut sink, mut buffers } = self;
        let (namespace, wake) = (gateway.namespace.handle(), link.wake.clone());
        let id = namespace.read_stale(|view| gateway.hub().join(view, link))??;
        let _seat = Seat(gateway.clone(), id);
        let (mut writer, mut sent) = (None, 0);
        // The hub answers writes as they are played. If one is not, the last one fails.
        let mut last_write = std::pin::pin!(Fuse::terminated());
        loop {
            let wants_input =
                namespace.read_stale(|view| gateway.hub().exchange(id, view, &mut buffers))??;
            let Buffers { input, output, updates } = &mut buffers;
            for update in updates.drain(..) {
                let writer = match &mut writer {
                    Some(writer) => writer,
                    none => none.insert(namespace.ordered()?),
                };
                last_write.set(writer.send(update).fuse());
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
