//! Writes that are applied together.

use std::sync::atomic::{AtomicI64, Ordering};

use super::path::ColumnPath;
use super::view::{Mutation, MutationKind};
use crate::environment;
use crate::value::Blob;

/// A row, as `"row"`, or a super column in one, as `("row", "super")`.
#[derive(Clone, Debug)]
pub struct ColumnScope(pub(super) ColumnPath);

impl From<&str> for ColumnScope {
    fn from(row: &str) -> Self {
        Self(ColumnPath { row: row.into(), group: None, name: None })
    }
}

impl From<(&str, &str)> for ColumnScope {
    fn from((row, super_column): (&str, &str)) -> Self {
        Self(ColumnPath { row: row.into(), group: Some(super_column.into()), name: None })
    }
}

impl ColumnScope {
    fn column(&self, name: &str) -> ColumnPath {
        ColumnPath { name: Some(name.into()), ..self.0.clone() }
    }
}

/// Gives timestamps that follow a clock, and rise even when it does not.
pub(super) struct Timestamps {
    unused: AtomicI64,
}

impl Timestamps {
    pub(super) const fn new() -> Self {
        Self { unused: AtomicI64::new(0) }
    }

    pub(super) fn next(&self, clock: i64) -> i64 {
        self.unused.fetch_max(clock, Ordering::Relaxed);
        self.unused.fetch_add(1, Ordering::Relaxed)
    }
}

/// Writes to any rows of a table, which are applied together, in order.
///
/// Without [`ColumnBatch::replace`], batches give the same result in any order, however often each
/// is applied.
#[derive(Clone, Debug)]
#[must_use]
pub struct ColumnBatch {
    timestamp: i64,
    pub(super) writes: Vec<Mutation>,
}

impl ColumnBatch {
    /// A batch whose writes have this timestamp.
    pub fn at(timestamp: i64) -> Self {
        Self { timestamp, writes: Vec::new() }
    }

    /// A batch whose timestamp is the time now, in microseconds since 1970.
    ///
    /// It is above that of every batch that this process has made this way, even within one
    /// microsecond or after the clock has been set back.
    pub fn now() -> Self {
        static TIMESTAMPS: Timestamps = Timestamps::new();
        Self::at(TIMESTAMPS.next(environment::since_1970().as_micros() as i64))
    }

    /// The timestamp of the next write.
    pub fn timestamp(&self) -> i64 {
        self.timestamp
    }

    /// Gives the writes that follow another timestamp.
    pub fn then_at(self, timestamp: i64) -> Self {
        Self { timestamp, ..self }
    }

    /// Sets a column.
    pub fn put(self, scope: impl Into<ColumnScope>, name: &str, value: impl Into<Vec<u8>>) -> Self {
        self.with(scope.into().column(name), MutationKind::Put(Blob(value.into())))
    }

    /// Deletes a column.
    pub fn delete(self, scope: impl Into<ColumnScope>, name: &str) -> Self {
        self.with(scope.into().column(name), MutationKind::Delete)
    }

    /// Deletes a row or a super column: all that it has or will get, at or below the timestamp.
    pub fn delete_all(self, scope: impl Into<ColumnScope>) -> Self {
        self.with(scope.into().0, MutationKind::Delete)
    }

    /// Makes these columns all that a row or a super column holds, unless it has a later timestamp,
    /// or a delete with this one. Of two with one timestamp, the later in the log wins whole.
    pub fn replace<'a, V: Into<Vec<u8>>>(
        self,
        scope: impl Into<ColumnScope>,
        columns: impl IntoIterator<Item = (&'a str, V)>,
    ) -> Self {
        let scope = scope.into();
        let cell = |(name, value): (&str, V)| (scope.column(name), Blob(value.into()));
        let cells = columns.into_iter().map(cell).collect();
        self.with(scope.0, MutationKind::Replace(cells))
    }

    fn with(mut self, path: ColumnPath, action: MutationKind) -> Self {
        self.writes.push(Mutation { path, timestamp: self.timestamp, action });
        self
    }
}
