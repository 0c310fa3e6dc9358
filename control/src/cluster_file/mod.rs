//! The operator's description of a cluster.

mod follow;
mod here;
mod location;
mod parse;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use milonga_protocol::tls::{Credentials, CredentialsError};
use milonga_protocol::wire::{Address, ClusterId};
use serde::{Deserialize, Serialize};

pub use self::here::{NotHere, local_ip};
pub use self::location::{ClusterLocation, LocationError};
use crate::{DirectoryStore, EtcdEndpoint, EtcdStore, LayoutStore};

/// A cluster file, with its defaults filled in and its paths made absolute.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ClusterFile {
    /// The cluster's name, from which its id is derived.
    pub name: String,
    /// The units in a chain of full strength.
    pub copies: usize,
    /// The fewest units that a chain may take appends with.
    pub min_copies: usize,
    /// Consecutive offsets that go to one chain.
    pub stripe: u32,
    /// How long a server can be silent before it is suspected.
    #[serde(with = "humantime_serde")]
    pub suspicion_timeout: Duration,
    /// How long a lost unit has to return before its ranges are copied to another.
    #[serde(with = "humantime_serde")]
    pub rebuild_delay: Duration,
    /// How often every copy is checked in the background; zero for never.
    #[serde(with = "humantime_serde")]
    pub scrub_interval: Duration,
    /// The folder of credentials on each machine, if the cluster uses TLS.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<PathBuf>,
    /// Where layouts are kept.
    pub layouts: Layouts,
    /// Every sequencer. One is active, and the rest stand by.
    #[serde(rename = "sequencer")]
    pub sequencers: Vec<SequencerSpec>,
    /// Every node.
    #[serde(rename = "node")]
    pub nodes: Vec<NodeSpec>,
}

/// Where layouts are kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Layouts {
    /// A directory, for sequencers that share one machine.
    Directory(PathBuf),
    /// Members of an etcd cluster, for sequencers on several machines.
    Etcd(Vec<EtcdEndpoint>),
}

/// A `[[sequencer]]` table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SequencerSpec {
    /// Where it listens.
    pub address: Address,
    /// Where it serves metrics and its health.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<Address>,
}

/// A `[[node]]` table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeSpec {
    /// Where it listens.
    pub address: Address,
    /// Where it serves metrics and its health.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<Address>,
    /// Its rack; empty if it has none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub rack: String,
    /// The files or block devices that it serves.
    pub drives: Vec<PathBuf>,
    /// Whether its units are kept out of chains until another unit is lost.
    #[serde(default)]
    pub spare: bool,
}

/// Why a cluster file cannot be read or written.
#[derive(Debug, thiserror::Error)]
pub enum ClusterFileError {
    /// It cannot be read as text.
    #[error("cannot read the cluster file {}: {cause}", path.display())]
    Read {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// It has a mistake.
    #[error("{}, line {line}: {problem}", path.display())]
    Invalid {
        /// The file.
        path: PathBuf,
        /// Counted from 1.
        line: usize,
        /// What is wrong there.
        problem: String,
    },
    /// It holds something that TOML cannot, such as a path that is not UTF-8.
    #[error("cannot write the cluster file as TOML: {0}")]
    Unwritable(#[from] toml::ser::Error),
}

impl ClusterFile {
    /// The stripe of a file that names none.
    pub const DEFAULT_STRIPE: u32 = 256;

    /// A cluster with the default settings, and no servers yet.
    pub fn new(name: impl Into<String>, layouts: Layouts) -> Self {
        Self {
            name: name.into(),
            copies: 2,
            min_copies: 2,
            stripe: Self::DEFAULT_STRIPE,
            suspicion_timeout: Duration::from_secs(1),
            rebuild_delay: Duration::from_secs(60),
            scrub_interval: Duration::from_secs(7 * 24 * 3600),
            tls: None,
            layouts,
            sequencers: Vec::new(),
            nodes: Vec::new(),
        }
    }

    /// Reads and checks a file. Relative paths in it are taken from the file's folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ClusterFileError> {
        let path = path.as_ref();
        let unreadable = |cause| ClusterFileError::Read { path: path.into(), cause };
        let text = fs::read_to_string(path).map_err(unreadable)?;
        let mut folder = std::path::absolute(path).map_err(unreadable)?;
        folder.pop();
        parse::parse(&text, &folder).map_err(|parse::Mistake { at, problem }| {
            let line = 1 + text.bytes().take(at).filter(|byte| *byte == b'\n').count();
            ClusterFileError::Invalid { path: path.into(), line, problem }
        })
    }

    /// The text that [`ClusterFile::load`] reads.
    pub fn to_toml(&self) -> Result<String, ClusterFileError> {
        Ok(toml::to_string(self)?)
    }

    /// The id that the cluster's drives and connections carry.
    pub fn id(&self) -> ClusterId {
        ClusterId::named(&self.name)
    }

    /// The address of every sequencer, then of every node.
    pub fn servers(&self) -> Vec<Address> {
        let sequencers = self.sequencers.iter().map(|sequencer| &sequencer.address);
        sequencers.chain(self.nodes.iter().map(|node| &node.address)).cloned().collect()
    }

    /// The node with this address.
    pub fn node(&self, address: &Address) -> Option<&NodeSpec> {
        self.nodes.iter().find(|node| node.address == *address)
    }

    /// Reads the folder that `tls` names.
    pub fn credentials(&self) -> Result<Option<Credentials>, CredentialsError> {
        self.tls.as_ref().map(Credentials::load).transpose()
    }

    /// The members of etcd, if the layouts are there.
    pub fn etcd(&self) -> &[EtcdEndpoint] {
        match &self.layouts {
            Layouts::Directory(_) => &[],
            Layouts::Etcd(endpoints) => endpoints,
        }
    }

    /// The cluster's layout store. Nothing but its credentials is opened until it is called.
    pub fn store(
        &self,
        tls: Option<&Credentials>,
    ) -> Result<Arc<dyn LayoutStore>, CredentialsError> {
        Ok(match &self.layouts {
            Layouts::Directory(path) => Arc::new(DirectoryStore::new(path, self.id())),
            Layouts::Etcd(endpoints) => {
                let tls = tls.filter(|_| endpoints.iter().any(|it| it.is_secure));
                tls.map(Credentials::for_etcd).transpose()?;
                Arc::new(EtcdStore::new(endpoints.clone(), &self.name, tls.cloned()))
            }
        })
    }
}
