//! How fast copies go, and where they stop.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use milonga_protocol::transport::{CallError, Failure, UnitClient};
use milonga_protocol::wire::{Batch, Refusal, UnitId};
use tokio::time::{Instant, sleep_until};

use super::status;
use crate::bulk::Pace;
use crate::plan::GRACE_SHARE;

/// A unit's group commit shares the drive out by what each writer has in flight, so this is what
/// leaves room for clients. A copy has as many bytes being written as being read.
const GENTLE: Pace = Pace { pieces: 3, bytes: 256 << 10 };
/// The most that a unit is sent before it is asked again what room it has.
const MAX_ALLOWANCE: u64 = 64 << 20;

/// What all the copies of one epoch share.
pub(crate) struct Throttle {
    /// See [`Layout::rebuild_rate`](milonga_protocol::wire::Layout::rebuild_rate).
    rate: Option<u64>,
    state: Mutex<State>,
}

struct State {
    /// Whether clients are appending.
    is_busy: bool,
    /// When the rate allows the next batch.
    next_turn: Instant,
    /// The room at which each unit takes no more.
    floors: BTreeMap<UnitId, u64>,
    /// What each can be sent before it is asked again.
    allowances: BTreeMap<UnitId, u64>,
}

impl Throttle {
    pub(crate) fn new(rate: Option<u64>) -> Self {
        let (is_busy, floors, allowances) = Default::default();
        let state = State { is_busy, next_turn: Instant::now(), floors, allowances };
        Self { rate, state: Mutex::new(state) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes in whether clients are appending, and the [floors](crate::plan::floors).
    pub(crate) fn update(&self, is_busy: bool, floors: BTreeMap<UnitId, u64>) {
        let mut state = self.state();
        (state.is_busy, state.floors) = (is_busy, floors);
    }

    pub(super) fn pace(&self) -> Pace {
        if self.rate.is_some() || self.state().is_busy { GENTLE } else { Pace::FULL }
    }

    /// Waits until the rate allows a batch. It is refused as by a full unit if it would take the
    /// room that appends need on `target`.
    pub(super) async fn admit(&self, target: &UnitClient, batch: &Batch) -> Result<(), CallError> {
        if batch.offsets().is_none() {
            return Ok(());
        }
        let bytes = (batch.table.len() + batch.body.len()) as u64;
        self.take_turn(bytes).await;
        let allowance = self.state().allowances.get(&target.id).copied();
        if allowance.is_none_or(|allowance| allowance < bytes) {
            let unit = status(target).await?;
            let mut state = self.state();
            let floor = state.floors.get(&unit.id).copied().unwrap_or(0);
            let spare = unit.usable_bytes.saturating_sub(floor);
            let grace = allowance.unwrap_or(unit.capacity_bytes / GRACE_SHARE);
            if floor > 0 && bytes > spare.max(grace) {
                return Err(target.peer.error(Failure::Refused(Refusal::Full)));
            }
            // Appends, and writes that are still in flight, take from the same room.
            state.allowances.insert(unit.id, (spare / 4).min(MAX_ALLOWANCE).max(grace));
        }
        self.state().allowances.entry(target.id).and_modify(|it| *it = it.saturating_sub(bytes));
        Ok(())
    }

    async fn take_turn(&self, bytes: u64) {
        let turn = match self.rate {
            None => return,
            // Another rate comes with another epoch.
            Some(0) => return pending().await,
            Some(rate) => {
                let mut state = self.state();
                let turn = state.next_turn.max(Instant::now());
                state.next_turn = turn + Duration::from_secs_f64(bytes as f64 / rate as f64);
                turn
            }
        };
        sleep_until(turn).await;
    }
}
