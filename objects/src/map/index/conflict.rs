//! The keys by which the use of indexes conflicts. They lie above those of the map's entries.

use milonga_runtime::{Keys, Span};

use super::view::{IndexOp, IndexedWrite};
use crate::key::CEILING;
use crate::run::Run;

/// Stands for every row of every index. Each lookup reads it.
pub(in crate::map) const UNTRACKED: Span<'_> = Span::Key(&[CEILING]);
/// Which indexes there are.
pub(super) const DEFINITIONS: Span<'_> = Span::Key(&[CEILING + 1]);
const ROWS: u8 = CEILING + 2;

/// What comes before each row of an index. No name has a zero.
fn space(index: &str) -> Vec<u8> {
    [&[ROWS], index.as_bytes(), &[0]].concat()
}

/// What a lookup of these rows depends on.
pub(super) fn read_by(index: &str, rows: &Run) -> Keys {
    let [start, end] = [&rows.start, &rows.end].map(|row| [&space(index)[..], row].concat());
    Keys::none().with(DEFINITIONS).with(UNTRACKED).with(Span::Range(&start, Some(&end)))
}

/// The rows of the index that a span of [`read_by`] stands for.
pub(super) fn rows_in<'a>(index: &str, span: Span<'a>) -> Option<Span<'a>> {
    let (Span::Range(start, Some(end)), space) = (span, &space(index)[..]) else { return None };
    Some(Span::Range(start.strip_prefix(space)?, Some(end.strip_prefix(space)?)))
}

/// The entry, and each row that it had or will have. A row that stays leads to another value.
pub(in crate::map) fn written_by(write: &IndexedWrite) -> Keys {
    let mut keys = Keys::one(&write.key);
    for change in &write.indexes {
        for index_key in change.keys.iter().chain(&change.dropped) {
            let row = [&space(&change.index)[..], index_key.as_ref(), write.key.as_ref()].concat();
            keys = keys.with(Span::Key(&row));
        }
    }
    keys
}

pub(in crate::map) fn changed_by(change: &IndexOp) -> Keys {
    match change {
        // Even a transaction that knows of no index must look again before it writes.
        IndexOp::Define { .. } => Keys::all(),
        IndexOp::Abandon(_) | IndexOp::Drop => Keys::none().with(DEFINITIONS),
        // A lookup works out for itself what these store.
        IndexOp::Fill(..) | IndexOp::Finish(_) => Keys::none(),
    }
}
