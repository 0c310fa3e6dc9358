//! The least of a client: a session, and packets. It sends no pings and never reconnects.

use std::io::{self, ErrorKind};
use std::time::Duration;

use milonga_protocol::transport::Dialer;
use milonga_protocol::wire::Address;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::protocol::{Code, JuteReader, Malformed, Put};

/// Room for the names of a few million children.
const MAX_REPLY: u32 = 256 << 20;
/// Enough for any four-letter word's answer but a very long list of clients.
const MAX_TEXT: u64 = 1 << 20;

impl From<Malformed> for io::Error {
    fn from(error: Malformed) -> Self {
        Self::new(ErrorKind::InvalidData, error)
    }
}

/// What a server answers to a four-letter word.
pub async fn four_letters(dialer: &Dialer, address: &Address, word: &str) -> io::Result<String> {
    let (mut socket, mut answer) = (dialer.connect(address).await?, String::new());
    socket.write_all(word.as_bytes()).await?;
    socket.flush().await?;
    socket.take(MAX_TEXT).read_to_string(&mut answer).await?;
    Ok(answer)
}

/// What a client keeps of its session.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ZkSession {
    /// Zero asks for a new one.
    pub id: i64,
    /// It lets the session be attached again.
    pub password: Vec<u8>,
    /// As it was asked for, and then as it was granted.
    pub timeout: Duration,
    /// The highest that a reply has had.
    pub zxid: i64,
}

/// A reply, or a watch event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ZkReply {
    /// That of its request.
    pub xid: i32,
    /// Its error.
    pub code: Code,
    /// All after its header.
    pub body: Vec<u8>,
}

/// A connection with a session.
#[derive(Debug)]
pub struct ZkClient<S = TcpStream> {
    /// Its session.
    pub session: ZkSession,
    socket: BufReader<S>,
    unsent: Vec<u8>,
    xid: i32,
}

impl ZkClient {
    /// [`ZkClient::greet`], over TCP.
    pub async fn connect(address: &str, session: ZkSession) -> io::Result<Option<Self>> {
        let socket = TcpStream::connect(address).await?;
        socket.set_nodelay(true)?;
        Self::greet(socket, session).await
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> ZkClient<S> {
    /// Opens or attaches a session. It gives none if the server says that it has expired.
    pub async fn greet(socket: S, session: ZkSession) -> io::Result<Option<Self>> {
        let mut unsent = Vec::new();
        unsent.packet(|out| {
            out.int(0).long(session.zxid).int(session.timeout.as_millis() as i32).long(session.id);
            out.buffer(Some(&session.password)).flag(false);
        });
        let mut client = Self { session, socket: BufReader::new(socket), unsent, xid: 0 };
        let packet = client.packet().await?;
        let input = &mut JuteReader(&packet);
        let (_version, timeout, id, password) =
            (input.int()?, input.int()?, input.long()?, input.buffer()?);
        let Ok(timeout @ 1..) = u64::try_from(timeout) else { return Ok(None) };
        let (password, timeout) =
            (password.unwrap_or_default().into(), Duration::from_millis(timeout));
        client.session = ZkSession { id, password, timeout, ..client.session };
        Ok(Some(client))
    }

    /// Queues a request, and gives its xid.
    pub fn send(&mut self, op: i32, body: impl FnOnce(&mut Vec<u8>) -> &mut Vec<u8>) -> i32 {
        self.xid = self.xid % i32::MAX + 1;
        self.unsent.packet(|out| _ = body(out.int(self.xid).int(op)));
        self.xid
    }

    /// Sends what is queued.
    pub async fn flush(&mut self) -> io::Result<()> {
        self.socket.write_all(&std::mem::take(&mut self.unsent)).await?;
        self.socket.flush().await
    }

    /// Sends what is queued, and takes the next reply or event.
    pub async fn receive(&mut self) -> io::Result<ZkReply> {
        let packet = self.packet().await?;
        let mut input = JuteReader(&packet);
        let (xid, zxid, code) = (input.int()?, input.long()?, Code(input.int()?));
        self.session.zxid = self.session.zxid.max(zxid);
        Ok(ZkReply { xid, code, body: input.0.into() })
    }

    async fn packet(&mut self) -> io::Result<Vec<u8>> {
        self.flush().await?;
        let length = self.socket.read_u32().await?;
        if length > MAX_REPLY {
            return Err(Malformed.into());
        }
        let mut packet = vec![0; length as usize];
        self.socket.read_exact(&mut packet).await?;
        Ok(packet)
    }
}
