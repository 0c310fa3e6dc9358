//! The flags that say where a benchmark's clusters run.

use std::path::PathBuf;
use std::sync::OnceLock;

use milonga_local::{ClusterOptions, DataDir};

use super::BenchContext;
use crate::{Error, Platform, PrivateNetwork, Profile, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum PlatformName {
    /// Processes on loopback, with nothing slowed
    Local,
    /// The profile's machines as network namespaces, with shaped links and paced drives
    Netns,
    /// The machines of --inventory
    Ssh,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Testbed")]
pub(crate) struct PlatformFlags {
    /// Where the servers and the clients run
    #[arg(long, default_value = "local")]
    testbed: PlatformName,
    /// The hardware to emulate: tango-2013, nvme-25gbe, nvme-100gbe or a file. On `local` it gives
    /// only the number of drives in a node [default on netns: tango-2013]
    #[arg(long, value_name = "NAME|FILE")]
    profile: Option<PathBuf>,
    /// How many times slower than the profile's the emulated drives and links are [default: what
    /// this machine's CPUs can carry]
    #[arg(long, value_name = "N")]
    scale: Option<f64>,
    /// The machines for --testbed ssh
    #[arg(long, value_name = "FILE", required_if_eq("testbed", "ssh"))]
    inventory: Option<PathBuf>,
    /// Keep the servers' logs in this directory, in a numbered folder for each cluster
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
    #[arg(skip)]
    opened: OnceLock<Platform>,
}

impl PlatformFlags {
    /// On `netns`, the first call starts this process again in a namespace. So make it before
    /// anything is started or printed.
    pub(crate) fn open(&self) -> Result<Platform> {
        if let Some(platform) = self.opened.get() {
            return Ok(platform.clone());
        }
        if self.scale.is_some() && self.testbed != PlatformName::Netns {
            return Err(Error::Settings(
                "--scale slows emulated hardware; add --testbed netns".into(),
            ));
        }
        if self.testbed == PlatformName::Netns {
            // First, since a profile that comes through a pipe can be read only once.
            PrivateNetwork::enter()?;
        }
        let profile = self.profile.as_ref().map(Profile::load).transpose()?;
        let platform = match (self.testbed, &self.inventory) {
            (PlatformName::Local, None) => Platform::local(profile),
            (PlatformName::Netns, None) => Platform::netns(
                profile.map_or_else(|| Profile::load(Profile::DEFAULT), Ok)?,
                self.scale,
            )?,
            (PlatformName::Ssh, Some(inventory)) => Platform::ssh(inventory, profile)?,
            _ => return Err(Error::Settings("--inventory goes with --testbed ssh".into())),
        };
        Ok(self.opened.get_or_init(|| platform).clone())
    }

    /// A temporary cluster there, in the default shape, under `directory` if that is given.
    pub(crate) fn options(
        &self,
        context: &BenchContext,
        directory: Option<PathBuf>,
    ) -> ClusterOptions {
        ClusterOptions {
            data_dir: directory.map_or(DataDir::Temporary, DataDir::TemporaryIn),
            logs: self.logs.clone(),
            ..ClusterOptions::new(&context.binary)
        }
    }

    /// Whether the servers run on other machines.
    pub(crate) fn is_remote(&self) -> bool {
        self.testbed == PlatformName::Ssh
    }
}
