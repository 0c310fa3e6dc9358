//! The date, as each machine has it.

use std::time::{Duration, SystemTime};

use super::{Machine, World};

pub(crate) const YEAR: Duration = Duration::from_hours(365 * 24);

/// The true date at which every run begins.
pub(in crate::cluster) fn first_date() -> SystemTime {
    SystemTime::UNIX_EPOCH + YEAR * 50
}

/// The one machine whose wall clock is a year out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WrongClock {
    /// It is in the future.
    Ahead(Machine),
    /// It is in the past.
    Behind(Machine),
}

impl World {
    pub(in crate::cluster) fn date(&self) -> SystemTime {
        first_date() + self.now.get()
    }

    pub(super) fn wall_clock(&self, machine: Machine) -> SystemTime {
        match self.wrong_clock.get() {
            Some(WrongClock::Ahead(wrong)) if wrong == machine => self.date() + YEAR,
            Some(WrongClock::Behind(wrong)) if wrong == machine => self.date() - YEAR,
            _ => self.date(),
        }
    }
}
