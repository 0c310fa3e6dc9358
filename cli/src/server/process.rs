//! What a server sets up for its whole process: logging, limits, and the ways to stop it.

use std::io::{self, IsTerminal};
use std::{env, thread};

use milonga_reactor::Stopper;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::{emulate_default_handler, signal_name};
use tracing::{info, warn};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

pub(crate) fn log_to_stderr() {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter.from_env_lossy())
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none())
        // It would report a closed standard error to standard error, and panic.
        .log_internal_errors(false)
        .init();
}

/// Each client takes a descriptor, and the usual soft limit is only 1024.
pub(crate) fn raise_file_limit() {
    let files = Resource::RLIMIT_NOFILE;
    if let Err(error) = getrlimit(files).and_then(|(_, hard)| setrlimit(files, hard, hard)) {
        warn!("cannot raise the limit on open files: {error}; raise it with `ulimit -n`");
    }
}

/// The first signal stops the server cleanly. A second kills it, in case a drive has hung.
pub(super) fn stop_on_signal(stopper: Stopper) -> io::Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    spawn("signals", move || {
        let mut signals = signals.forever();
        if let Some(signal) = signals.next() {
            stopper.stop();
            info!("stopping on {}", signal_name(signal).unwrap_or("a signal"));
        }
        if let Some(signal) = signals.next() {
            let _ = emulate_default_handler(signal);
        }
    })
}

pub(super) fn stop_with_stdin(stopper: Stopper) -> io::Result<()> {
    // A paused server reads nothing. The kernel wakes an orphaned group by itself, but not one
    // whose pause had yet to take hold when the parent died.
    set_pdeathsig(Signal::SIGCONT)?;
    spawn("stdin", move || {
        // An error means, as much as the end does, that the parent is out of reach.
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        stopper.stop();
    })
}

fn spawn(name: &str, watch: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name.into()).spawn(watch).map(drop)
}
