//! What a sweep measured, and the model fitted to it.

mod curve;
mod fit;
mod saved;
#[cfg(test)]
mod tests;

use serde::Serialize;

pub(super) use self::fit::Fit;
use super::cluster::LoadedCluster;
use super::demand::BusyCores;
use super::latency::Quantiles;
use super::{CallRates, Machines, Mix, Requirements};
use crate::profile::{Cpu, HostCosts};
use crate::{Arrivals, Profile};

/// What a sweep can be of, in the order of [`PredictedLatencies::each`](super::PredictedLatencies).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CallKind {
    Append,
    Read,
    Transaction,
}

impl CallKind {
    /// A load of this kind alone.
    pub(super) fn at(self, rate: f64, wanted: &Requirements) -> Mix {
        let of = |kind| if self == kind { rate } else { 0.0 };
        let log = CallRates { appends: of(Self::Append), reads: of(Self::Read), ..wanted.mix.log };
        Mix { log, transactions: of(Self::Transaction), ..Mix::default() }
    }

    pub(super) fn rate(self, mix: &Mix) -> f64 {
        mix.rates()[self as usize].0
    }
}

/// One cluster, measured at several rates.
#[derive(Clone)]
pub(super) struct Sweep {
    /// What the user called it.
    pub(super) origin: String,
    pub(super) testbed: String,
    pub(super) kind: CallKind,
    /// Its hardware. Unless that is known, only the cores are real.
    pub(super) profile: Profile,
    pub(super) knows_hardware: bool,
    /// With no rates.
    pub(super) settings: Requirements,
    pub(super) machines: Machines,
    pub(super) arrivals: Arrivals,
    pub(super) ceiling: f64,
    /// The rates that were kept up, rising, each with its latency.
    pub(super) runs: Vec<(f64, Quantiles)>,
    /// The CPU time of a call near the ceiling, in the clients and in all nodes, where it is known.
    pub(super) client_cpu: Option<f64>,
    pub(super) node_cpu: Option<f64>,
    /// Reasons to distrust it.
    pub(super) doubts: Vec<String>,
}

impl Sweep {
    /// Its cluster under its load, on some version of its hardware.
    fn case<'a>(&'a self, profile: &'a Profile, rate: f64) -> LoadedCluster<'a> {
        let (wanted, mix) = (&self.settings, self.kind.at(rate, &self.settings));
        LoadedCluster { profile, wanted, machines: self.machines, mix, lost: None }
    }

    /// These costs, scaled so that each role's come to what the sweep measured.
    pub(super) fn costs(&self, cpu: &Cpu) -> Cpu {
        let profile = Profile { cpu: *cpu, ..self.profile.clone() };
        let BusyCores { storing, serving, calling, hosting } =
            self.case(&profile, 1.0).busy_cores();
        let factor = |measured: Option<f64>, modelled: f64| {
            measured.filter(|_| modelled > 0.0).map_or(1.0, |measured| measured / modelled)
        };
        let of_nodes = storing * self.settings.copies as f64 + serving;
        let node_cpu = self.node_cpu.filter(|_| self.kind != CallKind::Transaction);
        let [client, host] = [calling, hosting].map(|modelled| factor(self.client_cpu, modelled));
        scaled(cpu, [client, factor(node_cpu, of_nodes), host])
    }
}

/// By a factor for each of clients, nodes and objects' hosts.
fn scaled(cpu: &Cpu, [client, node, host]: [f64; 3]) -> Cpu {
    let of_a_host = |HostCosts { write, playback, read }| HostCosts {
        write: write.times(host),
        playback: playback.times(host),
        read: read.times(host),
    };
    Cpu {
        sequencer_token: cpu.sequencer_token,
        client_token: cpu.client_token * client,
        client_checksum: cpu.client_checksum * client,
        client_write: cpu.client_write.times(client),
        client_read: cpu.client_read.times(client),
        node_write: cpu.node_write.times(node),
        node_read: cpu.node_read.times(node),
        transactions: cpu.transactions.map(of_a_host),
        gateway: cpu.gateway.map(of_a_host),
    }
}

/// The sweep that a plan was fitted to. The field names are the JSON's.
#[derive(Clone, Debug, Serialize)]
pub struct FitSummary {
    /// Its path.
    pub run: String,
    /// What it ran on, and at what scale.
    pub testbed: String,
    /// Its nodes.
    pub nodes: usize,
    /// The copies of each entry.
    pub copies: usize,
    /// The ceiling that it measured.
    pub ceiling: Mix,
    /// That, over the model's before it was fitted. None if it gave only the costs of calls.
    pub efficiency: Option<f64>,
    /// Whether the plan is of the very cluster and kind of load that it measured.
    pub same_cluster: bool,
}

impl FitSummary {
    pub(super) fn of(sweep: &Sweep, fit: Option<&Fit>, case: &LoadedCluster) -> Self {
        Self {
            run: sweep.origin.clone(),
            testbed: sweep.testbed.clone(),
            nodes: sweep.machines.nodes,
            copies: sweep.settings.copies,
            ceiling: sweep.kind.at(sweep.ceiling, &sweep.settings),
            efficiency: fit.map(|fit| fit.efficiency),
            same_cluster: fit.is_some_and(|fit| fit.is_of(case)),
        }
    }
}
