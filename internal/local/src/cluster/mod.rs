//! A cluster of real processes that this one starts and stops.

mod opening;

use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;

use futures_util::future::{BoxFuture, join_all};
use milonga_client::Client;
use milonga_control::{ClusterFile, ClusterStatus};
use milonga_protocol::wire::{Address, Layout};
use milonga_server::reactor::Backing;
use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};

use crate::directory::ClusterDir;
use crate::endpoint::Endpoint;
use crate::error::Doing;
use crate::machine::Machine;
use crate::options::ClusterOptions;
use crate::placement::Placement;
use crate::ports::PortRange;
use crate::server::{ServerProcess, ServerRole};
use crate::{Error, Result};

/// Two sequencers and some nodes, each a process. None outlives this value or its process.
pub struct LocalCluster {
    // Fields are dropped in this order: the servers end before their ports and files are let go.
    servers: Vec<ServerProcess>,
    _ports: PortRange,
    placement: Placement,
    directory: ClusterDir,
    file: ClusterFile,
    endpoint: Endpoint,
    options: ClusterOptions,
    pinned: bool,
}

impl LocalCluster {
    /// Makes or opens a cluster, starts every server, and waits until it is [ready](Self::ready).
    pub fn start(options: ClusterOptions) -> BoxFuture<'static, Result<Self>> {
        Box::pin(async move {
            let mut cluster = Self::open(options).await?;
            cluster.start_all().await?;
            Ok(cluster)
        })
    }

    /// Starts each server that is not running, and gives the reason for each that cannot start.
    ///
    /// Nodes go first, so that no controller takes one that is still starting for dead.
    pub fn start_what_can(&mut self) -> BoxFuture<'_, Vec<Error>> {
        Box::pin(async move {
            let mut failures = Vec::new();
            for role in [ServerRole::Node, ServerRole::Sequencer, ServerRole::Zk] {
                let starts = self.servers.iter_mut().filter_map(|server| {
                    server.reap();
                    (server.role == role && server.pid().is_none()).then(|| server.restart())
                });
                failures.extend(join_all(starts).await.into_iter().filter_map(Result::err));
            }
            failures
        })
    }

    /// Starts each server that is not running, and waits until the cluster is ready.
    pub fn start_all(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            match self.start_what_can().await.into_iter().next() {
                Some(failure) => Err(failure),
                None => self.ready().await.map(drop),
            }
        })
    }

    /// Waits until an append could succeed, in an epoch that a running sequencer started.
    pub fn ready(&self) -> BoxFuture<'_, Result<Arc<Layout>>> {
        self.endpoint.ready()
    }

    /// Waits until a server ends by itself or by someone else's hand.
    pub fn next_exit(&mut self) -> BoxFuture<'_, Result<(&ServerProcess, ExitStatus)>> {
        Box::pin(async move {
            let mut exits = signal(SignalKind::child()).doing("watch for servers that end")?;
            loop {
                let mut servers = self.servers.iter_mut().enumerate();
                if let Some((index, end)) =
                    servers.find_map(|(at, server)| Some((at, server.reap()?)))
                {
                    return Ok((&self.servers[index], end));
                }
                exits.recv().await;
            }
        })
    }

    /// Ends every server with SIGKILL, at as nearly one instant as can be.
    pub fn kill_all(&mut self) {
        for server in &self.servers {
            // It fails for those that are not running.
            let _ = server.signal(Signal::SIGKILL);
        }
        self.servers.iter_mut().for_each(|server| server.kill());
    }

    /// Ends every server with SIGTERM, and fails unless all end cleanly.
    ///
    /// A gateway goes while the log still works, and sequencers before nodes, so that no controller
    /// evicts a node for stopping.
    pub fn stop_all(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let mut ends = Vec::new();
            for role in [ServerRole::Zk, ServerRole::Sequencer, ServerRole::Node] {
                let servers = self.servers.iter_mut().filter(|server| server.role == role);
                ends.extend(join_all(servers.map(|server| server.stop())).await);
            }
            ends.into_iter().collect()
        })
    }

    /// Freezes every running server with SIGSTOP.
    pub fn pause_all(&self) -> Result<()> {
        self.running().try_for_each(|server| server.pause())
    }

    /// Lets every paused server go on.
    pub fn resume_all(&self) -> Result<()> {
        self.running().try_for_each(|server| server.resume())
    }

    /// The sequencers, then the nodes, then the spares: in the order of their ports.
    pub fn servers(&self) -> &[ServerProcess] {
        &self.servers
    }

    /// The servers that have a process.
    pub fn running(&self) -> impl Iterator<Item = &ServerProcess> {
        self.servers.iter().filter(|server| server.pid().is_some())
    }

    /// The server at an address, to kill, pause, stop or restart.
    ///
    /// # Panics
    /// If the cluster has no such server.
    pub fn server(&mut self, address: &Address) -> &mut ServerProcess {
        let server = self.servers.iter_mut().find(|server| server.address == *address);
        server.unwrap_or_else(|| panic!("{address} is not a server of this cluster"))
    }

    /// How to reach the cluster.
    pub fn endpoint(&self) -> Endpoint {
        self.endpoint.clone()
    }

    /// The machines for load to come from.
    pub fn client_hosts(&self) -> &[Machine] {
        &self.placement.clients
    }

    /// A new client.
    pub async fn client(&self) -> Result<Client> {
        self.endpoint().client().await
    }

    /// What `milonga status` would say.
    pub fn status(&self) -> BoxFuture<'_, Result<ClusterStatus>> {
        self.endpoint.status()
    }

    /// Waits until the status is healthy and writable.
    pub fn healthy(&self) -> BoxFuture<'_, Result<ClusterStatus>> {
        self.endpoint.healthy()
    }

    /// The cluster file, as it was when the cluster was opened.
    pub fn cluster_file(&self) -> &ClusterFile {
        &self.file
    }

    /// Where the cluster file is.
    pub fn cluster_file_path(&self) -> PathBuf {
        self.directory.cluster_file()
    }

    /// The directory that holds everything.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// What it was started with.
    pub fn options(&self) -> &ClusterOptions {
        &self.options
    }

    /// Whether each server thread has a CPU of its own.
    pub fn is_pinned(&self) -> bool {
        self.pinned
    }

    /// What the drives are on, unless they are on other machines.
    pub fn backing(&self) -> Option<Backing> {
        backing(&self.placement, &self.directory)
    }
}

fn backing(placement: &Placement, directory: &ClusterDir) -> Option<Backing> {
    placement.is_here().then(|| Backing::of(directory.path()))
}
