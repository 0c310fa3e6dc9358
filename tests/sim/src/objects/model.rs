//! What the objects should be: tables of rows, which one caller uses at a time.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Few enough that calls often meet.
pub(super) const KEYS: u8 = 6;

/// The index of a call in its history.
pub(super) type OpId = usize;
pub(super) type TableId = u8;
pub(super) type Rows = BTreeMap<u8, u64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Query {
    Get(u8),
    /// The end is left out.
    Range(u8, u8),
    /// It is answered with one row, of key 0.
    Len,
}

impl Query {
    pub(super) const ALL: Self = Self::Range(0, KEYS);

    pub(super) fn keys(self) -> Range<u8> {
        match self {
            Self::Get(key) => key..key + 1,
            Self::Range(start, end) => start..end,
            Self::Len => 0..KEYS,
        }
    }

    pub(super) fn answer(self, rows: &Rows) -> Rows {
        match self {
            Self::Len => Rows::from([(0, rows.len() as u64)]),
            _ => rows.range(self.keys()).map(|(key, value)| (*key, *value)).collect(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Change {
    Put(u8, u64),
    Add(u8, u64),
    Remove(u8),
    Clear,
}

impl Change {
    /// None for every key.
    pub(super) fn key(self) -> Option<u8> {
        match self {
            Self::Put(key, _) | Self::Add(key, _) | Self::Remove(key) => Some(key),
            Self::Clear => None,
        }
    }

    pub(super) fn touches(self, query: Query) -> bool {
        self.key().is_none_or(|key| query.keys().contains(&key))
    }

    /// Returns what its key held before.
    pub(super) fn apply(self, rows: &mut Rows) -> Option<u64> {
        match self {
            Self::Put(key, value) => rows.insert(key, value),
            Self::Add(key, amount) => rows.insert(key, rows.get(&key).unwrap_or(&0) + amount),
            Self::Remove(key) => rows.remove(&key),
            Self::Clear => {
                rows.clear();
                None
            }
        }
    }
}

/// A part of a call. An update that has an output is a read and a write.
#[derive(Clone, Debug)]
pub(super) enum Step {
    Read(TableId, Query, Rows),
    Write(TableId, Change),
}

impl Step {
    pub(super) fn table(&self) -> TableId {
        let (Self::Read(table, ..) | Self::Write(table, _)) = self;
        *table
    }
}

/// Every table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Store(BTreeMap<TableId, Rows>);

impl Store {
    pub(super) fn rows(&self, table: TableId) -> &Rows {
        static EMPTY: Rows = Rows::new();
        self.0.get(&table).unwrap_or(&EMPTY)
    }

    pub(super) fn apply(&mut self, table: TableId, change: Change) {
        change.apply(self.0.entry(table).or_default());
    }

    /// What the steps leave, or none if one read what it could not have.
    pub(super) fn after(&self, steps: &[Step]) -> Option<Self> {
        let mut store = self.clone();
        for step in steps {
            match step {
                Step::Read(table, query, seen) if query.answer(store.rows(*table)) != *seen => {
                    return None;
                }
                Step::Read(..) => {}
                Step::Write(table, change) => store.apply(*table, *change),
            }
        }
        Some(store)
    }
}
