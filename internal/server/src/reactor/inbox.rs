//! How cores reach each other.

use std::io;
use std::net::TcpStream;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst, fence};

use crossbeam_queue::ArrayQueue;
use nix::sys::eventfd::{EfdFlags, EventFd};

use milonga_protocol::transport::Permit;

const CAPACITY: usize = 1024;

pub(crate) enum InboxItem<M> {
    /// A new connection, from the core that accepts them.
    Connection(TcpStream, Permit),
    Message(M),
}

/// Wakes a core that is asleep in its ring, and costs no system call while it is awake.
pub(crate) struct Doorbell {
    asleep: AtomicBool,
    event: EventFd,
}

impl Doorbell {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self { asleep: false.into(), event: EventFd::from_flags(EfdFlags::EFD_CLOEXEC)? })
    }

    /// Call after giving the core work.
    pub(crate) fn ring(&self) {
        // Pairs with the fence in `may_sleep`: it sees the work, or this sees it asleep.
        fence(SeqCst);
        if self.asleep.swap(false, SeqCst) {
            self.event.write(1).expect("an eventfd that is being read never overflows");
        }
    }

    /// Whether the owner can sleep without missing what `has_work` looks for.
    pub(crate) fn may_sleep(&self, has_work: impl FnOnce() -> bool) -> bool {
        self.asleep.store(true, SeqCst);
        fence(SeqCst);
        !has_work()
    }

    pub(crate) fn awake(&self) {
        self.asleep.store(false, SeqCst);
    }

    pub(crate) fn fd(&self) -> RawFd {
        self.event.as_raw_fd()
    }
}

/// A core's bounded, lock-free inbox.
pub(crate) type Inbox<M> = ArrayQueue<InboxItem<M>>;

pub(crate) fn inbox<M>() -> Inbox<M> {
    ArrayQueue::new(CAPACITY)
}
