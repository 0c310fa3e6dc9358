//! The life of `milonga dev`: a cluster that runs with whichever servers can, until a signal.

use std::env;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::ExitStatus;
use std::time::Duration;

use milonga_job::Interrupts;
use milonga_protocol::wire::Halt;
use tokio::time::{sleep, timeout};

use crate::Error;
use crate::cluster::LocalCluster;
use crate::endpoint::Endpoint;
use crate::options::ClusterOptions;
use crate::server::{ServerProcess, ServerRole};

/// How long a start can take before the user is told what it is waiting for.
const SLOW_START: Duration = Duration::from_secs(5);
/// How long a halt has to be lifted, as one often is just after a restart.
const HALT_GRACE: Duration = Duration::from_secs(2);

/// What the user is to be told.
pub enum DevEvent<'a> {
    /// A server cannot start, and the cluster goes on without it.
    Skipped(Error),
    /// Every server that can start has.
    Started(&'a LocalCluster),
    /// No epoch is served yet, for this reason.
    NotReady(String),
    /// The cluster serves an epoch that refuses appends, with this error.
    Halted(Halt),
    /// A server ended that was not asked to.
    Exited(&'a ServerProcess, ExitStatus),
    /// A server did not stop cleanly.
    StopFailed(Error),
}

/// Where the cluster is kept unless the user says otherwise.
pub fn default_dir() -> Option<PathBuf> {
    let data = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(data.or_else(|| Some(env::home_dir()?.join(".local/share")))?.join("milonga/dev"))
}

/// Runs a cluster until a signal comes or no server is left, and then stops it.
///
/// `ready` gets the path of the cluster file once an epoch is served. One that refuses appends
/// counts, since reading, trimming and repairing a cluster all need it to be running.
pub async fn run<E: From<Error>>(
    options: ClusterOptions,
    tell: fn(DevEvent),
    ready: impl AsyncFnOnce(&Path) -> Result<(), E>,
) -> Result<(), E> {
    let mut interrupts = Interrupts::catch().map_err(Error::from)?;
    let mut cluster = tokio::select! {
        opened = LocalCluster::open(options) => opened?,
        _ = interrupts.next() => return Ok(()),
    };
    let (endpoint, file) = (cluster.endpoint(), cluster.cluster_file_path());
    let serve = async {
        start(&mut cluster, tell).await?;
        let announce = async {
            until_ready(&endpoint, tell).await;
            ready(&file).await
        };
        let watch = async { watch(&mut cluster, tell).await.map_err(E::from) };
        tokio::try_join!(announce, watch).map(drop)
    };
    let ended = tokio::select! {
        ended = serve => ended,
        _ = interrupts.next() => Ok(()),
    };
    // A second signal drops the cluster, which kills what has not yet stopped.
    tokio::select! {
        stopped = cluster.stop_all() => stopped.unwrap_or_else(|it| tell(DevEvent::StopFailed(it))),
        _ = interrupts.next() => {}
    }
    ended
}

/// Starts what can start, which has to include a node and a sequencer.
async fn start(cluster: &mut LocalCluster, tell: fn(DevEvent)) -> Result<(), Error> {
    let failures = cluster.start_what_can().await;
    let runs = |role| cluster.running().any(|server| server.role == role);
    if !(runs(ServerRole::Node) && runs(ServerRole::Sequencer)) {
        return Err(Error::CannotStart(failures));
    }
    failures.into_iter().map(DevEvent::Skipped).for_each(tell);
    tell(DevEvent::Started(cluster));
    Ok(())
}

/// Tells of each server's end, and fails when none is left.
async fn watch(cluster: &mut LocalCluster, tell: fn(DevEvent)) -> Result<(), Error> {
    while cluster.running().next().is_some() {
        let (server, end) = cluster.next_exit().await?;
        tell(DevEvent::Exited(server, end));
    }
    Err(Error::AllEnded)
}

async fn until_ready(endpoint: &Endpoint, tell: fn(DevEvent)) {
    let mut serving = pin!(endpoint.until_serving());
    let mut layout = tokio::select! {
        layout = &mut serving => layout,
        () = sleep(SLOW_START) => {
            if let Err(why) = endpoint.serving().await {
                tell(DevEvent::NotReady(why));
            }
            serving.await
        }
    };
    while let Some(halt) = layout.halt {
        if timeout(HALT_GRACE, endpoint.layout_after(layout.epoch)).await.is_err() {
            return tell(DevEvent::Halted(halt));
        }
        layout = endpoint.until_serving().await;
    }
}
