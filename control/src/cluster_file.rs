//! The operator's description of a cluster.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use humantime_serde::Serde as Human;
use milonga_wire::limits::MAX_COPIES;
use milonga_wire::{Address, ClusterId};
use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::{DirectoryStore, LayoutStore};

/// Any less, and the scheduler's own delays would depose healthy servers.
const MIN_SUSPICION: Duration = Duration::from_millis(10);
/// Longer than anyone waits, and short enough to add to an instant.
const MAX_DURATION: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layouts {
    /// A directory, for sequencers that share one machine.
    Directory(PathBuf),
}

/// A `[[sequencer]]` table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SequencerSpec {
    /// Where it listens.
    pub address: Address,
}

/// A `[[node]]` table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeSpec {
    /// Where it listens.
    pub address: Address,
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
    /// A cluster with the default settings, and no servers yet.
    pub fn new(name: impl Into<String>, layouts: Layouts) -> Self {
        Self {
            name: name.into(),
            copies: 2,
            min_copies: 2,
            stripe: 64,
            suspicion_timeout: Duration::from_secs(1),
            rebuild_delay: Duration::from_secs(60),
            scrub_interval: Duration::from_secs(7 * 24 * 3600),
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
        let written = toml::from_str::<Written>(&text).map_err(Mistake::from);
        written.and_then(|written| written.resolve(&folder)).map_err(|Mistake { at, problem }| {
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

    /// The cluster's layout store. Nothing is opened until it is called.
    pub fn store(&self) -> Arc<dyn LayoutStore> {
        match &self.layouts {
            Layouts::Directory(path) => Arc::new(DirectoryStore::new(path, self.id())),
        }
    }
}

/// What is wrong with a file, and at which byte.
struct Mistake {
    at: usize,
    problem: String,
}

impl From<toml::de::Error> for Mistake {
    fn from(error: toml::de::Error) -> Self {
        Self { at: error.span().map_or(0, |span| span.start), problem: error.message().into() }
    }
}

fn require(holds: bool, span: Range<usize>, problem: impl Into<String>) -> Result<(), Mistake> {
    if holds { Ok(()) } else { Err(Mistake { at: span.start, problem: problem.into() }) }
}

/// The file as it was written, with the place of each value that can be wrong.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    name: Spanned<String>,
    copies: Option<Spanned<usize>>,
    min_copies: Option<Spanned<usize>>,
    stripe: Option<Spanned<u32>>,
    suspicion_timeout: Option<Spanned<Human<Duration>>>,
    rebuild_delay: Option<Spanned<Human<Duration>>>,
    scrub_interval: Option<Spanned<Human<Duration>>>,
    layouts: Spanned<Layouts>,
    sequencer: Spanned<Vec<Spanned<SequencerSpec>>>,
    node: Spanned<Vec<Spanned<NodeSpec>>>,
}

impl Written {
    fn resolve(self, folder: &Path) -> Result<ClusterFile, Mistake> {
        // The name is part of the keys in etcd, where a slash would reach into another's.
        let name = self.name.get_ref();
        require(
            !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)),
            self.name.span(),
            "a name is made of letters, digits, `-`, `_` and `.`",
        )?;
        let mut file = ClusterFile::new(name, self.layouts(folder)?);
        self.numbers(&mut file)?;
        self.durations(&mut file)?;
        self.servers(&mut file, folder)?;
        Ok(file)
    }

    fn layouts(&self, folder: &Path) -> Result<Layouts, Mistake> {
        let span = self.layouts.span();
        match self.layouts.get_ref() {
            Layouts::Directory(path) => {
                require(!path.as_os_str().is_empty(), span, "`directory` is empty")?;
                Ok(Layouts::Directory(folder.join(path)))
            }
        }
    }

    fn numbers(&self, file: &mut ClusterFile) -> Result<(), Mistake> {
        if let Some(copies) = &self.copies {
            file.copies = *copies.get_ref();
            let rule = format!("`copies` must be from 1 to {MAX_COPIES}");
            require((1..=MAX_COPIES).contains(&file.copies), copies.span(), rule)?;
        }
        file.min_copies = file.copies;
        if let Some(least) = &self.min_copies {
            file.min_copies = *least.get_ref();
            let rule = format!("`min_copies` must be from 1 to `copies`, which is {}", file.copies);
            require((1..=file.copies).contains(&file.min_copies), least.span(), rule)?;
        }
        if let Some(stripe) = &self.stripe {
            file.stripe = *stripe.get_ref();
            require(file.stripe > 0, stripe.span(), "`stripe` must be at least 1")?;
        }
        Ok(())
    }

    fn durations(&self, file: &mut ClusterFile) -> Result<(), Mistake> {
        for (written, field, least) in [
            (&self.suspicion_timeout, &mut file.suspicion_timeout, MIN_SUSPICION),
            (&self.rebuild_delay, &mut file.rebuild_delay, Duration::ZERO),
            (&self.scrub_interval, &mut file.scrub_interval, Duration::ZERO),
        ] {
            let Some(written) = written else { continue };
            *field = **written.get_ref();
            require(*field >= least, written.span(), format!("this must be at least {least:?}"))?;
            require(*field <= MAX_DURATION, written.span(), "this must be under ten years")?;
        }
        Ok(())
    }

    fn servers(self, file: &mut ClusterFile, folder: &Path) -> Result<(), Mistake> {
        let (sequencers, nodes) = (self.sequencer.get_ref(), self.node.get_ref());
        require(!sequencers.is_empty(), self.sequencer.span(), "add a [[sequencer]] table")?;
        require(!nodes.is_empty(), self.node.span(), "add a [[node]] table")?;

        let mut addresses = BTreeSet::new();
        let mut claim = |address: &Address, span: Range<usize>| {
            let any_port = address.as_str().rsplit(':').next().map(str::parse) == Some(Ok(0_u16));
            require(!any_port, span.clone(), format!("{address} needs a port other than 0"))?;
            require(addresses.insert(address.clone()), span, format!("{address} is listed twice"))
        };
        for sequencer in sequencers {
            claim(&sequencer.get_ref().address, sequencer.span())?;
            file.sequencers.push(sequencer.get_ref().clone());
        }

        let mut drives = BTreeSet::new();
        for node in nodes {
            let (span, mut node) = (node.span(), node.get_ref().clone());
            claim(&node.address, span.clone())?;
            require(!node.drives.is_empty(), span.clone(), "this node has no drives")?;
            for drive in &mut node.drives {
                require(!drive.as_os_str().is_empty(), span.clone(), "a drive's path is empty")?;
                *drive = folder.join(&*drive);
                let host = node.address.host();
                let twice = format!("the drive {} on {host} is listed twice", drive.display());
                require(drives.insert((host.to_owned(), drive.clone())), span.clone(), twice)?;
            }
            file.nodes.push(node);
        }
        Ok(())
    }
}
