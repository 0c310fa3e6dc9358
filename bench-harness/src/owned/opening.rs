//! Making a cluster, or opening one that a directory holds.

use std::ffi::OsString;
use std::iter;
use std::path::Path;
use std::process::Stdio;

use futures_util::future::try_join_all;
use milonga_control::ClusterFile;
use milonga_server::reactor::Backing;

use super::directory::{DRIVES, Directory};
use super::options::SEQUENCERS;
use super::ports::Ports;
use super::server::Launch;
use super::{ClusterOptions, OwnedCluster, Place, Record, Role, Server, Shape, backing};
use crate::bed::{Seat, Site};
use crate::error::Doing;
use crate::{BedKind, Endpoint, Error, Result};

impl OwnedCluster {
    /// Opens the cluster in a directory, or makes one there. The nodes of a new cluster are left
    /// running, and nothing else is started.
    pub async fn open(options: ClusterOptions) -> Result<Self> {
        options.shape.validate()?;
        if options.threads == 0 {
            return Err(Error::Settings("a server needs at least 1 thread".into()));
        }
        if matches!(options.place, Place::Kept(_)) && options.bed.kind() != BedKind::Local {
            return Err(Error::Settings("only a cluster on loopback can be kept".into()));
        }
        if options.secure && options.bed.kind() == BedKind::Ssh {
            return Err(Error::Settings(
                "keys are not copied over ssh; deploy a secured cluster, and give --cluster".into(),
            ));
        }
        let directory = Directory::open(&options.place).await?;
        let settle = |file| match options.applied_to(file) {
            file if options.secure => directory.certify(file),
            file => Ok(file),
        };
        let site = Site::make(&options.bed, &options.shape, &options.binary).await?;
        let count = options.shape.servers();
        if let Some(record) = Record::read(directory.path())? {
            agree(directory.path(), &record, &options)?;
            let ports = Ports::exactly(record.first_port, count).await?;
            let found = directory.load()?;
            let wanted = settle(found.clone())?;
            let file = if wanted == found { found } else { directory.save(wanted)? };
            return Self::assemble(directory, site, ports, file, options);
        }
        let ports = match (site.first_port, options.first_port) {
            (Some(first), _) => Ports::elsewhere(first),
            (None, Some(first)) => Ports::exactly(first, count).await?,
            (None, None) => Ports::free(count)?,
        };
        let record = Record::new(ports.first, options.shape);
        directory.begin()?;
        if site.is_here() {
            directory.check_room(&record.shape)?;
        }
        let file = site.seat(record.shape.cluster_file(ports.first), ports.first)?;
        let file = directory.save(settle(file)?)?;
        site.share(&directory.cluster_file(), DRIVES).await?;
        let mut cluster = Self::assemble(directory, site, ports, file, options)?;
        cluster.initialise().await?;
        cluster.directory.finish(&record)?;
        Ok(cluster)
    }

    fn assemble(
        directory: Directory,
        site: Site,
        ports: Ports,
        file: ClusterFile,
        options: ClusterOptions,
    ) -> Result<Self> {
        // With fewer CPUs than threads, pinned servers would wait for each other beside idle ones.
        let cpus = milonga_server::reactor::allowed_cpus().doing("list this process's CPUs")?;
        let pinned = match site.is_here() {
            true => options.shape.servers().saturating_mul(options.threads) <= cpus.len(),
            false => site.is_spread(),
        };
        let mut shares = cpus.chunks(options.threads).filter(|_| pinned && site.is_here());

        // A kept cluster's file may have been edited, so the servers are not taken from it.
        let sequencers = iter::repeat_n((Role::Sequencer, &site.sequencer), SEQUENCERS);
        let seats = sequencers.chain(site.nodes.iter().map(|seat| (Role::Node, seat)));
        let gateway = options.zk_port.map(|port| ((Role::Zk, &site.sequencer), port));
        let allowance = allowance(backing(&site, &directory));
        let (logs, mut servers) = (directory.logs(options.logs.as_deref())?, Vec::new());
        for ((role, seat), port) in seats.zip(ports.first..=u16::MAX).chain(gateway) {
            let address = seat.address(port)?;
            let mut flags = vec![format!("--listen={address}")];
            let is_exposed = options.bed.kind() != BedKind::Local && file.tls.is_none();
            flags.extend(is_exposed.then(|| "--insecure".into()));
            if let Some(first) = options.metrics_port {
                flags.push(format!(
                    "--metrics={}:{}",
                    address.host(),
                    usize::from(first) + servers.len()
                ));
            }
            if role != Role::Zk {
                flags.push(format!("--threads={}", options.threads));
                flags.extend((!pinned).then(|| "--no-pin".into()));
            }
            if role == Role::Node {
                flags.extend(options.index_cache.map(|bytes| format!("--index-cache={bytes}")));
                flags.extend(site.pace.map(|pace| format!("--pace={pace}")));
                flags.extend(allowance.map(Into::into));
            }
            let cluster_file = seat.path(directory.path(), &directory.cluster_file());
            let command = [role.to_string().into(), "--cluster".into(), cluster_file.into()];
            let launch = Launch {
                machine: seat.machine.clone(),
                arguments: command
                    .into_iter()
                    .chain(flags.into_iter().map(OsString::from))
                    .collect(),
                cpus: shares.next().filter(|_| role != Role::Zk).map(Vec::from),
                log: logs.join(format!("{role}-{port}.log")),
            };
            let node = file.nodes.iter().find(|node| node.address == address);
            let drives = node.map(|node| node.drives.clone()).unwrap_or_default();
            servers.push(Server::new(role, address, drives, launch));
        }
        let endpoint = Endpoint::try_from(&file)?;
        Ok(Self { servers, _ports: ports, site, directory, file, endpoint, options, pinned })
    }

    async fn initialise(&mut self) -> Result<()> {
        let nodes = self.file.nodes.iter().zip(&self.site.nodes);
        let formats = nodes.map(async |(node, seat)| {
            for drive in &node.drives {
                self.format(seat, drive).await?;
            }
            Ok::<_, Error>(())
        });
        try_join_all(Vec::from_iter(formats)).await?;
        let nodes = self.servers.iter_mut().filter(|server| server.role == Role::Node);
        try_join_all(nodes.map(Server::restart)).await?;
        self.run(&self.site.sequencer, vec!["cluster".into(), "init".into()]).await
    }

    /// Without `--force`, `format` refuses a drive that holds anything.
    async fn format(&self, seat: &Seat, drive: &Path) -> Result<()> {
        let Shape { drive_size, shards, .. } = self.options.shape;
        let mut arguments = vec!["format".into(), seat.path(self.directory(), drive).into()];
        arguments
            .extend([format!("--size={drive_size}").into(), format!("--shards={shards}").into()]);
        arguments.extend(seat.erasable.iter().any(|it| it == drive).then(|| "--force".into()));
        arguments.extend(allowance(self.backing()).map(Into::into));
        self.run(seat, arguments).await
    }

    /// Runs a command that changes the directory. On this machine it is handed the lock, so that
    /// nobody clears the directory under it if this process is killed.
    async fn run(&self, seat: &Seat, mut arguments: Vec<OsString>) -> Result<()> {
        let mut name = format!("milonga {} {}", arguments[0].display(), arguments[1].display());
        let cluster_file = seat.path(self.directory(), &self.cluster_file_path());
        arguments.extend(["--cluster".into(), cluster_file.into()]);
        let mut command = seat.machine.command(arguments);
        if self.site.is_here() {
            command.stdin(self.directory.share_lock()?);
        } else {
            name = format!("{name} on {}", seat.machine.name());
        }
        command.stdout(Stdio::null()).stderr(Stdio::piped());
        let program = command.as_std().get_program().to_owned();
        let ended = async { command.spawn()?.wait_with_output().await };
        let output = ended.await.doing_to("run", program.as_ref())?;
        let said = String::from_utf8_lossy(&output.stderr);
        let why = format!("{}\n  {}", output.status, said.trim_end());
        if output.status.success() { Ok(()) } else { Err(Error::Process { name, why }) }
    }
}

/// The flag without which `format` and `node` refuse drives in memory. Whoever runs the cluster
/// says what it is on.
fn allowance(backing: Option<Backing>) -> Option<&'static str> {
    backing.filter(Backing::is_volatile).map(|_| "--allow-volatile")
}

/// Checks that the options describe the cluster that a directory holds.
fn agree(directory: &Path, record: &Record, options: &ClusterOptions) -> Result<()> {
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
