//! A safe face for io_uring: each operation owns its memory until it completes.

use std::io;
use std::mem::{self, ManuallyDrop};
use std::net::TcpStream;
use std::os::fd::{FromRawFd, RawFd};
use std::ptr;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use io_uring::types::{CancelBuilder, Fd, SubmitArgs, Timespec};
use io_uring::{IoUring, opcode};
use slab::Slab;

use crate::{ConnectionId, DriveIo};

const SUBMISSIONS: u32 = 512;
/// More completions than this are kept by the kernel, not lost (`IORING_FEAT_NODROP`).
const COMPLETIONS: u32 = 4096;

pub(crate) enum Operation {
    /// On completion, holds the new connection.
    Accept(Option<TcpStream>),
    /// Reads an eventfd.
    Bell(Box<u64>),
    /// Receives into the spare capacity. On completion, the bytes are part of the buffer.
    Receive(ConnectionId, BytesMut),
    /// Sends the bytes from an index on.
    Send(ConnectionId, Vec<u8>, usize),
    /// On a paced drive, with when it may be reported.
    Drive(DriveIo, Option<Instant>),
}

pub(crate) struct Ring {
    ring: IoUring,
    in_flight: ManuallyDrop<Slab<Operation>>,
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
        Ok(Self { ring, in_flight: ManuallyDrop::default() })
    }

    /// Queues an operation on `fd`, which must stay open until the next [`Ring::wait`].
    pub(crate) fn start(&mut self, fd: RawFd, mut operation: Operation) -> io::Result<()> {
        let fd = Fd(fd);
        let entry = match &mut operation {
            Operation::Accept(_) => opcode::Accept::new(fd, ptr::null_mut(), ptr::null_mut())
                .flags(libc::SOCK_CLOEXEC)
                .build(),
            Operation::Bell(count) => opcode::Read::new(fd, (&raw mut **count).cast(), 8).build(),
            Operation::Receive(_, input) => {
                let room = input.spare_capacity_mut();
                opcode::Recv::new(fd, room.as_mut_ptr().cast(), room.len() as u32).build()
            }
            Operation::Send(_, output, from) => {
                let bytes = &output[*from..];
                opcode::Send::new(fd, bytes.as_ptr(), bytes.len() as u32)
                    .flags(libc::MSG_NOSIGNAL)
                    .build()
            }
            Operation::Drive(DriveIo { write: true, position, buffer, .. }, _) => {
                opcode::Write::new(fd, buffer.as_ptr(), buffer.len() as u32)
                    .offset(*position)
                    .rw_flags(libc::RWF_DSYNC)
                    .build()
            }
            Operation::Drive(DriveIo { write: false, position, buffer, .. }, _) => {
                opcode::Read::new(fd, buffer.as_mut_ptr(), buffer.len() as u32)
                    .offset(*position)
                    .build()
            }
        };
        let entry = entry.user_data(self.in_flight.insert(operation) as u64);
        // SAFETY: the entry points only into heap memory of the operation, which does not move
        // with it and which `in_flight` keeps, untouched, until the completion.
        while unsafe { self.ring.submission().push(&entry) }.is_err() {
            tolerate(self.ring.submit())?;
        }
        Ok(())
    }

    /// Submits what is queued, and waits up to `timeout` for a completion.
    pub(crate) fn wait(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let timeout = timeout.map(Timespec::from);
        let mut arguments = SubmitArgs::new();
        if let Some(timeout) = &timeout {
            arguments = arguments.timespec(timeout);
        }
        tolerate(self.ring.submitter().submit_with_args(1, &arguments))
    }

    /// The next operation that has ended, with the bytes that it moved.
    pub(crate) fn completion(&mut self) -> Option<(Operation, io::Result<usize>)> {
        let entry = self.ring.completion().next()?;
        let mut operation = self.in_flight.remove(entry.user_data() as usize);
        let Ok(count) = usize::try_from(entry.result()) else {
            return Some((operation, Err(io::Error::from_raw_os_error(-entry.result()))));
        };
        match &mut operation {
            Operation::Accept(stream) => {
                // SAFETY: the kernel just made this descriptor, and nothing else knows it.
                *stream = Some(unsafe { TcpStream::from_raw_fd(entry.result()) });
            }
            // SAFETY: the kernel wrote `count` bytes at the start of the spare capacity.
            Operation::Receive(_, input) => unsafe { input.set_len(input.len() + count) },
            _ => {}
        }
        Some((operation, Ok(count)))
    }
}

/// A timeout, a signal or a full completion queue only ends the call early.
fn tolerate(result: io::Result<usize>) -> io::Result<()> {
    match result.as_ref().err().and_then(io::Error::raw_os_error) {
        Some(libc::ETIME | libc::EINTR | libc::EBUSY | libc::EAGAIN) => Ok(()),
        _ => result.map(drop),
    }
}

impl Drop for Ring {
    /// Frees the operations' memory only once the kernel has finished with it; else leaks it.
    fn drop(&mut self) {
        let patience = Duration::from_secs(1);
        let _ = self.ring.submit();
        let _ =
            self.ring.submitter().register_sync_cancel(Some(patience.into()), CancelBuilder::any());
        while !self.in_flight.is_empty() {
            if self.wait(Some(patience)).is_err() || self.completion().is_none() {
                return;
            }
        }
        drop(mem::take(&mut *self.in_flight));
    }
}
