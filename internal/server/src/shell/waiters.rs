//! Long polls: requests that wait for something to happen.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};
use std::time::Instant;

use crate::shell::limits::MAX_WAITERS;

/// Values that wait for an event on a key, each until its own deadline.
pub struct Waiters<K, V> {
    by_key: BTreeMap<(K, u64), (Instant, V)>,
    by_deadline: BTreeMap<(Instant, u64), K>,
    serials: u64,
}

impl<K, V> Default for Waiters<K, V> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), by_deadline: BTreeMap::new(), serials: 0 }
    }
}

impl<K: Ord + Copy, V> Waiters<K, V> {
    /// Whether nothing waits.
    pub fn is_empty(&self) -> bool {
        self.by_deadline.is_empty()
    }

    /// Whether anything waits for one of these keys.
    pub fn contains(&self, keys: impl RangeBounds<K>) -> bool {
        self.by_key.range(with_any_serial(&keys)).next().is_some()
    }

    /// Makes `value` wait, or gives it back if too many are waiting.
    pub fn add(&mut self, key: K, deadline: Instant, value: V) -> Result<(), V> {
        if self.by_deadline.len() >= MAX_WAITERS {
            return Err(value);
        }
        self.serials += 1;
        self.by_deadline.insert((deadline, self.serials), key);
        self.by_key.insert((key, self.serials), (deadline, value));
        Ok(())
    }

    /// Takes all that wait for these keys, each with its deadline.
    pub fn wake(&mut self, keys: impl RangeBounds<K>) -> Vec<(Instant, V)> {
        let woken = self.by_key.extract_if(with_any_serial(&keys), |_, _| true);
        woken
            .map(|((_, serial), (deadline, value))| {
                self.by_deadline.remove(&(deadline, serial));
                (deadline, value)
            })
            .collect()
    }

    /// Takes one whose deadline has come.
    pub fn expire(&mut self, now: Instant) -> Option<V> {
        let first = self.by_deadline.first_entry().filter(|first| first.key().0 <= now)?;
        let ((_, serial), key) = first.remove_entry();
        self.by_key.remove(&(key, serial)).map(|(_, value)| value)
    }

    /// The earliest deadline.
    pub fn deadline(&self) -> Option<Instant> {
        self.by_deadline.first_key_value().map(|((deadline, _), _)| *deadline)
    }
}

/// Serials start at 1, and never reach the largest number.
fn with_any_serial<K: Copy, R: RangeBounds<K>>(keys: &R) -> impl RangeBounds<(K, u64)> + use<K, R> {
    let widen = |bound, if_included, if_excluded| match bound {
        Bound::Included(&key) => Bound::Included((key, if_included)),
        Bound::Excluded(&key) => Bound::Included((key, if_excluded)),
        Bound::Unbounded => Bound::Unbounded,
    };
    (widen(keys.start_bound(), 0, u64::MAX), widen(keys.end_bound(), u64::MAX, 0))
}
