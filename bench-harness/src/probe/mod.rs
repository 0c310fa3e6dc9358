//! Measuring this machine, and describing it as a [`Profile`].

mod calls;
pub(crate) mod command;
mod drive;
mod echo;
mod gateway;
#[cfg(feature = "reference-loops")]
mod reference;
mod text;

use std::path::Path;
use std::time::Duration;

use milonga_local::{Doing, ScratchDir};
use milonga_server::reactor::Backing;
use procfs::{Current, Meminfo};
use serde::Serialize;

pub use self::echo::Loop;
use crate::document::Document;
use crate::load::on_own_thread;
use crate::{Error, HostInfo, Profile, Result};

/// What a probe found.
#[derive(Debug, Serialize)]
pub struct ProbeReport {
    /// This machine, as one that runs every role.
    pub profile: Profile,
    /// The servers' own loop, and then any others that were built in.
    pub loops: Vec<Loop>,
    /// What the drive was on, such as `ext4 on nvme0n1`.
    pub backing: String,
    /// Whether that was memory.
    pub in_memory: bool,
    /// The machine and the build.
    pub host: HostInfo,
}

/// Measures the disk that holds `directory`, loopback, and clusters of `binary`. Each measurement
/// lasts `each`, and `progress` is told of each group of them.
pub async fn run(
    binary: &Path,
    directory: Option<&Path>,
    each: Duration,
    progress: impl Fn(&str),
) -> Result<ProbeReport> {
    let scratch = match directory {
        Some(directory) => ScratchDir::under(directory).await?,
        None => ScratchDir::on_disk().await?,
    };
    let folder = scratch.path().to_owned();
    progress("the drive");
    let drive = on_own_thread("probe", async move { drive::measure(&folder, each) })?.await?;
    progress("the network loop");
    let (network, loops) = on_own_thread("probe", async move { echo::measure(each) })?.await?;
    progress("the CPU time of each call");
    let cpu = calls::measure(binary, scratch.path(), each).await?;

    let memory = Meminfo::current().map_err(std::io::Error::other).doing("read /proc/meminfo")?;
    let host = HostInfo::current();
    let text = text::profile(&host, memory.mem_total, &drive, &network, &cpu, &loops);
    // Reading it back shows that it can be used, and that no measurement was absurd.
    let profile = Profile::parse("probe".into(), Document { origin: "the profile".into(), text });
    let profile = profile.map_err(|error| Error::Spoiled(error.to_string()))?;
    let backing = Backing::of(scratch.path());
    Ok(ProbeReport {
        profile,
        loops,
        backing: backing.to_string(),
        in_memory: backing.is_volatile(),
        host,
    })
}
