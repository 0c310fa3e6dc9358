//! The flags that workloads share.

use std::path::PathBuf;

use bytesize::MIB;
use milonga_local::{ClusterOptions, ClusterShape};

use super::{BenchContext, PlatformFlags};
use crate::{Arrivals, Error, HostInfo, Load, PlatformKind, Result, Testbed, parse};

const SMALLEST_DEFAULT_DRIVE: u64 = 256 * MIB;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Load")]
pub(crate) struct LoadFlags {
    /// Clients, each with its own connections [default: 1, or 32 for the sequencer; off loopback,
    /// one for each node to append or read]
    #[arg(long, value_name = "N")]
    clients: Option<usize>,
    /// Calls that each client has in flight [default: 512 in all, up to 4096 for small appends,
    /// or 2048 for the sequencer; off loopback, as many for each of --chains]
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
    /// Run each generator's callers on tokio's multi-threaded runtime, with a worker for each CPU
    #[arg(long, conflicts_with = "generator_threads")]
    multi_threaded: bool,
}

impl LoadFlags {
    pub(crate) fn resolve(&self, clients: usize, in_flight_in_all: usize) -> Result<Load> {
        self.resolve_for(clients, in_flight_in_all, false)
    }

    /// The same, for a load whose rates may be yet to be chosen.
    pub(crate) fn resolve_for(
        &self,
        clients: usize,
        in_flight_in_all: usize,
        is_searching: bool,
    ) -> Result<Load> {
        if self.poisson && self.rate.is_none() && !is_searching {
            return Err(Error::Settings(
                "--poisson spaces the calls of an open loop; give it a --rate".into(),
            ));
        }
        let clients = self.clients.unwrap_or(clients);
        let threads = if self.multi_threaded { 1 } else { HostInfo::current().cpus.div_ceil(2) };
        let load = Load {
            clients,
            in_flight: self.in_flight.unwrap_or(in_flight_in_all.div_ceil(clients.max(1))),
            rate: self.rate,
            arrivals: if self.poisson { Arrivals::Poisson } else { Arrivals::Fixed },
            generator_threads: self.generator_threads.unwrap_or(clients.min(threads)),
            multi_threaded: self.multi_threaded,
            ops_per_call: 1,
        };
        load.validate()?;
        Ok(load)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
#[group(skip)]
pub(crate) struct TemporaryFlags {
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
    /// Each node's memory for indexes; reads at random need 8 bytes an entry and 80 a part [default: 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    index_cache: Option<u64>,
    /// Give the temporary cluster mutual TLS
    #[arg(long)]
    secure: bool,
    #[command(flatten)]
    pub(crate) platform: PlatformFlags,
}

impl TemporaryFlags {
    /// The clients, and the calls in flight over them all, that keep the cluster's hardware busy.
    /// One chain on this machine is kept busy by `in_flight` calls of `size` bytes.
    pub(crate) fn full_load(&self, size: usize, in_flight: usize) -> Result<(usize, usize)> {
        let (shape, platform) = (self.shape(0)?, self.platform.open()?);
        if platform.kind() == PlatformKind::Local {
            return Ok((1, in_flight));
        }
        // A client sends every copy, so it takes one to fill each node's link.
        let clients = shape.nodes().clamp(1, platform.client_machines());
        let in_a_second = platform.append_ceiling(&shape, size, clients).unwrap_or(f64::MAX);
        let in_flight = in_flight.saturating_mul(shape.chains);
        Ok((clients, in_flight.min(in_a_second as usize).max(clients)))
    }

    pub(crate) fn is_local(&self) -> Result<bool> {
        Ok(self.platform.open()?.kind() == PlatformKind::Local)
    }

    fn shape(&self, room: u64) -> Result<ClusterShape> {
        let (Self { chains, copies, .. }, platform) = (self, self.platform.open()?);
        let (shape, threads) =
            (platform.shape(*chains, 0), self.threads.unwrap_or(platform.threads()));
        let least = SMALLEST_DEFAULT_DRIVE.saturating_mul(threads as u64);
        let share = room / chains.saturating_mul(shape.drives).max(1) as u64;
        let drive_size = self.drive_size.unwrap_or(least.max(share));
        Ok(ClusterShape { copies: *copies, drive_size, shards: threads, ..shape })
    }

    /// A cluster with no spare, whose log by default has about `room` bytes.
    pub(crate) fn options(&self, context: &BenchContext, room: u64) -> Result<ClusterOptions> {
        let shape = self.shape(room)?;
        Ok(ClusterOptions {
            shape,
            threads: shape.shards,
            index_cache: self.index_cache,
            secure: self.secure,
            ..self.platform.options(context, self.dir.clone())
        })
    }

    /// Starts such a cluster.
    pub(crate) async fn start(&self, context: &BenchContext, room: u64) -> Result<Testbed> {
        self.start_with(self.options(context, room)?).await
    }

    /// Starts a cluster where the flags say.
    pub(crate) async fn start_with(&self, options: ClusterOptions) -> Result<Testbed> {
        Testbed::temporary(&self.platform.open()?, options).await
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ClusterFlags {
    /// Use this running cluster; MILONGA_CLUSTER is never read
    #[arg(long, value_name = "FILE|HOST:PORT,...", conflicts_with = "PlatformFlags")]
    #[arg(conflicts_with_all = ["dir", "chains", "copies", "drive_size", "threads", "secure"])]
    #[arg(conflicts_with = "index_cache")]
    cluster: Option<String>,
    /// The credentials for --cluster [default: MILONGA_TLS, or the cluster file's `tls`]
    #[arg(long, value_name = "DIR", requires = "cluster")]
    tls: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) temporary: TemporaryFlags,
}

impl ClusterFlags {
    pub(crate) fn is_given(&self) -> bool {
        self.cluster.is_some()
    }

    pub(crate) async fn testbed(&self, context: &BenchContext, room: u64) -> Result<Testbed> {
        let Some(cluster) = &self.cluster else { return self.temporary.start(context, room).await };
        let endpoint = context.frontend.connect(cluster, self.tls.clone()).await?;
        Testbed::given(endpoint, context.stop.clone()).surveyed().await
    }
}
