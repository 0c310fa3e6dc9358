//! Telling an event loop which of its calls to poll again, with one wake-up for any number.

use std::io::{self, Read, Write};
use std::mem;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use pyo3::prelude::*;

use crate::lock;

/// The tickets of the calls that have been woken. Its descriptor is readable while there are any.
#[pyclass(frozen, module = "milonga._native")]
pub(crate) struct Wakeups(Arc<Shared>);

struct Shared {
    tickets: Mutex<Vec<u64>>,
    readable: UnixStream,
    writable: UnixStream,
}

struct Ticket(Arc<Shared>, u64);

impl Wake for Ticket {
    fn wake(self: Arc<Self>) {
        let Self(shared, ticket) = &*self;
        let is_first = {
            let mut tickets = lock(&shared.tickets);
            tickets.push(*ticket);
            tickets.len() == 1
        };
        if is_first {
            // It fails only if it is full, and so readable already.
            let _ = (&shared.writable).write(&[0]);
        }
    }
}

impl Wakeups {
    pub(crate) fn waker(&self, ticket: u64) -> Waker {
        Arc::new(Ticket(self.0.clone(), ticket)).into()
    }
}

#[pymethods]
impl Wakeups {
    #[new]
    fn new() -> io::Result<Self> {
        let (readable, writable) = UnixStream::pair()?;
        readable.set_nonblocking(true)?;
        writable.set_nonblocking(true)?;
        Ok(Self(Arc::new(Shared { tickets: Mutex::default(), readable, writable })))
    }

    fn fileno(&self) -> RawFd {
        self.0.readable.as_raw_fd()
    }

    fn take(&self) -> Vec<u64> {
        // In this order, a ticket that is not taken leaves a byte.
        let _ = (&self.0.readable).read(&mut [0; 16]);
        mem::take(&mut *lock(&self.0.tickets))
    }
}
