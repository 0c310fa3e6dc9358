//! Which machine each server of a cluster runs on.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::try_join_all;
use milonga_control::ClusterFile;
use milonga_protocol::wire::Address;
use milonga_server::reactor::Pace;

use crate::machine::Machine;
use crate::options::DRIVES;
use crate::scratch::ScratchDir;
use crate::{Error, Result};

/// Where a server runs.
#[derive(Clone)]
pub struct ServerHost {
    /// Its machine.
    pub machine: Machine,
    /// The name or the address that it is called at.
    pub hostname: String,
    /// Its rack, unless any will do.
    pub rack: Option<String>,
    /// Drives that may be erased. With none, it gets new files.
    pub erasable: Vec<PathBuf>,
    /// The cluster's folder there, unless it sees this machine's files.
    pub folder: Option<Arc<ScratchDir>>,
}

impl ServerHost {
    /// One that sees this machine's files, and gets new ones for drives.
    pub fn new(machine: Machine, hostname: String) -> Self {
        Self { machine, hostname, rack: None, erasable: Vec::new(), folder: None }
    }

    /// What its machine calls a file of the cluster whose folder here is `directory`.
    pub(crate) fn path(&self, directory: &Path, file: &Path) -> PathBuf {
        match (&self.folder, file.strip_prefix(directory)) {
            (Some(folder), Ok(relative)) => folder.path().join(relative),
            _ => file.into(),
        }
    }

    pub(crate) fn address(&self, port: u16) -> Result<Address> {
        format!("{}:{port}", self.hostname).parse().map_err(Error::Settings)
    }
}

/// The machines of one cluster. What was made for it goes when this is dropped.
pub struct Placement {
    /// Both sequencers run there, so that a directory can keep their layouts.
    pub sequencer: ServerHost,
    /// Spares are last.
    pub nodes: Vec<ServerHost>,
    /// The machines for load to come from.
    pub clients: Vec<Machine>,
    /// The first port, unless the servers are on loopback, whose ports have to be claimed.
    pub first_port: Option<u16>,
    /// The speed that drives are slowed to.
    pub pace: Option<Pace>,
    /// Replaces the default `stripe`.
    pub stripe: Option<u32>,
    /// Whatever else has to last as long as the cluster, such as an emulated network.
    pub resources: Option<Box<dyn Any + Send + Sync>>,
}

impl Placement {
    /// These machines, with nothing slowed.
    pub fn new(sequencer: ServerHost, nodes: Vec<ServerHost>, clients: Vec<Machine>) -> Self {
        let (first_port, pace, stripe, resources) = (None, None, None, None);
        Self { sequencer, nodes, clients, first_port, pace, stripe, resources }
    }

    pub(crate) fn loopback(binary: &Path, nodes: usize) -> Self {
        let host = ServerHost::new(Machine::this(binary), "127.0.0.1".into());
        Self::new(host.clone(), vec![host.clone(); nodes], vec![host.machine])
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.first_port.is_none()
    }

    /// Moves the servers of a new cluster's file to their hosts. Ports count up from `first_port`.
    pub(crate) fn assign(&self, mut file: ClusterFile, first_port: u16) -> Result<ClusterFile> {
        let mut ports = first_port..=u16::MAX;
        for (sequencer, port) in file.sequencers.iter_mut().zip(&mut ports) {
            sequencer.address = self.sequencer.address(port)?;
        }
        for ((node, host), port) in file.nodes.iter_mut().zip(&self.nodes).zip(ports) {
            node.address = host.address(port)?;
            if let Some(rack) = &host.rack {
                node.rack.clone_from(rack);
            }
            if !host.erasable.is_empty() {
                node.drives.clone_from(&host.erasable);
            }
        }
        Ok(ClusterFile { stripe: self.stripe.unwrap_or(file.stripe), ..file })
    }

    /// Whether the servers run on this machine's CPUs and disk.
    pub(crate) fn is_here(&self) -> bool {
        self.sequencer.machine.is_this_machine()
    }

    /// Whether the sequencers, each node and the clients all have machines of their own.
    pub(crate) fn is_spread(&self) -> bool {
        let servers = self.nodes.iter().chain([&self.sequencer]).map(|host| host.machine.name());
        let mut names: Vec<_> = self.clients.iter().map(Machine::name).collect();
        names.sort_unstable();
        names.dedup();
        names.extend(servers);
        names.sort_unstable();
        names.array_windows().all(|[one, next]| one != next)
    }

    /// Gives each other machine a copy of the cluster file, and a folder for drives beside it.
    pub(crate) async fn distribute(&self, file: &Path) -> Result<()> {
        let send = async |host: &ServerHost| {
            let Some(folder) = host.folder.as_deref().map(ScratchDir::path) else { return Ok(()) };
            let (copy, drives) =
                (folder.join(file.file_name().unwrap_or_default()), folder.join(DRIVES));
            let script = r#"cat >"$1" && mkdir "$2""#;
            host.machine.send("copying a file", file, script, &[&copy, &drives]).await
        };
        let sends = Vec::from_iter(self.nodes.iter().chain([&self.sequencer]).map(send));
        try_join_all(sends).await.map(drop)
    }
}
