//! Every way in which the parts can interleave, and what must hold in each.

use stateright::{Model, Property};

use crate::client::{Descent, Writer};
use crate::cluster::{Cluster, Epoch, Layout, OFFSETS, Offset, SPARE, UNITS, Unit, Value};
use crate::controller::{self, Bug, Controller};

pub(crate) const APPENDS_ARE_KEPT: &str = "an acknowledged append is at its offset, once";
pub(crate) const READS_ARE_FINAL: &str = "what was read never changes";

/// How much of the protocol is explored.
#[derive(Clone, Copy)]
pub(crate) struct Scope {
    pub(crate) writers: usize,
    pub(crate) controllers: usize,
    pub(crate) reconfigurations: Epoch,
    pub(crate) bug: Option<Bug>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct State {
    cluster: Cluster,
    writers: Vec<Writer>,
    controllers: Vec<Controller>,
    filler: Option<Descent>,
    /// A request that its writer has given up on, and that has not arrived.
    stray: Option<Descent>,
    /// The evicted units that have discarded.
    discarded: [bool; UNITS],
    read: [Option<Value>; OFFSETS],
    has_changed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Action {
    Write(usize),
    Retry { writer: usize, leaves_stray: bool },
    StrayArrives,
    BeginFill(Offset),
    Fill,
    Seal { controller: usize, unit: Unit, lost: bool },
    Propose { controller: usize, recruit: Option<Unit> },
    Discard(Unit),
    Copy(Offset, Unit),
}

impl State {
    /// Whether a unit holds nothing that the chains of `layout` lack.
    fn is_clean(&self, layout: &Layout, unit: Unit) -> bool {
        !layout.evicted[unit] || self.discarded[unit]
    }

    /// The readers. They ask the last unit of each chain, in every epoch, after every step.
    fn read_everything(&mut self) {
        for (epoch, layout) in self.cluster.layouts.iter().enumerate() {
            for (offset, chain) in layout.chains.iter().enumerate() {
                let store = &self.cluster.stores[chain.last()];
                if let Some(value) = store.entries[offset].filter(|_| store.serves(epoch)) {
                    self.has_changed |= *self.read[offset].get_or_insert(value) != value;
                }
            }
        }
    }

    /// What each unit of an offset's current chain holds.
    fn copies(&self, offset: Offset) -> impl Iterator<Item = Option<Value>> {
        let units = self.cluster.layout().chains[offset].units();
        units.map(move |unit| self.cluster.stores[unit].entries[offset])
    }

    fn acknowledged(&self) -> impl Iterator<Item = (u8, Offset, Value)> {
        (0..).zip(&self.writers).filter_map(|(name, writer)| match *writer {
            Writer::Acknowledged { offset, own } => Some((name, offset, own)),
            _ => None,
        })
    }

    fn appends_are_kept(&self) -> bool {
        self.acknowledged().all(|(name, offset, own)| {
            let mut others = (0..OFFSETS).filter(|it| *it != offset).flat_map(|it| self.copies(it));
            self.copies(offset).all(|copy| copy == Some(own))
                && !others
                    .any(|it| matches!(it, Some(Value::Data { writer, .. }) if writer == name))
        })
    }

    fn reads_are_final(&self) -> bool {
        let is_kept = |(offset, read): (Offset, &Option<Value>)| {
            read.is_none() || self.copies(offset).all(|copy| copy == *read)
        };
        !self.has_changed && self.read.iter().enumerate().all(is_kept)
    }

    /// Whether an append is acknowledged at an offset whose chain is now this one.
    fn has_append_on(&self, units: &[Unit]) -> bool {
        let layout = self.cluster.layout();
        self.acknowledged().any(|(_, offset, _)| {
            offset < layout.base && layout.chains[offset].units().eq(units.iter().copied())
        })
    }
}

impl Model for Scope {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        let (layouts, tokens) = (vec![Layout::first()], vec![0]);
        vec![State {
            cluster: Cluster { stores: Default::default(), layouts, tokens },
            writers: vec![Writer::Idle(0); self.writers],
            controllers: vec![Controller::default(); self.controllers],
            filler: None,
            stray: None,
            discarded: [false; UNITS],
            read: [None; OFFSETS],
            has_changed: false,
        }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        let (cluster, layout) = (&state.cluster, state.cluster.layout());
        for writer in 0..self.writers {
            actions.push(Action::Write(writer));
            actions
                .extend([false, true].map(|leaves_stray| Action::Retry { writer, leaves_stray }));
        }
        actions.extend([Action::StrayArrives, Action::Fill]);
        // A filler may give up at any point, and fills only what it knows to be granted.
        if state.filler.is_none_or(|filler| filler.epoch() < cluster.epoch()) {
            let holes = (0..cluster.tokens[cluster.epoch()]).filter(|it| state.read[*it].is_none());
            actions.extend(holes.map(Action::BeginFill));
        }
        for (controller, epoch) in state.controllers.iter().map(Controller::epoch).enumerate() {
            if epoch < self.reconfigurations {
                let old = &cluster.layouts[epoch];
                for unit in (0..UNITS).filter(|unit| old.uses(*unit)) {
                    actions.extend([false, true].map(|lost| Action::Seal {
                        controller,
                        unit,
                        lost,
                    }));
                }
                let clean = (0..UNITS).filter(|unit| state.is_clean(old, *unit));
                let recruits = clean.filter(|unit| *unit == SPARE || old.evicted[*unit]).map(Some);
                let propose = |recruit| Action::Propose { controller, recruit };
                actions.extend(recruits.chain([None]).map(propose));
            }
        }
        // Mending matters only if a layout can follow it.
        for unit in (0..UNITS).filter(|_| cluster.epoch() < self.reconfigurations) {
            if state.is_clean(layout, unit) {
                let short = (0..layout.base).filter(|it| layout.chains[*it].units().count() == 1);
                actions.extend(short.map(|offset| Action::Copy(offset, unit)));
            } else {
                actions.push(Action::Discard(unit));
            }
        }
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut next = state.clone();
        let State { cluster, writers, controllers, filler, stray, discarded, .. } = &mut next;
        match action {
            Action::Write(name) => writers[name] = writers[name].step(name as u8, cluster)?,
            Action::Retry { writer, leaves_stray } => {
                if leaves_stray {
                    *stray = Some(writers[writer].request()?);
                }
                writers[writer] = writers[writer].retry(cluster)?;
            }
            Action::StrayArrives => _ = stray.take()?.step(cluster),
            Action::BeginFill(offset) => *filler = Some(Descent::fill(cluster.epoch(), offset)),
            Action::Fill => {
                let mut descent = filler.take()?;
                *filler = (descent.step(cluster) == Some(false)).then_some(descent);
            }
            Action::Seal { controller, unit, lost } => {
                controllers[controller].seal(cluster, unit, lost, self.bug);
            }
            Action::Propose { controller, recruit } => {
                controllers[controller].propose(cluster, recruit, self.bug)?;
                (0..UNITS).for_each(|unit| discarded[unit] &= cluster.layout().evicted[unit]);
            }
            Action::Discard(unit) => {
                controller::discard(cluster, unit, self.bug)?;
                discarded[unit] = true;
            }
            Action::Copy(offset, unit) => controller::copy(cluster, offset, unit)?,
        }
        next.read_everything();
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let mut properties = vec![
            Property::always(APPENDS_ARE_KEPT, |_, state: &State| state.appends_are_kept()),
            Property::always(READS_ARE_FINAL, |_, state: &State| state.reads_are_final()),
            Property::sometimes("every append is acknowledged", |scope: &Self, state| {
                state.acknowledged().count() == scope.writers
            }),
            Property::sometimes("an append loses to junk, and lands later", |_, state: &State| {
                state.read[0] == Some(Value::Junk) && state.acknowledged().count() > 0
            }),
            Property::sometimes("an append outlives the head", |_, state: &State| {
                state.has_append_on(&[1])
            }),
            Property::sometimes("an append outlives the last unit", |_, state: &State| {
                state.has_append_on(&[0])
            }),
        ];
        if self.reconfigurations > 1 {
            properties.extend([
                Property::sometimes("the old head rejoins at the end", |_, state: &State| {
                    state.has_append_on(&[1, 0])
                }),
                Property::sometimes("the spare is given a copy", |_, state: &State| {
                    state.has_append_on(&[0, SPARE]) && state.cluster.layouts[1].base > 0
                }),
            ]);
        }
        properties
    }
}
