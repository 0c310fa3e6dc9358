//! `milonga node` and `milonga sequencer`, and the steps of starting that they share.

pub(crate) mod node;
pub(crate) mod process;
pub(crate) mod sequencer;

use std::fmt::Display;
use std::num::NonZeroUsize;

use milonga_reactor::{Reactor, Threads, allowed_cpus};
use milonga_wire::Address;

use crate::error::Error;
use crate::output;
use crate::target::FileArg;

/// More than any machine has cores, so a larger count is a typing mistake.
const MAX_THREADS: i64 = 1024;

#[derive(clap::Args)]
struct ServerArgs {
    #[command(flatten)]
    file: FileArg,
    /// How many threads serve [default: one for each CPU that the process may use]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_THREADS))]
    threads: Option<u16>,
    /// Let threads move between CPUs, which is faster when other processes share them
    #[arg(long)]
    no_pin: bool,
    /// Stop when standard input ends, so that a parent which is killed leaves nothing behind
    #[arg(long, hide = true)]
    stop_with_stdin: bool,
}

impl ServerArgs {
    /// Makes this process a server, and listens on `address`.
    fn bind(&self, address: &Address) -> Result<Reactor, Error> {
        process::log_to_stderr();
        process::raise_file_limit();
        let reactor = Reactor::bind(address.as_str(), self.threads()?).map_err(Error::not_done)?;
        let failed =
            |error| Error::not_done(format!("cannot watch for a request to stop: {error}"));
        process::stop_on_signal(reactor.stopper()).map_err(failed)?;
        if self.stop_with_stdin {
            process::stop_with_stdin(reactor.stopper()).map_err(failed)?;
        }
        Ok(reactor)
    }

    fn threads(&self) -> Result<Threads, Error> {
        let cpus = allowed_cpus()
            .map_err(|error| Error::not_done(format!("cannot list the allowed CPUs: {error}")))?;
        let count = NonZeroUsize::new(self.threads.map_or(cpus.len(), usize::from));
        let cpus = if self.no_pin { Vec::new() } else { cpus };
        Ok(Threads { count: count.unwrap_or(NonZeroUsize::MIN), cpus })
    }
}

/// Prints the line that a supervisor waits for. Connections queue from now until they are served.
fn announce(what: impl Display, reactor: &Reactor) -> Result<(), Error> {
    let address = reactor.address().map_err(Error::not_done)?;
    let line = format!("ready: {what} at {address}, {}", reactor.threads());
    // A server is of use whether or not anyone reads its output.
    if output::line(&line).is_err() {
        tracing::info!("{line}");
    }
    Ok(())
}

/// For an error that lists the choices.
fn list<'a>(addresses: impl Iterator<Item = &'a Address>) -> String {
    addresses.map(Address::as_str).collect::<Vec<_>>().join(", ")
}
