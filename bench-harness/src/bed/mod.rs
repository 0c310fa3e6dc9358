//! Where clusters run: on loopback, on emulated hardware, or on real machines.

mod machine;
mod netns;
mod site;
mod ssh;

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::machine::Machine;
pub use self::netns::PrivateNetwork;
pub(crate) use self::site::{Seat, Site};
use self::ssh::Fleet;
use crate::capacity::{self, Cluster, Mix};
use crate::profile::MAX_SCALE;
use crate::{Host, Profile, Result, Shape};

/// The CPU time of a mirrored append of 4 KiB, over all the processes and switches of an emulated
/// cluster, where calls are spread too thinly to be batched.
const APPEND_CPU_S: f64 = 100e-6;
/// The share of the host's CPUs that appends may take at the default scale. Above it, waiting for
/// a CPU begins to show as the modelled hardware's latency.
const CPU_SHARE: f64 = 0.5;

/// The kinds of [`Bed`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BedKind {
    /// Processes on loopback.
    #[default]
    Local,
    /// A network namespace for each machine of a profile, with shaped links and paced drives.
    Netns,
    /// The machines of an inventory.
    Ssh,
}

/// Where clusters run. It can have any number of them, one after another.
#[derive(Clone, Debug, Default)]
pub struct Bed(Ground);

#[derive(Clone, Debug)]
enum Ground {
    Local(Option<Arc<Profile>>),
    Netns(Emulation),
    Ssh(Arc<Fleet>, Option<Arc<Profile>>),
}

impl Default for Ground {
    fn default() -> Self {
        Self::Local(None)
    }
}

#[derive(Clone, Debug)]
struct Emulation {
    network: PrivateNetwork,
    profile: Arc<Profile>,
    scale: f64,
    is_scale_given: bool,
}

/// A [`Bed`], for a report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BedSetup {
    /// Its kind.
    pub testbed: BedKind,
    /// The name of its profile.
    pub profile: Option<String>,
    /// That profile's text.
    pub profile_toml: Option<String>,
    /// How many times slower than the profile's its drives and links were.
    pub scale: f64,
    /// All that, in words.
    pub label: String,
}

impl Bed {
    /// Loopback. Nothing is emulated, so a profile gives only the number of drives in a node.
    pub fn local(profile: Option<Profile>) -> Self {
        Self(Ground::Local(profile.map(Arc::new)))
    }

    /// The profile's hardware, emulated `scale` times slower, or as slowly as this host needs.
    ///
    /// It calls [`PrivateNetwork::enter`], so make it before anything is started or printed.
    pub fn netns(profile: Profile, scale: Option<f64>) -> Result<Self> {
        profile.slowed(scale.unwrap_or(1.0))?;
        netns::check(&profile)?;
        Ok(Self(Ground::Netns(Emulation {
            network: PrivateNetwork::enter()?,
            scale: scale.unwrap_or_else(|| fitting_scale(&profile, Host::current().cpus)),
            is_scale_given: scale.is_some(),
            profile: profile.into(),
        })))
    }

    /// The machines of an inventory. None is reached until a cluster is started.
    pub fn ssh(inventory: &Path, profile: Option<Profile>) -> Result<Self> {
        Ok(Self(Ground::Ssh(Fleet::load(inventory)?.into(), profile.map(Arc::new))))
    }

    /// The same with no scale, for a load that CPUs bound.
    pub fn at_full_speed(&self) -> Self {
        match &self.0 {
            Ground::Netns(emulation) => {
                Self(Ground::Netns(Emulation { scale: 1.0, ..emulation.clone() }))
            }
            _ => self.clone(),
        }
    }

    /// The same, with the scale chosen for a load that takes `times` the CPU of plain appends.
    pub(crate) fn for_heavier_load(&self, times: f64) -> Self {
        match &self.0 {
            Ground::Netns(emulation) if !emulation.is_scale_given => {
                let scale = (emulation.scale * times).min(MAX_SCALE);
                Self(Ground::Netns(Emulation { scale, ..emulation.clone() }))
            }
            _ => self.clone(),
        }
    }

    /// Its kind.
    pub fn kind(&self) -> BedKind {
        match self.0 {
            Ground::Local(_) => BedKind::Local,
            Ground::Netns(_) => BedKind::Netns,
            Ground::Ssh(..) => BedKind::Ssh,
        }
    }

    /// Whether its drives and links are modelled.
    pub fn is_emulated(&self) -> bool {
        self.kind() == BedKind::Netns
    }

    /// Its profile, at full speed.
    pub fn profile(&self) -> Option<&Profile> {
        match &self.0 {
            Ground::Local(profile) | Ground::Ssh(_, profile) => profile.as_deref(),
            Ground::Netns(emulation) => Some(&emulation.profile),
        }
    }

    /// How many times slower than the profile's its drives and links are.
    pub fn scale(&self) -> f64 {
        if let Ground::Netns(emulation) = &self.0 { emulation.scale } else { 1.0 }
    }

    /// What every figure that was measured on it must be labelled with.
    pub fn label(&self) -> String {
        match &self.0 {
            Ground::Local(_) => "local".into(),
            Ground::Ssh(..) => "ssh".into(),
            Ground::Netns(Emulation { profile, scale, .. }) => {
                let speed = if *scale == 1.0 { "full".into() } else { format!("1/{scale}") };
                format!("netns, emulating {} at {speed} speed", profile.name)
            }
        }
    }

    /// What a report says of it.
    pub fn describe(&self) -> BedSetup {
        let profile = self.profile().map(|profile| profile.name.clone());
        BedSetup {
            testbed: self.kind(),
            profile,
            profile_toml: self.profile().map(|profile| profile.text.clone()),
            scale: self.scale(),
            label: self.label(),
        }
    }

    /// The threads that a server has, and the shards in a drive, unless the user says otherwise.
    pub fn threads(&self) -> usize {
        if let Ground::Ssh(fleet, _) = &self.0 { fleet.inventory.threads } else { 1 }
    }

    /// How many machines load can come from.
    pub fn client_machines(&self) -> usize {
        match &self.0 {
            Ground::Local(_) => 1,
            Ground::Netns(emulation) => emulation.profile.clients.machines,
            Ground::Ssh(fleet, _) => fleet.inventory.clients.len().max(1),
        }
    }

    /// `chains` mirrored pairs of its machines, and no spare.
    pub fn shape(&self, chains: usize, drive_size: u64) -> Shape {
        let drives = match &self.0 {
            Ground::Ssh(fleet, _) => fleet.inventory.drives(),
            _ => self.profile().map_or(1, |profile| profile.storage.drives),
        };
        Shape { chains, copies: 2, spares: 0, drives, drive_size, shards: self.threads() }
    }

    /// The appends a second that its modelled drives and links allow, at its scale.
    pub fn append_ceiling(&self, shape: &Shape, size: usize, client_hosts: usize) -> Option<f64> {
        self.ceiling(shape, Mix { appends: 1.0, reads: 0.0, size }, client_hosts)
    }

    /// The same for reads.
    pub fn read_ceiling(&self, shape: &Shape, size: usize, client_hosts: usize) -> Option<f64> {
        self.ceiling(shape, Mix { appends: 0.0, reads: 1.0, size }, client_hosts)
    }

    fn ceiling(&self, shape: &Shape, mix: Mix, clients: usize) -> Option<f64> {
        let Ground::Netns(Emulation { profile, scale, .. }) = &self.0 else { return None };
        let mut profile = profile.slowed(*scale).ok()?;
        profile.storage.drives = shape.drives;
        let clients = clients.clamp(1, profile.clients.machines);
        let cluster = Cluster { nodes: shape.chains * shape.copies, clients, copies: shape.copies };
        Some(capacity::hardware_ceiling(&profile, &cluster, &mix))
    }
}

/// The least scale at which `cpus` can carry all the appends that the whole profile allows. It does
/// not follow the size of a cluster, so that runs of different sizes can be compared.
fn fitting_scale(profile: &Profile, cpus: usize) -> f64 {
    let Profile { storage, clients, .. } = profile;
    let cluster = Cluster { nodes: storage.machines.max(2), clients: clients.machines, copies: 2 };
    let mix = Mix { appends: 1.0, reads: 0.0, size: 4096 };
    let needed = capacity::hardware_ceiling(profile, &cluster, &mix) * APPEND_CPU_S;
    (needed / (cpus as f64 * CPU_SHARE)).ceil().clamp(1.0, MAX_SCALE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_scale_falls_as_the_host_grows_and_never_speeds_hardware_up() {
        let profile = Profile::load("tango-2013").unwrap();
        let scales = [1, 2, 8, 1024].map(|cpus| fitting_scale(&profile, cpus));
        assert!(scales.is_sorted_by(|small, large| small > large), "{scales:?}");
        assert_eq!(scales[3], 1.0);
    }
}
