//! What a sequencer has been told of space, and what follows from that and from what it has granted.

use std::time::{Duration, Instant};

use milonga_protocol::wire::{Granted, Need, Room};

/// After this long with no word from a keeper, the need grows only as the log does.
pub(super) const KEEPER_SILENCE: Duration = Duration::from_secs(5);
/// How long a log that has just filled may take to free space by itself, and one that is critical
/// to recover before anything is given up.
pub(super) const SETTLING: Duration = Duration::from_secs(2);
/// How long drives may be all but full before history goes, though nothing is being spent. Until then
/// a node may only be restarting.
const LAST_RESORT: Duration = Duration::from_secs(60);
const MAX_RESERVATIONS: usize = 1024;
/// Any more is nonsense, and could overflow.
const MAX_BYTES: u64 = 1 << 58;

/// The room between the two lines.
pub(super) fn reserve(capacity: u64) -> i64 {
    signed((capacity / 64).max((capacity / 8).min(16 << 20)))
}

pub(super) fn signed(bytes: u64) -> i64 {
    bytes.min(MAX_BYTES) as i64
}

#[derive(Clone)]
pub(super) struct Reservation {
    pub(super) id: u64,
    pub(super) bytes: u64,
    pub(super) until: Instant,
    /// [`Told::free_but_for_the_rest`] when it began.
    pub(super) before: i64,
}

/// All that the sequencer has been told.
#[derive(Clone, Default)]
pub(super) struct Told {
    pub(super) room: Option<Room>,
    pub(super) need: Need,
    pub(super) need_told: Option<Instant>,
    /// What the drives held then, or when they were first counted.
    pub(super) used_then: u64,
    /// What stands for the need until then, if no keeper has spoken.
    assumed: Option<(u64, Instant)>,
    pub(super) held_until: Option<Instant>,
    pub(super) hold_broken_until: Option<Instant>,
    reservations: Vec<Reservation>,
    pub(super) full_since: Option<Instant>,
    /// Since when half the reserve has been gone, and the bytes of records that had been granted.
    pub(super) low_since: Option<(Instant, u64)>,
}

impl Told {
    fn reservations(&self, now: Instant) -> impl Iterator<Item = &Reservation> {
        self.reservations.iter().filter(move |it| it.until > now)
    }

    pub(super) fn reserved(&self, now: Instant) -> u64 {
        self.reservations(now).fold(0, |sum, it| it.bytes.saturating_add(sum))
    }

    /// What is to be kept for checkpoints. Those that are being written have some of it, until
    /// their trims give it back.
    pub(super) fn need(&self, granted: Granted, now: Instant) -> i64 {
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
    pub(super) fn free(&self, granted: Granted) -> Option<i64> {
        let room = self.room?;
        Some(signed(room.free) - signed(granted.all.saturating_sub(room.after.all)))
    }

    pub(super) fn used(&self, granted: Granted) -> u64 {
        let used = self.room.zip(self.free(granted)).map(|(it, free)| signed(it.capacity) - free);
        used.unwrap_or(0).max(0) as u64
    }

    /// What they would have left if only checkpoints had been granted. Those lower it, and trims
    /// raise it.
    pub(super) fn free_but_for_the_rest(&self, granted: Granted) -> i64 {
        self.free(granted).unwrap_or(0) + signed(granted.all.saturating_sub(granted.checkpoints))
    }

    /// How far the log is from its second line, and how far that is from the first.
    pub(super) fn margin(&self, granted: Granted, now: Instant) -> Option<(i64, i64)> {
        Some((self.free(granted)? - self.need(granted, now), reserve(self.room?.capacity)))
    }

    pub(super) fn count(&mut self, room: Room, now: Instant) {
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
    pub(super) fn reserve(&mut self, asked: Reservation, granted: Granted, now: Instant) -> bool {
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

    pub(super) fn is_assumed(&self, now: Instant) -> bool {
        self.need_told.is_none() && self.assumed.is_some_and(|(_, until)| now < until)
    }

    pub(super) fn is_low(&self, now: Instant) -> bool {
        self.low_since.is_some_and(|(since, _)| now >= since + SETTLING)
    }

    /// Whether renewals are using up what is left. A log that is low only because it has lost a node
    /// must not lose history for that.
    pub(super) fn is_critical(&self, granted: Granted, now: Instant) -> bool {
        let (Some((since, records)), Some(room)) = (self.low_since, self.room) else {
            return false;
        };
        let reserve = reserve(room.capacity);
        let is_spent = signed(granted.records.saturating_sub(records)) >= reserve / 16;
        (is_spent && self.is_low(now)) || (self.is_exhausted(granted) && now >= since + LAST_RESORT)
    }

    /// A broken hold only costs its backup another round, so it goes before any history does.
    pub(super) fn breaks_holds(&self, granted: Granted, now: Instant) -> bool {
        self.is_critical(granted, now) || (self.is_exhausted(granted) && self.is_low(now))
    }

    /// Whether renewals have no room at all.
    fn is_exhausted(&self, granted: Granted) -> bool {
        self.room.is_some_and(|room| self.free(granted) < Some(reserve(room.capacity) / 3))
    }
}
