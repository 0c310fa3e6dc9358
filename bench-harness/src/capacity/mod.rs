//! A model of what a profile's hardware can carry, and of how much of it a workload needs.
//!
//! Rates follow from each resource's share of a call (`demand`). A floor for latency, and the bytes
//! that batching saves, follow from a small seeded simulation (`latency`). A `sweep` of one cluster
//! fits the model to real machines, and only then does it predict a latency.
//!
//! - A figure that nothing supports is none, and is never a guess.
//! - The same input gives the same plan.

mod basis;
mod cluster;
mod demand;
mod footprint;
mod forecast;
mod latency;
mod objects;
mod rebuild;
mod requirements;
mod runs;
mod sizing;
mod sweep;
#[cfg(test)]
mod tests;

use serde::Serialize;

pub use self::basis::Basis;
use self::cluster::LoadedCluster;
pub use self::cluster::{Failure, Machines};
pub use self::demand::Resource;
pub(crate) use self::demand::{MachineCounts, hardware_ceiling};
use self::footprint::DAY_S;
pub use self::footprint::{Footprint, YEAR_S};
pub use self::forecast::{Forecast, Utilisation};
pub use self::latency::{LatencyBasis, PredictedLatencies, PredictedPercentiles};
pub use self::rebuild::Rebuild;
pub use self::requirements::{CallRates, MAX_NODES, Mix, Requirements};
pub use self::sweep::FitSummary;
use crate::{Error, Result};

/// A cluster for a workload, on paper. The field names are the JSON's.
#[derive(Clone, Debug, Serialize)]
pub struct CapacityPlan {
    /// Always true: a plan is no measurement.
    pub model: bool,
    /// The profile's name.
    pub profile: String,
    /// The sweep that the model was fitted to, if any.
    pub from: Option<FitSummary>,
    /// The calls that it is for.
    pub load: Mix,
    /// The copies of each entry.
    pub copies: usize,
    /// What it must outlast.
    pub survive: Failure,
    /// What it is made of.
    #[serde(flatten)]
    pub machines: Machines,
    /// Drives in all its nodes.
    pub drives: usize,
    /// Machines for the sequencer and its standby.
    pub sequencers: usize,
    /// With every node working.
    #[serde(flatten)]
    pub whole: Forecast,
    /// With one lost. None if appends then stop, for want of a chain.
    pub one_node_lost: Option<Forecast>,
    /// The same for a rack. None also if there is only one.
    pub one_rack_lost: Option<Forecast>,
    /// The most appends a second that the sequencer allows these clients.
    pub sequencer_ceiling_per_s: f64,
    /// Each way in which the cluster falls short of the workload.
    pub problems: Vec<String>,
    /// What else its reader must know before trusting it.
    pub notes: Vec<String>,
}

impl CapacityPlan {
    /// How it does after the failure that it must outlast.
    pub fn after_failure(&self) -> Option<&Forecast> {
        match self.survive {
            Failure::Node => self.one_node_lost.as_ref(),
            Failure::Rack => self.one_rack_lost.as_ref(),
        }
    }
}

/// Plans for a workload. Counts that it leaves open become the least that meet it after its
/// failure, or those of the basis if it has no rates or is for one machine.
pub fn plan(basis: &Basis, wanted: &Requirements) -> Result<CapacityPlan> {
    let profile = basis.profile();
    wanted.validate(profile)?;
    let (survive, is_open) = (wanted.failure(profile), wanted.is_open());
    let mix = if is_open { basis.one_call(wanted) } else { wanted.mix };
    let machines = basis.machines(wanted, &mix);
    let mut case = LoadedCluster { profile, wanted, machines, mix, lost: None };
    if !is_open && !profile.one_machine {
        case.machines = sizing::least_machines(&case.after(Some(survive)), basis);
    }
    if case.machines.nodes < case.machines.spares + wanted.copies {
        return Err(Error::Settings("spares count among the nodes; ask for more --nodes".into()));
    }
    if is_open {
        case.mix = mix.times(0.5 * case.limit(|_| true).1);
    }

    let mut plan = describe(&case, basis);
    // Nodes that are too few for the load are not made fewer.
    let lacks_only_room = plan.after_failure().is_some_and(|after| {
        let mut overused = after.resources.iter().filter(|it| it.share > wanted.max_use);
        after.lack_of_room().is_some()
            && !overused.any(|it| sizing::OF_NODES.contains(&it.resource))
    });
    if lacks_only_room && wanted.spares.is_none() && !is_open {
        // As many are left to work after the failure as without spares.
        case.machines.spares = case.after(Some(survive)).lost_of(case.machines.nodes);
        let with_spares = (case.chains() > 0).then(|| describe(&case, basis));
        plan = with_spares.filter(|it| it.problems.len() < plan.problems.len()).unwrap_or(plan);
    }
    Ok(plan)
}

fn describe(case: &LoadedCluster, basis: &Basis) -> CapacityPlan {
    let LoadedCluster { profile, wanted, machines, mix, .. } = *case;
    let after = |failure| Forecast::of(&case.after(Some(failure)), basis);
    let has_racks = profile.storage.racks > 1 && !profile.one_machine;
    let one_append = Mix { log: CallRates { appends: 1.0, ..mix.log }, ..Mix::default() };
    let is_sequencers = |it| matches!(it, Resource::SequencerCpu | Resource::SequencerLink);
    let mut plan = CapacityPlan {
        model: true,
        profile: profile.name.clone(),
        from: basis.summary(case),
        load: mix,
        copies: wanted.copies,
        survive: wanted.failure(profile),
        machines,
        drives: machines.nodes * profile.storage.drives,
        sequencers: 2,
        whole: Forecast::of(case, basis).expect("as many nodes work as there are copies"),
        one_node_lost: after(Failure::Node),
        one_rack_lost: has_racks.then(|| after(Failure::Rack)).flatten(),
        sequencer_ceiling_per_s: LoadedCluster { mix: one_append, ..*case }.limit(is_sequencers).1,
        problems: Vec::new(),
        notes: Vec::new(),
    };
    plan.problems = problems(&plan, case, basis);
    plan.notes = [basis.notes(case), notes(&plan, case, basis)].concat();
    plan
}

fn problems(plan: &CapacityPlan, case: &LoadedCluster, basis: &Basis) -> Vec<String> {
    let (survive, wanted) = (plan.survive, case.wanted);
    // A load that the plan chose itself is no demand to fall short of.
    let is_open = wanted.is_open();
    let mut problems = if is_open { Vec::new() } else { plan.whole.problems(case, basis, 1.0) };
    match plan.after_failure() {
        None => {
            problems.push(format!("appends stop when a {survive} is lost, since no chain is left"));
        }
        Some(forecast) if !is_open => {
            // What is wrong with every node working is not said again.
            let after = || forecast.problems(&case.after(Some(survive)), basis, wanted.max_use);
            let found = problems.is_empty().then(after).into_iter().flatten();
            let found = found.chain(forecast.lack_of_room());
            problems.extend(found.map(|problem| format!("with a {survive} lost, {problem}")));
        }
        Some(_) => {}
    }
    problems
}

fn notes(plan: &CapacityPlan, case: &LoadedCluster, basis: &Basis) -> Vec<String> {
    let (mix, latencies) = (plan.load, plan.whole.latency_us.unwrap_or_default().each());
    let is_floor = |it: PredictedPercentiles| it.basis == LatencyBasis::Floor;
    let has_floor = latencies.iter().any(|(_, it)| it.is_some_and(is_floor));
    let figures = latencies.map(|(_, it)| it).into_iter().chain([None, None]);
    let unknown =
        mix.rates().into_iter().zip(figures).filter(|(kind, it)| kind.0 > 0.0 && it.is_none());
    let unknown = Vec::from_iter(unknown.map(|((_, name), _)| name));
    let is_served = plan.whole.ceiling.total() > mix.total();
    let (wanted, footprint) = (case.wanted, plan.whole.footprint);
    let worst = plan.after_failure().unwrap_or(&plan.whole);
    let is_outlived = worst.rebuild.is_some_and(|rebuild| rebuild.is_outlived);
    let lacks_appends = mix.log.reads > 0.0 && mix.log.appends == 0.0;
    let is_wear_open =
        basis.knows_hardware() && !wanted.is_open() && footprint.drive_life_years.is_none();
    let daily_writes = worst.footprint.wear * DAY_S / case.profile.drive.capacity;
    let notes = [
        has_floor.then(|| {
            "a latency with > is only a floor; for a prediction, plan --from a sweep".into()
        }),
        (is_served && !unknown.is_empty()).then(|| {
            format!("the model has no basis here for the latency of {}", unknown.join(" or "))
        }),
        (case.wanted.p99.is_some() && (has_floor || !unknown.is_empty()))
            .then(|| "so this plan does not show that the target for p99 is met".into()),
        footprint.drive_bytes.is_none().then(|| {
            let flags = if lacks_appends { "--appends and --retention" } else { "--retention" };
            let memory = if footprint.node_memory_bytes.is_none() { "memory, " } else { "" };
            format!("give {flags} for {memory}drive space, spares and the rebuild")
        }),
        (worst.bottleneck == Resource::Memory && wanted.read_window.is_none()).then(|| {
            "the memory is for reads of any entry that is kept; if they are recent, give --read-window".into()
        }),
        (is_wear_open && daily_writes > 0.0).then(|| {
            format!("the profile has no endurance, so wear is not judged; this needs {daily_writes:.2} DWPD")
        }),
        (case.wanted.is_open() && case.wanted.retention.is_some()).then(|| {
            "with no rate, space and endurance are shown and not judged; give --appends".into()
        }),
        is_outlived
            .then(|| "the lost entries reach their retention before they are all copied".into()),
        (plan.copies == 1).then(|| "with one copy, the entries of a lost node are gone".into()),
    ];
    notes.into_iter().flatten().collect()
}
