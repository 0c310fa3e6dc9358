//! How one cluster does under one load.

use bytesize::ByteSize;
use serde::Serialize;

use super::cluster::LoadedCluster;
use super::demand::busiest;
use super::latency::{self, Quantiles};
use super::sweep::CallKind;
use super::{Basis, Footprint, Machines, Mix, PredictedLatencies, Rebuild, Resource};
use crate::words::seconds;

/// How a cluster does under a load.
#[derive(Clone, Debug, Serialize)]
pub struct Forecast {
    /// The chains that take appends.
    pub chains: usize,
    /// The share of each resource that is used.
    pub resources: Vec<Utilisation>,
    /// The most calls of the same mix that it can serve.
    pub ceiling: Mix,
    /// The least and the most to expect of that, if the plan is from a sweep.
    pub ceiling_range: Option<[Mix; 2]>,
    /// What bounds it.
    pub ceiling_bound_by: Resource,
    /// What runs out first as the load grows, which may also be space, endurance or memory.
    pub bottleneck: Resource,
    /// The multiple of the load at which it does.
    pub headroom: f64,
    /// None if the load is above the ceiling, or the model has no basis for any.
    pub latency_us: Option<PredictedLatencies>,
    /// What the load leaves on the drives and in memory.
    #[serde(flatten)]
    pub footprint: Footprint,
    /// From the failure until every entry has all its copies. With none, the same for a node.
    pub rebuild_s: Option<f64>,
    /// What follows the failure, if there is one and the drives' contents are known.
    pub rebuild: Option<Rebuild>,
}

/// How much of a resource is used.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Utilisation {
    /// Which.
    pub resource: Resource,
    /// 1 is all of it.
    pub share: f64,
}

impl Forecast {
    /// None if no chain is left.
    pub(super) fn of(case: &LoadedCluster, basis: &Basis) -> Option<Self> {
        if case.chains() == 0 {
            return None;
        }
        let ((ceiling_bound_by, most), rates) = (case.limit(|_| true), case.mix.log);
        let (is_served, knows_hardware) = (most > 1.0, basis.knows_hardware());
        let profile = basis.fit().map_or(case.profile, |fit| &fit.unhindered);
        let simulated = &LoadedCluster { profile, ..*case };
        let appends = (is_served && rates.appends > 0.0)
            .then(|| latency::appends::simulate(simulated, basis.arrivals()));
        let reads = (is_served && rates.reads > 0.0)
            .then(|| latency::reads::simulate(simulated, appends.as_ref()));
        let predict = |kind, simulated: Option<Quantiles>| match basis.fit_of(kind) {
            Some(fit) => fit.latency(case, 1.0 / most, simulated),
            // Where the roles share cores, most of a call is its wait for one.
            None => simulated.filter(|_| !case.profile.one_machine).map(Quantiles::as_floor),
        };
        let latencies = PredictedLatencies {
            append: predict(CallKind::Append, appends.as_ref().map(|it| it.latency)),
            read: predict(CallKind::Read, reads),
            transaction: predict(CallKind::Transaction, None),
        };

        // What the drives hold was written by all the clients, in shorter runs than fewer make.
        let spares = case.machines.nodes - case.working_nodes();
        let machines = Machines { spares, ..case.machines };
        let earlier = (appends.is_some() && case.clients() < machines.clients).then(|| {
            let earlier = LoadedCluster { machines, ..simulated.after(None) };
            latency::appends::simulate(&earlier, basis.arrivals())
        });
        let mut footprint = Footprint::of(case, earlier.or(appends).as_ref());
        footprint.write_amplification.take_if(|_| !knows_hardware);
        let can_rebuild = knows_hardware && case.wanted.copies > 1;
        let rebuild = footprint.drive_bytes.filter(|_| can_rebuild).map(|it| Rebuild::of(case, it));
        // A load that the plan chose itself is not one to be kept up for years.
        let lasting = footprint.uses(case.profile);
        let growing = lasting.filter(|it| !case.wanted.is_open() && footprint.grows(it.0, case));
        let (bottleneck, fullest) = busiest(growing.chain([(ceiling_bound_by, 1.0 / most)]));
        let uses = case.uses().into_iter().chain(footprint.uses(case.profile));
        let known = uses.filter(|(resource, _)| knows_hardware || resource.is_cpu());
        Some(Self {
            chains: case.chains(),
            resources: known.map(|(resource, share)| Utilisation { resource, share }).collect(),
            ceiling: case.mix.times(most),
            ceiling_range: basis
                .fit()
                .map(|fit| fit.range(case, most).map(|it| case.mix.times(it))),
            ceiling_bound_by,
            bottleneck,
            headroom: 1.0 / fullest,
            latency_us: Some(latencies)
                .filter(|it| is_served && it.each().iter().any(|(_, it)| it.is_some())),
            footprint,
            rebuild_s: rebuild.and_then(|rebuild| rebuild.seconds),
            rebuild: rebuild.filter(|_| case.lost.is_some()),
        })
    }

    /// Each way in which it falls short, but for the room to rebuild.
    pub(super) fn problems(
        &self,
        case: &LoadedCluster,
        basis: &Basis,
        max_use: f64,
    ) -> Vec<String> {
        let overused = self.resources.iter().filter(|it| it.share > max_use);
        let mut problems = Vec::from_iter(overused.map(|Utilisation { resource, share }| {
            format!("{resource} is at {:.0}%, above {:.0}%", share * 100.0, max_use * 100.0)
        }));
        if case.mix.has_zookeeper() && case.gateways() == 0 && !case.profile.one_machine {
            problems.push("no gateway is left".into());
        }
        problems.extend(self.missed_latency(case, basis));
        problems
    }

    pub(super) fn lack_of_room(&self) -> Option<String> {
        let rebuild = self.rebuild.filter(|rebuild| !rebuild.fits)?;
        let [needed, room] = [rebuild.fullest_drive_bytes, rebuild.room_bytes]
            .map(|bytes| ByteSize(bytes as u64).display().si());
        Some(format!(
            "the rebuild would bring a drive to {needed}, and stops at {room}; add spares"
        ))
    }

    /// Why it cannot be counted on to meet the target for latency, if there is one.
    pub(super) fn missed_latency(&self, case: &LoadedCluster, basis: &Basis) -> Option<String> {
        let target = case.wanted.p99?.as_secs_f64();
        let each = self.latency_us.unwrap_or_default().each();
        let worst = each.iter().filter_map(|(_, it)| *it);
        let worst = worst.max_by(|one, other| one.worst_p99().total_cmp(&other.worst_p99()));
        if let Some(worst) = worst.filter(|it| it.worst_p99() / 1e6 > target) {
            let verb = if worst.p99_range.is_some() { "may be" } else { "is at least" };
            let [p99, target] = [worst.worst_p99() / 1e6, target].map(seconds);
            return Some(format!("p99 {verb} {p99}, above the target of {target}"));
        }
        let kind = basis.fit()?.kind();
        (kind.rate(&case.mix) > 0.0 && each[kind as usize].1.is_none())
            .then(|| "the sweep says nothing of the p99 at this load".into())
    }
}
