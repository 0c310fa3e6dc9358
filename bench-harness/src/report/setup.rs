//! What was run, and on what. The field names are the JSON's.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use milonga_local::{ClusterShape, LocalCluster, ServerProcess};
use procfs::{CpuInfo, Current, Meminfo};
use serde::{Deserialize, Serialize};

use crate::{ExtraConnections, Load, Platform, PlatformSetup, Testbed};

/// What was run, and on what.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunSetup {
    /// The load.
    #[serde(flatten)]
    pub load: Load,
    /// Bytes in an entry, for a workload that has entries.
    pub size: Option<usize>,
    /// The streams that entries were spread over.
    pub streams: usize,
    /// How long the load ran before it was measured.
    pub warmup_s: f64,
    /// The connections to each server that did no work.
    #[serde(rename = "crowd")]
    pub extra_connections: ExtraConnections,
    /// Whether connections used TLS.
    pub tls: bool,
    /// The cluster, if it was started for the run.
    pub temporary: Option<ClusterSetup>,
    /// The cluster, if the run was a guest on it.
    pub given: Option<GivenCluster>,
    /// The machine that the command was run on.
    pub host: HostInfo,
}

/// What makes any figure from `testbed` misleading.
pub(crate) fn testbed_warnings(testbed: &Testbed) -> Vec<String> {
    let backing = testbed.owned.as_ref().and_then(LocalCluster::backing);
    let in_memory = backing.is_some_and(|backing| backing.is_volatile());
    let no_disk =
        in_memory.then(|| "the drives were in memory, so no disk was measured; see --dir".into());
    debug_build_warning().into_iter().chain(no_disk).collect()
}

pub(crate) fn debug_build_warning() -> Option<String> {
    cfg!(debug_assertions)
        .then(|| "this is a debug build; measure with `cargo run --release`".into())
}

/// A temporary cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterSetup {
    /// Where it ran.
    #[serde(rename = "bed")]
    pub platform: PlatformSetup,
    /// Its nodes and drives.
    #[serde(flatten)]
    pub shape: ClusterShape,
    /// Threads in each server.
    pub server_threads: usize,
    /// Whether each had a CPU of its own.
    pub pinned: bool,
    /// Where its drives were.
    pub directory: PathBuf,
    /// What that was on, such as `ext4 on nvme0n1`, unless they were on other machines.
    pub backing: Option<String>,
    /// Whether that was memory, which makes every figure meaningless for a drive.
    pub in_memory: bool,
    /// Its processes.
    pub servers: Vec<ServerSetup>,
}

/// A cluster that was given, as it was before the run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GivenCluster {
    /// Its name, if a cluster file gave one.
    pub name: Option<String>,
    /// The address of its active sequencer.
    pub sequencer: Option<String>,
    /// The nodes that new entries went to.
    pub nodes: usize,
    /// The chains that they were striped over.
    pub chains: usize,
    /// The units in the shortest of those.
    pub copies: usize,
    /// Each version of Milonga among the nodes that answered.
    pub versions: Vec<String>,
}

/// One process of a temporary cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerSetup {
    /// What it was.
    pub role: String,
    /// Where it listened.
    pub address: String,
    /// What it ran on.
    pub machine: String,
    /// A node's drives.
    pub drives: Vec<PathBuf>,
}

impl From<&ServerProcess> for ServerSetup {
    fn from(server: &ServerProcess) -> Self {
        Self {
            role: server.role.to_string(),
            address: server.address.to_string(),
            machine: server.machine().name().to_string(),
            drives: server.drives.clone(),
        }
    }
}

impl ClusterSetup {
    pub(crate) fn new(platform: &Platform, cluster: &LocalCluster) -> Self {
        let backing = cluster.backing();
        Self {
            platform: platform.describe(),
            shape: cluster.options().shape,
            server_threads: cluster.options().threads,
            pinned: cluster.is_pinned(),
            directory: cluster.directory().into(),
            backing: backing.as_ref().map(ToString::to_string),
            in_memory: backing.is_some_and(|backing| backing.is_volatile()),
            servers: cluster.servers().iter().map(Into::into).collect(),
        }
    }
}

/// A machine, and the build that ran on it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostInfo {
    /// Its host name.
    pub name: Option<String>,
    /// The CPUs that the run could use.
    pub cpus: usize,
    /// Their model.
    pub cpu: Option<String>,
    /// All its memory.
    pub memory_bytes: Option<u64>,
    /// The kernel's release.
    pub kernel: Option<String>,
    /// Milonga's version.
    pub version: String,
    /// Whether the build was a debug one, which is several times slower.
    pub debug_build: bool,
}

impl HostInfo {
    /// This one.
    pub fn current() -> Self {
        let of_kernel = |name| {
            Some(std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().into())
        };
        Self {
            name: of_kernel("hostname"),
            cpus: std::thread::available_parallelism().map_or(1, NonZeroUsize::get),
            cpu: CpuInfo::current().ok().and_then(|all| all.model_name(0).map(Into::into)),
            memory_bytes: Meminfo::current().ok().map(|memory| memory.mem_total),
            kernel: of_kernel("osrelease"),
            version: env!("CARGO_PKG_VERSION").into(),
            debug_build: cfg!(debug_assertions),
        }
    }
}
