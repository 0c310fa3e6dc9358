//! A loop for measuring what the servers' own loop costs.

use std::io;
use std::num::NonZeroUsize;

use milonga_server::reactor::{Reactor, Threads};

/// One loop, on a free port of loopback.
pub(crate) fn one_loop() -> io::Result<Reactor> {
    let threads = Threads { count: NonZeroUsize::MIN, cpus: Vec::new() };
    Reactor::bind("127.0.0.1:0", threads).map_err(io::Error::other)
}
