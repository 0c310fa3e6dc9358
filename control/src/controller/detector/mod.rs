//! Failure detection: from what was heard to who is down. It has no I/O and no clock.
//!
//! A controller *suspects* a server that is silent or refuses connections. A node is *convicted*
//! only when every living controller suspects it, so one controller's partition evicts nobody.
//! Controllers hear each other through the servers that both reach.

use std::collections::BTreeMap;
use std::time::Duration;

use milonga_protocol::wire::{
    Address, Epoch, Layout, MemberState, Report, Status, StoreHealth, UnitId,
};
use tokio::time::Instant;

use super::ControllerSettings;
use crate::Tails;
use crate::locate::Statuses;
use crate::survey::{is_outdated, present_units};

/// In suspicion timeouts: how long a machine has to boot after a power cut, and then its server.
const MACHINE_BOOT: u32 = 120;
const SERVER_BOOT: u32 = 6;

struct Monitored {
    watched_since: Instant,
    heard: Option<Instant>,
    /// Since when its host has said that nothing listens.
    refused_since: Option<Instant>,
    /// With the epoch that the controller knew when it asked, and the time.
    status: Option<(Epoch, Instant, Status)>,
}

pub(super) struct Detector {
    settings: ControllerSettings,
    servers: BTreeMap<Address, Monitored>,
    /// Each other controller's latest report, with the earliest that it can have been made.
    reports: BTreeMap<Address, (Report, Instant)>,
    now: Instant,
    /// Silence counts only since this process last ran steadily: else it was the silent one.
    awake_since: Instant,
    pub(super) store_answers: bool,
    pub(super) store_health: StoreHealth,
    pub(super) tails: Tails,
}

impl Detector {
    pub(super) fn new(settings: ControllerSettings, now: Instant) -> Self {
        Self {
            settings,
            servers: BTreeMap::new(),
            reports: BTreeMap::new(),
            now,
            awake_since: now,
            store_answers: true,
            store_health: StoreHealth::default(),
            tails: Tails::default(),
        }
    }

    /// Moves the time on. It must be called at least once a heartbeat.
    pub(super) fn tick(&mut self, now: Instant) {
        if now - self.now > self.settings.suspicion_timeout / 2 {
            self.awake_since = now;
        }
        self.now = now;
    }

    /// Watches these servers, and no others.
    pub(super) fn watch(&mut self, addresses: &[Address]) {
        self.servers.retain(|address, _| addresses.contains(address));
        for address in addresses {
            let new = Monitored {
                watched_since: self.now,
                heard: None,
                refused_since: None,
                status: None,
            };
            self.servers.entry(address.clone()).or_insert(new);
        }
    }

    pub(super) fn answered(
        &mut self,
        address: &Address,
        epoch: Epoch,
        asked: Instant,
        status: Status,
    ) {
        if let Some(server) = self.servers.get_mut(address) {
            (server.heard, server.refused_since, server.status) =
                (Some(self.now), None, Some((epoch, asked, status)));
        }
    }

    pub(super) fn failed(&mut self, address: &Address, refused: bool) {
        if let Some(server) = self.servers.get_mut(address) {
            server.status = None;
            server.refused_since = server.refused_since.or(refused.then_some(self.now));
        }
    }

    /// Takes the reports that a server gave when it was asked at `asked`.
    pub(super) fn read(&mut self, asked: Instant, reports: Vec<(Report, Duration)>) {
        for (report, age) in reports {
            let Some(made) = asked.checked_sub(age) else { continue };
            if self.reports.get(&report.controller).is_none_or(|(_, known)| *known <= made) {
                self.reports.insert(report.controller.clone(), (report, made));
            }
        }
    }

    /// When a server's silence becomes suspect.
    fn deadline(&self, server: &Monitored) -> Instant {
        let timeout = self.settings.suspicion_timeout;
        // A server that is starting listens at once, but answers only when it has recovered.
        let own = match (server.heard, server.refused_since) {
            (Some(heard), _) => heard + timeout,
            (None, Some(_)) => server.watched_since + timeout,
            (None, None) => server.watched_since + self.settings.long_timeout(),
        };
        own.max(self.awake_since + timeout)
    }

    /// The next time at which silence alone can change a verdict.
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let reports =
            self.reports.values().map(|(_, made)| *made + self.settings.suspicion_timeout);
        self.servers
            .values()
            .map(|server| self.deadline(server))
            .chain(reports)
            .filter(|at| *at > self.now)
            .min()
    }

    pub(super) fn suspects(&self, address: &Address) -> bool {
        self.servers.get(address).is_some_and(|server| {
            (server.heard.is_some() && server.refused_since.is_some())
                || self.now >= self.deadline(server)
        })
    }

    /// Whether a server has not answered since this controller started, and may yet be booting: its
    /// machine is silent, or has only just come up.
    pub(super) fn may_be_booting(&self, address: &Address) -> bool {
        let timeout = self.settings.suspicion_timeout;
        self.servers.get(address).filter(|server| server.heard.is_none()).is_some_and(|server| {
            self.now < server.watched_since + timeout * MACHINE_BOOT
                && server.refused_since.is_none_or(|since| self.now < since + timeout * SERVER_BOOT)
        })
    }

    /// What a server that is not suspected said in this epoch.
    pub(super) fn status(&self, address: &Address, epoch: Epoch) -> Option<&Status> {
        let (asked_in, _, status) = self.servers.get(address)?.status.as_ref()?;
        (*asked_in == epoch && !self.suspects(address)).then_some(status)
    }

    /// The same for every server.
    pub(super) fn statuses(&self, epoch: Epoch) -> Statuses<'_> {
        self.servers.keys().filter_map(|at| Some((at, self.status(at, epoch)?))).collect()
    }

    /// When a server was asked for its latest status.
    pub(super) fn asked(&self, address: &Address) -> Option<Instant> {
        self.servers.get(address)?.status.as_ref().map(|(_, asked, _)| *asked)
    }

    /// The members that answer, and are older copies of their drives.
    pub(super) fn outdated(&self, layout: &Layout) -> impl Iterator<Item = UnitId> {
        present_units(layout, |node| self.status(node, layout.epoch))
            .filter(|(member, unit)| is_outdated(layout, &self.tails, member, unit))
            .map(|(member, _)| member.id)
    }

    /// Whether another controller may be alive. A closed port says no at once, unless a report
    /// has come since, or `grace` leaves time for one to come.
    fn may_live(&self, controller: &Address, grace: Duration) -> bool {
        let reported = self.reports.get(controller).map(|(_, made)| *made);
        let refused = self.servers.get(controller).and_then(|server| server.refused_since);
        let is_gone = self.suspects(controller)
            && refused.is_some_and(|since| {
                reported.is_none_or(|made| made < since) && self.now >= since + grace
            });
        let last_sign = reported.map_or(self.awake_since, |made| made.max(self.awake_since));
        !is_gone && self.now < last_sign + self.settings.suspicion_timeout
    }

    pub(super) fn all_suspect(&self, layout: &Layout, node: &Address) -> bool {
        let others = layout.sequencers.iter().filter(|other| **other != self.settings.address);
        let mut voters = others.filter(|other| self.may_live(other, self.settings.heartbeat() * 2));
        self.suspects(node)
            && voters.all(|voter| {
                self.reports.get(voter).is_some_and(|(report, _)| report.suspects.contains(node))
            })
    }

    /// Whether it suspects a node in use that another controller still hears.
    pub(super) fn is_disputed(&self, layout: &Layout) -> bool {
        let in_use = layout.members.iter().filter(|member| member.state == MemberState::Current);
        in_use
            .into_iter()
            .any(|member| self.suspects(&member.node) && !self.all_suspect(layout, &member.node))
    }

    pub(super) fn report(&self, layout: &Layout) -> Report {
        let address = &self.settings.address;
        Report {
            controller: address.clone(),
            origin: Some(layout.origin),
            suspects: layout
                .servers()
                .into_iter()
                .filter(|it| self.suspects(it))
                .cloned()
                .collect(),
            outdated: self.outdated(layout).collect(),
            store: self.store_health.clone(),
            able: self.store_answers && !self.suspects(address) && !self.is_disputed(layout),
        }
    }

    /// Whether no able controller comes before this one. The active sequencer's comes first.
    /// Two that both think so only race, and the store picks the winner.
    pub(super) fn is_on_duty(&self, layout: &Layout) -> bool {
        let order = layout.sequencer.iter().map(|active| &active.address).chain(&layout.sequencers);
        let mut before = order.take_while(|other| **other != self.settings.address);
        let is_able = |other| self.reports.get(other).is_none_or(|(report, _)| report.able);
        self.report(layout).able
            && !before.any(|other| self.may_live(other, Duration::ZERO) && is_able(other))
    }
}

#[cfg(test)]
mod tests;
