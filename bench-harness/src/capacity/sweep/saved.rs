//! Reading a sweep from the files of `bench --out`.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Deserialize;

use super::{CallKind, Sweep};
use crate::capacity::latency::Quantiles;
use crate::capacity::{Machines, Requirements};
use crate::document::Document;
use crate::profile::{Clients, Cpu, DriveProfile, NetworkProfile, Storage};
use crate::{
    Arrivals, Error, GeneratorSummary, GivenCluster, PlatformKind, PlatformSetup, Profile, Result,
    Run, SweepRun,
};

/// Each is simulated, and more would say no more.
const MOST_RUNS: usize = 16;
/// Below this share of the ceiling, batches are too small for a call's cost to be that at full load.
const NEAR_THE_CEILING: f64 = 0.8;
/// A run counts the calls that were in flight when it began. That tells once a call takes this share
/// of the run.
const LONG_CALL: f64 = 0.1;
/// With fewer entries in flight, and fewer bytes, real drives and links are left waiting.
const FULL_LOAD: (f64, f64) = (128.0, (4 << 20) as f64);
const MOST_DRIVES: usize = 128;

/// What is needed of a run's JSON.
#[derive(Deserialize)]
struct SavedRun {
    workload: String,
    testbed: String,
    ops_per_s: f64,
    duration_s: f64,
    generators: Vec<GeneratorSummary>,
    #[serde(default)]
    sweep: Vec<SweepRun>,
    setup: Setup,
    copies: Option<usize>,
    generator_cpu_us_per_op: Option<f64>,
    #[serde(default)]
    server_cpu: Vec<RoleCpu>,
    #[serde(flatten)]
    variant: Variant,
}

/// The settings of single workloads.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Variant {
    ordered: bool,
    followed: bool,
    in_order: bool,
    protocol: Option<String>,
    keys: Option<f64>,
    partitions: Option<usize>,
    cross: f64,
    common: f64,
}

#[derive(Deserialize)]
struct Setup {
    clients: usize,
    generator_threads: usize,
    arrivals: Arrivals,
    ops_per_call: Option<usize>,
    size: Option<usize>,
    host: Host,
    temporary: Option<Cluster>,
    given: Option<GivenCluster>,
}

#[derive(Deserialize)]
struct Host {
    cpus: usize,
    debug_build: bool,
}

#[derive(Deserialize)]
struct Cluster {
    bed: PlatformSetup,
    chains: usize,
    copies: usize,
    drives: usize,
    in_memory: bool,
}

#[derive(Deserialize)]
struct RoleCpu {
    role: String,
    us_per_op: Option<f64>,
}

impl Sweep {
    /// `given` is the profile that the user named.
    pub(in crate::capacity) fn load(path: &Path, given: Option<&Profile>) -> Result<Self> {
        let json = serde_json::to_value(Run::load(path)?).expect("a run is plain data");
        Self::from_json(path.display().to_string(), json, given)
    }

    pub(in crate::capacity) fn from_json(
        origin: String,
        json: serde_json::Value,
        given: Option<&Profile>,
    ) -> Result<Self> {
        let saved = SavedRun::deserialize(json).map_err(|why| Error::Settings(why.to_string()));
        let sweep = saved.and_then(|saved| saved.sweep(origin.clone(), given));
        sweep.map_err(|why| Error::Settings(format!("cannot plan from {origin}: {why}")))
    }
}

fn refusal<T>(why: &str) -> Result<T> {
    Err(Error::Settings(why.into()))
}

impl SavedRun {
    fn sweep(&self, origin: String, given: Option<&Profile>) -> Result<Sweep> {
        let (kind, fullest, runs) = (self.kind()?, self.fullest()?, self.runs());
        let ceiling = fullest.ops_per_s;
        let lightest = runs.first().map_or(fullest.latency_us.p50, |(_, latency)| latency.0[0]);
        let (mut profile, knows_hardware) = match self.hardware(given)? {
            Some(profile) => (profile, true),
            None => (bare_machine(self.setup.host.cpus, lightest / 1e6), false),
        };
        if let Some(cluster) = &self.setup.temporary {
            profile.storage.drives = cluster.drives.clamp(1, MOST_DRIVES);
        }
        let (settings, machines) = self.cluster(kind, &profile);
        let Machines { nodes, clients, .. } = machines;
        let (mix, nodes, clients) =
            (kind.at(ceiling, &settings), Some(nodes), Some(clients.max(1)));
        Requirements { mix, nodes, clients, ..settings }.validate(&profile)?;

        // An emulated cluster's calls are spread too thinly to be batched as real ones would be.
        let is_telling = self.platform() != Some(PlatformKind::Netns)
            && self.ops_per_s >= NEAR_THE_CEILING * ceiling;
        let seconds = |micros: f64| (is_telling && micros > 0.0).then_some(micros / 1e6);
        let nodes = self.server_cpu.iter().filter(|server| server.role == "node");
        Ok(Sweep {
            origin,
            testbed: self.testbed.clone(),
            kind,
            doubts: self.doubts(fullest, profile.one_machine),
            profile,
            knows_hardware,
            settings,
            machines,
            arrivals: self.setup.arrivals,
            ceiling,
            runs,
            client_cpu: self.generator_cpu_us_per_op.and_then(seconds),
            node_cpu: seconds(nodes.filter_map(|node| node.us_per_op).sum()),
        })
    }

    fn platform(&self) -> Option<PlatformKind> {
        self.setup.temporary.as_ref().map(|cluster| cluster.bed.testbed)
    }

    fn kind(&self) -> Result<CallKind> {
        let Variant { ordered, followed, in_order, ref protocol, cross, common, .. } = self.variant;
        let is_locking = protocol.as_deref() == Some("2pl");
        match self.workload.as_str() {
            _ if ordered || followed || in_order || is_locking || cross + common > 0.0 => refusal(
                "the model knows no --ordered, --follow, --in-order, --cross, --common or 2pl",
            ),
            "append" => Ok(CallKind::Append),
            "read" => Ok(CallKind::Read),
            "tx" => Ok(CallKind::Transaction),
            _ => refusal("the model knows the workloads append, read and tx"),
        }
    }

    /// The closed loop, or else the overloaded run that did the most.
    fn fullest(&self) -> Result<&SweepRun> {
        let runs = || self.sweep.iter().filter(|run| run.ops_per_s > 0.0);
        let overloaded = runs().filter(|run| !run.kept_up);
        let overloaded = overloaded.max_by(|one, other| one.ops_per_s.total_cmp(&other.ops_per_s));
        match runs().find(|run| run.rate.is_none()).or(overloaded) {
            Some(run) => Ok(run),
            None if self.sweep.is_empty() => refusal("it has one rate; run `bench` with --sweep"),
            None => refusal("it never reached its ceiling; give --sweep no rates, or higher ones"),
        }
    }

    fn runs(&self) -> Vec<(f64, Quantiles)> {
        let is_sound = |run: &&SweepRun| {
            let figures = [run.ops_per_s, run.latency_us.p50, run.latency_us.p99];
            let are_plausible = figures.iter().all(|it| (1e-3..1e12).contains(it));
            run.rate.is_some() && run.kept_up && run.errors == 0 && are_plausible
        };
        let figures =
            |run: &SweepRun| (run.ops_per_s, Quantiles([run.latency_us.p50, run.latency_us.p99]));
        let mut runs = Vec::from_iter(self.sweep.iter().filter(is_sound).map(figures));
        runs.sort_by(|one, other| one.0.total_cmp(&other.0));
        let step = runs.len().div_ceil(MOST_RUNS).max(1);
        runs.into_iter().step_by(step).collect()
    }

    /// What it ran on, unless that is one machine which nothing describes.
    fn hardware(&self, given: Option<&Profile>) -> Result<Option<Profile>> {
        let cluster = self.setup.temporary.as_ref();
        let own = || {
            let PlatformSetup { profile: Some(name), profile_toml: Some(text), .. } = &cluster?.bed
            else {
                return None;
            };
            Some(Profile::parse(
                name.clone(),
                Document { origin: "its profile".into(), text: text.clone() },
            ))
        };
        let profile = match (self.platform(), given) {
            (Some(PlatformKind::Local), Some(given)) if given.one_machine => given.clone(),
            (Some(PlatformKind::Local), _) => return Ok(None),
            (Some(PlatformKind::Netns), Some(_)) => {
                return refusal("it emulated a profile of its own, and shows nothing of another");
            }
            (_, Some(given)) => given.clone(),
            (_, None) => match own() {
                Some(profile) => profile?,
                None => return refusal("it does not describe its machines; add their --profile"),
            },
        };
        profile.at_scale(cluster.map_or(1.0, |cluster| cluster.bed.scale)).map(Some)
    }

    /// The first release did not record a cluster that it was a guest on, so that is the profile's.
    fn cluster(&self, kind: CallKind, profile: &Profile) -> (Requirements, Machines) {
        let (setup, mut settings) = (&self.setup, Requirements::default());
        let (cluster, maps) =
            (setup.temporary.as_ref(), self.variant.partitions.unwrap_or(1).max(1));
        let started = cluster.map(|it| (it.chains.saturating_mul(it.copies), it.copies));
        let nodes;
        (nodes, settings.copies) = started
            .or(setup.given.as_ref().map(|it| (it.nodes, it.copies)))
            .unwrap_or((profile.storage.machines, self.copies.unwrap_or(settings.copies)));
        let mut machines = Machines { nodes, spares: 0, clients: 0, maps: 0, gateways: 0 };
        if kind == CallKind::Transaction {
            settings.value_size = setup.size.unwrap_or(settings.value_size);
            settings.keys = self.variant.keys.map_or(settings.keys, |keys| keys * maps as f64);
            (settings.views, machines.maps) = (setup.clients / maps, maps);
        } else {
            settings.mix.log.size = setup.size.unwrap_or(settings.mix.log.size);
            settings.batch = setup.ops_per_call.unwrap_or(1);
            let hosts = BTreeSet::from_iter(self.generators.iter().map(|it| &it.host)).len();
            let threads = self.generators.len().saturating_mul(setup.generator_threads);
            machines.clients =
                if profile.one_machine { threads.min(setup.clients) } else { hosts }.max(1);
        }
        (settings, machines)
    }

    fn doubts(&self, fullest: &SweepRun, is_one_machine: bool) -> Vec<String> {
        let limit = fullest.limit.filter(|_| !is_one_machine);
        let is_short = fullest.latency_us.p50 / 1e6 > LONG_CALL * self.duration_s;
        let in_memory = self.setup.temporary.as_ref().is_some_and(|cluster| cluster.in_memory);
        let in_flight = fullest.ops_per_s * fullest.latency_us.p50 / 1e6;
        let bytes = in_flight * self.setup.size.unwrap_or(0) as f64;
        let is_light = in_flight < FULL_LOAD.0
            && bytes < FULL_LOAD.1
            && self.platform() != Some(PlatformKind::Netns);
        let doubts = [
            is_light.then(|| format!("the sweep had only about {in_flight:.0} calls in flight, so the cluster may do far more; raise --in-flight")),
            self.setup.host.debug_build.then(|| "the sweep was made by a debug build".into()),
            in_memory.then(|| "the sweep's drives were in memory".into()),
            is_short.then(|| "the sweep's runs were short for such slow calls, so its ceiling may be too high; raise --duration".into()),
            limit.map(|limit| format!("the {limit} limited the sweep, so the cluster may do more")),
        ];
        doubts.into_iter().flatten().collect()
    }
}

/// A machine of which only the cores are known, and how long a call takes when it is idle.
fn bare_machine(cores: usize, latency: f64) -> Profile {
    const ENDLESS: f64 = f64::INFINITY;
    let (cores, stripe) = (cores.max(1), milonga_control::ClusterFile::DEFAULT_STRIPE as usize);
    Profile {
        name: "the sweep's machine".into(),
        description: String::new(),
        one_machine: true,
        lost_to_sharing: 0.0,
        storage: Storage { machines: 2, racks: 1, drives: 1, cores, memory: ENDLESS, stripe },
        clients: Clients { machines: 1, cores },
        drive: DriveProfile {
            capacity: ENDLESS,
            endurance: None,
            write_bandwidth: ENDLESS,
            read_bandwidth: ENDLESS,
            read_iops: ENDLESS,
            write_latency: latency,
            write_latency_p99: None,
            read_latency: latency,
        },
        network: NetworkProfile { link: ENDLESS, between_racks: ENDLESS, round_trip: 0.0 },
        cpu: Cpu::built_in(),
        text: String::new(),
    }
}
