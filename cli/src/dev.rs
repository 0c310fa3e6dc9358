//! `milonga dev`, and what it shares with the benchmarks that start a cluster.

use std::env;
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use milonga_bench_harness::{ClusterOptions, OwnedCluster, Place, Record, Role, Shape};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::error::Error;
use crate::server::process::{cannot_log, print_ready};
use crate::{output, parse, runtime};
use milonga_job::Interrupts;

const DEFAULT_PORT: u16 = 7400;
/// How long a start can take before the user is told what it is waiting for.
const SLOW_START: Duration = Duration::from_secs(5);
/// How long a halt has to be lifted, as one often is just after a restart.
const HALT_GRACE: Duration = Duration::from_secs(2);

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
        let dir = self.dir.or_else(default_dir);
        let dir = dir.ok_or_else(|| Error::usage("there is no home directory; give --dir"))?;
        let new = Record::new(DEFAULT_PORT, Shape::default());
        let Record { first_port, shape, .. } = Record::read(&dir)?.unwrap_or(new);
        Ok(ClusterOptions {
            place: Place::Kept(dir),
            first_port: Some(self.port.unwrap_or(first_port)),
            zk_port: self.zk_port,
            metrics_port: self.metrics_port,
            secure: self.secure,
            shape: Shape {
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

fn default_dir() -> Option<PathBuf> {
    let data = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(data.or_else(|| Some(env::home_dir()?.join(".local/share")))?.join("milonga/dev"))
}

pub(crate) fn run(args: Args) -> Result<(), Error> {
    milonga_server::process::stderr::start().map_err(cannot_log)?;
    let options = args.options()?;
    runtime::block_on(async {
        let mut interrupts = Interrupts::catch()?;
        let mut cluster = tokio::select! {
            opened = OwnedCluster::open(options) => opened?,
            _ = interrupts.next() => return Ok(()),
        };
        let ended = tokio::select! {
            ended = serve(&mut cluster) => ended,
            _ = interrupts.next() => Ok(()),
        };
        // A second signal drops the cluster, which kills what has not yet stopped.
        tokio::select! {
            stopped = cluster.stop_all() => stopped.unwrap_or_else(warn),
            _ = interrupts.next() => {}
        }
        ended
    })
}

fn warn(error: milonga_bench_harness::Error) {
    output::note(format_args!("warning: {error}"));
}

/// Starts what can start, and tells of each server's end, for as long as any is left.
async fn serve(cluster: &mut OwnedCluster) -> Result<(), Error> {
    let failures = cluster.start_what_can().await;
    let runs = |role| cluster.running().any(|server| server.role == role);
    if !(runs(Role::Node) && runs(Role::Sequencer)) {
        let causes: Vec<_> = failures.iter().map(ToString::to_string).collect();
        return Err(Error::not_done(format!("the cluster cannot start:\n{}", causes.join("\n"))));
    }
    for failure in failures {
        output::note(format_args!("warning: going on without a server: {failure}"));
    }
    describe(cluster);

    let (mut announcement, mut announced) = (pin!(announce(cluster)), false);
    while cluster.running().next().is_some() {
        tokio::select! {
            result = &mut announcement, if !announced => announced = result.map(|()| true)?,
            exit = cluster.next_exit() => {
                let (server, end) = exit?;
                let log = server.log_path().display();
                output::note(format_args!("warning: {server} ended with {end}; its log is {log}"));
            }
        }
    }
    Err(Error::not_done("every server has ended; run this again to start them"))
}

fn describe(cluster: &OwnedCluster) {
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

/// Prints `ready` once an epoch is served. One that refuses appends counts, since reading,
/// trimming and mending a cluster all need it to be running.
fn announce(cluster: &OwnedCluster) -> impl Future<Output = Result<(), Error>> + use<> {
    let (endpoint, file) = (cluster.endpoint(), cluster.cluster_file_path());
    async move {
        let mut serving = pin!(endpoint.until_serving());
        let mut layout = tokio::select! {
            layout = &mut serving => layout,
            () = sleep(SLOW_START) => {
                if let Err(why) = endpoint.serving().await {
                    output::note(format_args!("warning: not ready yet: {why}"));
                }
                serving.await
            }
        };
        while let Some(halt) = layout.halt {
            if timeout(HALT_GRACE, endpoint.layout_after(layout.epoch)).await.is_err() {
                let why = milonga_client::Error::halted(halt);
                output::note(format_args!("warning: appends are refused: {why}"));
                break;
            }
            layout = endpoint.until_serving().await;
        }
        let line = format!("ready: --cluster {}", file.display());
        spawn_blocking(move || print_ready(&line)).await.map_err(Error::not_done)?
    }
}

/// The default settings of a cluster whose servers are this very program.
pub(crate) fn local_options() -> Result<ClusterOptions, Error> {
    let unknown = |error| Error::not_done(format!("cannot find this program's own file: {error}"));
    Ok(ClusterOptions::new(env::current_exe().map_err(unknown)?))
}
