//! Who can hear whom.
//!
//! turmoil's own partitions drop segments for good and refuse connections, and a crashed host
//! refuses none. Real TCP does the opposite of each, and the failure detector tells a refusal from
//! a silence. So turmoil carries the bytes, and this decides when they may be read.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use super::Machine;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::cluster) enum Power {
    #[default]
    Running,
    /// The process is dead, and its kernel refuses connections.
    Killed,
    /// Nothing answers at all.
    Off,
}

#[derive(Clone, Copy, Default)]
pub(in crate::cluster) struct Condition {
    pub(in crate::cluster) power: Power,
    pub(in crate::cluster) paused: bool,
    /// How often its process has been started.
    pub(in crate::cluster) starts: u32,
    /// How often it has lost power.
    pub(in crate::cluster) outages: u32,
}

#[derive(Default)]
pub(in crate::cluster) struct State {
    pub(in crate::cluster) conditions: BTreeMap<Machine, Condition>,
    /// How many faults block each direction, so that those which overlap end one by one.
    pub(in crate::cluster) cuts: BTreeMap<(Machine, Machine), usize>,
    /// How often every server has been given a new address.
    pub(in crate::cluster) renumberings: u16,
    /// Who opened each connection, and after how many outages.
    pub(super) callers: Vec<(Machine, u32)>,
    /// By ticket, so that the order of waking does not depend on the order of asking.
    waiting: BTreeMap<u64, Waker>,
    tickets: u64,
}

impl State {
    pub(in crate::cluster) fn condition(&self, machine: Machine) -> Condition {
        self.conditions.get(&machine).copied().unwrap_or_default()
    }

    pub(super) fn reaches(&self, from: Machine, to: Machine) -> bool {
        self.cuts.get(&(from, to)).is_none_or(|cuts| *cuts == 0)
            && [from, to].iter().all(|end| self.condition(*end).power != Power::Off)
    }

    pub(super) fn ticket(&mut self) -> u64 {
        self.tickets += 1;
        self.tickets
    }
}

/// The state of every machine and link. Clones share it.
#[derive(Clone, Default)]
pub(in crate::cluster) struct Fabric(Arc<Mutex<State>>);

impl Fabric {
    pub(in crate::cluster) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the state, and has all who wait look at it again.
    pub(in crate::cluster) fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state();
        change(&mut state);
        mem::take(&mut state.waiting).into_values().for_each(Waker::wake);
    }

    pub(in crate::cluster) fn change_machine(
        &self,
        machine: Machine,
        change: impl FnOnce(&mut Condition),
    ) {
        self.change(|state| change(state.conditions.entry(machine).or_default()));
    }

    /// Ready with what `look` finds, once it finds anything.
    pub(super) fn poll<T>(
        &self,
        cx: &Context,
        ticket: u64,
        look: impl FnOnce(&State) -> Option<T>,
    ) -> Poll<T> {
        let mut state = self.state();
        let found = look(&state);
        if found.is_none() {
            state.waiting.insert(ticket, cx.waker().clone());
        }
        found.map_or(Poll::Pending, Poll::Ready)
    }

    pub(super) async fn until(&self, holds: impl Fn(&State) -> bool) {
        let ticket = self.state().ticket();
        poll_fn(|cx| self.poll(cx, ticket, |state| holds(state).then_some(()))).await;
    }

    /// Runs `work`, except while `machine` is paused.
    pub(in crate::cluster) async fn while_awake<T>(
        &self,
        machine: Machine,
        work: impl Future<Output = T>,
    ) -> T {
        let (ticket, mut work) = (self.state().ticket(), std::pin::pin!(work));
        poll_fn(|cx| {
            std::task::ready!(
                self.poll(cx, ticket, |state| (!state.condition(machine).paused).then_some(()))
            );
            work.as_mut().poll(cx)
        })
        .await
    }
}
