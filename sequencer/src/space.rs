//! Granting each class of append up to its own line.
//!
//! The controller says what room the drives have, and the keeper what the largest checkpoint needs.
//! Both words are stale when they come, and writers may be fast. So each names what had been granted
//! before it was measured, and whatever has been granted since is counted against it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use milonga_protocol::wire::limits::MAX_FRAME;
use milonga_protocol::wire::{
    Class, Fullness, Granted, Load, Need, Refusal, Room, Space, SpaceOp, Wait,
};

/// After this long with no word from a keeper, the need grows only as the log does.
const KEEPER_SILENCE: Duration = Duration::from_secs(5);
/// How long a log that has just filled may take to free space by itself, and one that is critical
/// to recover before anything is given up.
const SETTLING: Duration = Duration::from_secs(2);
/// Long enough for history to be dropped, and for the backup to hear of it.
const BROKEN_HOLD: Duration = Duration::from_secs(5);
/// How long drives may be all but full before history goes, though nothing is being spent. Until then
/// a node may only be restarting.
const LAST_RESORT: Duration = Duration::from_secs(60);
const MAX_RESERVATIONS: usize = 1024;
/// With less than this left for them, even the smallest appends are refused.
const LEAST_USEFUL: i64 = 16 << 10;
/// No run costs more.
const MAX_COST: u64 = 2 * MAX_FRAME as u64;
/// Any more is nonsense, and could overflow.
const MAX_BYTES: u64 = 1 << 58;

/// The room between the two lines.
fn reserve(capacity: u64) -> i64 {
    signed((capacity / 64).max((capacity / 8).min(16 << 20)))
}

fn signed(bytes: u64) -> i64 {
    bytes.min(MAX_BYTES) as i64
}

#[derive(Clone)]
struct Reservation {
    id: u64,
    bytes: u64,
    until: Instant,
    /// [`Told::free_but_for_the_rest`] when it began.
    before: i64,
}

/// All that the sequencer has been told.
#[derive(Clone, Default)]
struct Told {
    room: Option<Room>,
    need: Need,
    need_told: Option<Instant>,
    /// What the drives held then, or when they were first counted.
    used_then: u64,
    /// What stands for the need until then, if no keeper has spoken.
    assumed: Option<(u64, Instant)>,
    held_until: Option<Instant>,
    hold_broken_until: Option<Instant>,
    reservations: Vec<Reservation>,
    full_since: Option<Instant>,
    /// Since when half the reserve has been gone, and the bytes of records that had been granted.
    low_since: Option<(Instant, u64)>,
}

impl Told {
    fn reservations(&self, now: Instant) -> impl Iterator<Item = &Reservation> {
        self.reservations.iter().filter(move |it| it.until > now)
    }

    fn reserved(&self, now: Instant) -> u64 {
        self.reservations(now).fold(0, |sum, it| it.bytes.saturating_add(sum))
    }

    /// What is to be kept for checkpoints. Those that are being written have some of it, until
    /// their trims give it back.
    fn need(&self, granted: Granted, now: Instant) -> i64 {
        if let Some((bytes, _)) = self.assumed.filter(|_| self.is_assumed(now)) {
            return signed(bytes.saturating_add(granted.records));
        }
        let is_fresh = self.need_told.is_some_and(|at| now < at + KEEPER_SILENCE);
        let grown = granted.records.saturating_sub(self.need.after.records);
        let before = self.reservations(now).map(|it| it.before).max();
        let written =
            before.map_or(0, |it| (it - self.free_but_for_the_rest(granted)).max(0) as u64);
        let grown = if is_fresh {
            grown
        } else {
            grown.min(self.used(granted).saturating_sub(self.used_then))
        };
        let need = self.need.bytes.saturating_add(grown);
        signed(need.saturating_sub(written.min(self.reserved(now))))
    }

    /// What the drives have left.
    fn free(&self, granted: Granted) -> Option<i64> {
        let room = self.room?;
        Some(signed(room.free) - signed(granted.all.saturating_sub(room.after.all)))
    }

    fn used(&self, granted: Granted) -> u64 {
        let used = self.room.zip(self.free(granted)).map(|(it, free)| signed(it.capacity) - free);
        used.unwrap_or(0).max(0) as u64
    }

    /// What they would have left if only checkpoints had been granted. Those lower it, and trims
    /// raise it.
    fn free_but_for_the_rest(&self, granted: Granted) -> i64 {
        self.free(granted).unwrap_or(0) + signed(granted.all.saturating_sub(granted.checkpoints))
    }

    /// How far the log is from its second line, and how far that is from the first.
    fn margin(&self, granted: Granted, now: Instant) -> Option<(i64, i64)> {
        Some((self.free(granted)? - self.need(granted, now), reserve(self.room?.capacity)))
    }

    fn count(&mut self, room: Room, now: Instant) {
        // Until a keeper has spoken, all that is stored may be one object. Appends still get a little.
        if self.room.is_none() {
            let used = room.capacity.saturating_sub(room.free);
            let most = room.free.saturating_sub(reserve(room.capacity) as u64 / 16 * 17);
            self.used_then = used;
            self.assumed = Some((most.min(used.saturating_add(used / 16)), now + KEEPER_SILENCE));
        }
        self.room = Some(room);
    }

    /// A checkpoint that is alone may always try, since its size is only a bound.
    fn reserve(&mut self, asked: Reservation, granted: Granted, now: Instant) -> bool {
        self.reservations.retain(|it| it.until > now);
        if let Some(held) = self.reservations.iter_mut().find(|it| it.id == asked.id) {
            held.until = asked.until;
            return true;
        }
        let wanted = signed(self.reserved(now).saturating_add(asked.bytes));
        let spare = self.free(granted).zip(self.room).map(|(free, it)| free - reserve(it.capacity));
        let fits = self.reservations.is_empty() || spare.is_some_and(|spare| wanted <= spare);
        let is_granted = fits && self.reservations.len() < MAX_RESERVATIONS;
        self.reservations.extend(is_granted.then_some(asked));
        is_granted
    }

    fn is_assumed(&self, now: Instant) -> bool {
        self.need_told.is_none() && self.assumed.is_some_and(|(_, until)| now < until)
    }

    fn is_low(&self, now: Instant) -> bool {
        self.low_since.is_some_and(|(since, _)| now >= since + SETTLING)
    }

    /// Whether renewals are using up what is left. A log that is low only because it has lost a node
    /// must not lose history for that.
    fn is_critical(&self, granted: Granted, now: Instant) -> bool {
        let (Some((since, records)), Some(room)) = (self.low_since, self.room) else {
            return false;
        };
        let reserve = reserve(room.capacity);
        let is_spent = signed(granted.records.saturating_sub(records)) >= reserve / 16;
        (is_spent && self.is_low(now))
            || (self.free(granted) < Some(reserve / 2) && now >= since + LAST_RESORT)
    }
}

/// What the cores of one process share. It outlasts epochs.
#[derive(Default)]
pub(crate) struct Ledger {
    told: ArcSwap<Told>,
    all: AtomicU64,
    records: AtomicU64,
    checkpoints: AtomicU64,
    /// The cost of the last append that was refused. The log is full until that would fit.
    refused: AtomicU64,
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
        let leaves = |least| told.free(*granted) >= Some(signed(cost) + least);
        match (class, told.margin(*granted, now)) {
            (Class::Adds, Some((margin, reserve))) if margin - signed(cost) < reserve => {
                self.refused.store(cost.min(MAX_COST), Relaxed);
                let is_new = told.full_since.is_none_or(|since| now < since + SETTLING);
                let may_pass = is_new || told.is_assumed(now) || told.reserved(now) > 0;
                return Err(Refusal::NoRoom { may_pass });
            }
            (Class::Frees, Some((margin, reserve))) if margin - signed(cost) < reserve / 8 => {
                // Room for a checkpoint that does not come is better spent on deletes.
                let is_idle = told.is_low(now) && told.reserved(now) == 0;
                if !is_idle || !leaves(reserve / 4) {
                    return Err(Refusal::NoRoom { may_pass: true });
                }
            }
            // A claim must always fit, since only its holder can drop the chunks of a host that died.
            (Class::Checkpoint, Some((_, reserve)))
                if signed(bytes) > LEAST_USEFUL && !leaves(reserve / 8) =>
            {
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
            if told.is_critical(granted, now) {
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

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// A log of 1 GiB, whose lines are 16 MiB apart.
    struct Log {
        ledger: Ledger,
        now: Instant,
    }

    impl Log {
        fn with(free: u64, need: u64) -> Self {
            let log = Self { ledger: Ledger::default(), now: Instant::now() };
            log.tell(SpaceOp::Need(Need { bytes: need * MIB, ..Need::default() }));
            log.count(free);
            log
        }

        fn tell(&self, op: SpaceOp) -> Option<Space> {
            self.ledger.perform(&op, self.now).ok().map(|(space, _)| space)
        }

        fn count(&self, free: u64) -> Space {
            let room =
                Room { capacity: 1024 * MIB, free: free * MIB, after: self.ledger.granted() };
            self.tell(SpaceOp::Room(room)).unwrap()
        }

        fn append(&self, class: Class, is_of_objects: bool) -> Result<(), Refusal> {
            let (mut account, load) = (self.ledger.open(), Load { class, bytes: MIB as u32 });
            let admitted = self.ledger.admit(&mut account, load, is_of_objects, self.now);
            self.ledger.close(account);
            admitted
        }

        /// How many MiB it takes, up to 1,000.
        fn fill(&self, class: Class, is_of_objects: bool) -> usize {
            (0..1000).take_while(|_| self.append(class, is_of_objects).is_ok()).count()
        }

        fn reserve(&self, id: u64, bytes: u64, seconds: u64) -> bool {
            let wait = Duration::from_secs(seconds).into();
            self.tell(SpaceOp::Reserve { id, bytes: bytes * MIB, wait }).is_some()
        }
    }

    #[test]
    fn each_class_stops_at_its_line_with_no_further_word() {
        let log = Log::with(300, 100);
        assert_eq!(log.ledger.space(log.now).fullness, Fullness::Ample);
        assert_eq!(log.fill(Class::Adds, false), 184);
        assert_eq!(log.ledger.space(log.now).fullness, Fullness::Full);
        assert_eq!(log.fill(Class::Frees, true), 7);
        assert_eq!(log.fill(Class::Checkpoint, true), 107);
    }

    #[test]
    fn records_count_twice_and_with_no_keeper_for_as_long_as_they_stay() {
        let mut log = Log::with(300, 100);
        assert_eq!(log.fill(Class::Adds, true), 92);
        log.now += KEEPER_SILENCE;
        assert_eq!(log.fill(Class::Adds, true), 0);
        assert_eq!(log.count(300).available(), 184 * MIB);
    }

    #[test]
    fn a_checkpoint_takes_the_room_that_was_kept_for_it() {
        let log = Log::with(116, 100);
        assert!(log.reserve(1, 100, 3));
        (0..100).for_each(|_| log.append(Class::Checkpoint, true).unwrap());
        assert_eq!(log.fill(Class::Frees, true), 7);
    }

    #[test]
    fn the_room_that_a_checkpoint_gives_back_is_kept_for_the_next() {
        let log = Log::with(116, 100);
        assert!(log.reserve(1, 100, 3));
        (0..100).for_each(|_| log.append(Class::Checkpoint, true).unwrap());
        log.count(116);
        assert_eq!(log.fill(Class::Adds, false), 0);
    }

    #[test]
    fn deletes_get_the_room_of_a_checkpoint_that_does_not_come() {
        let mut log = Log::with(100, 150);
        assert_eq!(log.fill(Class::Frees, true), 0);
        log.now += SETTLING;
        assert_eq!((log.fill(Class::Adds, true), log.fill(Class::Frees, true)), (0, 95));
    }

    #[test]
    fn checkpoints_that_do_not_fit_together_go_in_turn() {
        let mut log = Log::with(200, 150);
        assert!(log.reserve(1, 150, 3) && log.reserve(2, 30, 1) && !log.reserve(3, 150, 3));
        log.now += Duration::from_secs(2);
        assert!(!log.reserve(3, 150, 3) && log.reserve(1, 150, 0));
        assert!(log.reserve(3, 500, 3), "alone, it may try");
    }

    #[test]
    fn a_refusal_is_final_once_the_log_has_stayed_full() {
        let mut log = Log::with(16, 0);
        assert_eq!(log.append(Class::Adds, false), Err(Refusal::NoRoom { may_pass: true }));
        log.now += SETTLING;
        assert_eq!(log.append(Class::Adds, false), Err(Refusal::NoRoom { may_pass: false }));
        assert_eq!(log.count(100).fullness, Fullness::Short);
        assert_eq!(log.append(Class::Adds, false), Ok(()));
    }

    #[test]
    fn a_hold_is_broken_only_once_renewals_spend_the_second_half_of_the_reserve() {
        let mut log = Log::with(7, 0);
        assert!(log.tell(SpaceOp::Hold(Duration::from_secs(30).into())).unwrap().is_held);
        log.now += SETTLING;
        let state = |space: Space| (space.fullness, space.is_held);
        assert_eq!(state(log.count(7)), (Fullness::Full, true));
        log.append(Class::Frees, true).unwrap();
        assert_eq!(state(log.count(6)), (Fullness::Critical, false));
        assert!(!log.count(500).is_held);
        log.now += BROKEN_HOLD;
        assert!(log.count(500).is_held);
    }

    #[test]
    fn a_new_sequencer_takes_all_that_is_stored_for_one_object_until_the_keeper_speaks() {
        let log = Log { ledger: Ledger::default(), now: Instant::now() };
        log.count(400);
        assert_eq!(log.fill(Class::Adds, false), 1);
        log.tell(SpaceOp::Need(Need::default()));
        assert_eq!(log.fill(Class::Adds, false), 383);
    }

    #[test]
    fn no_word_however_wild_overflows() {
        let log = Log::with(0, 0);
        let after = Granted { all: u64::MAX, records: u64::MAX, checkpoints: u64::MAX };
        log.tell(SpaceOp::Room(Room { capacity: u64::MAX, free: u64::MAX, after }));
        log.tell(SpaceOp::Need(Need { bytes: u64::MAX, after, holders: String::new() }));
        assert!(log.reserve(1, u64::MAX / MIB, 1) && !log.reserve(2, u64::MAX / MIB, 1));
        assert_eq!(log.fill(Class::Adds, true), 0);
    }
}
