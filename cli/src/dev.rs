//! `milonga dev`, and what it shares with the benchmarks that start a cluster.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use milonga_local::dev::{self, DevEvent};
use milonga_local::{
    ClusterManifest, ClusterOptions, ClusterShape, DEFAULT_PORT, DataDir, LocalCluster,
};
use tokio::task::spawn_blocking;

use crate::error::Error;
use crate::server::process::{cannot_log, print_ready};
use crate::{output, parse, runtime};

#[derive(clap::Args)]
#[command(after_help = "A directory's cluster keeps the port, nodes and drives that it was made \
                        with, so those flags are needed only the first time.")]
pub(crate) struct Args {
    /// Where the drives, the layouts, the logs and cluster.toml are kept
    /// [default: ~/.local/share/milonga/dev]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// The sequencer's port; the standby's and the nodes' follow [default: 7400]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// Also serve ZooKeeper's clients on this port; ZooKeeper's own is 2181
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    zk_port: Option<u16>,
    /// Serve each server's metrics and health, on ports that count up from this
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    metrics_port: Option<u16>,
    /// Use mutual TLS from now on, with a folder for each role in DIR/certs
    #[arg(long)]
    secure: bool,
    /// Chains of nodes that the log is striped over [default: 1]
    #[arg(long, value_name = "N")]
    chains: Option<usize>,
    /// Nodes in each chain [default: 2]
    #[arg(long, value_name = "N")]
    copies: Option<usize>,
    /// Nodes that wait to replace a lost one [default: 1]
    #[arg(long, value_name = "N")]
    spares: Option<usize>,
    /// The size of each node's drive, which is preallocated [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    drive_size: Option<u64>,
    /// How many threads can work on one drive at once [default: 1]
    #[arg(long, value_name = "N")]
    shards: Option<usize>,
    /// Threads in each server; they are pinned if each can have a CPU of its own
    #[arg(long, value_name = "N", default_value_t = 1)]
    threads: usize,
    /// How long a lost node has to return before a spare gets its data; it is written to
    /// cluster.toml
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    rebuild_delay: Option<Duration>,
}

impl Args {
    fn options(self) -> Result<ClusterOptions, Error> {
        let dir = self.dir.or_else(dev::default_dir);
        let dir = dir.ok_or_else(|| Error::usage("there is no home directory; give --dir"))?;
        let new = ClusterManifest::new(DEFAULT_PORT, ClusterShape::default());
        let ClusterManifest { first_port, shape, .. } = ClusterManifest::read(&dir)?.unwrap_or(new);
        Ok(ClusterOptions {
            data_dir: DataDir::Kept(dir),
            first_port: Some(self.port.unwrap_or(first_port)),
            zk_port: self.zk_port,
            metrics_port: self.metrics_port,
            secure: self.secure,
            shape: ClusterShape {
                chains: self.chains.unwrap_or(shape.chains),
                copies: self.copies.unwrap_or(shape.copies),
                spares: self.spares.unwrap_or(shape.spares),
                drive_size: self.drive_size.unwrap_or(shape.drive_size),
                shards: self.shards.unwrap_or(shape.shards),
                ..shape
            },
            threads: self.threads,
            rebuild_delay: self.rebuild_delay,
            ..local_options()?
        })
    }
}

pub(crate) fn run(args: Args) -> Result<(), Error> {
    milonga_server::process::stderr::start().map_err(cannot_log)?;
    runtime::block_on(dev::run(args.options()?, tell, async |file| {
        let line = format!("ready: --cluster {}", file.display());
        spawn_blocking(move || print_ready(&line)).await.map_err(Error::not_done)?
    }))
}

fn tell(event: DevEvent) {
    let warning = match event {
        DevEvent::Started(cluster) => return describe(cluster),
        DevEvent::Skipped(why) => format!("going on without a server: {why}"),
        DevEvent::NotReady(why) => format!("not ready yet: {why}"),
        DevEvent::Halted(why) => format!("appends are refused: {why}"),
        DevEvent::Exited(server, end) => {
            format!("{server} ended with {end}; its log is {}", server.log_path().display())
        }
        DevEvent::StopFailed(error) => error.to_string(),
    };
    output::note(format_args!("warning: {warning}"));
}

fn describe(cluster: &LocalCluster) {
    let directory = cluster.directory().display();
    let backing = cluster.backing().unwrap_or_default();
    if backing.is_volatile() {
        output::note(format_args!("warning: {directory} is on {backing}, so nothing is durable"));
    }
    let pinned = if cluster.is_pinned() { "pinned" } else { "not pinned, for want of CPUs" };
    output::note(format_args!(
        "data and logs are in {directory}, on {backing}; threads are {pinned}"
    ));
    for server in cluster.servers() {
        if let Some(pid) = server.pid() {
            output::note(format_args!("  {:<9} {}  pid {pid}", server.role, server.address));
        }
    }
}

/// The default settings of a cluster whose servers are this very program.
pub(crate) fn local_options() -> Result<ClusterOptions, Error> {
    let unknown = |error| Error::not_done(format!("cannot find this program's own file: {error}"));
    Ok(ClusterOptions::new(env::current_exe().map_err(unknown)?))
}
