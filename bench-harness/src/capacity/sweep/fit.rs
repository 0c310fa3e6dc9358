//! The model, corrected so that it gives the ceiling and the latencies of the swept cluster.
//!
//! Another cluster then differs from that one only as the model says.

use super::curve::{Curve, Point};
use super::{CallKind, Sweep, scaled};
use crate::Profile;
use crate::capacity::cluster::LoadedCluster;
use crate::capacity::demand::busiest;
use crate::capacity::latency::{self, LatencyBasis, PredictedPercentiles, Quantiles};
use crate::capacity::{Requirements, Resource};

/// A ceiling down to this share of the model's is put down to its bottleneck alone. Below it
/// something is at work that the model lacks. On one machine that is processes waiting for each
/// other. Elsewhere it is unknown, and every resource is taken to suffer.
const EXPLAINED: f64 = 0.8;
/// How far off a ceiling, and a latency, is taken to be, as a factor: for machines of their own,
/// for roles that share one, and for calls that are unlike the sweep's.
const MARGINS: Margins = Margins { ceiling: 1.1, latency: 1.5 };
const SHARED_MARGINS: Margins = Margins { ceiling: 1.25, latency: 2.0 };
const UNLIKE_MARGINS: Margins = Margins { ceiling: 1.4, latency: 2.0 };

struct Margins {
    ceiling: f64,
    latency: f64,
}

pub(in crate::capacity) struct Fit {
    sweep: Sweep,
    /// The measured ceiling over the model's.
    pub(super) efficiency: f64,
    /// The hardware, if nothing but the sweep's bottleneck is slower than the profile says.
    at_best: Profile,
    /// The same if nothing is. Simulations run on this, since they have small batches, which are
    /// the usual cause of a shortfall, and would otherwise pay for those twice.
    pub(in crate::capacity) unhindered: Profile,
    /// Of the median, and of the 99th percentile.
    curves: [Curve; 2],
}

impl Fit {
    /// Also gives the hardware as the sweep shows it.
    pub(in crate::capacity) fn of(sweep: &Sweep) -> (Profile, Self) {
        let stated = Profile { cpu: sweep.costs(&sweep.profile.cpu), ..sweep.profile.clone() };
        let uses = sweep.case(&stated, sweep.ceiling).uses();
        let (bottleneck, efficiency) = busiest(uses.iter().copied());
        // How fast each part had to be, against the profile.
        let needed = |part| busiest(uses.iter().copied().filter(|it| Part::of(it.0) == part)).1;
        let (slow, others) = match stated.one_machine && efficiency < EXPLAINED {
            true => (Part::SharedCores, 1.0),
            false => (Part::of(bottleneck), (efficiency / EXPLAINED).min(1.0)),
        };
        let corrected = |of_slow: f64, others: f64| {
            at_speeds(&stated, |part| needed(part).max(if part == slow { of_slow } else { others }))
        };
        let (profile, at_best) = (corrected(0.0, others), corrected(0.0, 1.0));
        let unhindered = corrected(1.0, 1.0);

        let runs = Vec::from_iter(sweep.runs.iter().map(|(rate, measured)| {
            let case = sweep.case(&unhindered, *rate);
            let simulated = || match sweep.kind {
                CallKind::Read => latency::reads::simulate(&case, None),
                _ => latency::appends::simulate(&case, sweep.arrivals).latency,
            };
            (rate / sweep.ceiling, *measured, unsimulated(sweep, &case).unwrap_or_else(simulated))
        }));
        let curves = [0, 1].map(|nth| {
            let points = runs.iter().map(|(load, measured, modelled)| Point {
                load: *load,
                measured: measured.0[nth],
                modelled: modelled.0[nth],
            });
            Curve { points: points.collect(), is_additive: is_simulated(sweep) }
        });
        (profile, Self { sweep: sweep.clone(), efficiency, at_best, unhindered, curves })
    }

    pub(in crate::capacity) fn kind(&self) -> CallKind {
        self.sweep.kind
    }

    /// Whether a load is of the sweep's calls, and no others.
    fn has_its_calls(&self, case: &LoadedCluster) -> bool {
        let (swept, wanted, kind) = (&self.sweep.settings, case.wanted, self.sweep.kind);
        let shape = |it: &Requirements| match kind {
            CallKind::Transaction => (it.value_size, it.views, it.keys),
            _ => (it.mix.log.size, it.batch, 0.0),
        };
        kind.rate(&case.mix) == case.mix.total() && shape(swept) == shape(wanted)
    }

    /// Whether it is the very cluster that was swept, too.
    pub(in crate::capacity) fn is_of(&self, case: &LoadedCluster) -> bool {
        self.has_its_calls(case)
            && (case.machines, case.wanted.copies, case.lost)
                == (self.sweep.machines, self.sweep.settings.copies, None)
    }

    fn margins(&self, case: &LoadedCluster) -> Margins {
        match (self.has_its_calls(case), case.profile.one_machine) {
            (false, _) => UNLIKE_MARGINS,
            (true, true) => SHARED_MARGINS,
            (true, false) => MARGINS,
        }
    }

    /// The least and the most to expect of a ceiling that is `most` times the load.
    pub(in crate::capacity) fn range(&self, case: &LoadedCluster, most: f64) -> [f64; 2] {
        let at_best = LoadedCluster { profile: &self.at_best, ..*case }.limit(|_| true).1;
        let margin = self.margins(case).ceiling;
        [most / margin, at_best * margin]
    }

    /// Of the swept kind of call, at a `load` that is a share of the ceiling.
    pub(in crate::capacity) fn latency(
        &self,
        case: &LoadedCluster,
        load: f64,
        simulated: Option<Quantiles>,
    ) -> Option<PredictedPercentiles> {
        let has_basis = match self.sweep.kind {
            CallKind::Transaction => self.is_of(case),
            _ if case.profile.one_machine => {
                self.has_its_calls(case) && case.machines.clients == self.sweep.machines.clients
            }
            _ => true,
        };
        let modelled = unsimulated(&self.sweep, case).or(simulated).filter(|_| has_basis)?;
        let margin = self.margins(case).latency;
        let [p50, p99] = [0, 1].map(|nth| self.curves[nth].predict(load, modelled.0[nth], margin));
        let ((p50, p50_range), (p99, p99_range)) = (p50?, p99?);
        let (p50_range, p99_range) = (Some(p50_range), Some(p99_range));
        Some(PredictedPercentiles { p50, p99, basis: LatencyBasis::Sweep, p50_range, p99_range })
    }
}

fn is_simulated(sweep: &Sweep) -> bool {
    !sweep.profile.one_machine && sweep.kind != CallKind::Transaction
}

/// What a latency is in proportion to, where no simulation covers it. On one machine a call mostly
/// waits for a core, so that is the processes which take turns at them.
fn unsimulated(sweep: &Sweep, case: &LoadedCluster) -> Option<Quantiles> {
    let nodes = if sweep.kind == CallKind::Read { case.chains() } else { case.working_nodes() };
    (!is_simulated(sweep)).then_some(Quantiles([(1 + nodes) as f64; 2]))
}

/// The parts of a profile that a sweep corrects, each as a whole.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Drive,
    Network,
    Cpu,
    SharedCores,
}

impl Part {
    fn of(resource: Resource) -> Self {
        match resource {
            Resource::Drive => Self::Drive,
            Resource::SharedCpu => Self::SharedCores,
            _ if resource.is_cpu() => Self::Cpu,
            _ => Self::Network,
        }
    }
}

/// The profile, with each of its [`Part`]s so many times as fast.
fn at_speeds(profile: &Profile, speed: impl Fn(Part) -> f64) -> Profile {
    let [of_drive, of_network, of_cpu] = [Part::Drive, Part::Network, Part::Cpu].map(&speed);
    let Profile { mut drive, mut network, .. } = *profile;
    drive.write_bandwidth *= of_drive;
    drive.read_bandwidth *= of_drive;
    drive.read_iops *= of_drive;
    network.link *= of_network;
    network.between_racks *= of_network;
    let mut cpu = scaled(&profile.cpu, [1.0 / of_cpu; 3]);
    cpu.sequencer_token /= of_cpu;
    let lost_to_sharing = 1.0 - speed(Part::SharedCores) / of_cpu;
    Profile { drive, network, cpu, lost_to_sharing, ..profile.clone() }
}
