//! Making a cluster, or opening one that a directory holds.

use std::ffi::OsString;
use std::iter;
use std::path::Path;
use std::process::Stdio;

use futures_util::future::{BoxFuture, try_join_all};
use milonga_control::ClusterFile;
use milonga_server::reactor::Backing;

use super::{LocalCluster, backing};
use crate::directory::{ClusterDir, ClusterManifest};
use crate::endpoint::Endpoint;
use crate::error::Doing;
use crate::options::{ClusterOptions, ClusterShape, DataDir, SEQUENCERS};
use crate::placement::{Placement, ServerHost};
use crate::ports::PortRange;
use crate::server::{Launch, ServerProcess, ServerRole};
use crate::{Error, Result};

impl LocalCluster {
    /// Opens the cluster in a directory, or makes one there, on loopback. The nodes of a new
    /// cluster are left running, and nothing else is started.
    pub async fn open(options: ClusterOptions) -> Result<Self> {
        options.validate()?;
        Self::open_on(Placement::loopback(&options.binary, options.shape.nodes()), options).await
    }

    /// The same on machines that the caller has chosen, for options that it has validated.
    pub fn open_on(
        placement: Placement,
        options: ClusterOptions,
    ) -> BoxFuture<'static, Result<Self>> {
        Box::pin(async move {
            if matches!(options.data_dir, DataDir::Kept(_)) && !placement.is_loopback() {
                return Err(Error::Settings("only a cluster on loopback can be kept".into()));
            }
            let directory = ClusterDir::open(&options.data_dir).await?;
            let settle = |file| match options.applied_to(file) {
                file if options.secure => directory.certify(file),
                file => Ok(file),
            };
            let count = options.shape.servers();
            if let Some(manifest) = ClusterManifest::read(directory.path())? {
                agree(directory.path(), &manifest, &options)?;
                let ports = PortRange::exactly(manifest.first_port, count).await?;
                let found = directory.load()?;
                let wanted = settle(found.clone())?;
                let file = if wanted == found { found } else { directory.save(wanted)? };
                return Self::assemble(directory, placement, ports, file, options);
            }
            let ports = match (placement.first_port, options.first_port) {
                (Some(first), _) => PortRange::elsewhere(first),
                (None, Some(first)) => PortRange::exactly(first, count).await?,
                (None, None) => PortRange::free(count)?,
            };
            let manifest = ClusterManifest::new(ports.first, options.shape);
            directory.begin()?;
            if placement.is_here() {
                directory.check_room(&manifest.shape)?;
            }
            let file = placement.assign(manifest.shape.cluster_file(ports.first), ports.first)?;
            let file = directory.save(settle(file)?)?;
            placement.distribute(&directory.cluster_file()).await?;
            let mut cluster = Self::assemble(directory, placement, ports, file, options)?;
            cluster.initialise().await?;
            cluster.directory.finish(&manifest)?;
            Ok(cluster)
        })
    }

    fn assemble(
        directory: ClusterDir,
        placement: Placement,
        ports: PortRange,
        file: ClusterFile,
        options: ClusterOptions,
    ) -> Result<Self> {
        // With fewer CPUs than threads, pinned servers would wait for each other beside idle ones.
        let cpus = milonga_server::reactor::allowed_cpus().doing("list this process's CPUs")?;
        let pinned = match placement.is_here() {
            true => options.shape.servers().saturating_mul(options.threads) <= cpus.len(),
            false => placement.is_spread(),
        };
        let mut shares = cpus.chunks(options.threads).filter(|_| pinned && placement.is_here());

        // A kept cluster's file may have been edited, so the servers are not taken from it.
        let sequencers = iter::repeat_n((ServerRole::Sequencer, &placement.sequencer), SEQUENCERS);
        let hosts = sequencers.chain(placement.nodes.iter().map(|host| (ServerRole::Node, host)));
        let gateway = options.zk_port.map(|port| ((ServerRole::Zk, &placement.sequencer), port));
        let allowance = allowance(backing(&placement, &directory));
        let (logs, mut servers) = (directory.logs(options.logs.as_deref())?, Vec::new());
        for ((role, host), port) in hosts.zip(ports.first..=u16::MAX).chain(gateway) {
            let address = host.address(port)?;
            let mut flags = vec![format!("--listen={address}")];
            let is_exposed = !placement.is_loopback() && file.tls.is_none();
            flags.extend(is_exposed.then(|| "--insecure".into()));
            if let Some(first) = options.metrics_port {
                flags.push(format!(
                    "--metrics={}:{}",
                    address.host(),
                    usize::from(first) + servers.len()
                ));
            }
            flags.push(format!("--threads={}", options.threads));
            if role != ServerRole::Zk {
                flags.extend((!pinned).then(|| "--no-pin".into()));
            }
            if role == ServerRole::Node {
                flags.extend(options.index_cache.map(|bytes| format!("--index-cache={bytes}")));
                flags.extend(placement.pace.map(|pace| format!("--pace={pace}")));
                flags.extend(allowance.map(Into::into));
            }
            let cluster_file = host.path(directory.path(), &directory.cluster_file());
            let command = [role.to_string().into(), "--cluster".into(), cluster_file.into()];
            let launch = Launch {
                machine: host.machine.clone(),
                arguments: command
                    .into_iter()
                    .chain(flags.into_iter().map(OsString::from))
                    .collect(),
                cpus: shares.next().filter(|_| role != ServerRole::Zk).map(Vec::from),
                log: logs.join(format!("{role}-{port}.log")),
            };
            let node = file.nodes.iter().find(|node| node.address == address);
            let drives = node.map(|node| node.drives.clone()).unwrap_or_default();
            servers.push(ServerProcess::new(role, address, drives, launch));
        }
        let endpoint = Endpoint::try_from(&file)?;
        Ok(Self { servers, _ports: ports, placement, directory, file, endpoint, options, pinned })
    }

    async fn initialise(&mut self) -> Result<()> {
        let nodes = self.file.nodes.iter().zip(&self.placement.nodes);
        let formats = nodes.map(async |(node, host)| {
            for drive in &node.drives {
                self.format(host, drive).await?;
            }
            Ok::<_, Error>(())
        });
        try_join_all(Vec::from_iter(formats)).await?;
        let nodes = self.servers.iter_mut().filter(|server| server.role == ServerRole::Node);
        try_join_all(nodes.map(ServerProcess::restart)).await?;
        self.run(&self.placement.sequencer, vec!["cluster".into(), "init".into()]).await
    }

    /// Without `--force`, `format` refuses a drive that holds anything.
    async fn format(&self, host: &ServerHost, drive: &Path) -> Result<()> {
        let ClusterShape { drive_size, shards, .. } = self.options.shape;
        let mut arguments = vec!["format".into(), host.path(self.directory(), drive).into()];
        arguments
            .extend([format!("--size={drive_size}").into(), format!("--shards={shards}").into()]);
        arguments.extend(host.erasable.iter().any(|it| it == drive).then(|| "--force".into()));
        arguments.extend(allowance(self.backing()).map(Into::into));
        self.run(host, arguments).await
    }

    /// Runs a command that changes the directory. On this machine it is handed the lock, so that
    /// nobody clears the directory under it if this process is killed.
    async fn run(&self, host: &ServerHost, mut arguments: Vec<OsString>) -> Result<()> {
        let name = format!("milonga {} {}", arguments[0].display(), arguments[1].display());
        let cluster_file = host.path(self.directory(), &self.cluster_file_path());
        arguments.extend(["--cluster".into(), cluster_file.into()]);
        let command = host.machine.milonga(&Vec::from_iter(arguments.iter().map(AsRef::as_ref)));
        let input = match self.placement.is_here() {
            true => self.directory.share_lock()?.into(),
            false => Stdio::null(),
        };
        host.machine.run(&name, command, input).await
    }
}

/// The flag without which `format` and `node` refuse drives in memory. Whoever runs the cluster
/// says what it is on.
fn allowance(backing: Option<Backing>) -> Option<&'static str> {
    backing.filter(Backing::is_volatile).map(|_| "--allow-volatile")
}

/// Checks that the options describe the cluster that a directory holds.
fn agree(directory: &Path, manifest: &ClusterManifest, options: &ClusterOptions) -> Result<()> {
    let port = options.first_port.filter(|port| *port != manifest.first_port);
    let port = port.map(|port| format!("port {}, not {port}", manifest.first_port));
    match manifest.shape.difference(&options.shape).or(port) {
        None => Ok(()),
        Some(difference) => Err(Error::Settings(format!(
            "the cluster in {} was made with {difference}; leave that setting out, or choose \
             another directory",
            directory.display()
        ))),
    }
}
