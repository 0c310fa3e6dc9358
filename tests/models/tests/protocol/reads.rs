//! All readers at once. They ask every unit, in every epoch, after every step, and each answer may
//! be as slow as they like.

use crate::cluster::{Cluster, EPOCHS, Epoch, OFFSETS, Offset, UNITS};
use crate::entry::Value;
use crate::scope::{Bug, Scope};

/// What has been said of one offset in one epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Answers {
    /// The units in front of the last that had no gap there. They are not asked for stamps.
    present: [bool; UNITS],
    /// The last unit's entry, while it waits for those.
    entry: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Reads {
    answers: [[Answers; OFFSETS]; EPOCHS],
    /// What each offset was first reported to hold.
    pub(crate) first: [Option<Value>; OFFSETS],
    pub(crate) has_changed: bool,
}

impl Reads {
    pub(crate) fn report(&mut self, offset: Offset, value: Value) {
        self.has_changed |= *self.first[offset].get_or_insert(value) != value;
    }

    /// What one call to the last unit gives a client that remembers all the epoch's answers.
    pub(crate) fn get(&self, cluster: &Cluster, epoch: Epoch, offset: Offset) -> Option<Value> {
        let (chain, present) = (cluster.chain(epoch, offset), self.answers[epoch][offset].present);
        let last = &cluster.stores[chain.last_unit()];
        let is_complete = chain[..chain.len() - 1].iter().all(|unit| present[*unit]);
        last.slots[offset].held().filter(|_| last.serves(epoch) && is_complete)
    }

    pub(crate) fn read_everything(&mut self, scope: &Scope, cluster: &Cluster) {
        for epoch in 0..cluster.epoch + 1 {
            for offset in 0..scope.offsets {
                self.read(scope, cluster, epoch, offset);
            }
        }
    }

    fn read(&mut self, scope: &Scope, cluster: &Cluster, epoch: Epoch, offset: Offset) {
        let chain = cluster.chain(epoch, offset);
        let is_below_base = offset < cluster.layouts[epoch].base;
        let (head, last) = (&cluster.stores[chain[0]], &cluster.stores[chain.last_unit()]);
        // A head takes no data below the base, so a hole there is junk with no need of a fill.
        if is_below_base && head.serves(epoch) && head.is_unwritten(offset) {
            self.report(offset, Value::Junk);
        }

        let mut answers = self.answers[epoch][offset];
        let (mut is_complete, mut is_refused) = (true, false);
        for &unit in &chain[..chain.len() - 1] {
            let store = &cluster.stores[unit];
            answers.present[unit] |= store.serves(epoch) && !store.slots[offset].is_gap();
            is_complete &= answers.present[unit];
            is_refused |= !answers.present[unit] && !store.serves(epoch);
        }
        let entry = if last.serves(epoch) { last.slots[offset].held() } else { None };
        if is_complete || scope.has_bug(Bug::ReadTrustsLast) {
            for value in [answers.entry.take(), entry].into_iter().flatten() {
                self.report(offset, value);
            }
        } else if !is_below_base || scope.has_bug(Bug::EntryBeforeGaps) {
            // Below the base the gaps come first. There a head may have lost the entry, and if the
            // last unit's copy is then damaged, junk closes the head's gap.
            answers.entry = answers.entry.or(entry);
        }
        // States that differ only in answers which can no longer be used are one state.
        let is_useless = is_refused || !last.serves(epoch) && answers.entry.is_none();
        self.answers[epoch][offset] = if is_useless { Answers::default() } else { answers };
    }
}
