//! A safe face for io_uring: each operation owns its memory and its descriptor until it ends.
//!
//! An operation ends with success or with a real failure. What the kernel did not take, put off
//! or left half done is submitted again from here.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::mem::{self, ManuallyDrop};
use std::net::TcpStream;
use std::ops::ControlFlow::{self, Break, Continue};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, ptr, thread};

use bytes::BytesMut;
use io_uring::types::{CancelBuilder, Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, opcode, squeue};
use slab::Slab;

use crate::reactor::transfer::{Backoff, is_transient};
use crate::reactor::{ConnectionId, Drive, DriveIo, Transfer};

const SUBMISSIONS: u32 = 512;
/// More completions than this are kept by the kernel, not lost (`IORING_FEAT_NODROP`).
const COMPLETIONS: u32 = 4096;

pub(crate) enum RingOp {
    /// On a listener that outlives the ring. On completion, holds the new connection.
    Accept(RawFd, Option<TcpStream>),
    /// Reads an eventfd that outlives the ring.
    Doorbell(RawFd, Box<u64>),
    /// Receives into the spare capacity. On completion, the bytes are part of the buffer.
    Receive(ConnectionId, Rc<TcpStream>, BytesMut),
    /// Sends the bytes from an index on.
    Send(ConnectionId, Rc<TcpStream>, Vec<u8>, usize),
    /// Moves the whole buffer. On a paced drive, with when it may be reported.
    Drive(DriveIo, Option<Arc<Drive>>, Option<Instant>),
}

/// An operation that has not ended.
struct PendingOp {
    operation: RingOp,
    /// Of a drive's I/O.
    transfer: Transfer,
    /// Of any other.
    backoff: Backoff,
}

impl PendingOp {
    /// The next attempt, which points into the operation's heap memory.
    fn entry(&mut self) -> squeue::Entry {
        match &mut self.operation {
            RingOp::Accept(fd, _) => opcode::Accept::new(Fd(*fd), ptr::null_mut(), ptr::null_mut())
                .flags(libc::SOCK_CLOEXEC)
                .build(),
            RingOp::Doorbell(fd, count) => {
                opcode::Read::new(Fd(*fd), (&raw mut **count).cast(), 8).build()
            }
            RingOp::Receive(_, socket, input) => {
                let (fd, room) = (Fd(socket.as_raw_fd()), input.spare_capacity_mut());
                opcode::Recv::new(fd, room.as_mut_ptr().cast(), room.len() as u32).build()
            }
            RingOp::Send(_, socket, output, from) => {
                let bytes = &output[*from..];
                opcode::Send::new(Fd(socket.as_raw_fd()), bytes.as_ptr(), bytes.len() as u32)
                    .flags(libc::MSG_NOSIGNAL)
                    .build()
            }
            RingOp::Drive(io, drive, _) => {
                // The kernel fails an I/O on a closed drive as it does any other, with EBADF.
                let fd = Fd(drive.as_ref().map_or(-1, |drive| drive.fd()));
                let done = self.transfer.done();
                let (rest, position) = (&mut io.buffer[done..], io.position + done as u64);
                match io.write {
                    true => opcode::Write::new(fd, rest.as_ptr(), rest.len() as u32)
                        .offset(position)
                        .rw_flags(libc::RWF_DSYNC)
                        .build(),
                    false => opcode::Read::new(fd, rest.as_mut_ptr(), rest.len() as u32)
                        .offset(position)
                        .build(),
                }
            }
        }
    }

    /// Takes the result of an attempt. Gives the operation's, or else the pause before the next.
    fn advance(&mut self, result: i32) -> ControlFlow<io::Result<usize>, Duration> {
        let attempt = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result));
        match (&mut self.operation, attempt) {
            (RingOp::Drive(io, ..), attempt) => {
                let len = io.buffer.len();
                self.transfer.advance(len, attempt).map_break(|end| end.map(|()| len))
            }
            (_, Err(error)) if is_transient(&error) => Continue(self.backoff.pause(&error)),
            (RingOp::Accept(_, stream), Ok(fd)) => {
                // SAFETY: the kernel just made this descriptor, and nothing else knows it.
                *stream = Some(unsafe { TcpStream::from_raw_fd(result) });
                Break(Ok(fd))
            }
            (RingOp::Receive(_, _, input), Ok(count)) => {
                // SAFETY: the kernel wrote `count` bytes at the start of the spare capacity.
                unsafe { input.set_len(input.len() + count) };
                Break(Ok(count))
            }
            (_, attempt) => Break(attempt),
        }
    }
}

pub(crate) struct Ring {
    ring: IoUring,
    /// Each is in `queued`, in `paused`, or has one entry in the ring or the kernel.
    pending: ManuallyDrop<Slab<PendingOp>>,
    /// Those that wait for a place in the submission queue.
    queued: VecDeque<usize>,
    /// Those that wait for the time of their next attempt.
    paused: BinaryHeap<Reverse<(Instant, usize)>>,
    /// For when the kernel takes no more entries.
    backoff: Backoff,
}

impl Ring {
    pub(crate) fn new() -> io::Result<Self> {
        // Completions are processed only when the loop asks, so they never interrupt a batch.
        let ring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_submit_all()
            .setup_cqsize(COMPLETIONS)
            .build(SUBMISSIONS)?;
        Ok(Self {
            ring,
            pending: ManuallyDrop::default(),
            queued: VecDeque::new(),
            paused: BinaryHeap::new(),
            backoff: Backoff::default(),
        })
    }

    /// Queues an operation for the next [`Ring::wait`].
    pub(crate) fn start(&mut self, operation: RingOp) {
        let (transfer, backoff) = Default::default();
        self.queued.push_back(self.pending.insert(PendingOp { operation, transfer, backoff }));
    }

    /// Submits what is due, and waits up to `timeout` for a completion. It may return sooner.
    pub(crate) fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let timeout = timeout.into_iter().chain(self.resume_paused()).min();
        let refusal = loop {
            let offered = self.fill();
            let is_last = self.queued.is_empty();
            match self.enter(offered, if is_last { timeout } else { Some(Duration::ZERO) })? {
                Some(refusal) => break refusal,
                None if !self.ring.submission().is_empty() => {
                    break io::Error::other("it took only part of a batch");
                }
                None if is_last => {
                    self.backoff = Backoff::default();
                    return Ok(());
                }
                None => {}
            }
        };
        // After a partial submit the kernel neither waits nor posts completions, which are what
        // frees its memory. The entries that it left stay in the ring for the next call.
        let pause = self.backoff.pause(&refusal).min(timeout.unwrap_or(Duration::MAX));
        if self.enter(0, Some(pause))?.is_some() {
            thread::sleep(pause);
        }
        Ok(())
    }

    /// Queues the paused operations whose time has come, and says how long the next has to wait.
    fn resume_paused(&mut self) -> Option<Duration> {
        while let Some(&Reverse((due, key))) = self.paused.peek() {
            let left = due.saturating_duration_since(Instant::now());
            if !left.is_zero() {
                return Some(left);
            }
            self.paused.pop();
            self.queued.push_back(key);
        }
        None
    }

    /// Moves what fits to the submission queue, and says how many entries that has.
    fn fill(&mut self) -> u32 {
        let mut submissions = self.ring.submission();
        while let Some(&key) = self.queued.front() {
            let entry = self.pending[key].entry().user_data(key as u64);
            // SAFETY: the entry points only into heap memory of the operation, which does not move
            // with it and which `pending` keeps, untouched, until the completion.
            if unsafe { submissions.push(&entry) }.is_err() {
                break;
            }
            self.queued.pop_front();
        }
        submissions.len() as u32
    }

    /// Offers entries and waits for a completion. Gives the kernel's error if it is short of
    /// memory.
    fn enter(&self, entries: u32, timeout: Option<Duration>) -> io::Result<Option<io::Error>> {
        let timeout = timeout.map(Timespec::from);
        let mut arguments = SubmitArgs::new();
        if let Some(timeout) = &timeout {
            arguments = arguments.timespec(timeout);
        }
        let flags = (EnterFlags::GETEVENTS | EnterFlags::EXT_ARG).bits();
        // SAFETY: `SubmitArgs` is the `io_uring_getevents_arg` that EXT_ARG announces.
        let entered = unsafe { self.ring.submitter().enter(entries, 1, flags, Some(&arguments)) };
        let Err(error) = entered else { return Ok(None) };
        match error.raw_os_error() {
            // A timeout, a signal or a full completion queue only ends the call early.
            Some(libc::ETIME | libc::EINTR | libc::EBUSY) => Ok(None),
            _ if is_transient(&error) => Ok(Some(error)),
            // That includes EBADR: a completion was lost, and nobody can tell whose.
            _ => Err(error),
        }
    }

    /// The next operation that has ended, with the bytes that it moved.
    pub(crate) fn completion(&mut self) -> Option<(RingOp, io::Result<usize>)> {
        loop {
            let entry = self.ring.completion().next()?;
            if let Some(ended) = self.attempted(entry.user_data() as usize, entry.result()) {
                return Some(ended);
            }
        }
    }

    fn attempted(&mut self, key: usize, result: i32) -> Option<(RingOp, io::Result<usize>)> {
        match self.pending[key].advance(result) {
            Break(result) => Some((self.pending.remove(key).operation, result)),
            Continue(pause) => {
                self.paused.push(Reverse((Instant::now() + pause, key)));
                None
            }
        }
    }
}

impl Drop for Ring {
    /// Frees the operations only once the kernel has finished with them; else leaks them.
    fn drop(&mut self) {
        let patience = Duration::from_secs(1);
        let _ =
            self.ring.submitter().register_sync_cancel(Some(patience.into()), CancelBuilder::any());
        let deadline = Instant::now() + patience;
        // Nothing more is submitted, so the kernel never sees the entries that it has not taken.
        while self.pending.len()
            > self.queued.len() + self.paused.len() + self.ring.submission().len()
        {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() || self.enter(0, Some(left)).is_err() {
                return;
            }
            while self.completion().is_some() {}
        }
        drop(mem::take(&mut *self.pending));
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpListener;

    use tempfile::NamedTempFile;

    use super::*;
    use crate::reactor::inbox::Doorbell;
    use crate::reactor::{BLOCK, Buffer};

    const ID: ConnectionId = ConnectionId(1);
    const TRANSIENT: [i32; 3] = [-libc::EAGAIN, -libc::EINTR, -libc::ENOMEM];

    /// Gives an operation these results in the kernel's place, and then lets the kernel do it.
    fn perform(ring: &mut Ring, operation: RingOp, results: &[i32]) -> RingOp {
        ring.start(operation);
        for result in results {
            let key = ring.queued.pop_front().unwrap_or_else(|| ring.paused.pop().unwrap().0.1);
            assert!(ring.attempted(key, *result).is_none(), "{result} ended it");
        }
        loop {
            ring.wait(None).unwrap();
            if let Some((operation, result)) = ring.completion() {
                return result.map(|_| operation).unwrap();
            }
        }
    }

    #[test]
    fn the_rest_of_a_read_or_write_is_submitted_again() {
        // Beside the test's program, because `/tmp` may refuse O_DIRECT.
        let file = NamedTempFile::new_in(std::env::current_exe().unwrap().parent().unwrap());
        let (file, ring) = (file.unwrap(), &mut Ring::new().unwrap());
        let drive = Arc::new(Drive::open(file.path(), Duration::ZERO).unwrap());
        let blocks = |values: &[u8]| Vec::from_iter(values.iter().flat_map(|it| [*it; BLOCK]));
        let io = |write, values: &[u8]| {
            let buffer = Buffer::copy_of(&blocks(values));
            let io = DriveIo { drive: 0, position: BLOCK as u64, write, buffer, tag: 0 };
            RingOp::Drive(io, Some(drive.clone()), None)
        };
        // The first block is only said to be done, so it shows where the kernel was told to go on.
        let results = [&TRANSIENT[..], &[BLOCK as i32 + 512], &TRANSIENT].concat();
        perform(ring, io(true, &[1, 2, 3]), &results);
        assert!(std::fs::read(&file).unwrap() == blocks(&[0, 0, 2, 3]));
        let RingOp::Drive(read, ..) = perform(ring, io(false, &[9, 9, 9]), &results) else {
            panic!("another operation ended");
        };
        assert!(*read.buffer == blocks(&[9, 2, 3]));
    }

    #[test]
    fn sockets_and_the_bell_outlast_transient_errors() {
        let (listener, doorbell) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Doorbell::new().unwrap());
        let mut peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let ring = &mut Ring::new().unwrap();
        let accept = RingOp::Accept(listener.as_raw_fd(), None);
        let RingOp::Accept(_, Some(socket)) = perform(ring, accept, &TRANSIENT) else {
            panic!("nothing was accepted");
        };
        let socket = Rc::new(socket);

        peer.write_all(b"?").unwrap();
        let receive = RingOp::Receive(ID, socket.clone(), BytesMut::with_capacity(8));
        assert!(matches!(perform(ring, receive, &TRANSIENT), RingOp::Receive(.., it) if it == "?"));

        // The operation is the socket's last owner, as when a connection has been closed.
        perform(ring, RingOp::Send(ID, socket, b"!".into(), 0), &TRANSIENT);
        let mut answer = String::new();
        peer.read_to_string(&mut answer).unwrap();
        assert_eq!(answer, "!");

        doorbell.may_sleep(|| false);
        doorbell.ring();
        let rung = perform(ring, RingOp::Doorbell(doorbell.fd(), Box::default()), &TRANSIENT);
        assert!(matches!(rung, RingOp::Doorbell(_, count) if *count == 1));
    }
}
