//! Making a cluster, and waiting for it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, panic, thread};

use milonga_client::Client;
use milonga_local::{Endpoint, PortRange};
use milonga_runtime::Runtime;
use tokio::time::sleep;

use crate::files::ClusterFiles;
use crate::server::control_dialer;
use crate::{Error, Options, Server};

/// How often a wait looks for a server that has failed.
const WATCH: Duration = Duration::from_millis(20);

/// Two sequencers and some nodes, with an empty log. Dropping it ends them and removes their files.
pub struct Cluster {
    // Fields are dropped in this order: the servers end before their ports and files are let go.
    servers: Vec<Server>,
    _ports: PortRange,
    files: ClusterFiles,
    endpoint: Endpoint,
}

impl Cluster {
    /// Starts a mirrored pair of nodes, a spare, a sequencer and its standby, and blocks until they
    /// take appends. It can be called inside an async runtime or outside any.
    pub fn start() -> Result<Self, Error> {
        Self::start_with(Options::default())
    }

    /// The same with these settings.
    pub fn start_with(options: Options) -> Result<Self, Error> {
        // The caller's thread may be a runtime's, and so unable to run another.
        let start = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let runtime = runtime.map_err(|why| Error::cannot("start a runtime", why))?;
            runtime.block_on(Self::create(&options))
        };
        let starting = thread::Builder::new().name("cluster start".into()).spawn(start);
        let starting = starting.map_err(|why| Error::cannot("start a thread", why))?;
        starting.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
    }

    async fn create(options: &Options) -> Result<Self, Error> {
        options.shape.validate().map_err(Error::new)?;
        let ports = PortRange::free(options.shape.servers()).map_err(Error::new)?;
        let files = ClusterFiles::create(options, ports.first).await?;
        let file = Arc::new(files.file.clone());
        let endpoint = Endpoint::try_from(&*file).map_err(Error::new)?;
        let servers = file.servers().into_iter().map(|it| Server::stopped(it, file.clone()));
        let cluster = Self { servers: servers.collect(), _ports: ports, files, endpoint };

        cluster.nodes().iter().try_for_each(Server::restart)?;
        let (store, dialer) = (file.store(None).map_err(Error::new)?, control_dialer(&file));
        cluster.unless_failed(milonga_control::init(&file, &*store, &dialer)).await?;
        cluster.sequencers().iter().try_for_each(Server::restart)?;
        cluster.healthy().await?;
        Ok(cluster)
    }

    /// Every server's address, written `HOST:PORT,…`, as `connect` and `MILONGA_CLUSTER` take them.
    pub fn addresses(&self) -> String {
        Vec::from_iter(self.servers.iter().map(Server::address)).join(",")
    }

    /// The path of its cluster file, for a `milonga` command that needs one.
    pub fn cluster_file(&self) -> &Path {
        &self.files.path
    }

    /// A new client, with connections of its own, on the caller's tokio runtime.
    pub async fn client(&self) -> Result<Client, milonga_client::Error> {
        Client::connect_with(self.endpoint.config()).await
    }

    /// A new runtime for objects. It shares nothing with any other, so it can stand for a process.
    pub async fn runtime(&self) -> Result<Runtime, milonga_runtime::Error> {
        Ok(Runtime::new(self.client().await?, milonga_runtime::Config::default()))
    }

    /// The sequencers, then the nodes.
    pub fn servers(&self) -> &[Server] {
        &self.servers
    }

    /// Both sequencers. Either may be the [active](Self::active_sequencer) one.
    pub fn sequencers(&self) -> &[Server] {
        &self.servers[..self.files.file.sequencers.len()]
    }

    /// The nodes that began with the log's copies, then those that began as spares.
    pub fn nodes(&self) -> &[Server] {
        &self.servers[self.files.file.sequencers.len()..]
    }

    /// Waits up to 30 seconds until the cluster takes appends, and gives the sequencer that orders
    /// them.
    pub async fn active_sequencer(&self) -> Result<&Server, Error> {
        let layout = self.unless_failed(self.endpoint.ready()).await?;
        let active = layout.sequencer.as_ref().map(|it| it.address.as_str());
        let active = self.sequencers().iter().find(|it| Some(it.address()) == active);
        active.ok_or_else(|| Error::new("the active sequencer is not one that was started here"))
    }

    /// Waits up to 30 seconds until every server answers and every entry has all its copies, so
    /// that the cluster can survive another fault. If not, the error says what is wrong.
    pub async fn healthy(&self) -> Result<(), Error> {
        self.unless_failed(self.endpoint.healthy()).await.map(drop)
    }

    /// A server that ends by itself has a better reason to give than whatever waited for it.
    async fn unless_failed<T>(
        &self,
        work: impl Future<Output = Result<T, impl fmt::Display>>,
    ) -> Result<T, Error> {
        let failure = || self.servers.iter().find_map(Server::failure);
        let watch = async {
            loop {
                match failure() {
                    Some(failure) => return failure,
                    None => sleep(WATCH).await,
                }
            }
        };
        tokio::select! {
            done = work => done.map_err(|why| failure().unwrap_or_else(|| Error::new(why))),
            failure = watch => Err(failure),
        }
    }
}

impl Drop for Cluster {
    /// Otherwise the servers that are killed last would start to replace the first.
    fn drop(&mut self) {
        self.servers.iter().for_each(Server::pause);
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("servers", &self.servers).finish_non_exhaustive()
    }
}
