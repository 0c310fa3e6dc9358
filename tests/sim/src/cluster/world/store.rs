//! A layout store that is as unhelpful as its contract allows.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::BoxFuture;
use milonga_control::{LayoutStore, StoreError, Tails};
use milonga_protocol::wire::{Epoch, Layout};
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::layouts::{describe, milestones};
use super::{Fabric, Machine};
use crate::cluster::{Coverage, Milestone, SUSPICION, TICK};

/// A late proposal arrives in any one tick with odds of one in this many.
const LATENESS: u32 = 40;
/// The slots that are not pruned.
const KEPT: usize = 2;

/// What becomes of a proposal whose proposer gets no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It never arrives.
    Lost,
    /// It arrives some time later.
    Late,
    /// It arrives, and the reply is lost.
    Unanswered,
}

struct State {
    slots: BTreeMap<Epoch, Arc<Layout>>,
    /// Every layout that was agreed, even if the store has lost it since.
    agreed: Vec<Arc<Layout>>,
    late: Vec<Arc<Layout>>,
    tails: Tails,
    ambush: Option<(Fate, oneshot::Sender<Machine>)>,
    is_read_only: bool,
    coverage: Coverage,
    rng: Rng,
}

/// The slots. Clones share them. The fabric says who can reach [`Machine::Store`].
#[derive(Clone)]
pub struct SimStore {
    state: Arc<Mutex<State>>,
    fabric: Fabric,
}

impl SimStore {
    pub(super) fn new(fabric: Fabric, rng: Rng) -> Self {
        let (slots, agreed, late, ambush, is_read_only, coverage) = Default::default();
        Self {
            state: Arc::new(Mutex::new(State {
                slots,
                agreed,
                late,
                tails: Tails::default(),
                ambush,
                is_read_only,
                coverage,
                rng,
            })),
            fabric,
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The store, for a process on `machine`.
    pub fn seen_from(&self, machine: Machine) -> Arc<dyn LayoutStore> {
        Arc::new(Access { store: self.clone(), machine })
    }

    /// Every layout that was ever agreed, in that order.
    pub fn agreed(&self) -> Vec<Arc<Layout>> {
        self.state().agreed.clone()
    }

    /// Gives the next proposal this fate, and says whose it was, unless the receiver is dropped.
    pub fn ambush(&self, fate: Fate) -> oneshot::Receiver<Machine> {
        let (sender, proposer) = oneshot::channel();
        self.state().ambush = Some((fate, sender));
        proposer
    }

    /// Has it refuse every proposal, as one whose disk is full does, or stop that.
    pub fn set_read_only(&self, is_read_only: bool) {
        self.state().is_read_only = is_read_only;
    }

    /// Empties every slot.
    pub fn lose(&self) {
        let state = &mut *self.state();
        (state.slots, state.tails) = Default::default();
    }

    pub(in crate::cluster) fn last_agreed(&self) -> Option<Arc<Layout>> {
        self.state().agreed.last().cloned()
    }

    pub(in crate::cluster) fn coverage(&self) -> Coverage {
        self.state().coverage.clone()
    }

    pub(in crate::cluster) fn tick(&self) {
        let state = &mut *self.state();
        for layout in mem::take(&mut state.late) {
            if state.rng.u32(..LATENESS) > 0 {
                state.late.push(layout);
            } else if Arc::ptr_eq(&state.claim(layout.clone()), &layout) {
                state.coverage.note(Milestone::LateWin);
            }
        }
    }
}

impl State {
    fn check_writable(&self) -> Result<(), StoreError> {
        match self.is_read_only {
            true => Err(StoreError::Unavailable("it is read-only".into())),
            false => Ok(()),
        }
    }

    fn claim(&mut self, layout: Arc<Layout>) -> Arc<Layout> {
        if let Some((_, holder)) = self.slots.range(layout.epoch..).next() {
            if *holder != layout {
                self.coverage.note(Milestone::LostRace);
            }
            return holder.clone();
        }
        tracing::info!("agreed: {}", describe(&layout));
        if let Some(last) = self.agreed.last() {
            milestones(last, &layout)
                .into_iter()
                .for_each(|milestone| self.coverage.note(milestone));
        }
        self.agreed.push(layout.clone());
        self.slots.insert(layout.epoch, layout.clone());
        if self.slots.len() > KEPT {
            self.slots.pop_first();
        }
        layout
    }

    fn suffer(&mut self, fate: Fate, layout: Arc<Layout>) {
        match fate {
            Fate::Lost => {}
            Fate::Late => self.late.push(layout),
            Fate::Unanswered => drop(self.claim(layout)),
        }
    }
}

struct Access {
    store: SimStore,
    machine: Machine,
}

impl Access {
    /// Takes the time of one message, and says whether it arrived.
    async fn travel(&self, from: Machine, to: Machine) -> bool {
        let latency = TICK * self.store.state().rng.u32(..=100) / 100;
        sleep(latency).await;
        self.store.fabric.state().reaches(from, to)
    }

    async fn give_up<T>(&self) -> Result<T, StoreError> {
        let patience: Duration = SUSPICION * self.store.state().rng.u32(..=200) / 100;
        sleep(patience).await;
        Err(StoreError::Unavailable("it did not answer".into()))
    }

    async fn answer<T>(&self, answer: T) -> Result<T, StoreError> {
        if self.travel(Machine::Store, self.machine).await {
            Ok(answer)
        } else {
            self.give_up().await
        }
    }

    async fn call<T>(
        &self,
        act: impl FnOnce(&mut State) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        if !self.travel(self.machine, Machine::Store).await {
            return self.give_up().await;
        }
        let answer = act(&mut self.store.state());
        self.answer(answer).await?
    }

    /// The fate of a proposal that will get no answer, if this is one.
    fn mishap(&self, has_arrived: bool) -> Option<Fate> {
        let mut state = self.store.state();
        if !has_arrived {
            return Some(if state.rng.bool() { Fate::Late } else { Fate::Lost });
        }
        let (fate, proposer) = state.ambush.take()?;
        proposer.send(self.machine).ok().map(|()| fate)
    }
}

impl LayoutStore for Access {
    fn latest(&self) -> BoxFuture<'_, Result<Option<Arc<Layout>>, StoreError>> {
        Box::pin(self.call(|state| Ok(state.slots.values().next_back().cloned())))
    }

    fn probe(&self) -> BoxFuture<'_, Result<(), StoreError>> {
        Box::pin(self.call(|state| state.check_writable()))
    }

    fn tails(&self) -> BoxFuture<'_, Result<Tails, StoreError>> {
        Box::pin(self.call(|state| Ok(state.tails.clone())))
    }

    fn save_tails<'a>(&'a self, tails: &'a Tails) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(self.call(|state| state.check_writable().map(|()| state.tails = tails.clone())))
    }

    fn propose<'a>(&'a self, layout: &'a Layout) -> BoxFuture<'a, Result<Arc<Layout>, StoreError>> {
        Box::pin(async {
            layout.validate().expect("only valid layouts are proposed");
            let layout = Arc::new(layout.clone());
            self.store.state().check_writable()?;
            if let Some(fate) = self.mishap(self.travel(self.machine, Machine::Store).await) {
                self.store.state().suffer(fate, layout);
                return self.give_up().await;
            }
            let holder = self.store.state().claim(layout);
            self.answer(holder).await
        })
    }
}
