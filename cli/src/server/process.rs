//! What a server sets up for its whole process: logging, limits, and the ways to stop it.

use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::{env, thread};

use milonga_reactor::Stopper;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use sd_notify::NotifyState;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::{emulate_default_handler, signal_name};
use tracing::{info, warn};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::{Directive, LevelFilter};

use crate::error::Error;
use crate::{output, spool};

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    /// Lines for people
    Text,
    /// One object a line
    Json,
}

#[derive(clap::Args)]
pub(crate) struct ProcessArgs {
    /// How the log on standard error is written; RUST_LOG sets how much it says
    #[arg(long, env = "MILONGA_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    log_format: LogFormat,
    /// Stop when standard input ends, so that a parent which is killed leaves nothing behind
    #[arg(long, hide = true)]
    pub(crate) stop_with_stdin: bool,
}

impl ProcessArgs {
    pub(crate) fn prepare(&self) -> Result<(), Error> {
        spool::start()?;
        // Left to itself, the filter would print its complaints straight to standard error.
        let wanted = env::var(EnvFilter::DEFAULT_ENV).unwrap_or_default();
        let (valid, invalid): (Vec<_>, Vec<_>) = wanted
            .split(',')
            .filter(|it| !it.is_empty())
            .partition(|it| it.parse::<Directive>().is_ok());
        let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into());
        let log = tracing_subscriber::fmt()
            .with_env_filter(filter.parse_lossy(valid.join(",")))
            .with_writer(|| spool::Stderr)
            .with_ansi(io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none())
            // It would print them straight to standard error, too.
            .log_internal_errors(false);
        match self.log_format {
            LogFormat::Text => log.init(),
            LogFormat::Json => log.json().flatten_event(true).init(),
        }
        for directive in invalid {
            warn!("ignoring {directive:?} in RUST_LOG; write a level, or TARGET=LEVEL");
        }
        raise_file_limit();
        Ok(())
    }

    pub(super) fn watch_for_stop(&self, stopper: &Stopper) -> io::Result<()> {
        stop_on_signal(stopper.clone())?;
        if self.stop_with_stdin { stop_with_stdin(stopper.clone()) } else { Ok(()) }
    }
}

/// Tells a supervisor that the server is ready, by a line of output and by systemd's socket.
pub(crate) fn announce(what: impl Display) {
    let line = format!("ready: {what}");
    if let Err(error) = sd_notify::notify(&[NotifyState::Ready, NotifyState::Status(&line)]) {
        warn!("cannot tell systemd that the server is ready: {error}");
    }
    // A server is of use whether or not anyone reads its output, or ever lets it through.
    let print = move || {
        if print_ready(&line).is_err() {
            info!("{line}");
        }
    };
    if let Err(error) = spawn("ready", print) {
        warn!("cannot say that the server is ready: {error}");
    }
}

/// Prints a `ready` line, after what was logged before it. It blocks.
pub(crate) fn print_ready(line: &str) -> Result<(), Error> {
    spool::flush();
    output::line(line)
}

/// Each client takes a descriptor, and the usual soft limit is only 1024.
fn raise_file_limit() {
    let files = Resource::RLIMIT_NOFILE;
    if let Err(error) = getrlimit(files).and_then(|(_, hard)| setrlimit(files, hard, hard)) {
        warn!("cannot raise the limit on open files: {error}; raise it with `ulimit -n`");
    }
}

/// The first signal stops the server cleanly. A second kills it, in case a drive has hung.
fn stop_on_signal(stopper: Stopper) -> io::Result<()> {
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

fn stop_with_stdin(stopper: Stopper) -> io::Result<()> {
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
