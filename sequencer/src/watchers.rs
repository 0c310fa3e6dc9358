//! How a core that grants learns which cores to wake.
//!
//! A follower's core adds itself to a set and then reads the tail; a core that grants moves the
//! tail and then reads the set. Both touch the set with a read-modify-write, never a plain load,
//! so whichever is second sees what the first did, and no wake-up is lost.

use std::collections::BTreeMap;
use std::iter;
use std::sync::atomic::Ordering::AcqRel;

use milonga_protocol::wire::StreamId;

use crate::sync::AtomicU64;

/// Only the cores below this can be in a set. The others hand their followers to one that can.
pub(crate) const WATCHING_CORES: usize = u64::BITS as usize;

/// What can be followed: a stream, or none for the whole log.
pub(crate) type Topic = Option<StreamId>;

/// For each core, the topics that it must be told were granted offsets.
pub(crate) type Wakeups = BTreeMap<usize, Vec<Topic>>;

/// A set of cores that want to be woken.
#[derive(Default)]
pub(crate) struct Watchers(AtomicU64);

impl Watchers {
    pub(crate) fn add(&self, core: usize) {
        self.0.fetch_or(1 << core, AcqRel);
    }

    pub(crate) fn remove(&self, core: usize) {
        self.0.fetch_and(!(1 << core), AcqRel);
    }

    /// The cores, which stay in the set.
    pub(crate) fn peek(&self) -> Cores {
        Cores(self.0.fetch_or(0, AcqRel))
    }

    /// Empties the set. A core is told once for each time that it asks, however many grants come.
    pub(crate) fn take(&self) -> Cores {
        Cores(self.0.swap(0, AcqRel))
    }
}

/// What a set of [`Watchers`] held at one instant.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cores(u64);

impl Cores {
    pub(crate) fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Adds `topic` to the wake-ups of each.
    pub(crate) fn tell(self, topic: Topic, wakeups: &mut Wakeups) {
        let without_lowest = |bits: &u64| Some(bits & bits.wrapping_sub(1));
        for bits in iter::successors(Some(self.0), without_lowest).take_while(|&bits| bits != 0) {
            wakeups.entry(bits.trailing_zeros() as usize).or_default().push(topic);
        }
    }
}
