//! What a holder and its warden say to each other.
//!
//! They use a socket, since the standard streams are the command's.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{self, SocketAddr};
use std::time::{Duration, Instant};

use nix::time::ClockId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::{UnixListener, UnixStream};

/// The holder's word: when the command must be dead, on a clock that both processes read.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Deadline(Duration);

impl Deadline {
    /// None has passed already. The shared clock is read first, so a pause here only makes it earlier.
    pub(super) fn at(end: Option<Instant>) -> Self {
        Self(clock() + end.map_or(Duration::ZERO, |end| end.duration_since(Instant::now())))
    }

    pub(super) fn left(self) -> Duration {
        self.0.saturating_sub(clock())
    }
}

fn clock() -> Duration {
    ClockId::CLOCK_MONOTONIC.now().expect("Linux has this clock").into()
}

/// The warden's word. Each but `Started` is its last.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    Started {
        group: i32,
    },
    CannotRun {
        errno: i32,
    },
    Ended {
        wait_status: i32,
    },
    /// The deadline passed, so the command was killed or never started.
    RanOut,
}

/// Where a holder waits for its warden.
pub(super) struct Listener {
    socket: UnixListener,
    pub(super) name: OsString,
}

impl Listener {
    pub(super) fn bind() -> io::Result<Self> {
        // For an empty path the kernel picks an abstract name, which leaves no file behind.
        let socket = net::UnixListener::bind("")?;
        let address = socket.local_addr()?;
        let name = OsStr::from_bytes(address.as_abstract_name().unwrap_or_default()).into();
        socket.set_nonblocking(true)?;
        Ok(Self { socket: UnixListener::from_std(socket)?, name })
    }

    /// Any process can connect to an abstract name, so all others are turned away.
    pub(super) async fn accept(self, pid: Option<u32>) -> io::Result<Link> {
        loop {
            let (stream, _) = self.socket.accept().await?;
            if stream.peer_cred()?.pid() == pid.map(u32::cast_signed) {
                return Ok(Link::new(stream));
            }
        }
    }
}

/// Either end.
pub(super) struct Link(Lines<BufReader<UnixStream>>);

impl Link {
    fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream).lines())
    }

    pub(super) fn connect(name: &OsStr) -> io::Result<Self> {
        let address = SocketAddr::from_abstract_name(name.as_bytes())?;
        let stream = net::UnixStream::connect_addr(&address)?;
        stream.set_nonblocking(true)?;
        UnixStream::from_std(stream).map(Self::new)
    }

    /// It fails only if the other has gone, which [`Link::hear`] tells.
    pub(super) async fn say(&mut self, word: &impl Serialize) {
        let line = serde_json::to_string(word).expect("it is plain data") + "\n";
        let _ = self.0.get_mut().write_all(line.as_bytes()).await;
    }

    /// None once the other has gone. Its future can be dropped.
    pub(super) async fn hear<T: DeserializeOwned>(&mut self) -> Option<T> {
        serde_json::from_str(&self.0.next_line().await.ok()??).ok()
    }
}
