//! Hardware, described for testbeds to emulate and for plans to reckon with.
//!
//! Sizes are in bytes, times in seconds, and rates in either a second.

mod cpu;
mod number;
#[cfg(test)]
mod tests;
pub(crate) mod units;

use std::path::Path;

use milonga_server::reactor::Pace;
use serde::{Deserialize, Serialize};

pub use self::cpu::{CallCost, Cpu, HostCosts};
use crate::document::Document;
use crate::{Error, Result};

/// A built-in profile's name, and its text, which ends with the costs that they all share.
macro_rules! built_in {
    ($name:literal) => {{
        let text = concat!(
            include_str!(concat!("../../hw-profiles/", $name, ".toml")),
            "\n",
            include_str!("../../hw-profiles/common/cpu.toml"),
        );
        ($name, text)
    }};
}

const BUILT_IN: [(&str, &str); 3] =
    [built_in!("tango-2013"), built_in!("nvme-25gbe"), built_in!("nvme-100gbe")];

/// The most machines of one kind.
pub(crate) const MAX_MACHINES: usize = 10_000;
/// Enough for two cores to emulate a hundred NVMe drives.
pub(crate) const MAX_SCALE: f64 = 10_000.0;
const MAX_CORES: usize = 1024;

/// A cluster's hardware.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    /// A built-in profile's name, or a file's with its extension.
    #[serde(skip_deserializing)]
    pub name: String,
    /// What it is, in a line.
    #[serde(default)]
    pub description: String,
    /// Whether every role is a process with one thread on one machine, and so shares its cores and
    /// its drive.
    #[serde(default)]
    pub one_machine: bool,
    /// The share of that machine's cores which its processes leave idle, by waiting for each other.
    /// Only a sweep shows it.
    #[serde(skip)]
    pub lost_to_sharing: f64,
    /// The machines that run nodes.
    pub storage: Storage,
    /// The machines that run applications.
    pub clients: Clients,
    /// Each drive.
    pub drive: DriveProfile,
    /// What joins the machines.
    pub network: NetworkProfile,
    /// What calls cost. No data sheet has that, so it can be left out.
    #[serde(default = "Cpu::built_in")]
    pub cpu: Cpu,
    /// The TOML that it was read from, which has each figure's source.
    #[serde(skip)]
    pub text: String,
}

/// The machines that run nodes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Storage {
    /// How many.
    #[serde(deserialize_with = "units::count::<MAX_MACHINES, _>")]
    pub machines: usize,
    /// The racks that they, and the clients, are dealt to.
    #[serde(deserialize_with = "units::count::<1000, _>")]
    pub racks: usize,
    /// Drives in each.
    #[serde(deserialize_with = "units::count::<128, _>")]
    pub drives: usize,
    /// Cores in each.
    #[serde(deserialize_with = "units::count::<MAX_CORES, _>")]
    pub cores: usize,
    /// Memory in each.
    #[serde(deserialize_with = "units::size")]
    pub memory: f64,
    /// Consecutive offsets that go to one chain.
    #[serde(default = "default_stripe", deserialize_with = "units::count::<65_536, _>")]
    pub stripe: usize,
}

fn default_stripe() -> usize {
    milonga_control::ClusterFile::DEFAULT_STRIPE as usize
}

/// The machines that run applications.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Clients {
    /// How many.
    #[serde(deserialize_with = "units::count::<MAX_MACHINES, _>")]
    pub machines: usize,
    /// Cores in each.
    #[serde(deserialize_with = "units::count::<MAX_CORES, _>")]
    pub cores: usize,
}

/// A drive.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DriveProfile {
    /// What it holds.
    #[serde(deserialize_with = "units::size")]
    pub capacity: f64,
    /// What it is rated to have written to it in its life, if that is known.
    #[serde(default, deserialize_with = "units::endurance")]
    pub endurance: Option<Endurance>,
    /// Of durable sequential writes, which is how a node writes.
    #[serde(deserialize_with = "units::bandwidth")]
    pub write_bandwidth: f64,
    /// Of large reads.
    #[serde(deserialize_with = "units::bandwidth")]
    pub read_bandwidth: f64,
    /// Random reads of 4 KiB a second.
    #[serde(deserialize_with = "units::iops")]
    pub read_iops: f64,
    /// Of one small durable write.
    #[serde(deserialize_with = "units::time")]
    pub write_latency: f64,
    /// Its 99th percentile, if that is known. Plans use it, and testbeds do not.
    #[serde(default, deserialize_with = "units::some_time")]
    pub write_latency_p99: Option<f64>,
    /// Of one small read.
    #[serde(deserialize_with = "units::time")]
    pub read_latency: f64,
}

/// What a drive is rated to have written to it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Endurance {
    /// So many bytes.
    Bytes(f64),
    /// So many times its capacity. A profile that has been read has bytes in place of this.
    DriveWrites(f64),
}

/// What joins the machines. Rates are for each direction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NetworkProfile {
    /// From a machine to its rack's switch.
    #[serde(deserialize_with = "units::link")]
    pub link: f64,
    /// From a rack's switch to the other racks.
    #[serde(deserialize_with = "units::link")]
    pub between_racks: f64,
    /// Of a small message and its answer, between two processes.
    #[serde(deserialize_with = "units::time")]
    pub round_trip: f64,
}

impl Profile {
    /// The one that is used where none is named.
    pub const DEFAULT: &str = BUILT_IN[0].0;

    /// The built-in profile with this name, or else the one in this file.
    pub fn load(name_or_path: impl AsRef<Path>) -> Result<Self> {
        let path = name_or_path.as_ref();
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if let Some((_, text)) = BUILT_IN.iter().find(|(name, _)| path.as_os_str() == *name) {
            return Self::parse(name.clone(), Document { origin: name, text: (*text).into() });
        }
        let document = Document::read(path).map_err(|cause| {
            let (path, names) = (path.display(), BUILT_IN.map(|(name, _)| name).join(", "));
            Error::Settings(format!(
                "cannot read the profile {path}: {cause}; give a TOML file, or one of {names}"
            ))
        })?;
        Self::parse(name, document)
    }

    pub(crate) fn parse(name: String, document: Document) -> Result<Self> {
        let mut figures: Self = document.parse()?;
        figures.drive.endurance = figures.drive.rated_writes().map(Endurance::Bytes);
        Ok(Self { name, text: document.text, ..figures })
    }

    /// The same with drives and links that are `scale` times slower. CPUs stay as they are.
    pub fn slowed(&self, scale: f64) -> Result<Self> {
        if !(1.0..=MAX_SCALE).contains(&scale) {
            return Err(Error::Settings(format!("the scale must be from 1 to {MAX_SCALE}")));
        }
        let Self { mut drive, mut network, .. } = *self;
        drive.write_bandwidth /= scale;
        drive.read_bandwidth /= scale;
        drive.read_iops /= scale;
        drive.write_latency *= scale;
        drive.read_latency *= scale;
        drive.write_latency_p99 = drive.write_latency_p99.map(|latency| latency * scale);
        network.link /= scale;
        network.between_racks /= scale;
        Ok(Self { drive, network, ..self.clone() })
    }

    /// The same, with any scale in its name.
    pub fn at_scale(&self, scale: f64) -> Result<Self> {
        let speed = if scale == 1.0 { String::new() } else { format!(" at 1/{scale} speed") };
        Ok(Self { name: format!("{}{speed}", self.name), ..self.slowed(scale)? })
    }
}

impl DriveProfile {
    /// The bytes that it is rated to have written to it in its life, if that is known.
    pub(crate) fn rated_writes(&self) -> Option<f64> {
        self.endurance.map(|endurance| match endurance {
            Endurance::Bytes(bytes) => bytes,
            Endurance::DriveWrites(times) => times * self.capacity,
        })
    }

    pub(crate) fn pace(&self) -> Pace {
        let Self {
            write_bandwidth, read_bandwidth, read_iops, write_latency, read_latency, ..
        } = *self;
        Pace { write_bandwidth, read_bandwidth, read_iops, write_latency, read_latency }
    }
}
