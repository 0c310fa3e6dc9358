//! A model of what a profile's hardware can carry, and of how much of it a workload needs.
//!
//! Rates follow from each resource's share of a call. Latency, and the bytes that batching saves,
//! follow from a small seeded simulation of the busiest node's queues. Nothing here is measured.

mod demand;
mod footprint;
mod queues;
mod sizing;
#[cfg(test)]
mod tests;

use std::time::Duration;

use milonga_protocol::wire::limits::{MAX_COPIES, MAX_PAYLOAD};
use serde::Serialize;

pub use self::demand::{CallRates, Resource};
use self::demand::{LoadedCluster, busiest};
pub(crate) use self::demand::{MachineCounts, hardware_ceiling};
pub use self::footprint::{Footprint, YEAR_S};
pub use self::queues::{PredictedLatencies, PredictedPercentiles};
use crate::profile::MAX_MACHINES;
use crate::{Error, Profile, Result};

/// The most storage machines in a plan.
pub const MAX_NODES: usize = 1000;
const MAX_RATE: f64 = 1e12;

/// What a cluster is wanted for.
#[derive(Clone, Copy, Debug)]
pub struct Requirements {
    /// The calls. If there are none, the plan is for appends at half the ceiling.
    pub mix: CallRates,
    /// The copies of each entry.
    pub copies: usize,
    /// How long an entry is kept. With none, space and the time to rebuild are left out.
    pub retention: Option<Duration>,
    /// How old the entries that are read can be, if not as old as any.
    pub read_window: Option<Duration>,
    /// The most that the 99th percentile of each kind of call may be.
    pub p99: Option<Duration>,
    /// The most of any resource that may be used once a node is lost.
    pub max_use: f64,
    /// Storage machines, if they are not to be found.
    pub nodes: Option<usize>,
    /// Client machines, if they are not to be found.
    pub clients: Option<usize>,
}

/// A cluster for a workload, on paper. The field names are the JSON's.
#[derive(Clone, Debug, Serialize)]
pub struct CapacityPlan {
    /// Always true: no figure here was measured.
    pub model: bool,
    /// The profile's name.
    pub profile: String,
    /// The calls that it is for.
    pub load: CallRates,
    /// The copies of each entry.
    pub copies: usize,
    /// Storage machines.
    pub nodes: usize,
    /// Drives in them all.
    pub drives: usize,
    /// Client machines.
    pub clients: usize,
    /// Machines for the sequencer and its standby.
    pub sequencers: usize,
    /// With every node working.
    #[serde(flatten)]
    pub whole: Forecast,
    /// With one lost. None if appends then stop, for want of a chain.
    pub one_node_lost: Option<Forecast>,
    /// The most appends a second that the sequencer allows, whatever else is added.
    pub sequencer_ceiling_per_s: f64,
    /// Each way in which the cluster falls short of the workload.
    pub problems: Vec<String>,
}

/// How a cluster does under a load.
#[derive(Clone, Debug, Serialize)]
pub struct Forecast {
    /// The chains that take appends.
    pub chains: usize,
    /// The share of each resource that is used.
    pub resources: Vec<Utilisation>,
    /// The most calls of the same mix that it can serve.
    pub ceiling: CallRates,
    /// What bounds that.
    pub ceiling_bound_by: Resource,
    /// What runs out first as the load grows, which may also be space, endurance or memory.
    pub bottleneck: Resource,
    /// The multiple of the load at which it does.
    pub headroom: f64,
    /// None if the load is above the ceiling.
    pub latency_us: Option<PredictedLatencies>,
    /// What the load leaves on the drives and in memory.
    #[serde(flatten)]
    pub footprint: Footprint,
}

/// How much of a resource is used.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Utilisation {
    /// Which.
    pub resource: Resource,
    /// 1 is all of it.
    pub share: f64,
}

/// Plans for a workload. Counts that it leaves open become the least that meet it with a node
/// lost, or the profile's if it has no rates or the profile is of one machine.
pub fn plan(profile: &Profile, wanted: &Requirements) -> Result<CapacityPlan> {
    wanted.validate()?;
    let (Requirements { mut mix, copies, .. }, is_open) = (*wanted, wanted.mix.is_empty());
    let cluster = match is_open || profile.one_machine {
        true => MachineCounts {
            nodes: wanted.nodes.unwrap_or(profile.storage.machines.max(copies)),
            clients: wanted.clients.unwrap_or(profile.clients.machines),
            copies,
        },
        false => sizing::least_cluster(profile, wanted),
    };
    if is_open {
        mix.appends = 1.0;
        let uses = LoadedCluster { profile, cluster, mix, has_lost_a_node: false }.uses();
        mix = mix.times(0.5 / busiest(uses).1);
    }
    let case = LoadedCluster { profile, cluster, mix, has_lost_a_node: false };
    let whole = Forecast::of(&case, wanted).expect("there are as many nodes as copies");
    let one_node_lost = Forecast::of(&LoadedCluster { has_lost_a_node: true, ..case }, wanted);

    // A load that the plan chose itself is no demand to fall short of.
    let mut problems = if is_open { Vec::new() } else { whole.problems(wanted, 1.0) };
    match &one_node_lost {
        None => problems.push("appends stop when a node is lost, since no chain is left".into()),
        Some(forecast) if problems.is_empty() && !is_open => {
            let found = forecast.problems(wanted, wanted.max_use).into_iter();
            problems.extend(found.map(|problem| format!("with a node lost, {problem}")));
        }
        Some(_) => {}
    }
    let is_sequencers =
        |it: &(_, _)| matches!(it.0, Resource::SequencerCpu | Resource::SequencerLink);
    let tokens = LoadedCluster { mix: CallRates { appends: 1.0, ..mix }, ..case }.uses();
    Ok(CapacityPlan {
        model: true,
        profile: profile.name.clone(),
        load: mix,
        copies,
        nodes: cluster.nodes,
        drives: cluster.nodes * profile.storage.drives,
        clients: cluster.clients,
        sequencers: 2,
        whole,
        one_node_lost,
        sequencer_ceiling_per_s: 1.0 / busiest(tokens.into_iter().filter(is_sequencers)).1,
        problems,
    })
}

impl CallRates {
    fn is_empty(&self) -> bool {
        self.appends + self.reads == 0.0
    }
}

impl Requirements {
    fn validate(&self) -> Result<()> {
        let Self { mix, copies, max_use, nodes, clients, .. } = *self;
        let is_rate = |rate: f64| rate == 0.0 || (1e-3..=MAX_RATE).contains(&rate);
        let problem = if !(is_rate(mix.appends) && is_rate(mix.reads)) {
            format!("a rate must be 0, or from 0.001 to {MAX_RATE:e} a second")
        } else if mix.size > MAX_PAYLOAD {
            format!("an entry has at most {} MiB", MAX_PAYLOAD >> 20)
        } else if !(1..=MAX_COPIES).contains(&copies) {
            format!("copies must be from 1 to {MAX_COPIES}")
        } else if !(0.01..=1.0).contains(&max_use) {
            "the most use of a resource must be from 1% to 100%".into()
        } else if nodes.is_some_and(|nodes| !(copies..=MAX_NODES).contains(&nodes)) {
            format!("{copies} copies need from {copies} to {MAX_NODES} nodes")
        } else if clients.is_some_and(|clients| !(1..=MAX_MACHINES).contains(&clients)) {
            format!("there must be from 1 to {MAX_MACHINES} client machines")
        } else {
            return Ok(());
        };
        Err(Error::Settings(problem))
    }
}

impl Forecast {
    /// None if no chain is left.
    fn of(case: &LoadedCluster, wanted: &Requirements) -> Option<Self> {
        if case.chains() == 0.0 {
            return None;
        }
        let mut uses = case.uses();
        let (ceiling_bound_by, most) = busiest(uses.iter().copied());
        let queues = (most < 1.0).then(|| queues::simulate(case));
        let written = queues.as_ref().map_or(case.mix.stored(), |it| it.written_per_entry);
        let footprint = Footprint::of(case, wanted, written);
        uses.extend(footprint.uses(case.profile));
        // A load that the plan chose itself is not one to be kept up for years.
        let (bottleneck, fullest) = match wanted.mix.is_empty() {
            true => (ceiling_bound_by, most),
            false => busiest(uses.iter().copied().filter(|it| footprint.grows(it.0))),
        };
        Some(Self {
            chains: case.chains() as usize,
            resources: uses
                .into_iter()
                .map(|(resource, share)| Utilisation { resource, share })
                .collect(),
            ceiling: case.mix.times(1.0 / most),
            ceiling_bound_by,
            bottleneck,
            headroom: 1.0 / fullest,
            latency_us: queues.map(|it| it.latencies),
            footprint,
        })
    }

    fn problems(&self, wanted: &Requirements, max_use: f64) -> Vec<String> {
        let overused = self.resources.iter().filter(|it| it.share > max_use);
        let mut problems = Vec::from_iter(overused.map(|Utilisation { resource, share }| {
            format!("{resource} is at {:.0}%, above {:.0}%", share * 100.0, max_use * 100.0)
        }));
        if let Some((p99, target)) = self.missed_latency(wanted) {
            problems.push(format!("p99 is {p99:.1?}, above the target of {target:?}"));
        }
        problems
    }

    /// The worse 99th percentile and its target, if it is above that.
    fn missed_latency(&self, wanted: &Requirements) -> Option<(Duration, Duration)> {
        let PredictedLatencies { append, read } = self.latency_us?;
        let micros = append.iter().chain(&read).map(|it| it.p99).fold(0.0, f64::max);
        Some((Duration::from_secs_f64(micros / 1e6), wanted.p99?)).filter(|(is, most)| is > most)
    }
}
