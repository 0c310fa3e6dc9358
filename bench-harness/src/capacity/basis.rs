//! What a plan is made from: a profile, a sweep, or both.

use std::path::Path;

use super::cluster::LoadedCluster;
use super::sweep::{CallKind, Fit, FitSummary, Sweep};
use super::{Machines, Mix, Requirements};
use crate::{Arrivals, Profile, Result};

/// What a plan is made from.
pub struct Basis {
    profile: Profile,
    sweep: Option<Sweep>,
    /// None if the sweep was of other hardware, and gave only the costs of calls.
    fit: Option<Fit>,
}

impl From<Profile> for Basis {
    fn from(profile: Profile) -> Self {
        Self { profile, sweep: None, fit: None }
    }
}

impl Basis {
    /// The sweep that `bench --sweep --out` saved at `path`, with the profile of its hardware if it
    /// does not have one.
    pub fn from_sweep(path: &Path, profile: Option<Profile>) -> Result<Self> {
        Ok(Self::fitted(Sweep::load(path, profile.as_ref())?, profile))
    }

    pub(super) fn fitted(sweep: Sweep, profile: Option<Profile>) -> Self {
        match profile.filter(|it| sweep.profile.one_machine && !it.one_machine) {
            Some(profile) => {
                let cpu = sweep.costs(&profile.cpu);
                Self { profile: Profile { cpu, ..profile }, sweep: Some(sweep), fit: None }
            }
            None => {
                let (profile, fit) = Fit::of(&sweep);
                Self { profile, sweep: Some(sweep), fit: Some(fit) }
            }
        }
    }

    /// The hardware, with any figures that the sweep has corrected.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// No rates, and otherwise the sweep's settings or the defaults.
    pub fn requirements(&self) -> Requirements {
        self.sweep.as_ref().map_or_else(Requirements::default, |sweep| sweep.settings)
    }

    pub(super) fn fit(&self) -> Option<&Fit> {
        self.fit.as_ref()
    }

    pub(super) fn fit_of(&self, kind: CallKind) -> Option<&Fit> {
        self.fit().filter(|fit| fit.kind() == kind)
    }

    /// The sweep, if it ran on this hardware.
    fn own_sweep(&self) -> Option<&Sweep> {
        self.sweep.as_ref().filter(|_| self.fit.is_some())
    }

    /// Whether anything describes the drives.
    pub(super) fn knows_hardware(&self) -> bool {
        self.own_sweep().is_none_or(|sweep| sweep.knows_hardware)
    }

    pub(super) fn arrivals(&self) -> Arrivals {
        self.own_sweep().map_or(Arrivals::Poisson, |sweep| sweep.arrivals)
    }

    /// One call a second, of the kind that was swept.
    pub(super) fn one_call(&self, wanted: &Requirements) -> Mix {
        self.sweep.as_ref().map_or(CallKind::Append, |sweep| sweep.kind).at(1.0, wanted)
    }

    /// Those that are asked for, and otherwise those of the sweep or the profile.
    pub(super) fn machines(&self, wanted: &Requirements, mix: &Mix) -> Machines {
        let (Profile { one_machine, storage, clients, .. }, sweep) =
            (&self.profile, self.own_sweep());
        let usual = sweep.map_or(storage.machines, |sweep| sweep.machines.nodes);
        // On one machine a node is only a process, so other copies keep the sweep's chains.
        let usual = match sweep.filter(|_| *one_machine) {
            Some(sweep) => usual / sweep.settings.copies * wanted.copies,
            None => usual.max(wanted.copies),
        };
        let nodes = wanted.nodes.unwrap_or(usual);
        let clients = match sweep.map(|sweep| sweep.machines) {
            Some(swept) if *one_machine => swept.clients,
            Some(swept) => (swept.clients * nodes).div_ceil(swept.nodes),
            None => clients.machines,
        };
        let count = |is_needed: bool, count: usize| if is_needed { count.max(1) } else { 0 };
        let has_clients = mix.log.appends + mix.log.reads > 0.0;
        Machines {
            nodes,
            spares: wanted.spares.unwrap_or(0),
            clients: count(has_clients, wanted.clients.unwrap_or(clients)),
            maps: count(mix.transactions > 0.0, sweep.map_or(1, |sweep| sweep.machines.maps)),
            gateways: count(mix.has_zookeeper(), wanted.gateways.unwrap_or(1)),
        }
    }

    pub(super) fn summary(&self, case: &LoadedCluster) -> Option<FitSummary> {
        Some(FitSummary::of(self.sweep.as_ref()?, self.fit(), case))
    }

    pub(super) fn notes(&self, case: &LoadedCluster) -> Vec<String> {
        let Some(sweep) = &self.sweep else { return Vec::new() };
        let Some(fit) = self.fit() else {
            return vec![
                "the sweep ran on other hardware, so it gave only the CPU time of a call".into(),
            ];
        };
        let notes = [
            (
                fit.is_of(case),
                "this is the cluster that was swept, so its figures are read off the sweep, and are no prediction",
            ),
            (
                !sweep.knows_hardware,
                "nothing describes this machine's drive; for that, add the --profile that `bench probe` prints",
            ),
            (
                sweep.arrivals == Arrivals::Fixed,
                "the sweep's calls were evenly spaced, and so are the plan's; for calls that come at random, sweep with --poisson",
            ),
        ];
        let notes = notes.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| note.to_owned());
        notes.chain(sweep.doubts.iter().cloned()).collect()
    }
}
