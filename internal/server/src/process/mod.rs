//! What a server sets up for its whole process: its log, its limits, and its supervisor's signals.

mod logging;
pub mod stderr;
mod stopping;

use std::{io, thread};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tracing::warn;

pub use self::logging::{LogFormat, start_logging};
pub use self::stopping::{stop_on_signal, stop_with_stdin};

/// Tells systemd, if it started this process, that the server is ready.
pub fn notify_ready(status: &str) {
    if let Err(error) = sd_notify::notify(&[NotifyState::Ready, NotifyState::Status(status)]) {
        warn!("cannot tell systemd that the server is ready: {error}");
    }
}

/// Each client takes a descriptor, and the usual soft limit is only 1024.
pub fn raise_file_limit() {
    let files = Resource::RLIMIT_NOFILE;
    if let Err(error) = getrlimit(files).and_then(|(_, hard)| setrlimit(files, hard, hard)) {
        warn!("cannot raise the limit on open files: {error}; raise it with `ulimit -n`");
    }
}

fn spawn(name: &str, watch: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name.into()).spawn(watch).map(drop)
}
