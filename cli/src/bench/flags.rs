//! The flags that workloads share.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::MIB;
use milonga_bench_harness::workload::Entries;
use milonga_bench_harness::{Arrivals, Host, Load, PlatformKind, Testbed, Timing};
use milonga_local::{ClusterOptions, ClusterShape, DataDir};
use tokio_util::sync::CancellationToken;

use crate::error::Error;
use crate::target::{TLS_VARIABLE, Target};
use crate::testbed::PlatformFlags;
use crate::{dev, parse};

/// The calls in flight at which appends and reads of 4 KiB reach their best rate.
const BEST_IN_FLIGHT: usize = 512;
/// Larger entries keep a drive busy with fewer calls.
const BYTES_IN_FLIGHT: usize = 32 << 20;
const SMALLEST_DEFAULT_DRIVE: u64 = 256 * MIB;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The calls in flight, over all clients, unless the user says otherwise.
pub(super) fn in_flight_for(entries: &Entries) -> usize {
    BEST_IN_FLIGHT.min(BYTES_IN_FLIGHT / entries.size.max(1))
}

/// The size of a log that holds `data` with ease.
pub(super) fn room_for(data: u64) -> u64 {
    data.saturating_add(data / 2).saturating_add(128 * MIB)
}

#[derive(clap::Args)]
pub(super) struct TimingFlags {
    /// How long to measure
    #[arg(long, default_value = "3s", value_parser = positive_duration)]
    duration: Duration,
    /// How long the load runs first, uncounted
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse::duration)]
    warmup: Duration,
}

impl TimingFlags {
    pub(super) fn resolve(&self) -> Timing {
        Timing { warmup: self.warmup, duration: self.duration }
    }
}

pub(super) fn positive_duration(text: &str) -> Result<Duration, String> {
    let duration = parse::duration(text)?;
    if duration.is_zero() { Err("it must be above zero".into()) } else { Ok(duration) }
}

#[derive(clap::Args)]
pub(super) struct EntryFlags {
    /// The size of an entry
    #[arg(long, default_value = "4KiB", value_parser = parse::size)]
    size: u64,
    /// Deal the entries to this many streams, one each; with --cluster, to at least one
    #[arg(long, value_name = "N", default_value_t = 0)]
    streams: usize,
}

impl EntryFlags {
    pub(super) fn resolve(&self) -> Result<Entries, Error> {
        let size = self.size.try_into().unwrap_or(usize::MAX);
        let entries = Entries { size, streams: self.streams };
        entries.validate()?;
        Ok(entries)
    }
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Load")]
pub(super) struct LoadFlags {
    /// Clients, each with its own connections [default: 1, or 32 for the sequencer; off loopback,
    /// one for each node to append or read]
    #[arg(long, value_name = "N")]
    clients: Option<usize>,
    /// Calls that each client has in flight [default: 512 in all, or 2048 for the sequencer; off
    /// loopback, 512 for each of --chains]
    #[arg(long, value_name = "N")]
    in_flight: Option<usize>,
    /// Calls a second in all, each timed from when it was due [default: as fast as they end]
    #[arg(long, value_name = "N")]
    rate: Option<f64>,
    /// Space the calls of a rate at random, as a Poisson process [default: evenly]
    #[arg(long)]
    poisson: bool,
    /// Threads that each generator deals its clients to [default: up to half the CPUs]
    #[arg(long, value_name = "N")]
    generator_threads: Option<usize>,
}

impl LoadFlags {
    pub(super) fn resolve(&self, clients: usize, in_flight_in_all: usize) -> Result<Load, Error> {
        self.resolve_for(clients, in_flight_in_all, false)
    }

    /// The same, for a load whose rates may be yet to be chosen.
    pub(super) fn resolve_for(
        &self,
        clients: usize,
        in_flight_in_all: usize,
        is_searching: bool,
    ) -> Result<Load, Error> {
        if self.poisson && self.rate.is_none() && !is_searching {
            return Err(Error::usage(
                "--poisson spaces the calls of an open loop; give it a --rate",
            ));
        }
        let clients = self.clients.unwrap_or(clients);
        let threads = clients.min(Host::current().cpus.div_ceil(2));
        let load = Load {
            clients,
            in_flight: self.in_flight.unwrap_or(in_flight_in_all.div_ceil(clients.max(1))),
            rate: self.rate,
            arrivals: if self.poisson { Arrivals::Poisson } else { Arrivals::Fixed },
            generator_threads: self.generator_threads.unwrap_or(threads),
        };
        load.validate()?;
        Ok(load)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
#[group(skip)]
pub(super) struct TemporaryFlags {
    /// Put the temporary cluster under this directory, which is on the disk to be measured
    /// [default: the first of $TMPDIR, /var/tmp and . that is not a tmpfs]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Chains of nodes that the log is striped over
    #[arg(long, value_name = "N", default_value_t = 1)]
    chains: usize,
    /// Nodes in each chain
    #[arg(long, value_name = "N", default_value_t = 2)]
    copies: usize,
    /// The size of each node's drive [default: enough for the workload]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    drive_size: Option<u64>,
    /// Threads in each server, and shards in each drive [default: 1, or the inventory's]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// Each node's memory for indexes; reads at random need 16 bytes an entry [default: 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    index_cache: Option<u64>,
    /// Give the temporary cluster mutual TLS
    #[arg(long)]
    secure: bool,
    #[command(flatten)]
    pub(super) platform: PlatformFlags,
}

impl TemporaryFlags {
    /// The clients, and the calls in flight over them all, that keep the cluster's hardware busy.
    pub(super) fn full_load(&self, entries: &Entries) -> Result<(usize, usize), Error> {
        let (shape, platform) = (self.options(0)?.shape, self.platform.open()?);
        if platform.kind() == PlatformKind::Local {
            return Ok((1, in_flight_for(entries)));
        }
        // A client sends every copy, so it takes one to fill each node's link.
        let clients = shape.nodes().clamp(1, platform.client_machines());
        let in_a_second =
            platform.append_ceiling(&shape, entries.size, clients).unwrap_or(f64::MAX);
        let in_flight = in_flight_for(entries).saturating_mul(shape.chains);
        Ok((clients, in_flight.min(in_a_second as usize).max(clients)))
    }

    /// `given`, or else as much as slowed drives store in the time that real ones take for `usual`.
    pub(super) fn data(&self, given: Option<u64>, usual: u64) -> Result<u64, Error> {
        Ok(given.unwrap_or((usual as f64 / self.platform.open()?.scale()) as u64))
    }

    /// Starts a cluster where the flags say.
    pub(super) async fn start(&self, options: ClusterOptions) -> Result<Testbed, Error> {
        Ok(Testbed::temporary(&self.platform.open()?, options).await?)
    }

    /// A cluster with no spare, whose log by default has about `room` bytes.
    pub(super) fn options(&self, room: u64) -> Result<ClusterOptions, Error> {
        let (Self { chains, copies, .. }, platform) = (self, self.platform.open()?);
        let (shape, threads) =
            (platform.shape(*chains, 0), self.threads.unwrap_or(platform.threads()));
        let least = SMALLEST_DEFAULT_DRIVE.saturating_mul(threads as u64);
        let share = room / chains.saturating_mul(shape.drives).max(1) as u64;
        let drive_size = self.drive_size.unwrap_or(least.max(share));
        Ok(ClusterOptions {
            data_dir: self.dir.clone().map_or(DataDir::Temporary, DataDir::TemporaryIn),
            shape: ClusterShape { copies: *copies, drive_size, shards: threads, ..shape },
            threads,
            index_cache: self.index_cache,
            secure: self.secure,
            logs: self.platform.logs.clone(),
            ..dev::local_options()?
        })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(super) struct ClusterFlags {
    /// Use this running cluster; MILONGA_CLUSTER is never read
    #[arg(long, value_name = "FILE|HOST:PORT,...", conflicts_with = "PlatformFlags")]
    #[arg(conflicts_with_all = ["dir", "chains", "copies", "drive_size", "threads", "secure"])]
    #[arg(conflicts_with = "index_cache")]
    cluster: Option<String>,
    /// The credentials for --cluster [default: MILONGA_TLS, or the cluster file's `tls`]
    #[arg(long, value_name = "DIR", requires = "cluster")]
    tls: Option<PathBuf>,
    #[command(flatten)]
    pub(super) temporary: TemporaryFlags,
}

impl ClusterFlags {
    pub(super) fn is_given(&self) -> bool {
        self.cluster.is_some()
    }

    pub(super) fn is_local(&self) -> Result<bool, Error> {
        Ok(self.temporary.platform.open()?.kind() == milonga_bench_harness::PlatformKind::Local)
    }

    pub(super) async fn testbed(
        &self,
        room: u64,
        stop: &CancellationToken,
    ) -> Result<Testbed, Error> {
        let Some(cluster) = &self.cluster else {
            return self.temporary.start(self.temporary.options(room)?).await;
        };
        let target = Target::parse(
            cluster,
            self.tls.clone().or_else(|| std::env::var_os(TLS_VARIABLE).map(Into::into)),
        )?;
        // So that a cluster which cannot be reached gets the same advice as in other commands.
        target.connect(CONNECT_TIMEOUT).await?;
        Ok(Testbed::given(target.clone(), stop.clone()))
    }
}
