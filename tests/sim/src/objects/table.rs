//! An object that reports all that is applied to it, in every view.

use std::cell::RefCell;
use std::collections::BTreeSet;

use milonga_runtime::{Keys, Object, Place};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Bug;
use super::model::{Change, OpId, Query, Rows, TableId};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub(super) struct Table {
    pub(super) rows: Rows,
    /// How many updates it has had. A slice says none.
    pub(super) applied: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Update {
    pub(super) op: OpId,
    pub(super) table: TableId,
    pub(super) change: Change,
}

/// What the views of one run have reported.
#[derive(Default)]
pub(super) struct Journal {
    bug: Option<Bug>,
    /// Each update, with what it was applied to, in the log's order. Views that agree add nothing.
    pub(super) applied: BTreeSet<(Place, Update, Table)>,
    pub(super) restores: u64,
}

thread_local! {
    /// A run has one thread, and an object's code is given nothing that could carry this.
    static JOURNAL: RefCell<Journal> = RefCell::default();
}

impl Journal {
    /// Gives what is reported during `run`.
    pub(super) fn keep<T>(bug: Option<Bug>, run: impl FnOnce() -> T) -> (T, Self) {
        JOURNAL.set(Self { bug, ..Self::default() });
        (run(), JOURNAL.take())
    }
}

/// Whether this thread's run has the bug.
pub(super) fn has(bug: Bug) -> bool {
    JOURNAL.with_borrow(|journal| journal.bug == Some(bug))
}

impl Table {
    pub(super) fn keys_of(query: Query) -> Keys {
        match query {
            Query::Get(key) => Keys::one([key]),
            _ if has(Bug::RangesUndeclared) => Keys::one([query.keys().start]),
            Query::Range(start, end) => Keys::range([start]..[end]),
            Query::Len => Keys::all(),
        }
    }
}

impl Object for Table {
    const KIND: &'static str = "table";
    type Update = Update;
    type Output = Option<u64>;

    fn apply(&mut self, update: Update, place: Place) -> Option<u64> {
        if place != Place::PENDING {
            JOURNAL.with_borrow_mut(|it| it.applied.insert((place, update, self.clone())));
        }
        self.applied += 1;
        update.change.apply(&mut self.rows)
    }

    fn keys(update: &Update) -> Keys {
        match update.change.key() {
            _ if has(Bug::WritesUndeclared) => Keys::none(),
            Some(key) if !has(Bug::WritesOverdeclared) => Keys::one([key]),
            _ => Keys::all(),
        }
    }

    fn slice(&self, keys: &Keys) -> Self {
        let (mut rows, is_whole) = (self.rows.clone(), has(Bug::RangesUndeclared));
        rows.retain(|key, _| is_whole || keys.spans().any(|span| span.contains(&[*key])));
        Self { rows, applied: 0 }
    }
}

impl Serialize for Table {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // A row that was lost in reading would be noticed when the checkpoint is read back.
        if self.applied > 0 && has(Bug::CheckpointDropsRow) {
            let mut lacking = self.clone();
            lacking.rows.retain(|key, _| key % 2 == 1);
            return Table::serialize(&lacking, serializer);
        }
        Table::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Table {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let table = Table::deserialize(deserializer)?;
        if table.applied > 0 {
            JOURNAL.with_borrow_mut(|journal| journal.restores += 1);
        }
        Ok(table)
    }
}
