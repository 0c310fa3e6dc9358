//! The loop that keeps a cluster serving: watch, decide, reconfigure, mend.

mod absences;
mod chore;
mod chores;
mod detector;
mod monitor;
mod settings;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use milonga_transport::{Dialer, Peers, View};
use milonga_wire::{Doubt, Epoch, Layout, MemberState, Offset, Report, Sequencer};
use tokio::time::{Instant, sleep, sleep_until};

use self::absences::Absences;
use self::chore::Background;
use self::chores::Chores;
use self::monitor::Monitor;
pub use self::settings::Settings;
use crate::plan::{Facts, name, plan};
use crate::reconfigure::{is_serving, probe, reconfigure};
use crate::survey::working_units;
use crate::{ControlError, LayoutStore};

/// How often to ask the other controllers while a new suspicion waits for their word.
const HURRY: Duration = Duration::from_millis(5);
/// How soon to ask the store again for a first layout, at first and at most.
const FIRST_POLL: Duration = Duration::from_millis(5);
const LONGEST_POLL: Duration = Duration::from_millis(500);

/// Runs beside every sequencer. One at a time is on duty, but nothing depends on that: the store
/// gives each epoch to one proposal.
pub struct Controller {
    settings: Settings,
    store: Arc<dyn LayoutStore>,
    dialer: Dialer,
}

impl Controller {
    /// `dialer` must have the control role.
    pub fn new(settings: Settings, store: Arc<dyn LayoutStore>, dialer: Dialer) -> Self {
        Self { settings, store, dialer }
    }

    /// Runs until it is dropped.
    pub async fn run(self) -> Infallible {
        let (mut pause, mut complaints) = (FIRST_POLL, Complaints::default());
        let layout = loop {
            match self.store.latest().await {
                Ok(Some(layout)) => break layout,
                // `cluster init` often comes a moment later, and that is not worth a warning.
                Ok(None) if pause < LONGEST_POLL => {}
                Ok(None) => _ = complaints.make(ControlError::NoLayout),
                Err(error) => _ = complaints.make(error.into()),
            }
            sleep(pause).await;
            pause = LONGEST_POLL.min(pause + pause / 8);
        };
        let mut watch = Watch::new(self, layout);
        loop {
            watch.step().await;
        }
    }
}

/// Logs each trouble once, however often it is met in a row.
#[derive(Default)]
struct Complaints(String);

impl Complaints {
    /// Says whether it is the same as the last.
    fn make(&mut self, error: ControlError) -> bool {
        let text = error.to_string();
        let is_repeated = text == self.0;
        if !is_repeated {
            tracing::warn!("{text}");
            self.0 = text;
        }
        is_repeated
    }
}

/// A controller that has a layout.
struct Watch {
    settings: Settings,
    store: Arc<dyn LayoutStore>,
    /// For heartbeats and seals, which must never wait behind a copy.
    peers: Peers,
    bulk_peers: Peers,
    monitor: Monitor,
    layout: Arc<Layout>,
    /// The epoch's chores, while this controller is on duty.
    chores: Option<Chores>,
    background: Arc<Background>,
    absences: Absences,
    complaints: Complaints,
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

impl Watch {
    fn new(Controller { settings, store, dialer }: Controller, layout: Arc<Layout>) -> Self {
        let mut peers =
            Peers::new(Dialer { patience: settings.suspicion_timeout, ..dialer.clone() });
        let mut monitor = Monitor::new(settings.clone(), layout.clone());
        monitor.watch(&layout, &mut peers);
        let now = Instant::now();
        Self {
            background: Arc::new(Background {
                scrub_interval: settings.scrub_interval,
                ..Background::default()
            }),
            bulk_peers: Peers::new(dialer),
            chores: None,
            absences: Absences::default(),
            complaints: Complaints::default(),
            attempted: Epoch(0),
            began: Epoch(0),
            reported: None,
            next_hurry: now,
            next_store_check: now,
            tail: (Offset(0), now),
            settings,
            store,
            peers,
            monitor,
            layout,
        }
    }

    async fn step(&mut self) {
        let latest = self.monitor.layout();
        if latest.epoch > self.layout.epoch {
            if latest.epoch != self.began {
                let (epoch, base) = (latest.epoch.0, latest.base.0);
                tracing::info!(epoch, base, "another began this epoch: {}", latest.why);
            }
            self.chores = None;
            self.peers.advance(&latest);
            self.bulk_peers.advance(&latest);
            self.monitor.watch(&latest, &mut self.peers);
            self.layout = latest;
        }
        let wake_at = self.share_suspicions();
        let result = match self.decide() {
            Ok(Some(facts)) => self.change_epoch(&facts).await,
            Ok(None) => self.keep_up_with_store().await,
            Err(error) => self.keep_up_with_store().await.and(Err(error)),
        };
        if let Err(error) = result {
            let is_store = matches!(error, ControlError::Store(_) | ControlError::Undecided(_));
            let is_repeated = self.complaints.make(error);
            sleep(if is_store && is_repeated { self.settings.heartbeat() / 4 } else { HURRY })
                .await;
        }
        let chores = async {
            match &mut self.chores {
                Some(chores) => chores.next().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = chores => {}
            () = self.monitor.news() => {}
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

    /// What is known, once every node in use has answered in this epoch or has been convicted.
    fn facts(&self) -> Option<Facts> {
        let (layout, detector) = (&self.layout, self.monitor.detector());
        let status = |address: &_| detector.status(address, layout.epoch);
        let mut in_use =
            layout.members.iter().filter(|member| member.state == MemberState::Current);
        if !in_use
            .all(|member| status(&member.node).is_some() || detector.convicts(layout, &member.node))
        {
            return None;
        }
        // The active sequencer stays while it answers, even as a new process.
        let active = layout
            .sequencer
            .as_ref()
            .map(|active| &active.address)
            .filter(|active| !detector.suspects(active));
        let address = active.unwrap_or(&self.settings.address);
        Some(Facts {
            sequencer: Some(Sequencer {
                address: address.clone(),
                process: status(address)?.process,
            }),
            units: working_units(layout, self.settings.long_timeout(), status),
            ..Facts::default()
        })
    }

    /// Keeps the chores going, and returns the facts for a new epoch if one is needed.
    fn decide(&mut self) -> Result<Option<Facts>, ControlError> {
        let Some(mut facts) = self.facts() else { return Ok(None) };
        let (now, layout, settings) = (Instant::now(), &self.layout, &self.settings);
        self.absences.update(settings, layout, &facts, now);
        if !self.monitor.detector().is_on_duty(layout) {
            return Ok(None);
        }
        let tail = facts.units.values().map(|unit| unit.tail).max().unwrap_or_default();
        if tail != self.tail.0 {
            self.tail = (tail, now);
        }
        self.background.busy.store(now - self.tail.1 < settings.heartbeat() * 2, Relaxed);

        let new_chores = || {
            Chores::new(View::new(layout.clone(), &mut self.bulk_peers), self.background.clone())
        };
        let chores = self.chores.get_or_insert_with(new_chores);
        chores.start(&facts, &self.absences.returned(settings, layout, now));
        chores.achievements(&mut facts);
        let mut causes = chores.condemn(&mut facts);
        facts.overdue = self.absences.overdue(settings.rebuild_delay, now);

        causes.extend(self.causes(&facts));
        facts.causes = causes;
        let is_needed = !plan(layout, &facts, layout.base)?.reasons.is_empty();
        Ok(is_needed.then_some(facts))
    }

    /// Why the epoch must end even if the next layout is the same.
    fn causes(&self, facts: &Facts) -> Vec<String> {
        let layout = &self.layout;
        let mut causes = Vec::new();
        if facts.units.values().any(|unit| unit.sealed >= layout.epoch) {
            causes.push(match self.attempted == layout.epoch {
                true => "this controller's last try failed".into(),
                false => "the epoch was sealed and left unfinished".into(),
            });
        }
        for member in layout.members.iter().filter(|member| member.state == MemberState::Current) {
            let unit = facts.units.get(&member.id);
            if unit
                .is_some_and(|unit| unit.doubt == Doubt::Everywhere && unit.epoch == layout.epoch)
            {
                causes.push(format!("{} restarted after a crash", name(member)));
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
        let stored = self.store.latest().await.map_err(ControlError::from).and_then(|stored| {
            stored.filter(|stored| stored.epoch >= self.layout.epoch).ok_or(ControlError::NoLayout)
        });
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

    async fn change_epoch(&mut self, facts: &Facts) -> Result<(), ControlError> {
        let began = Instant::now();
        if !self.check_store().await? {
            return Ok(());
        }
        if is_serving(&self.layout, facts) {
            probe(&*self.store, &self.layout).await?;
        }
        self.attempted = self.layout.epoch;
        let patience = self.settings.heartbeat();
        let outcome =
            reconfigure(&*self.store, &mut self.peers, self.layout.clone(), facts, patience)
                .await?;
        if outcome.is_ours {
            self.began = outcome.layout.epoch;
            let (epoch, base) = (outcome.layout.epoch.0, outcome.layout.base.0);
            let took_us = (outcome.started - began).as_micros() as u64;
            tracing::info!(epoch, base, took_us, "new epoch: {}", outcome.layout.why);
        }
        self.complaints = Complaints::default();
        self.monitor.offer(outcome.layout);
        Ok(())
    }
}
