//! One socket and its buffers.

use std::io;
use std::mem;
use std::net::{Shutdown, TcpStream};
use std::rc::Rc;
use std::time::Duration;

use bytes::BytesMut;
use socket2::{SockRef, TcpKeepalive};

use milonga_protocol::transport::Permit;
use milonga_protocol::wire::frame;

/// The room offered to a receive follows the traffic, so that an idle connection costs little.
const MIN_WINDOW: usize = 4 << 10;
const MAX_WINDOW: usize = 256 << 10;
/// An output buffer that grew past this is not kept.
const MAX_KEPT_OUTPUT: usize = 2 << 20;
/// After this much silence the kernel checks that the peer still exists.
const KEEPALIVE: Duration = Duration::from_secs(30);
/// A peer that takes none of its output for this long is dropped, and its memory freed.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct AcceptedSocket {
    stream: Rc<TcpStream>,
    _permit: Permit,
    window: usize,
    /// The input while the service has paused it. Otherwise the kernel has it.
    pub(crate) paused: Option<BytesMut>,
    /// Bytes that no send has taken yet.
    pub(crate) output: Vec<u8>,
    /// Bytes that the send in flight has yet to move; zero if there is none.
    pub(crate) sending: usize,
    /// Whether the loop's list of connections with output has this one.
    pub(crate) listed: bool,
    spare: Vec<u8>,
}

impl AcceptedSocket {
    pub(crate) fn new(stream: TcpStream, permit: Permit) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
        SockRef::from(&stream).set_tcp_user_timeout(Some(STALL_TIMEOUT))?;
        Ok(Self {
            stream: Rc::new(stream),
            _permit: permit,
            window: MIN_WINDOW,
            paused: None,
            output: Vec::new(),
            sending: 0,
            listed: false,
            spare: Vec::new(),
        })
    }

    /// For an operation, which keeps the descriptor from being closed and reused under it.
    pub(crate) fn socket(&self) -> Rc<TcpStream> {
        self.stream.clone()
    }

    /// Notes that a receive brought `count` bytes.
    pub(crate) fn received(&mut self, count: usize) {
        self.window = (count * 4).max(self.window - self.window / 16).clamp(MIN_WINDOW, MAX_WINDOW);
    }

    /// Makes room in `input` for the next receive.
    pub(crate) fn make_room(&self, input: &mut BytesMut) {
        frame::make_room(input, self.window);
    }

    /// The bytes for the next send, if one is due.
    pub(crate) fn take_output(&mut self) -> Option<Vec<u8>> {
        if self.sending > 0 || self.output.is_empty() {
            return None;
        }
        self.sending = self.output.len();
        Some(mem::replace(&mut self.output, mem::take(&mut self.spare)))
    }

    /// Takes back the buffer of a send that has finished.
    pub(crate) fn recycle(&mut self, mut buffer: Vec<u8>) {
        if buffer.capacity() <= MAX_KEPT_OUTPUT {
            buffer.clear();
            self.spare = buffer;
        }
    }

    /// Offers the socket any last words without waiting, and ends its operations in flight.
    pub(crate) fn shut_down(&self) {
        // Either call fails only if the peer is gone or is not reading, which is its own loss.
        if self.sending == 0 && !self.output.is_empty() {
            let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
            let _ = SockRef::from(&*self.stream).send_with_flags(&self.output, flags);
        }
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}
