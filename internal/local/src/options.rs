//! What a local cluster is made of.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::{ByteSize, GIB};
use milonga_control::{ClusterFile, Layouts, NodeSpec, SequencerSpec};
use milonga_protocol::wire::Address;
use milonga_protocol::wire::limits::MAX_COPIES;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The first port of `milonga dev`, and of a machine that runs nothing else.
pub const DEFAULT_PORT: u16 = 7400;
/// The folders of a cluster's directory that its file names.
pub(crate) const DRIVES: &str = "drives";
pub(crate) const LAYOUTS: &str = "layouts";
/// The active one and its standby.
pub(crate) const SEQUENCERS: usize = 2;
/// More would be a slip of the finger, and an expensive one: each drive is preallocated.
const MAX_UNITS: usize = 256;

/// What is fixed when a cluster is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClusterShape {
    /// Groups of `copies` nodes. Each group has a chain for every drive of a node.
    pub chains: usize,
    /// The units in a chain.
    pub copies: usize,
    /// Nodes that are in no chain at first.
    pub spares: usize,
    /// Drives on each node.
    pub drives: usize,
    /// Bytes in each drive.
    pub drive_size: u64,
    /// Shards in each drive.
    pub shards: usize,
}

impl Default for ClusterShape {
    /// One mirrored pair and one spare.
    fn default() -> Self {
        Self { chains: 1, copies: 2, spares: 1, drives: 1, drive_size: GIB, shards: 1 }
    }
}

impl ClusterShape {
    /// How many nodes there are, spares included.
    pub fn nodes(&self) -> usize {
        self.chains.saturating_mul(self.copies).saturating_add(self.spares)
    }

    /// How many nodes and sequencers there are.
    pub fn servers(&self) -> usize {
        SEQUENCERS + self.nodes()
    }

    /// Refuses a shape that no cluster can have.
    pub fn validate(&self) -> Result<()> {
        let problem = if [self.chains, self.drives, self.shards].contains(&0) {
            "chains, drives and shards must each be at least 1".into()
        } else if !(1..=MAX_COPIES).contains(&self.copies) {
            format!("copies must be from 1 to {MAX_COPIES}")
        } else if self.nodes().saturating_mul(self.drives) > MAX_UNITS {
            format!(
                "a cluster that is started here has at most {MAX_UNITS} drives; ask for fewer chains or spares"
            )
        } else {
            return Ok(());
        };
        Err(Error::Settings(problem))
    }

    /// The first setting in which this differs from `wanted`, as in "chains = 1, not 2".
    pub(crate) fn difference(&self, wanted: &Self) -> Option<String> {
        let counts = [
            ("chains", self.chains, wanted.chains),
            ("copies", self.copies, wanted.copies),
            ("spares", self.spares, wanted.spares),
            ("drives a node", self.drives, wanted.drives),
            ("shards", self.shards, wanted.shards),
        ];
        let count = counts.into_iter().find(|(_, has, wanted)| has != wanted);
        count.map(|(name, has, wanted)| format!("{name} = {has}, not {wanted}")).or_else(|| {
            let [has, wanted] = [self.drive_size, wanted.drive_size].map(ByteSize);
            (has != wanted).then(|| format!("drives of {has}, not {wanted}"))
        })
    }

    /// The address of every sequencer, then of every node.
    fn addresses(&self, first_port: u16) -> impl Iterator<Item = Address> + use<> {
        let address = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into();
        (first_port..=u16::MAX).take(self.servers()).map(address)
    }

    /// The file of a new cluster. Its paths are relative, so that its directory can be moved.
    pub fn cluster_file(&self, first_port: u16) -> ClusterFile {
        let name = format!("local-{:012x}", fastrand::u64(..1 << 48));
        let mut file = ClusterFile::new(name, Layouts::Directory(LAYOUTS.into()));
        (file.copies, file.min_copies) = (self.copies, self.copies);
        let mut addresses = self.addresses(first_port);
        file.sequencers.extend(
            (&mut addresses)
                .take(SEQUENCERS)
                .map(|address| SequencerSpec { address, metrics: None }),
        );
        file.nodes.extend(addresses.enumerate().map(|(node, address)| {
            // A spare has a rack to itself, so that it can stand in for a node of any rack.
            let spare = node.checked_sub(self.chains * self.copies);
            let rack = spare.map_or(node % self.copies, |spare| self.copies + spare);
            let drive = |drive| format!("{DRIVES}/node-{node}-{drive}.drive").into();
            NodeSpec {
                address,
                metrics: None,
                rack: format!("rack-{rack}"),
                drives: (0..self.drives).map(drive).collect(),
                spare: spare.is_some(),
            }
        }));
        file
    }
}

/// Where a cluster keeps its drives, layouts and logs.
#[derive(Clone, Debug, Default)]
pub enum DataDir {
    /// A new directory on a disk, removed with the cluster.
    #[default]
    Temporary,
    /// A new directory under this one, removed with the cluster.
    TemporaryIn(PathBuf),
    /// This directory, which is kept. If it holds a cluster, that one is opened.
    Kept(PathBuf),
}

/// The settings of a [`LocalCluster`](crate::LocalCluster).
#[derive(Clone, Debug)]
pub struct ClusterOptions {
    /// The `milonga` program.
    pub binary: PathBuf,
    /// Where its files go.
    pub data_dir: DataDir,
    /// A directory that keeps its servers' logs after it is gone, in the next free one of the
    /// folders `1`, `2` and so on.
    pub logs: Option<PathBuf>,
    /// The sequencer's port, which the standby's and the nodes' follow. With none, a cluster keeps
    /// the ports that it has, and a new one gets free ports.
    pub first_port: Option<u16>,
    /// The port of a gateway for ZooKeeper's clients, if there is to be one.
    pub zk_port: Option<u16>,
    /// The first of the ports where its servers give their metrics, in the servers' order.
    pub metrics_port: Option<u16>,
    /// Whether it uses TLS, with certificates of its own. A kept cluster goes on doing so.
    pub secure: bool,
    /// Its nodes and drives.
    pub shape: ClusterShape,
    /// Threads in each server.
    pub threads: usize,
    /// Bytes in each node's index cache, if not the node's default.
    pub index_cache: Option<u64>,
    /// Replaces the cluster file's `min_copies`.
    pub min_copies: Option<usize>,
    /// Replaces the cluster file's `stripe`.
    pub stripe: Option<u32>,
    /// Replaces the cluster file's `suspicion_timeout`.
    pub suspicion_timeout: Option<Duration>,
    /// Replaces the cluster file's `rebuild_delay`.
    pub rebuild_delay: Option<Duration>,
    /// Replaces the cluster file's `scrub_interval`.
    pub scrub_interval: Option<Duration>,
}

impl ClusterOptions {
    /// A temporary cluster of the default shape, on free ports.
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self {
            binary: binary.into(),
            data_dir: DataDir::default(),
            logs: None,
            first_port: None,
            zk_port: None,
            metrics_port: None,
            secure: false,
            shape: ClusterShape::default(),
            threads: 1,
            index_cache: None,
            min_copies: None,
            stripe: None,
            suspicion_timeout: None,
            rebuild_delay: None,
            scrub_interval: None,
        }
    }

    /// Refuses settings with which no cluster could start.
    pub fn validate(&self) -> Result<()> {
        self.shape.validate()?;
        if self.threads == 0 {
            return Err(Error::Settings("a server needs at least 1 thread".into()));
        }
        Ok(())
    }

    /// `file`, with the settings that were given here.
    pub(crate) fn applied_to(&self, file: ClusterFile) -> ClusterFile {
        ClusterFile {
            min_copies: self.min_copies.unwrap_or(file.min_copies),
            stripe: self.stripe.unwrap_or(file.stripe),
            suspicion_timeout: self.suspicion_timeout.unwrap_or(file.suspicion_timeout),
            rebuild_delay: self.rebuild_delay.unwrap_or(file.rebuild_delay),
            scrub_interval: self.scrub_interval.unwrap_or(file.scrub_interval),
            ..file
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_count_up_and_every_chain_can_span_racks() {
        let file =
            ClusterShape { chains: 2, spares: 2, ..ClusterShape::default() }.cluster_file(7400);
        let ports: Vec<_> = file.servers().iter().map(ToString::to_string).collect();
        assert_eq!(ports, (7400..7408).map(|port| format!("127.0.0.1:{port}")).collect::<Vec<_>>());
        let racks: Vec<_> = file.nodes.iter().map(|node| (&node.rack[5..], node.spare)).collect();
        let active = [("0", false), ("1", false)];
        assert_eq!(racks, [active, active, [("2", true), ("3", true)]].concat());
    }

    #[test]
    fn a_difference_names_both_values() {
        let has = ClusterShape::default();
        assert_eq!(has.difference(&has), None);
        assert_eq!(
            has.difference(&ClusterShape { chains: 3, ..has }).unwrap(),
            "chains = 1, not 3"
        );
        assert!(
            has.difference(&ClusterShape { drive_size: 2 * GIB, ..has })
                .unwrap()
                .contains("2.0 GiB")
        );
    }

    #[test]
    fn absurd_shapes_are_refused() {
        let sound = ClusterShape::default();
        assert!(sound.validate().is_ok());
        for shape in [
            ClusterShape { chains: 0, ..sound },
            ClusterShape { copies: 17, ..sound },
            ClusterShape { chains: usize::MAX, ..sound },
        ] {
            assert!(shape.validate().is_err(), "{shape:?}");
        }
    }
}
