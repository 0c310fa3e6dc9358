//! `milonga node` and `milonga sequencer`, and the steps of starting that they share.

pub(crate) mod exposure;
pub(crate) mod metrics;
pub(crate) mod node;
pub(crate) mod process;
pub(crate) mod sequencer;

use std::fmt::Display;
use std::num::NonZeroUsize;

use milonga_control::ClusterFile;
use milonga_protocol::transport::{Dialer, Quota};
use milonga_protocol::wire::Address;
use milonga_protocol::wire::handshake::ConnectionRole;
use milonga_server::reactor::{Reactor, Threads, allowed_cpus};
use milonga_server::shell::{Meters, ServerListener};

use self::exposure::Exposure;
use self::metrics::{ServerKind, Watched};
use self::process::ProcessArgs;
use crate::error::Error;
use crate::target::FileArg;

/// More than any machine has cores, so a larger count is a typing mistake.
const MAX_THREADS: i64 = 1024;

#[derive(clap::Args)]
pub(crate) struct ThreadsArg {
    /// How many threads serve [default: one for each CPU that the process may use]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_THREADS))]
    threads: Option<u16>,
}

impl ThreadsArg {
    /// How many there are to be, and the CPUs that they may use.
    pub(crate) fn resolve(&self) -> Result<Threads, Error> {
        let cpus = allowed_cpus()
            .map_err(|error| Error::not_done(format!("cannot list the allowed CPUs: {error}")))?;
        let count = NonZeroUsize::new(self.threads.map_or(cpus.len(), usize::from));
        Ok(Threads { count: count.unwrap_or(NonZeroUsize::MIN), cpus })
    }
}

#[derive(clap::Args)]
struct ServerArgs {
    #[command(flatten)]
    file: FileArg,
    #[command(flatten)]
    threads: ThreadsArg,
    /// Let threads move between CPUs, which is faster when other processes share them
    #[arg(long)]
    no_pin: bool,
    #[command(flatten)]
    exposure: Exposure,
    #[command(flatten)]
    process: ProcessArgs,
}

/// Where a server is.
struct Addresses<'a> {
    listen: &'a Address,
    /// Where the others call it.
    own: &'a Address,
    /// Where the cluster file puts its metrics.
    metrics: Option<&'a Address>,
}

impl ServerArgs {
    /// Makes this process a server, which listens.
    fn bind(
        &self,
        file: &ClusterFile,
        at: &Addresses,
        kind: impl FnOnce(Meters) -> ServerKind,
    ) -> Result<ServerListener, Error> {
        let tls = file.credentials()?;
        self.exposure.allow(at.listen, tls.as_ref())?;
        let reactor =
            Reactor::bind(at.listen.as_str(), self.threads()?).map_err(Error::not_done)?;
        self.process.watch_for_stop(&reactor.stopper()).map_err(|error| {
            Error::not_done(format!("cannot watch for a request to stop: {error}"))
        })?;
        let quota = Quota::new(self.exposure.connections_per_host());
        let listener = ServerListener::new(reactor.with_quota(quota), tls.clone());
        let dialer = Dialer::new(ConnectionRole::Client, Some(file.id())).with_tls(tls.clone());
        let subject = Watched { address: at.own.clone(), dialer, kind: kind(listener.meters()) };
        self.exposure.export(at.metrics, tls.as_ref(), subject).map(|()| listener)
    }

    fn threads(&self) -> Result<Threads, Error> {
        let threads = self.threads.resolve()?;
        Ok(if self.no_pin { Threads { cpus: Vec::new(), ..threads } } else { threads })
    }
}

/// Connections queue from now until they are served.
fn announce(
    what: impl Display,
    file: &ClusterFile,
    listener: &ServerListener,
) -> Result<(), Error> {
    let (address, threads) =
        (listener.reactor().address().map_err(Error::not_done)?, listener.reactor().threads());
    let security = if file.tls.is_some() { "mutual TLS" } else { "no TLS" };
    process::announce(format_args!("{what} at {address}, {threads}, {security}"));
    Ok(())
}

/// For an error that lists the choices.
fn list<'a>(addresses: impl Iterator<Item = &'a Address>) -> String {
    addresses.map(Address::as_str).collect::<Vec<_>>().join(", ")
}
