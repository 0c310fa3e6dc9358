//! Which writes a linearizable read may still return.
//!
//! Each generator numbers its own writes. A write carries the number below which all of that
//! generator's had ended when it began. Once it is acknowledged or has been read, none of those can
//! be read again, in any process.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

/// What a value says of its write.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct WriteStamp(pub(super) u32, pub(super) u64, u64);

/// For each writer, the number below which all its writes are known to be overwritten.
pub(super) type Floors = std::sync::Arc<BTreeMap<u32, u64>>;

/// One generator's writes, and what it has learned of all.
pub(super) struct Writes {
    writer: u32,
    state: Mutex<WriterState>,
}

#[derive(Default)]
struct WriterState {
    next: u64,
    /// Those that have not been acknowledged.
    open: BTreeSet<u64>,
    floors: Floors,
}

impl WriteStamp {
    /// Whether a read that began when `floors` were known may return this write.
    pub(super) fn is_fresh(self, floors: &Floors) -> bool {
        floors.get(&self.0).is_none_or(|floor| self.1 >= *floor)
    }
}

impl Writes {
    pub(super) fn new(writer: u32) -> Self {
        Self { writer, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, WriterState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn begin(&self) -> WriteStamp {
        let WriterState { next, open, .. } = &mut *self.state();
        let number = std::mem::replace(next, *next + 1);
        open.insert(number);
        WriteStamp(self.writer, number, open.first().copied().unwrap_or(number))
    }

    pub(super) fn acknowledge(&self, stamp: WriteStamp) {
        self.state().open.remove(&stamp.1);
        self.learn(stamp);
    }

    pub(super) fn floors(&self) -> Floors {
        self.state().floors.clone()
    }

    /// Takes note of a write that has taken effect.
    pub(super) fn learn(&self, WriteStamp(writer, _, ended_below): WriteStamp) {
        let floors = &mut self.state().floors;
        if floors.get(&writer).is_none_or(|floor| *floor < ended_below) {
            Floors::make_mut(floors).insert(writer, ended_below);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_is_overwritten_only_by_one_that_began_after_it_ended() {
        let writes = Writes::new(0);
        let (first, concurrent) = (writes.begin(), writes.begin());
        writes.acknowledge(first);
        writes.acknowledge(concurrent);
        let later = writes.begin();
        let before = writes.floors();
        writes.acknowledge(later);
        assert!(first.is_fresh(&before) && later.is_fresh(&writes.floors()));
        assert!(!concurrent.is_fresh(&writes.floors()));
    }

    #[test]
    fn a_reader_elsewhere_may_not_go_back_past_what_it_has_read() {
        let (writer, reader) = (Writes::new(0), Writes::new(1));
        let old = writer.begin();
        writer.acknowledge(old);
        assert!(old.is_fresh(&reader.floors()));
        reader.learn(writer.begin());
        assert!(!old.is_fresh(&reader.floors()) && reader.begin().is_fresh(&reader.floors()));
    }
}
