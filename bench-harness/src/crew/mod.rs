//! Load from generators that are processes of their own, on any machines.
//!
//! A generator is the `milonga` binary, which takes orders on its standard input and gives news on
//! its standard output, so a child, a namespace and `ssh` are all alike. Every generator gets each
//! order at once, and times its calls on its own clock. It stops when its input ends.

mod member;
mod post;
mod protocol;
mod rig;

use std::ops::Range;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use self::post::Post;
pub use self::post::generate;
pub use self::rig::{Progress, Rig, Stage};
use crate::load::{Interval, Tally};
use crate::{Load, Result};

/// The part of a workload that runs in a generator. Each is listed in [`generate`].
pub(crate) trait Job: Serialize + DeserializeOwned {
    const NAME: &str;
    /// What the workload needs to check the run.
    type Evidence: Serialize + DeserializeOwned;

    /// Calls [`Post::serve`] once.
    async fn work(self, post: &mut Post) -> Result<Self::Evidence>;
}

/// One generator's part of a load.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Seat {
    pub(crate) load: Load,
    /// Those of the load's clients that are here.
    pub(crate) clients: Range<usize>,
    /// If set, it kills itself this long after counting begins, and what it counted is lost.
    pub(crate) dies_after: Option<Duration>,
}

impl Seat {
    /// Deals the clients of `load` evenly to at most `generators`.
    pub(crate) fn deal(load: &Load, generators: usize) -> Vec<Self> {
        let count = generators.min(load.clients);
        let edge = |nth: usize| nth * load.clients / count;
        let seat = |nth| Self { load: *load, clients: edge(nth)..edge(nth + 1), dies_after: None };
        (0..count).map(seat).collect()
    }
}

/// What a crew found.
pub(crate) struct Measured<E> {
    /// Of all the generators.
    pub(crate) interval: Interval,
    /// Of each that lived, in order.
    pub(crate) tallies: Vec<Tally>,
    pub(crate) evidence: Vec<E>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_client_has_one_seat_and_no_seat_is_empty() {
        let dealt = |clients, generators| {
            let seats = Seat::deal(&Load::closed(clients, 1), generators);
            Vec::from_iter(seats.into_iter().map(|seat| seat.clients))
        };
        assert_eq!(dealt(8, 3), [0..2, 2..5, 5..8]);
        assert_eq!(dealt(2, 18), [0..1, 1..2]);
    }
}
