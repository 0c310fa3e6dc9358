//! The machines that one cluster has of a [`Bed`].

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::try_join_all;
use milonga_control::ClusterFile;
use milonga_protocol::wire::Address;
use milonga_server::reactor::Pace;

use super::netns::{self, Switches};
use super::ssh::Folder;
use super::{Bed, Ground, Machine};
use crate::{Error, Result, Shape};

/// Where a server runs.
#[derive(Clone)]
pub(crate) struct Seat {
    pub(crate) machine: Machine,
    /// The name or the address that it is called at.
    pub(super) host: String,
    pub(super) rack: Option<String>,
    /// Drives that may be erased. With none, it gets new files.
    pub(crate) erasable: Vec<PathBuf>,
    /// The cluster's folder there, unless it sees this machine's files.
    pub(super) folder: Option<Arc<Folder>>,
}

impl Seat {
    pub(super) fn new(machine: Machine, host: String) -> Self {
        Self { machine, host, rack: None, erasable: Vec::new(), folder: None }
    }

    /// What its machine calls a file of the cluster whose folder here is `directory`.
    pub(crate) fn path(&self, directory: &Path, file: &Path) -> PathBuf {
        match (&self.folder, file.strip_prefix(directory)) {
            (Some(folder), Ok(relative)) => folder.path.join(relative),
            _ => file.into(),
        }
    }

    pub(crate) fn address(&self, port: u16) -> Result<Address> {
        format!("{}:{port}", self.host).parse().map_err(Error::Settings)
    }
}

/// The machines of one cluster. What was made for it goes when this is dropped.
pub(crate) struct Site {
    /// Both sequencers run there, so that a directory can keep their layouts.
    pub(crate) sequencer: Seat,
    /// Spares are last.
    pub(crate) nodes: Vec<Seat>,
    pub(crate) clients: Vec<Machine>,
    /// The first port, unless the ports are this machine's and have to be claimed.
    pub(crate) first_port: Option<u16>,
    pub(crate) pace: Option<Pace>,
    pub(crate) stripe: Option<u32>,
    pub(super) _switches: Option<Switches>,
}

impl Site {
    /// The first port on a machine that runs nothing else.
    pub(super) const PORT: u16 = 7400;

    pub(crate) async fn make(bed: &Bed, shape: &Shape, binary: &Path) -> Result<Self> {
        match &bed.0 {
            Ground::Local(_) => {
                let seat = Seat::new(Machine::this(binary), "127.0.0.1".into());
                let (nodes, clients) =
                    (vec![seat.clone(); shape.nodes()], vec![seat.machine.clone()]);
                Ok(Self::new(seat, nodes, clients))
            }
            Ground::Netns(it) => {
                netns::build(it.network, &it.profile.slowed(it.scale)?, shape, binary)
            }
            Ground::Ssh(fleet, _) => fleet.site(shape, binary).await,
        }
    }

    pub(super) fn new(sequencer: Seat, nodes: Vec<Seat>, clients: Vec<Machine>) -> Self {
        let (first_port, pace, stripe) = (None, None, None);
        Self { sequencer, nodes, clients, first_port, pace, stripe, _switches: None }
    }

    /// Moves the servers of a new cluster's file to their seats. Ports count up from `first_port`.
    pub(crate) fn seat(&self, mut file: ClusterFile, first_port: u16) -> Result<ClusterFile> {
        let mut ports = first_port..=u16::MAX;
        for (sequencer, port) in file.sequencers.iter_mut().zip(&mut ports) {
            sequencer.address = self.sequencer.address(port)?;
        }
        for ((node, seat), port) in file.nodes.iter_mut().zip(&self.nodes).zip(ports) {
            node.address = seat.address(port)?;
            if let Some(rack) = &seat.rack {
                node.rack.clone_from(rack);
            }
            if !seat.erasable.is_empty() {
                node.drives.clone_from(&seat.erasable);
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
        let servers = self.nodes.iter().chain([&self.sequencer]).map(|seat| seat.machine.name());
        let mut names: Vec<_> = self.clients.iter().map(Machine::name).collect();
        names.sort_unstable();
        names.dedup();
        names.extend(servers);
        names.sort_unstable();
        names.array_windows().all(|[one, next]| one != next)
    }

    /// Gives each other machine a copy of `file`, and an empty `subfolder` beside it.
    pub(crate) async fn share(&self, file: &Path, subfolder: &str) -> Result<()> {
        let folders = self.nodes.iter().chain([&self.sequencer]).flat_map(|seat| &seat.folder);
        try_join_all(folders.map(|folder| folder.furnish(file, subfolder))).await.map(drop)
    }
}
