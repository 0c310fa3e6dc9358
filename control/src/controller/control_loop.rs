//! A controller that has a layout: from what it hears to the next one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use milonga_protocol::transport::{Dialer, Latest, Peers, Routes};
use milonga_protocol::wire::{
    Address, Doubt, Epoch, Layout, Member, MemberState, Offset, Report, Sequencer,
};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::ControllerSettings;
use super::absences::Absences;
use super::error_log::ErrorLog;
use super::monitor::Monitor;
use super::scheduler::RepairScheduler;
use super::store_check::{latest_since, save_tails};
use crate::locate::{Clones, follow_drives, follow_sequencers};
use crate::plan::{Facts, name, plan};
use crate::reconfigure::{is_serving, reconfigure};
use crate::survey::{awaits_a_seal, working_units};
use crate::{ClusterFile, ControlError, LayoutStore, Tails};

/// How often to ask the other controllers while a new suspicion waits for their word.
const HURRY: Duration = Duration::from_millis(5);
/// In suspicion timeouts: how long an extent whose merge has failed gives way to others.
const MERGE_REST: u32 = 300;

pub(super) struct ControlLoop {
    settings: ControllerSettings,
    latest_file: Arc<Latest<Arc<ClusterFile>>>,
    /// The cluster file whose servers are being watched.
    file: Arc<ClusterFile>,
    store: Arc<dyn LayoutStore>,
    /// For heartbeats and seals, which must never wait behind a copy.
    peers: Peers,
    bulk_peers: Peers,
    monitor: Monitor,
    layout: Arc<Layout>,
    /// The epoch's tasks, while this controller is on duty.
    repairs: Option<RepairScheduler>,
    /// The starts of the extents whose merges have failed, and when.
    failed_merges: BTreeMap<Offset, Instant>,
    absences: Absences,
    clones: Clones,
    errors: ErrorLog,
    /// The last epoch that this controller set out to end.
    attempted: Epoch,
    /// The last that it began, and logged as its own.
    began: Epoch,
    /// The report that the others were last hurried to read, and when.
    reported: Option<(Report, Instant)>,
    next_hurry: Instant,
    next_store_check: Instant,
    /// The highest tail of any unit, and when it last rose.
    tail: (Offset, Instant),
}

impl ControlLoop {
    pub(super) fn new(
        settings: ControllerSettings,
        latest_file: Arc<Latest<Arc<ClusterFile>>>,
        store: Arc<dyn LayoutStore>,
        dialer: Dialer,
        layout: Arc<Layout>,
        saved: &Tails,
    ) -> Self {
        let file = latest_file.get();
        let mut peers =
            Peers::new(Dialer { patience: settings.suspicion_timeout, ..dialer.clone() });
        let mut monitor =
            Monitor::new(settings.clone(), layout.clone(), store.clone(), dialer.clone());
        if saved.fits(&layout) {
            monitor.detector().tails.merge(saved);
        }
        monitor.watch(&layout, &file.servers(), &mut peers);
        let now = Instant::now();
        Self {
            failed_merges: BTreeMap::new(),
            bulk_peers: Peers::new(dialer),
            repairs: None,
            absences: Absences::default(),
            clones: Clones::default(),
            errors: ErrorLog::default(),
            attempted: Epoch(0),
            began: Epoch(0),
            reported: None,
            next_hurry: now,
            next_store_check: now,
            tail: (Offset(0), now),
            settings,
            latest_file,
            file,
            store,
            peers,
            monitor,
            layout,
        }
    }

    pub(super) async fn step(&mut self) {
        let latest = self.monitor.layout();
        if latest.epoch > self.layout.epoch {
            if latest.epoch != self.began {
                let (epoch, base) = (latest.epoch.0, latest.base.0);
                tracing::info!(epoch, base, "another began this epoch: {}", latest.why);
            }
            self.repairs = None;
            self.peers.advance(&latest);
            self.bulk_peers.advance(&latest);
            self.monitor.watch(&latest, &self.file.servers(), &mut self.peers);
            self.layout = latest;
        }
        let file = self.latest_file.get();
        if !Arc::ptr_eq(&file, &self.file) {
            self.monitor.watch(&self.layout, &file.servers(), &mut self.peers);
            self.file = file;
        }
        let wake_at = self.share_suspicions();
        let result = match self.decide() {
            Ok(Some((current, facts))) => self.change_epoch(current, &facts).await,
            Ok(None) => self.keep_up_with_store().await,
            Err(error) => self.keep_up_with_store().await.and(Err(error)),
        };
        if let Err(error) = result {
            let is_store = matches!(error, ControlError::Store(_) | ControlError::Undecided(_));
            let is_repeated = self.errors.log(error);
            sleep(if is_store && is_repeated { self.settings.heartbeat() / 4 } else { HURRY })
                .await;
        }
        let repairs = async {
            match &mut self.repairs {
                Some(repairs) => repairs.next().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = repairs => {}
            () = self.monitor.heard() => {}
            () = sleep_until(wake_at) => {}
        }
    }

    /// Tells the others of a new suspicion at once, and listens closely for theirs. Returns when
    /// to look again if nothing is heard.
    fn share_suspicions(&mut self) -> Instant {
        let (now, detector) = (Instant::now(), self.monitor.detector());
        let report = detector.report(&self.layout);
        let since = match &self.reported {
            Some((last, since)) if *last == report => *since,
            _ => self.reported.insert((report, now)).1,
        };
        let is_waiting =
            detector.is_disputed(&self.layout) && now - since < self.settings.suspicion_timeout;
        if since == now || (is_waiting && now >= self.next_hurry) {
            self.monitor.hurry();
            self.next_hurry = now + HURRY;
        }
        let routine = if is_waiting { self.next_hurry } else { now + self.settings.heartbeat() };
        detector.next_deadline().map_or(routine, |deadline| deadline.min(routine))
    }

    /// The layout with every server where it is now, and what is known, once every node in use has
    /// answered in this epoch or is suspected by all.
    fn facts(&mut self) -> Option<(Arc<Layout>, Facts)> {
        let (known, file, detector) = (&self.layout, &self.file, self.monitor.detector());
        let statuses = detector.statuses(known.epoch);
        let status = |address: &Address| statuses.get(address).copied();
        self.clones.update(known, &statuses, |at| detector.asked(at), Instant::now());
        let is_down = |node: &Address| detector.all_suspect(known, node);
        let mut in_use = known.members.iter().filter(|member| member.state == MemberState::Current);
        if !in_use.all(|member| status(&member.node).is_some() || is_down(&member.node)) {
            return None;
        }

        // A node, or another cluster's sequencer, may have been given a sequencer's address.
        let runs = |address: &Address| {
            let sequencer = status(address).and_then(|status| status.sequencer);
            sequencer.is_some_and(|it| it.origin.is_none_or(|origin| origin == known.origin))
        };
        let is_gone = |at: &Address| detector.suspects(at) || (status(at).is_some() && !runs(at));
        let mut layout = Layout::clone(known);
        // A node that is still listed is expected back with its drives, for as long as it would be
        // waited for anyway. What turns up elsewhere meanwhile may be an older clone.
        let overdue = self.absences.overdue(self.settings.rebuild_delay, Instant::now());
        let has_left = |it: &Member| {
            is_down(&it.node) && (file.node(&it.node).is_none() || overdue.contains(&it.id))
        };
        let mut causes = follow_drives(&mut layout, file, &statuses, has_left, &self.clones);
        causes.extend(follow_sequencers(&mut layout, file, runs, is_gone));

        // The active sequencer stays while it answers, even as a new process.
        let active = known.sequencer.as_ref().map(|it| &it.address).filter(|it| !is_gone(it));
        let address = active.unwrap_or(&self.settings.address);
        let sequencer = Sequencer { address: address.clone(), process: status(address)?.process };
        let listed =
            layout.members.iter().filter_map(|it| Some((it.id, file.node(&it.node)?.spare)));
        let facts = Facts {
            causes,
            sequencer: Some(sequencer),
            units: working_units(&layout, &detector.tails, self.settings.long_timeout(), status),
            outdated: detector.outdated(&layout).collect(),
            listed_as_spare: listed.collect(),
            space: status(address)?.sequencer.map(|it| it.space).unwrap_or_default(),
            ..Facts::default()
        };
        if let Some(mirror) = awaited_mirror(&layout, &facts, |node| detector.may_be_booting(node))
        {
            self.errors.log(ControlError::Timeout(format!(
                "waiting for {}, since only it can show that its mirrors are current",
                name(mirror)
            )));
            return None;
        }
        Some((Arc::new(layout), facts))
    }

    /// Keeps the tasks going. If a new epoch is needed, returns what it is to be planned from.
    fn decide(&mut self) -> Result<Option<(Arc<Layout>, Facts)>, ControlError> {
        let Some((current, mut facts)) = self.facts() else { return Ok(None) };
        let (now, layout, settings) = (Instant::now(), &self.layout, &self.settings);
        self.absences.update(settings, layout, &facts, now);
        if !self.monitor.detector().is_on_duty(layout) {
            return Ok(None);
        }
        let tail = facts.units.values().map(|unit| unit.tail).max().unwrap_or_default();
        if tail != self.tail.0 {
            self.tail = (tail, now);
        }

        let new_repairs = || {
            RepairScheduler::new(
                Routes::new(layout.clone(), &mut self.bulk_peers),
                settings.scrub_interval,
            )
        };
        let repairs = self.repairs.get_or_insert_with(new_repairs);
        repairs.throttle(&facts, now - self.tail.1 < settings.heartbeat() * 2);
        let run_of = |unit| {
            let node = &current.member(unit)?.node;
            Some(self.monitor.detector().status(node, layout.epoch)?.process)
        };
        repairs.start(&facts, &self.absences.returned(settings, layout, now), run_of);
        repairs.add_results(&mut facts);
        self.failed_merges.retain(|_, at| now - *at < settings.suspicion_timeout * MERGE_REST);
        self.failed_merges.extend(facts.unmergeable.iter().map(|start| (*start, now)));
        facts.unmergeable.extend(self.failed_merges.keys());
        let mut causes = repairs.evict_damaged(&mut facts);
        facts.are_returning =
            self.absences.are_returning(settings, now) || !facts.reconciled.is_empty();
        facts.overdue = self.absences.overdue(settings.rebuild_delay, now);

        causes.extend(self.causes(&current, &facts));
        facts.causes.extend(causes);
        let is_needed = !plan(&current, &facts, current.base)?.reasons.is_empty();
        Ok(is_needed.then_some((current, facts)))
    }

    /// Why the epoch must end even if the next layout is the same.
    fn causes(&self, layout: &Layout, facts: &Facts) -> Vec<String> {
        let mut causes = Vec::new();
        if facts.units.values().any(|unit| unit.sealed >= layout.epoch) {
            causes.push(match self.attempted == layout.epoch {
                true => "an earlier attempt to end the last epoch failed".into(),
                false => "the last epoch was sealed, and none had followed".into(),
            });
        }
        for member in &layout.members {
            if facts.units.get(&member.id).is_some_and(|unit| awaits_a_seal(layout, member, unit)) {
                causes.push(format!("{} has restarted", name(member)));
            }
        }
        let detector = self.monitor.detector();
        let active = layout
            .sequencer
            .as_ref()
            .and_then(|active| detector.status(&active.address, layout.epoch)?.sequencer);
        if active.is_some_and(|active| active.epoch == layout.epoch && active.exhausted) {
            causes.push("the sequencer's table of streams is full".into());
        }
        causes
    }

    /// Says whether the store's layout is this controller's, and takes it if it is later.
    async fn check_store(&mut self) -> Result<bool, ControlError> {
        let stored = latest_since(&*self.store, &self.layout).await;
        self.monitor.detector().store_answers = stored.is_ok();
        let timeouts = if stored.is_ok() { 5 } else { 1 };
        self.next_store_check = Instant::now() + self.settings.suspicion_timeout * timeouts / 2;
        let stored = stored?;
        let is_current = stored.epoch == self.layout.epoch;
        self.monitor.offer(stored);
        Ok(is_current)
    }

    /// Servers pass layouts on, so this is needed only for one whose proposer died with it, and to
    /// learn that the store is back. It must not hold up a failover, so it runs only when needed.
    async fn keep_up_with_store(&mut self) -> Result<(), ControlError> {
        let in_doubt = {
            let detector = self.monitor.detector();
            !detector.store_answers || !detector.report(&self.layout).suspects.is_empty()
        };
        if in_doubt && Instant::now() >= self.next_store_check {
            self.check_store().await?;
        }
        Ok(())
    }

    async fn change_epoch(
        &mut self,
        current: Arc<Layout>,
        facts: &Facts,
    ) -> Result<(), ControlError> {
        let began = Instant::now();
        if !self.check_store().await? {
            return Ok(());
        }
        if is_serving(&self.layout, facts) {
            self.store.probe().await?;
        }
        self.attempted = self.layout.epoch;
        let patience = self.settings.heartbeat();
        let outcome = reconfigure(&*self.store, &mut self.peers, current, facts, patience).await?;
        if outcome.is_ours {
            self.began = outcome.layout.epoch;
            let (epoch, base) = (outcome.layout.epoch.0, outcome.layout.base.0);
            let took_us = (outcome.started - began).as_micros() as u64;
            tracing::info!(epoch, base, took_us, "new epoch: {}", outcome.layout.why);
        }
        self.errors = ErrorLog::default();
        self.monitor.offer(outcome.layout);
        Ok(())
    }

    /// Hears the nodes once more, so that no copy of a drive from before now passes for current.
    pub(super) async fn save_tails(&mut self) {
        let layout = self.monitor.layout();
        let nodes = BTreeSet::from_iter(layout.members.iter().map(|member| &member.node));
        let peers = Vec::from_iter(nodes.into_iter().map(|node| self.peers.get(node)));
        let asks = peers.iter().map(|peer| timeout(self.settings.heartbeat(), peer.status()));
        let statuses = join_all(asks).await;
        let mut tails = self.monitor.detector().tails.clone();
        for (peer, status) in peers.iter().zip(statuses) {
            status.iter().flatten().for_each(|status| tails.note(&layout, peer.address(), status));
        }
        if let Err(error) = save_tails(&*self.store, &layout, &tails).await {
            tracing::warn!("cannot save how far the drives have come: {error}");
        }
    }
}

/// A unit that may be booting, of a chain whose other units have all restarted while no controller
/// watched. Any of those may be a snapshot that the saved tails are too old to expose.
fn awaited_mirror<'a>(
    layout: &'a Layout,
    facts: &Facts,
    may_be_booting: impl Fn(&Address) -> bool,
) -> Option<&'a Member> {
    let is_unproven = |unit| facts.units.get(unit).is_none_or(|it| it.doubt == Doubt::Everywhere);
    let unproven = layout.shares().filter(|share| share.chain.units.iter().all(is_unproven));
    let members = unproven.flat_map(|share| &share.chain.units).filter_map(|it| layout.member(*it));
    members.into_iter().find(|member| may_be_booting(&member.node))
}
