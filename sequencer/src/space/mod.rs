//! Granting each class of append up to its own line.
//!
//! The controller says what room the drives have, and the keeper what the largest checkpoint needs.
//! Both words are stale when they come, and writers may be fast. So each names what had been granted
//! before it was measured, and whatever has been granted since is counted against it.

#[cfg(test)]
mod tests;
mod told;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use milonga_protocol::wire::limits::MAX_FRAME;
use milonga_protocol::wire::{Class, Fullness, Granted, Load, Need, Refusal, Space, SpaceOp, Wait};

use self::told::{Reservation, SETTLING, Told, reserve, signed};

/// Long enough for history to be dropped, and for the backup to hear of it.
const BROKEN_HOLD: Duration = Duration::from_secs(5);
/// With less than this left for them, even the smallest appends are refused.
const LEAST_USEFUL: i64 = 16 << 10;
/// Until the drives have been counted, appends get only this much, which any reserve can spare. A
/// sequencer that hears of no count for this long has no controller.
const UNCOUNTED: u64 = 2 << 20;
const UNCOUNTED_FOR: Duration = Duration::from_secs(1);
/// No run costs more.
const MAX_COST: u64 = 4 * MAX_FRAME as u64;

/// What the cores of one process share. It outlasts epochs.
#[derive(Default)]
pub(crate) struct Ledger {
    told: ArcSwap<Told>,
    all: AtomicU64,
    records: AtomicU64,
    checkpoints: AtomicU64,
    /// The cost of the last append that was refused. The log is full until that would fit.
    refused: AtomicU64,
    /// Since when appends have waited for the first count.
    uncounted_since: OnceLock<Instant>,
}

impl Ledger {
    fn granted(&self) -> Granted {
        let [all, records, checkpoints] =
            [&self.all, &self.records, &self.checkpoints].map(|it| it.load(Relaxed));
        Granted { all, records, checkpoints }
    }

    /// A core's account of one batch of requests.
    pub(crate) fn open(&self) -> Account {
        let granted = self.granted();
        Account { told: self.told.load_full(), before: granted, granted }
    }

    pub(crate) fn close(&self, Account { before, granted, .. }: Account) {
        self.all.fetch_add(granted.all - before.all, Relaxed);
        self.records.fetch_add(granted.records - before.records, Relaxed);
        self.checkpoints.fetch_add(granted.checkpoints - before.checkpoints, Relaxed);
    }

    /// Charges a run to an account, or refuses it.
    pub(crate) fn admit(
        &self,
        account: &mut Account,
        Load { class, bytes }: Load,
        is_of_objects: bool,
        now: Instant,
    ) -> Result<(), Refusal> {
        let (Account { told, granted, .. }, bytes) = (account, u64::from(bytes));
        // A record takes room itself, and as much again in its object's next checkpoint.
        let records = if is_of_objects && class != Class::Checkpoint { bytes } else { 0 };
        let cost = bytes + records;
        let is_small = signed(bytes) <= LEAST_USEFUL;
        let leaves = |least| told.free(*granted) >= Some(signed(cost) + least);
        match (class, told.margin(*granted, now)) {
            (Class::Adds, Some((margin, reserve))) if margin - signed(cost) < reserve => {
                self.refused.store(cost.min(MAX_COST), Relaxed);
                let is_new = told.full_since.is_none_or(|since| now < since + SETTLING);
                let may_pass = is_new || told.is_assumed(now) || told.reserved(now) > 0;
                return Err(Refusal::NoRoom { may_pass });
            }
            (Class::Adds, None)
                if granted.all + cost > UNCOUNTED
                    && now < *self.uncounted_since.get_or_init(|| now) + UNCOUNTED_FOR =>
            {
                return Err(Refusal::NoRoom { may_pass: true });
            }
            (Class::Frees, Some((margin, reserve))) if margin - signed(cost) < reserve / 8 => {
                // Room for a checkpoint that does not come is better spent on deletes. A renewal
                // takes little, and cannot wait to learn that.
                let is_idle = told.is_low(now) && told.reserved(now) == 0;
                if !(is_idle || is_small) || !leaves(reserve / 4) {
                    return Err(Refusal::NoRoom { may_pass: true });
                }
            }
            // A claim must always fit, since only its holder can drop the chunks of a host that died.
            (Class::Checkpoint, Some((_, reserve))) if !is_small && !leaves(reserve / 8) => {
                return Err(Refusal::NoRoom { may_pass: false });
            }
            _ => {}
        }
        granted.all += bytes;
        granted.records += records;
        granted.checkpoints += if class == Class::Checkpoint { bytes } else { 0 };
        Ok(())
    }

    /// Does as asked, and gives the space afterwards with its holders.
    pub(crate) fn perform(&self, op: &SpaceOp, now: Instant) -> Result<(Space, String), Refusal> {
        let (granted, until) = (self.granted(), |wait: &Wait| now + wait.duration());
        let mut is_done = true;
        match op {
            SpaceOp::Ask => {}
            SpaceOp::Need(need) if need.holders.len() > Need::MAX_HOLDERS => {
                return Err(Refusal::invalid("the list of holders is too long"));
            }
            SpaceOp::Room(room) => self.change(now, |told| told.count(*room, now)),
            SpaceOp::Need(need) => {
                self.change(now, |told| {
                    (told.need, told.need_told) = (need.clone(), Some(now));
                    told.used_then = told.used(granted);
                });
            }
            SpaceOp::Hold(wait) => {
                self.change(now, |told| told.held_until = told.held_until.max(Some(until(wait))));
            }
            &SpaceOp::Reserve { id, bytes, ref wait } => self.change(now, |told| {
                let asked = Reservation {
                    id,
                    bytes,
                    until: until(wait),
                    before: told.free_but_for_the_rest(granted),
                };
                is_done = told.reserve(asked, granted, now);
            }),
        }
        match is_done {
            true => Ok((self.space(now), self.told.load().need.holders.clone())),
            false => Err(Refusal::NoRoom { may_pass: true }),
        }
    }

    fn change(&self, now: Instant, mut change: impl FnMut(&mut Told)) {
        self.told.rcu(|told| {
            let mut told = Told::clone(told);
            change(&mut told);
            let granted = self.granted();
            let margin = told.margin(granted, now).filter(|_| !told.is_assumed(now));
            let is_full = margin.is_some_and(|(margin, reserve)| self.is_full(margin - reserve));
            let is_low = margin.is_some_and(|(margin, reserve)| margin < reserve / 2);
            told.full_since = is_full.then(|| told.full_since.unwrap_or(now));
            told.low_since = is_low.then(|| told.low_since.unwrap_or((now, granted.records)));
            if told.breaks_holds(granted, now) {
                told.hold_broken_until = Some(now + BROKEN_HOLD);
            }
            told
        });
        if self.told.load().full_since.is_none() {
            self.refused.store(0, Relaxed);
        }
    }

    fn is_full(&self, available: i64) -> bool {
        available < signed(self.refused.load(Relaxed)).max(LEAST_USEFUL)
    }

    pub(crate) fn space(&self, now: Instant) -> Space {
        let (told, granted) = (self.told.load(), self.granted());
        let capacity = told.room.map_or(0, |room| room.capacity);
        let fullness = match told.margin(granted, now) {
            None => Fullness::Ample,
            // Nothing is given up for a guess.
            Some(_) if told.is_assumed(now) => Fullness::Ample,
            Some(_) if told.is_critical(granted, now) => Fullness::Critical,
            Some((margin, reserve)) if self.is_full(margin - reserve) => Fullness::Full,
            Some((margin, reserve)) if margin < reserve + signed(capacity / 8) => Fullness::Short,
            Some(_) => Fullness::Ample,
        };
        Space {
            fullness,
            capacity,
            free: told.free(granted).unwrap_or(0).max(0) as u64,
            reserved: (told.need(granted, now) + reserve(capacity)) as u64,
            is_held: told.held_until > Some(now) && told.hold_broken_until <= Some(now),
            granted,
        }
    }
}

/// What one core has admitted since it last looked at the ledger. So cores share no cache line for
/// each request, and together can pass a line by what one batch takes.
pub(crate) struct Account {
    told: Arc<Told>,
    before: Granted,
    granted: Granted,
}
