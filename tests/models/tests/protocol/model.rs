//! Every way in which the parties can interleave.

use std::array;

use stateright::{Model, Property};

use crate::cluster::{Cluster, Offset, UNITS, Unit};
use crate::controller::{self, Change};
use crate::doubt::Resolver;
use crate::fill::{Fill, Progress};
use crate::properties;
use crate::reads::Reads;
use crate::scope::{Append, Bug, Feature, Scope};
use crate::stream::StreamReader;
use crate::unit::{Doubt, Mode, Slot};
use crate::writer::Writer;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct State {
    pub(crate) cluster: Cluster,
    pub(crate) writers: Vec<Writer>,
    pub(crate) reads: Reads,
    pub(crate) stream_reader: StreamReader,
    filler: Option<Fill>,
    /// A writer as it was when it gave up, with one request still to arrive.
    stray: Option<Writer>,
    resolvers: [Resolver; UNITS],
    pub(crate) crashes: u8,
    pub(crate) has_damage: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Action {
    Write(usize),
    Retry { writer: usize, leaves_stray: bool },
    Resend(usize),
    StrayArrives,
    BeginFill(Offset, Mode),
    Fill,
    ReadStream,
    RetryStream,
    Hold(Unit, Offset),
    Crash(Unit),
    Damage(Unit, Offset),
    Trim { unit: Unit, below: Offset },
    Seal(Unit),
    Reconfigure { counted: [bool; UNITS], change: Change },
    Resolve(Unit),
    Reconcile(Unit),
    Copy(Offset, Unit),
}

impl Scope {
    fn client_actions(&self, state: &State, actions: &mut Vec<Action>) {
        let cluster = &state.cluster;
        for (writer, (append, progress)) in self.appends.iter().zip(&state.writers).enumerate() {
            let is_queued = *append == Append::Ordered
                && !matches!(state.writers[writer - 1], Writer::Acknowledged(_));
            if is_queued && !self.has_bug(Bug::Pipelined) {
                continue;
            }
            actions.push(Action::Write(writer));
            if progress.retry(cluster).is_some() {
                actions.push(Action::Retry { writer, leaves_stray: false });
                let is_busy = matches!(progress, Writer::Writing { .. } | Writer::Settling { .. });
                if self.has(Feature::Strays) && is_busy {
                    actions.push(Action::Retry { writer, leaves_stray: true });
                }
            }
            if self.has(Feature::Resends) {
                actions.push(Action::Resend(writer));
            }
        }
        actions.extend(state.stray.map(|_| Action::StrayArrives));
        actions.extend(state.filler.map(|_| Action::Fill));
        if self.has(Feature::StreamReader) {
            actions.extend([Action::ReadStream, Action::RetryStream]);
        }
        // A filler may give up at any point, and fills only what it knows to be granted.
        let is_free = state.filler.is_none_or(|filler| filler.epoch < cluster.epoch);
        for offset in (0..cluster.sequencers[cluster.epoch].tail).filter(|_| is_free) {
            if cluster.serving(offset).any(|it| it.slots[offset].is_gap()) {
                actions.push(Action::BeginFill(offset, Mode::Relay));
            }
            if cluster.serving(offset).any(|it| matches!(it.slots[offset], Slot::Damaged(_))) {
                actions.push(Action::BeginFill(offset, Mode::Repair));
            }
        }
    }

    fn unit_actions(&self, state: &State, unit: Unit, actions: &mut Vec<Action>) {
        let (cluster, store) = (&state.cluster, &state.cluster.stores[unit]);
        // With no layout to follow, a crash is only a write that is never held, and refusals.
        if state.crashes < self.crashes && cluster.epoch < self.reconfigurations {
            actions.push(Action::Crash(unit));
        }
        for offset in 0..self.offsets {
            match store.slots[offset] {
                Slot::Taken(_) => actions.push(Action::Hold(unit, offset)),
                Slot::Held(_) if self.has(Feature::Damage) && !state.has_damage => {
                    actions.push(Action::Damage(unit, offset));
                }
                _ => {}
            }
            // A trim first settles the offset below its mark, unless the base has passed that.
            if self.has(Feature::Trims)
                && (offset < cluster.layout().base || state.reads.first[offset].is_some())
                && store.slots[offset] != Slot::Trimmed
                && store.is_open(cluster.epoch)
                && cluster.layout().chains[offset].contains(&unit)
            {
                actions.push(Action::Trim { unit, below: offset + 1 });
            }
        }
    }

    fn controller_actions(&self, state: &State, actions: &mut Vec<Action>) {
        let (cluster, layout) = (&state.cluster, state.cluster.layout());
        let is_last_epoch = cluster.epoch == self.reconfigurations;
        let is_member = |unit: &Unit| cluster.evicted[*unit].is_none();
        let mut changes = vec![Change::None];
        for unit in (0..UNITS).filter(is_member) {
            if matches!(cluster.stores[unit].doubt, Doubt::Below(_)) {
                actions.push(Action::Resolve(unit));
            }
            if is_last_epoch {
                continue;
            }
            if self.has(Feature::RivalSeals) && cluster.stores[unit].serves(cluster.epoch) {
                actions.push(Action::Seal(unit));
            }
            if self.has(Feature::FullDrives) && layout.base > 0 {
                changes.push(Change::Shed(unit));
            }
            let lacks = |offset: &Offset| !layout.chains[*offset].contains(&unit);
            if self.has(Feature::Rebuilds) && (0..self.offsets).any(|it| lacks(&it)) {
                changes.push(Change::Recruit(unit));
                let short = (0..layout.base).filter(|it| layout.chains[*it].len() < self.copies);
                actions.extend(short.filter(lacks).map(|offset| Action::Copy(offset, unit)));
            }
        }
        if is_last_epoch {
            return;
        }
        if self.has(Feature::Rebuilds) {
            actions.extend((0..UNITS).filter(|unit| !is_member(unit)).map(Action::Reconcile));
        }
        // A unit that serves nothing is always counted, since its eviction would change nothing.
        let is_idle = |unit| !layout.chains.iter().any(|chain| chain.contains(&unit));
        for set in 0..1 << UNITS {
            let counted: [bool; UNITS] = array::from_fn(|unit| set >> unit & 1 == 1);
            let is_possible = |unit| match is_member(&unit) {
                true => counted[unit] || !is_idle(unit),
                false => !counted[unit],
            };
            if (0..UNITS).all(is_possible) {
                let can_do = |it: &&Change| !matches!(it, Change::Recruit(unit) if !counted[*unit]);
                let changes = changes.iter().filter(can_do);
                actions.extend(changes.map(|&change| Action::Reconfigure { counted, change }));
            }
        }
    }
}

impl Model for Scope {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        vec![State {
            cluster: Cluster::new(self),
            writers: vec![Writer::Idle(0); self.appends.len()],
            reads: Reads::default(),
            stream_reader: StreamReader::default(),
            filler: None,
            stray: None,
            resolvers: Default::default(),
            crashes: 0,
            has_damage: false,
        }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        self.client_actions(state, actions);
        (0..UNITS).for_each(|unit| self.unit_actions(state, unit, actions));
        self.controller_actions(state, actions);
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut next = state.clone();
        let (cluster, writers, reads) = (&mut next.cluster, &mut next.writers, &mut next.reads);
        match action {
            Action::Write(name) => {
                writers[name] = writers[name].step(name, self, cluster, reads)?
            }
            Action::Retry { writer, leaves_stray } => {
                if leaves_stray {
                    next.stray = Some(writers[writer]);
                }
                writers[writer] = writers[writer].retry(cluster)?;
            }
            Action::Resend(writer) => writers[writer] = writers[writer].resend()?,
            Action::StrayArrives => _ = next.stray.take()?.step(0, self, cluster, reads),
            Action::BeginFill(offset, mode) => {
                next.filler = Some(Fill::new(cluster.epoch, offset, mode));
            }
            Action::Fill => {
                let fill = next.filler.take()?;
                match fill.step(self, cluster) {
                    Some(Progress::Going(fill)) => next.filler = Some(fill),
                    Some(Progress::Settled(batch)) => reads.report(fill.offset, batch.value),
                    Some(Progress::Trimmed | Progress::Failed) | None => {}
                }
            }
            Action::ReadStream => next.stream_reader.step(cluster, reads)?,
            Action::RetryStream => next.stream_reader.retry(self, cluster)?,
            Action::Hold(unit, offset) => cluster.stores[unit].hold(offset),
            Action::Crash(unit) => {
                cluster.stores[unit].crash(self);
                next.crashes += 1;
            }
            Action::Damage(unit, offset) => {
                let slot = &mut cluster.stores[unit].slots[offset];
                *slot = Slot::Damaged(slot.held()?);
                next.has_damage = true;
            }
            Action::Trim { unit, below } => cluster.stores[unit].trim(below),
            Action::Seal(unit) => cluster.stores[unit].seal(cluster.epoch),
            Action::Reconfigure { counted, change } => {
                controller::reconfigure(self, cluster, counted, change)?;
                next.resolvers = Default::default();
            }
            Action::Resolve(unit) => {
                next.resolvers[unit] = next.resolvers[unit].step(unit, self, cluster)?
            }
            Action::Reconcile(unit) => controller::reconcile(self, cluster, unit)?,
            Action::Copy(offset, unit) => controller::copy(cluster, reads, offset, unit)?,
        }
        writers.iter_mut().for_each(|writer| writer.listen(self, cluster));
        reads.read_everything(self, cluster);
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        properties::of(self)
    }
}
