//! A cluster of real processes on loopback.

mod directory;
mod options;
mod ports;
mod scratch;
mod server;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use milonga_client::Client;
use milonga_control::{ClusterFile, ClusterStatus};
use milonga_wire::{Address, Halt, Layout};
use nix::sys::signal::Signal;
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use self::directory::Directory;
pub use self::directory::Record;
pub use self::options::{LocalOptions, Place, Shape};
use self::ports::Ports;
use self::server::Launch;
pub use self::server::{Role, Server};
use crate::error::Doing;
use crate::patience::retry;
use crate::{Endpoint, Error, Result};

const READY_PATIENCE: Duration = Duration::from_secs(30);

/// Two sequencers and some nodes, each a process. None outlives this value or its process.
pub struct LocalCluster {
    // Fields are dropped in this order: the servers end before their ports and files are let go.
    servers: Vec<Server>,
    _ports: Ports,
    directory: Directory,
    file: ClusterFile,
    options: LocalOptions,
    pinned: bool,
}

impl LocalCluster {
    /// Makes or opens a cluster, starts every server, and waits until it is [ready](Self::ready).
    pub async fn start(options: LocalOptions) -> Result<Self> {
        let mut cluster = Self::open(options).await?;
        cluster.start_all().await?;
        Ok(cluster)
    }

    /// Opens the cluster in a directory, or makes one there. The nodes of a new cluster are left
    /// running, and nothing else is started.
    pub async fn open(options: LocalOptions) -> Result<Self> {
        options.shape.validate()?;
        if options.threads == 0 {
            return Err(Error::Settings("a server needs at least 1 thread".into()));
        }
        let directory = Directory::open(&options.place).await?;
        let count = options.shape.servers();
        match Record::read(directory.path())? {
            Some(record) => {
                agree(directory.path(), &record, &options)?;
                let ports = Ports::exactly(record.first_port, count).await?;
                let found = directory.load()?;
                let wanted = options.applied_to(found.clone());
                let file = if wanted == found { found } else { directory.save(wanted)? };
                Self::assemble(directory, ports, file, options)
            }
            None => {
                let ports = match options.first_port {
                    Some(first) => Ports::exactly(first, count).await?,
                    None => Ports::free(count)?,
                };
                let record = Record { first_port: ports.first, shape: options.shape };
                directory.begin()?;
                directory.check_room(&record.shape)?;
                let file =
                    directory.save(options.applied_to(record.shape.cluster_file(ports.first)))?;
                let mut cluster = Self::assemble(directory, ports, file, options)?;
                cluster.initialise().await?;
                cluster.directory.finish(&record)?;
                Ok(cluster)
            }
        }
    }

    fn assemble(
        directory: Directory,
        ports: Ports,
        file: ClusterFile,
        options: LocalOptions,
    ) -> Result<Self> {
        // With fewer CPUs than threads, pinned servers would wait for each other beside idle ones.
        let cpus = milonga_reactor::allowed_cpus().doing("list this process's CPUs")?;
        let pinned = options.shape.servers().saturating_mul(options.threads) <= cpus.len();
        let mut shares = cpus.chunks(options.threads).filter(|_| pinned);

        let mut servers = Vec::new();
        for (index, address) in options.shape.addresses(ports.first).enumerate() {
            let role = if index < options::SEQUENCERS { Role::Sequencer } else { Role::Node };
            let mut arguments: Vec<OsString> = vec![role.to_string().into()];
            arguments.extend(["--cluster".into(), directory.cluster_file().into()]);
            arguments.push(format!("--listen={address}").into());
            arguments.push(format!("--threads={}", options.threads).into());
            let index_cache = options.index_cache.filter(|_| role == Role::Node);
            arguments.extend(index_cache.map(|bytes| format!("--index-cache={bytes}").into()));
            let launch = Launch {
                binary: options.binary.clone(),
                arguments,
                cpus: shares.next().map(Vec::from),
                log: directory.log(&format!("{role}-{}", usize::from(ports.first) + index))?,
            };
            let node = file.nodes.iter().find(|node| node.address == address);
            let drives = node.map(|node| node.drives.clone()).unwrap_or_default();
            servers.push(Server::new(role, address, drives, launch));
        }
        Ok(Self { servers, _ports: ports, directory, file, options, pinned })
    }

    async fn initialise(&mut self) -> Result<()> {
        let Shape { drive_size, shards, .. } = self.options.shape;
        let flags = [format!("--size={drive_size}"), format!("--shards={shards}")];
        let drives = self.servers.iter().flat_map(|server| &server.drives);
        let format = |drive: &PathBuf| {
            self.run("format", [drive.as_os_str(), flags[0].as_ref(), flags[1].as_ref()])
        };
        try_join_all(drives.map(format)).await?;
        let nodes = self.servers.iter_mut().filter(|server| server.role == Role::Node);
        try_join_all(nodes.map(Server::restart)).await?;
        self.run("cluster", [OsStr::new("init")]).await
    }

    /// Runs a command that changes the directory. It is handed the lock, so that nobody clears the
    /// directory under it if this process is killed.
    fn run<const N: usize>(
        &self,
        name: &str,
        arguments: [&OsStr; N],
    ) -> impl Future<Output = Result<()>> + use<'_, N> {
        let mut command = Command::new(&self.options.binary);
        command.arg(name).args(arguments).arg("--cluster").arg(self.cluster_file_path());
        let name = format!("milonga {name} {}", arguments[0].display());
        async move {
            command.stdin(self.directory.share_lock()?).process_group(0).kill_on_drop(true);
            command.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::piped());
            let ended = async { command.spawn()?.wait_with_output().await };
            let output = ended.await.doing_to("run", &self.options.binary)?;
            let said = String::from_utf8_lossy(&output.stderr);
            let why = format!("{}\n  {}", output.status, said.trim_end());
            if output.status.success() { Ok(()) } else { Err(Error::Process { name, why }) }
        }
    }

    /// Starts each server that is not running, and gives the reason for each that cannot start.
    ///
    /// Nodes go first, so that no controller takes one that is still starting for dead.
    pub async fn start_what_can(&mut self) -> Vec<Error> {
        let mut failures = Vec::new();
        for role in [Role::Node, Role::Sequencer] {
            let starts = self.servers.iter_mut().filter_map(|server| {
                server.reap();
                (server.role == role && server.pid().is_none()).then(|| server.restart())
            });
            failures.extend(join_all(starts).await.into_iter().filter_map(Result::err));
        }
        failures
    }

    /// Starts each server that is not running, and waits until the cluster is ready.
    pub async fn start_all(&mut self) -> Result<()> {
        match self.start_what_can().await.into_iter().next() {
            Some(failure) => Err(failure),
            None => self.ready().await.map(drop),
        }
    }

    /// Waits until an append could succeed, in an epoch that a running sequencer started.
    pub async fn ready(&self) -> Result<Arc<Layout>> {
        let endpoint = self.endpoint();
        let attempt = || async {
            let layout = endpoint.serving().await?;
            match layout.halt {
                None => Ok(layout),
                Some(Halt::Full) => Err("every chain is full".into()),
                Some(Halt::TooFewUnits) => Err("too few drives are alive".into()),
            }
        };
        retry(READY_PATIENCE, attempt).await.map_err(|why| Error::TimedOut {
            what: "the cluster did not take appends",
            patience: READY_PATIENCE,
            why,
        })
    }

    /// Waits until a server ends by itself or by someone else's hand.
    pub async fn next_exit(&mut self) -> Result<(&Server, ExitStatus)> {
        let mut exits = signal(SignalKind::child()).doing("watch for servers that end")?;
        loop {
            let mut servers = self.servers.iter_mut().enumerate();
            if let Some((index, end)) = servers.find_map(|(at, server)| Some((at, server.reap()?)))
            {
                return Ok((&self.servers[index], end));
            }
            exits.recv().await;
        }
    }

    /// Ends every server with SIGKILL, at as nearly one instant as can be.
    pub fn kill_all(&mut self) {
        for server in &self.servers {
            // It fails for those that are not running.
            let _ = server.signal(Signal::SIGKILL);
        }
        self.servers.iter_mut().for_each(Server::kill);
    }

    /// Ends every server with SIGTERM, and fails unless all end cleanly.
    ///
    /// Sequencers go first, so that no controller evicts a node for stopping.
    pub async fn stop_all(&mut self) -> Result<()> {
        let mut ends = Vec::new();
        for role in [Role::Sequencer, Role::Node] {
            let servers = self.servers.iter_mut().filter(|server| server.role == role);
            ends.extend(join_all(servers.map(Server::stop)).await);
        }
        ends.into_iter().collect()
    }

    /// Freezes every running server with SIGSTOP.
    pub fn pause_all(&self) -> Result<()> {
        self.running().try_for_each(Server::pause)
    }

    /// Lets every paused server go on.
    pub fn resume_all(&self) -> Result<()> {
        self.running().try_for_each(Server::resume)
    }

    /// The sequencers, then the nodes, then the spares: in the order of their ports.
    pub fn servers(&self) -> &[Server] {
        &self.servers
    }

    /// The servers that have a process.
    pub fn running(&self) -> impl Iterator<Item = &Server> {
        self.servers.iter().filter(|server| server.pid().is_some())
    }

    /// The server at an address, to kill, pause, stop or restart.
    ///
    /// # Panics
    /// If the cluster has no such server.
    pub fn server(&mut self, address: &Address) -> &mut Server {
        let server = self.servers.iter_mut().find(|server| server.address == *address);
        server.unwrap_or_else(|| panic!("{address} is not a server of this cluster"))
    }

    /// How to reach the cluster.
    pub fn endpoint(&self) -> Endpoint {
        Endpoint::from(&self.file)
    }

    /// A new client.
    pub async fn client(&self) -> Result<Client> {
        self.endpoint().client().await
    }

    /// What `milonga status` would say.
    pub async fn status(&self) -> Result<ClusterStatus> {
        let endpoint = self.endpoint();
        Ok(ClusterStatus::gather(&endpoint.dialer(), &endpoint.servers).await?)
    }

    /// Waits until the status is healthy and writable.
    pub async fn healthy(&self) -> Result<ClusterStatus> {
        let attempt = || async {
            match self.status().await {
                Ok(status) if status.healthy && status.writable => Ok(status),
                Ok(status) => Err(status.warnings.join("; ")),
                Err(error) => Err(error.to_string()),
            }
        };
        retry(READY_PATIENCE, attempt).await.map_err(|why| Error::TimedOut {
            what: "the cluster did not become healthy",
            patience: READY_PATIENCE,
            why,
        })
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
    pub fn options(&self) -> &LocalOptions {
        &self.options
    }

    /// Whether each server thread has a CPU of its own.
    pub fn is_pinned(&self) -> bool {
        self.pinned
    }

    /// Whether the drives are on a tmpfs, where nothing is durable and no figure is a drive's.
    pub fn is_in_memory(&self) -> bool {
        scratch::is_in_memory(self.directory())
    }
}

/// Checks that the options describe the cluster that a directory holds.
fn agree(directory: &Path, record: &Record, options: &LocalOptions) -> Result<()> {
    let port = options.first_port.filter(|port| *port != record.first_port);
    let port = port.map(|port| format!("port {}, not {port}", record.first_port));
    match record.shape.difference(&options.shape).or(port) {
        None => Ok(()),
        Some(difference) => Err(Error::Settings(format!(
            "the cluster in {} was made with {difference}; leave that setting out, or choose \
             another directory",
            directory.display()
        ))),
    }
}
