//! The gateway's process.

use std::time::Duration;

use milonga_client::{Client, Error as LogError};
use milonga_objects::{Config, Error as ObjectError, Runtime};
use milonga_protocol::transport::Dialer;
use milonga_protocol::wire::Address;
use milonga_protocol::wire::handshake::ConnectionRole;
use milonga_zookeeper::{
    ClientPort, Ensemble, GatewayServer, GatewaySettings, REQUEST_LIMITS, ServingThreads,
    Whitelist, registry,
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::security::SecurityArgs;
use crate::error::Error;
use crate::server::ThreadsArg;
use crate::server::exposure::Exposure;
use crate::server::metrics::{ServerKind, Watched};
use crate::server::process::{self, ProcessArgs};
use crate::target::{Target, TargetArg};
use crate::{full, parse};
use milonga_job::Interrupts;

/// A call to the log keeps trying for at least this long, before the clients that wait for it are
/// dropped.
const CALL_TIME: Duration = Duration::from_secs(10);
/// The pause before a gateway that a full log has kept off the list asks again.
const REGISTER_RETRY: Duration = Duration::from_secs(5);
const PERIODS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(24 * 3600);

#[derive(clap::Args)]
#[group(id = "serve")]
pub(super) struct Args {
    /// Where ZooKeeper's clients connect
    #[arg(long, default_value = "127.0.0.1:2181", value_name = "HOST:PORT")]
    listen: Address,
    /// Where `status` looks for this gateway [default: --listen, with this machine's name in place
    /// of 0.0.0.0]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<Address>,
    /// The shortest session timeout that a client is given [default: 4s]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    min_session_timeout: Option<Duration>,
    /// The longest [default: 40s]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    max_session_timeout: Option<Duration>,
    /// Serve no client once the log has not answered for this long; keep it above the time that a
    /// failover takes [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    log_timeout: Option<Duration>,
    /// How often emptied containers and overdue TTL nodes are deleted [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    sweep_interval: Option<Duration>,
    /// The largest request, as ZooKeeper's `jute.maxbuffer`; at most 4064KiB [default: a byte under
    /// 1MiB]
    #[arg(long, value_name = "SIZE", value_parser = request_size)]
    max_request_size: Option<usize>,
    /// The four-letter words to answer, or * for all; `envi`, `mntr` and `srvr` always are [default:
    /// all but `cons` and `dump`, which show sessions and paths]
    #[arg(long, value_name = "WORD,...")]
    four_letter_words: Option<Whitelist>,
    /// Every gateway's --advertise, this one's too; one of them then calls itself the leader, as
    /// Solr's status page and some alerts require
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    ensemble: Vec<Address>,
    #[command(flatten)]
    threads: ThreadsArg,
    #[command(flatten)]
    security: SecurityArgs,
    #[command(flatten)]
    exposure: Exposure,
    #[command(flatten)]
    process: ProcessArgs,
}

fn period(text: &str) -> Result<Duration, String> {
    let duration = Some(parse::duration(text)?).filter(|it| PERIODS.contains(it));
    duration.ok_or_else(|| "it must be from 100ms to a day".into())
}

fn request_size(text: &str) -> Result<usize, String> {
    let size = usize::try_from(parse::size(text)?).ok().filter(|it| REQUEST_LIMITS.contains(it));
    let (least, most) = (REQUEST_LIMITS.start() >> 10, REQUEST_LIMITS.end() >> 10);
    size.ok_or_else(|| {
        format!("it must be from {least}KiB to {most}KiB, which is what an entry of the log holds")
    })
}

impl Args {
    fn ensemble(&self, own: &Address) -> Result<Option<Ensemble>, Error> {
        if self.ensemble.is_empty() {
            return Ok(None);
        }
        Ensemble::new(self.ensemble.clone(), own).map(Some).ok_or_else(|| {
            Error::usage(format!(
                "--ensemble lacks this gateway, {own}; give --advertise the address that it has there"
            ))
        })
    }

    fn settings(&self, target: &Target) -> Result<GatewaySettings, Error> {
        let usual = GatewaySettings::default();
        let (min, max) = (self.min_session_timeout, self.max_session_timeout);
        let min = min.unwrap_or(usual.min_session_timeout.min(max.unwrap_or(Duration::MAX)));
        let max = max.unwrap_or(usual.max_session_timeout.max(min));
        if min > max {
            return Err(Error::usage("--min-session-timeout is above --max-session-timeout"));
        }
        Ok(GatewaySettings {
            min_session_timeout: min,
            max_session_timeout: max,
            log_timeout: self.log_timeout.unwrap_or(usual.log_timeout),
            sweep_interval: self.sweep_interval.unwrap_or(usual.sweep_interval),
            security: self.security.load(target, &self.exposure, &self.listen)?,
            max_request: self.max_request_size.unwrap_or(usual.max_request),
            whitelist: self.four_letter_words.clone().unwrap_or_default(),
            ensemble: None,
            connections_per_host: self.exposure.connections_per_host(),
        })
    }
}

/// This thread plays the log, and takes its share of the connections.
pub(super) fn run(args: Args, target: &TargetArg, name: &str) -> Result<(), Error> {
    args.process.prepare()?;
    let target = &target.resolve()?;
    let mut settings = args.settings(target)?;
    let cannot_start = |error| Error::not_done(format!("cannot start: {error}"));
    let executor = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let executor = executor.map_err(cannot_start)?;
    let result = executor.block_on(async {
        let mut interrupts = Interrupts::catch()?;
        let mut stop = Box::pin(async {
            let (mut stdin, mut nowhere) = (tokio::io::stdin(), tokio::io::sink());
            tokio::select! {
                _ = interrupts.next() => info!("stopping on a signal"),
                _ = tokio::io::copy(&mut stdin, &mut nowhere), if args.process.stop_with_stdin => {}
            }
        });
        // They are not pinned, since a gateway often shares its machine with its clients.
        let threads = ServingThreads::start(args.threads.resolve()?.count).map_err(cannot_start)?;
        let (server, registering) = tokio::select! {
            started = start(&args, target, name, &mut settings) => started?,
            () = &mut stop => return Ok(()),
        };
        // It must not be listed after it has left the list.
        let stop = Box::pin(async {
            stop.await;
            drop(registering);
        });
        server.run(threads, settings, stop).await.map_err(Error::not_done)
    });
    // A read of standard input cannot be cancelled.
    executor.shutdown_background();
    result
}

/// Gives the server, and the task that registers it if that is still to be done. It adds to the
/// settings what depends on the port.
async fn start(
    args: &Args,
    target: &Target,
    name: &str,
    settings: &mut GatewaySettings,
) -> Result<(GatewayServer, Option<AbortOnDropHandle<()>>), Error> {
    let unusable = |error| Error::not_done(format!("cannot listen on {}: {error}", args.listen));
    let port = ClientPort::bind(&args.listen, args.advertise.clone()).await.map_err(unusable)?;
    let (bound, address, advertised) = (port.bound, port.local.clone(), port.advertised.clone());
    settings.ensemble = args.ensemble(&advertised)?;
    let log = target.connect(CALL_TIME.max(args.log_timeout.unwrap_or_default())).await?;
    let server = GatewayServer::open(port, log.clone(), name).await?;
    let security = &settings.security;
    let dialer = Dialer::new(ConnectionRole::Client, None).with_tls(security.cluster_tls());
    args.exposure.export(
        None,
        target.tls.as_ref(),
        Watched { address, dialer, kind: ServerKind::Gateway },
    )?;
    let registering = match server.register().await {
        // Its clients may be the only ones who can make room.
        Err(full @ ObjectError::Log(LogError::Full)) => {
            let warning = format!("`status` may not list this gateway until there is room: {full}");
            warn!("{}", full::explain(warning, &log).await);
            let task = tokio::spawn(register_later(log, advertised, name.into()));
            Some(AbortOnDropHandle::new(task))
        }
        registered => registered.map(|()| None)?,
    };
    process::announce(format_args!(
        "ZooKeeper gateway to namespace {name:?}, with {security}, at {bound}"
    ));
    Ok((server, registering))
}

async fn register_later(log: Client, address: Address, namespace: String) {
    let runtime = Runtime::new(log, Config::default());
    while registry::register(&runtime, address.as_str(), &namespace).await.is_err() {
        tokio::time::sleep(REGISTER_RETRY).await;
    }
    info!("the log has room again, and `status` lists this gateway");
    runtime.close().await;
}
