//! The threads that serve connections.
//!
//! Each has an executor of its own, and a connection stays on one. With work stealing, every reply
//! would wake a second thread in vain, which costs more than the reply.

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::{io, thread};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// The calling thread, and others that end when this is dropped.
#[derive(Debug)]
pub struct ServingThreads {
    executors: Vec<Handle>,
    /// Dropping one ends its thread.
    stops: Vec<oneshot::Sender<Infallible>>,
}

impl ServingThreads {
    /// Only the calling thread, which must be running an executor.
    pub(crate) fn current() -> Self {
        Self { executors: vec![Handle::current()], stops: Vec::new() }
    }

    /// This many in all. The calling thread must be running an executor.
    pub fn start(count: NonZeroUsize) -> io::Result<Self> {
        let mut threads = Self::current();
        for number in 1..count.get() {
            let (started, executor) = std::sync::mpsc::channel();
            let (stop, stopped) = oneshot::channel();
            // An executor must not be dropped within another, so its own thread builds it.
            let serve = move || match Builder::new_current_thread().enable_all().build() {
                Ok(executor) => {
                    let _ = started.send(Ok(executor.handle().clone()));
                    let _ = executor.block_on(stopped);
                }
                Err(error) => drop(started.send(Err(error))),
            };
            thread::Builder::new().name(format!("gateway-{number}")).spawn(serve)?;
            threads.executors.push(executor.recv().map_err(io::Error::other)??);
            threads.stops.push(stop);
        }
        Ok(threads)
    }

    /// The first is the caller's, which also plays the log.
    pub(crate) fn executors(&self) -> &[Handle] {
        &self.executors
    }
}
