//! What a holder and its supervisor say to each other.
//!
//! They use a socket, since the standard streams are the command's.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{self, SocketAddr};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::{UnixListener, UnixStream};

use crate::deadline::Deadline;
use crate::descendants::parent_of;

/// What the holder sends.
#[derive(Serialize, Deserialize)]
pub(crate) enum ToSupervisor {
    /// The first starts the command.
    Until(Deadline),
    /// For the command's process group.
    Signal(i32),
}

/// What the supervisor sends. It is its only message, and comes once the command has gone.
#[derive(Serialize, Deserialize)]
pub(crate) enum FromSupervisor {
    CannotRun {
        errno: i32,
    },
    Ended {
        wait_status: i32,
    },
    /// The deadline passed, so the command was killed or never started.
    RanOut,
}

/// Where a holder waits for its supervisor.
pub(crate) struct Listener {
    socket: UnixListener,
    pub(crate) name: OsString,
}

impl Listener {
    pub(crate) fn bind() -> io::Result<Self> {
        // For an empty path the kernel picks an abstract name, which leaves no file behind.
        let socket = net::UnixListener::bind("")?;
        let address = socket.local_addr()?;
        let name = OsStr::from_bytes(address.as_abstract_name().unwrap_or_default()).into();
        socket.set_nonblocking(true)?;
        Ok(Self { socket: UnixListener::from_std(socket)?, name })
    }

    /// Any process can connect to an abstract name, so all but the reaper's child are turned away.
    pub(crate) async fn accept(self, reaper: i32) -> io::Result<ControlSocket> {
        loop {
            let (stream, _) = self.socket.accept().await?;
            if stream.peer_cred()?.pid().and_then(parent_of) == Some(reaper) {
                return Ok(ControlSocket::new(stream));
            }
        }
    }
}

/// Either end.
pub(crate) struct ControlSocket(Lines<BufReader<UnixStream>>);

impl ControlSocket {
    fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream).lines())
    }

    pub(crate) fn connect(name: &OsStr) -> io::Result<Self> {
        let address = SocketAddr::from_abstract_name(name.as_bytes())?;
        let stream = net::UnixStream::connect_addr(&address)?;
        stream.set_nonblocking(true)?;
        UnixStream::from_std(stream).map(Self::new)
    }

    /// It fails only if the other has gone, which [`ControlSocket::receive`] tells.
    pub(crate) async fn send(&mut self, message: &impl Serialize) {
        let line = serde_json::to_string(message).expect("it is plain data") + "\n";
        let _ = self.0.get_mut().write_all(line.as_bytes()).await;
    }

    /// Says no more, and waits until the other has gone.
    pub(crate) async fn close(&mut self) {
        let _ = self.0.get_mut().shutdown().await;
        while let Ok(Some(_)) = self.0.next_line().await {}
    }

    /// None once the other has gone. Its future can be dropped.
    pub(crate) async fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        serde_json::from_str(&self.0.next_line().await.ok()??).ok()
    }
}
