use milonga_protocol::wire::Room;

use super::told::KEEPER_SILENCE;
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
        let room = Room { capacity: 1024 * MIB, free: free * MIB, after: self.ledger.granted() };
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
    let renewal = Load { class: Class::Frees, bytes: 4200 };
    assert_eq!(log.ledger.admit(&mut log.ledger.open(), renewal, true, log.now), Ok(()));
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
fn with_no_room_for_renewals_a_hold_goes_soon_and_history_only_much_later() {
    let mut log = Log::with(0, 0);
    log.tell(SpaceOp::Hold(Duration::from_secs(30).into()));
    log.now += SETTLING;
    let space = log.count(0);
    assert_eq!((space.fullness, space.is_held), (Fullness::Full, false));
    log.now += Duration::from_secs(60);
    assert_eq!(log.count(0).fullness, Fullness::Critical);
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
fn appends_wait_for_the_first_count_of_the_drives_but_not_for_ever() {
    let mut log = Log { ledger: Ledger::default(), now: Instant::now() };
    assert_eq!(log.fill(Class::Adds, false), 2);
    assert_eq!(log.append(Class::Adds, false), Err(Refusal::NoRoom { may_pass: true }));
    assert_eq!(log.append(Class::Frees, true), Ok(()));
    log.now += UNCOUNTED_FOR;
    assert_eq!(log.fill(Class::Adds, false), 1000);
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
