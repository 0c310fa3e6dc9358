//! The winning cell of each column, and the tombstones that still hide something.
//!
//! Nothing that a tombstone hides is kept, so the same writes in any order leave the same bytes.

use std::collections::BTreeSet;

use milonga_runtime::{Class, Keys, Object, Place, Span};
use serde::{Deserialize, Serialize};

use super::path::ColumnPath;
use crate::tree::Tree;
use crate::value::{Key, Value};

/// A live column.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Column {
    /// The super column that it is in.
    pub super_column: Option<String>,
    /// Its name.
    pub name: String,
    /// Its value.
    pub value: Vec<u8>,
    /// The timestamp of that.
    pub timestamp: i64,
}

/// The view of [`Columns`](super::Columns).
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ColumnsView {
    /// By [`ColumnPath::key`].
    cells: Tree,
    /// Each tombstone's timestamp and then its key, so that a horizon finds those that it drops.
    tombstones: Tree,
    pub(super) horizon: Option<i64>,
}

/// An update of [`Columns`](super::Columns).
#[derive(Clone, Serialize, Deserialize)]
pub struct ColumnsUpdate(pub(super) ColumnsOp);

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum ColumnsOp {
    Write(Vec<Mutation>),
    Horizon(i64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Mutation {
    pub(super) path: ColumnPath,
    pub(super) timestamp: i64,
    pub(super) action: MutationKind,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum MutationKind {
    Put(Value),
    Delete,
    /// All that the row or super column is to hold.
    Replace(Vec<(ColumnPath, Value)>),
}

/// Of two for one column, the greater wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ColumnCell<'a> {
    timestamp: i64,
    is_tombstone: bool,
    value: &'a [u8],
}

/// Bytes that sort as the timestamps do.
fn stamp(timestamp: i64) -> [u8; 8] {
    (timestamp ^ i64::MIN).to_be_bytes()
}

impl<'a> ColumnCell<'a> {
    fn tombstone(timestamp: i64) -> Self {
        Self { timestamp, is_tombstone: true, value: &[] }
    }

    fn live(timestamp: i64, value: &'a Value) -> Self {
        Self { timestamp, is_tombstone: false, value: value.as_ref() }
    }

    fn to_bytes(self) -> Vec<u8> {
        [&stamp(self.timestamp)[..], &[self.is_tombstone.into()], self.value].concat()
    }

    fn from_bytes(bytes: &'a [u8]) -> Option<Self> {
        let (&[stamp @ .., kind], value) = bytes.split_first_chunk::<9>()?;
        Some(Self {
            timestamp: i64::from_be_bytes(stamp) ^ i64::MIN,
            is_tombstone: kind != 0,
            value,
        })
    }
}

impl Object for ColumnsView {
    const KIND: &str = "columns";
    type Update = ColumnsUpdate;
    /// Whether each write won, or else the horizon that refused them all.
    type Output = Result<Vec<bool>, i64>;

    fn apply(&mut self, ColumnsUpdate(change): ColumnsUpdate, _: Place) -> Self::Output {
        match change {
            ColumnsOp::Write(writes) => {
                self.admit(&writes)?;
                Ok(writes.iter().map(|write| self.write(write)).collect())
            }
            ColumnsOp::Horizon(horizon) => self.raise_horizon(horizon).map(|()| Vec::new()),
        }
    }

    fn keys(ColumnsUpdate(change): &ColumnsUpdate) -> Keys {
        match change {
            ColumnsOp::Write(writes) => {
                writes.iter().map(|write| Keys::one(write.path.row_key())).collect()
            }
            ColumnsOp::Horizon(_) => Keys::all(),
        }
    }

    fn class(ColumnsUpdate(change): &ColumnsUpdate) -> Class {
        let adds = |write: &Mutation| !matches!(write.action, MutationKind::Delete);
        match change {
            ColumnsOp::Write(writes) if writes.iter().any(adds) => Class::Adds,
            ColumnsOp::Write(_) | ColumnsOp::Horizon(_) => Class::Frees,
        }
    }

    fn weight(&self) -> Option<u64> {
        Some(self.cells.weight() + self.tombstones.weight())
    }

    fn slice(&self, keys: &Keys) -> Self {
        let mut slice = Self { horizon: self.horizon, ..Self::default() };
        for span in BTreeSet::from_iter(keys.spans()) {
            let Span::Key(row) = span else { return self.clone() };
            self.under(row).for_each(|(key, cell)| slice.set(key, cell));
        }
        slice
    }
}

impl ColumnsView {
    /// Fails with the horizon if any write is below it.
    fn admit(&self, writes: &[Mutation]) -> Result<(), i64> {
        let refuses = |horizon: &i64| writes.iter().any(|write| write.timestamp < *horizon);
        self.horizon.filter(refuses).map_or(Ok(()), Err)
    }

    /// The live columns of a row or super column.
    pub(super) fn columns(&self, path: &ColumnPath) -> Vec<Column> {
        let prefix = path.prefix();
        let live = self.under(&prefix).filter(|(_, cell)| !cell.is_tombstone);
        let column = |(key, ColumnCell { timestamp, value, .. }): (&[u8], ColumnCell<'_>)| {
            let ColumnPath { group, name, .. } = ColumnPath::from_key(key)?;
            Some(Column { super_column: group, name: name?, value: value.into(), timestamp })
        };
        live.filter_map(column).collect()
    }

    fn get(&self, key: &[u8]) -> Option<ColumnCell<'_>> {
        ColumnCell::from_bytes(self.cells.get(&Key::from(key))?)
    }

    fn under(&self, prefix: &[u8]) -> impl Iterator<Item = (&[u8], ColumnCell<'_>)> {
        let cells = self.cells.iter_from(prefix).take_while(|(key, _)| key.starts_with(prefix));
        cells.filter_map(|(key, cell)| Some((key, ColumnCell::from_bytes(cell)?)))
    }

    fn set(&mut self, key: &[u8], cell: ColumnCell<'_>) {
        self.unmark(key);
        self.cells.insert(key, &cell.to_bytes());
        if cell.is_tombstone {
            self.tombstones.insert(&[&stamp(cell.timestamp)[..], key].concat(), &[]);
        }
    }

    /// Takes a cell that is about to go out of `tombstones`.
    fn unmark(&mut self, key: &[u8]) {
        if let Some(ColumnCell { timestamp, is_tombstone: true, .. }) = self.get(key) {
            self.tombstones.remove(&[&stamp(timestamp)[..], key].concat());
        }
    }

    /// Drops all in a path that is at or below a timestamp.
    fn clear(&mut self, path: &ColumnPath, timestamp: i64) {
        let prefix = path.prefix();
        let hidden = self.under(&prefix).filter(|(_, cell)| cell.timestamp <= timestamp);
        for key in Vec::from_iter(hidden.map(|(key, _)| Key::from(key))) {
            self.unmark(key.as_ref());
            self.cells.remove(key.as_ref());
        }
    }

    /// Whether the tombstone of a row or super column around the path hides this timestamp.
    fn is_hidden(&self, path: &ColumnPath, timestamp: i64) -> bool {
        let mut around = path.ancestors().filter_map(|outer| self.get(&outer.key()));
        around.any(|tombstone| tombstone.timestamp >= timestamp)
    }

    fn write(&mut self, Mutation { path, timestamp, action }: &Mutation) -> bool {
        match action {
            MutationKind::Put(value) => self.offer(path, ColumnCell::live(*timestamp, value)),
            MutationKind::Delete => self.offer(path, ColumnCell::tombstone(*timestamp)),
            MutationKind::Replace(cells) => self.replace(path, *timestamp, cells),
        }
    }

    fn offer(&mut self, path: &ColumnPath, cell: ColumnCell<'_>) -> bool {
        let key = path.key();
        if self.is_hidden(path, cell.timestamp) || self.get(&key).is_some_and(|old| old > cell) {
            return false;
        }
        if path.name.is_none() {
            self.clear(path, cell.timestamp);
        }
        self.set(&key, cell);
        true
    }

    /// It wins or loses whole. On a tie with what is there, it wins unless that is a delete.
    fn replace(
        &mut self,
        path: &ColumnPath,
        timestamp: i64,
        cells: &[(ColumnPath, Value)],
    ) -> bool {
        let beats_it = |cell: ColumnCell<'_>| cell >= ColumnCell::tombstone(timestamp);
        if self.is_hidden(path, timestamp) || self.under(&path.prefix()).any(|(_, it)| beats_it(it))
        {
            return false;
        }
        self.clear(path, timestamp);
        // Older writes that come late must not add to it.
        if let Some(older) = timestamp.checked_sub(1).filter(|older| Some(*older) >= self.horizon) {
            self.offer(path, ColumnCell::tombstone(older));
        }
        cells
            .iter()
            .for_each(|(path, value)| self.set(&path.key(), ColumnCell::live(timestamp, value)));
        true
    }

    fn raise_horizon(&mut self, horizon: i64) -> Result<(), i64> {
        self.horizon.filter(|now| *now > horizon).map_or(Ok(()), Err)?;
        self.horizon = Some(horizon);
        let marks = self.tombstones.clone();
        for (mark, _) in marks.iter_from(&[]).take_while(|(mark, _)| **mark < stamp(horizon)[..]) {
            self.tombstones.remove(mark);
            self.cells.remove(mark.get(size_of::<i64>()..).unwrap_or_default());
        }
        Ok(())
    }
}
