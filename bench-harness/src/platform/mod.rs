//! Where clusters run: on loopback, on emulated hardware, or on real machines.

mod netns;
mod ssh;

use std::path::Path;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use milonga_local::{ClusterOptions, ClusterShape, LocalCluster};
use serde::{Deserialize, Serialize};

pub use self::netns::PrivateNetwork;
use self::ssh::SshMachines;
pub use self::ssh::install_over_ssh;
use crate::capacity::{self, CallRates, MachineCounts};
use crate::profile::MAX_SCALE;
use crate::{Error, Profile, Result};

/// The CPU time of a mirrored append of 4 KiB, over all the processes and switches of an emulated
/// cluster, where calls are spread too thinly to be batched.
const APPEND_CPU_S: f64 = 100e-6;
/// The share of the host's CPUs that appends may take at the default scale. Above it, waiting for
/// a CPU begins to show as the modelled hardware's latency.
const CPU_SHARE: f64 = 0.5;

/// The kinds of [`Platform`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlatformKind {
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
pub struct Platform(Backend);

#[derive(Clone, Debug)]
enum Backend {
    Local(Option<Arc<Profile>>),
    Netns(Emulation),
    Ssh(Arc<SshMachines>, Option<Arc<Profile>>),
}

impl Default for Backend {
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

/// A [`Platform`], for a report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlatformSetup {
    /// Its kind.
    pub testbed: PlatformKind,
    /// The name of its profile.
    pub profile: Option<String>,
    /// That profile's text.
    pub profile_toml: Option<String>,
    /// How many times slower than the profile's its drives and links were.
    pub scale: f64,
    /// All that, in words.
    pub label: String,
}

impl Platform {
    /// Loopback. Nothing is emulated, so a profile gives only the number of drives in a node.
    pub fn local(profile: Option<Profile>) -> Self {
        Self(Backend::Local(profile.map(Arc::new)))
    }

    /// The profile's hardware, emulated `scale` times slower, or as slowly as this host needs.
    ///
    /// It calls [`PrivateNetwork::enter`], so make it before anything is started or printed.
    pub fn netns(profile: Profile, scale: Option<f64>) -> Result<Self> {
        profile.slowed(scale.unwrap_or(1.0))?;
        netns::check(&profile)?;
        Ok(Self(Backend::Netns(Emulation {
            network: PrivateNetwork::enter()?,
            scale: scale.unwrap_or_else(|| fitting_scale(&profile, cpus())),
            is_scale_given: scale.is_some(),
            profile: profile.into(),
        })))
    }

    /// The machines of an inventory. None is reached until a cluster is started.
    pub fn ssh(inventory: &Path, profile: Option<Profile>) -> Result<Self> {
        Ok(Self(Backend::Ssh(SshMachines::load(inventory)?.into(), profile.map(Arc::new))))
    }

    /// Makes a cluster here, starts every server, and waits until it takes appends.
    pub fn start(&self, options: ClusterOptions) -> BoxFuture<'_, Result<LocalCluster>> {
        Box::pin(async move {
            options.validate()?;
            let ClusterOptions { shape, binary, .. } = &options;
            let placement = match &self.0 {
                Backend::Local(_) => return Ok(LocalCluster::start(options).await?),
                Backend::Netns(Emulation { network, profile, scale, .. }) => {
                    netns::build(*network, &profile.slowed(*scale)?, shape, binary)?
                }
                Backend::Ssh(..) if options.secure => {
                    let why = "keys are not copied over ssh; deploy a secured cluster, and give \
                               --cluster";
                    return Err(Error::Settings(why.into()));
                }
                Backend::Ssh(machines, _) => machines.place(shape, binary).await?,
            };
            let mut cluster = LocalCluster::open_on(placement, options).await?;
            cluster.start_all().await?;
            Ok(cluster)
        })
    }

    /// The same with no scale, for a load that CPUs bound.
    pub fn at_full_speed(&self) -> Self {
        match &self.0 {
            Backend::Netns(emulation) => {
                Self(Backend::Netns(Emulation { scale: 1.0, ..emulation.clone() }))
            }
            _ => self.clone(),
        }
    }

    /// The same, with the scale chosen for a load that takes `times` the CPU of plain appends.
    pub(crate) fn for_heavier_load(&self, times: f64) -> Self {
        match &self.0 {
            Backend::Netns(emulation) if !emulation.is_scale_given => {
                let scale = (emulation.scale * times).min(MAX_SCALE);
                Self(Backend::Netns(Emulation { scale, ..emulation.clone() }))
            }
            _ => self.clone(),
        }
    }

    /// Its kind.
    pub fn kind(&self) -> PlatformKind {
        match self.0 {
            Backend::Local(_) => PlatformKind::Local,
            Backend::Netns(_) => PlatformKind::Netns,
            Backend::Ssh(..) => PlatformKind::Ssh,
        }
    }

    /// Whether its drives and links are modelled.
    pub fn is_emulated(&self) -> bool {
        self.kind() == PlatformKind::Netns
    }

    /// Its profile, at full speed.
    pub fn profile(&self) -> Option<&Profile> {
        match &self.0 {
            Backend::Local(profile) | Backend::Ssh(_, profile) => profile.as_deref(),
            Backend::Netns(emulation) => Some(&emulation.profile),
        }
    }

    /// How many times slower than the profile's its drives and links are.
    pub fn scale(&self) -> f64 {
        if let Backend::Netns(emulation) = &self.0 { emulation.scale } else { 1.0 }
    }

    /// What every figure that was measured on it must be labelled with.
    pub fn label(&self) -> String {
        match &self.0 {
            Backend::Local(_) => "local".into(),
            Backend::Ssh(..) => "ssh".into(),
            Backend::Netns(Emulation { profile, scale, .. }) => {
                let speed = if *scale == 1.0 { "full".into() } else { format!("1/{scale}") };
                format!("netns, emulating {} at {speed} speed", profile.name)
            }
        }
    }

    /// What a report says of it.
    pub fn describe(&self) -> PlatformSetup {
        let profile = self.profile().map(|profile| profile.name.clone());
        PlatformSetup {
            testbed: self.kind(),
            profile,
            profile_toml: self.profile().map(|profile| profile.text.clone()),
            scale: self.scale(),
            label: self.label(),
        }
    }

    /// The threads that a server has, and the shards in a drive, unless the user says otherwise.
    pub fn threads(&self) -> usize {
        if let Backend::Ssh(machines, _) = &self.0 { machines.inventory.threads } else { 1 }
    }

    /// How many machines load can come from.
    pub fn client_machines(&self) -> usize {
        match &self.0 {
            Backend::Local(_) => 1,
            Backend::Netns(emulation) => emulation.profile.clients.machines,
            Backend::Ssh(machines, _) => machines.inventory.clients.len().max(1),
        }
    }

    /// `chains` mirrored pairs of its machines, and no spare.
    pub fn shape(&self, chains: usize, drive_size: u64) -> ClusterShape {
        let drives = match &self.0 {
            Backend::Ssh(machines, _) => machines.inventory.drives(),
            _ => self.profile().map_or(1, |profile| profile.storage.drives),
        };
        ClusterShape { chains, copies: 2, spares: 0, drives, drive_size, shards: self.threads() }
    }

    /// The appends a second that its modelled drives and links allow, at its scale.
    pub fn append_ceiling(
        &self,
        shape: &ClusterShape,
        size: usize,
        client_hosts: usize,
    ) -> Option<f64> {
        self.ceiling(shape, CallRates { appends: 1.0, reads: 0.0, size }, client_hosts)
    }

    /// The same for reads.
    pub fn read_ceiling(
        &self,
        shape: &ClusterShape,
        size: usize,
        client_hosts: usize,
    ) -> Option<f64> {
        self.ceiling(shape, CallRates { appends: 0.0, reads: 1.0, size }, client_hosts)
    }

    fn ceiling(&self, shape: &ClusterShape, mix: CallRates, clients: usize) -> Option<f64> {
        let Backend::Netns(Emulation { profile, scale, .. }) = &self.0 else { return None };
        let mut profile = profile.slowed(*scale).ok()?;
        profile.storage.drives = shape.drives;
        let clients = clients.clamp(1, profile.clients.machines);
        let cluster =
            MachineCounts { nodes: shape.chains * shape.copies, clients, copies: shape.copies };
        Some(capacity::hardware_ceiling(&profile, &cluster, &mix))
    }
}

fn cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The least scale at which `cpus` can carry all the appends that the whole profile allows. It does
/// not follow the size of a cluster, so that runs of different sizes can be compared.
fn fitting_scale(profile: &Profile, cpus: usize) -> f64 {
    let Profile { storage, clients, .. } = profile;
    let cluster =
        MachineCounts { nodes: storage.machines.max(2), clients: clients.machines, copies: 2 };
    let mix = CallRates { appends: 1.0, reads: 0.0, size: 4096 };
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
