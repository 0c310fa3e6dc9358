//! The one order in which the views applied updates.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use milonga_runtime::{Offset, Place};

use super::verdict::require;
use crate::objects::history::{History, Op, Outcome};
use crate::objects::model::{OpId, Store, TableId};
use crate::objects::table::{Journal, Update};

/// A point of it is the number of updates before that point.
pub(super) struct Timeline {
    pub(super) updates: Vec<(Place, Update)>,
    /// The state at each point.
    pub(super) states: Vec<Store>,
    spans: BTreeMap<OpId, Range<usize>>,
}

impl Timeline {
    /// Fails if some view has strayed from the others.
    pub(super) fn of(journal: &Journal) -> Result<Self, String> {
        let (mut store, mut counts) = (Store::default(), BTreeMap::<TableId, usize>::new());
        let (mut updates, mut states) = (Vec::new(), vec![store.clone()]);
        let mut spans = BTreeMap::<OpId, Range<usize>>::new();
        for (point, (place, update, view)) in journal.applied.iter().enumerate() {
            let (rows, count) = (store.rows(update.table), counts.entry(update.table).or_default());
            require((rows, *count) == (&view.rows, view.applied), || {
                format!(
                    "{update:?} at {place:?} met {view:?}, and not {count} updates and {rows:?}"
                )
            })?;
            *count += 1;
            store.apply(update.table, update.change);
            states.push(store.clone());
            updates.push((*place, *update));
            spans.entry(update.op).or_insert(point..point).end = point + 1;
        }
        Ok(Self { updates, states, spans })
    }

    /// From a call's first update to its last, if it has any that were applied.
    pub(super) fn span(&self, op: OpId) -> Option<Range<usize>> {
        self.spans.get(&op).cloned()
    }

    /// The offset of a call's updates, if it has any that were applied.
    pub(super) fn offset(&self, op: OpId) -> Option<Offset> {
        Some(self.updates[self.span(op)?.start].0.offset())
    }

    /// Whether two of these calls share an entry, in which the later comes first.
    pub(super) fn is_reordered(&self, ops: &[OpId]) -> bool {
        let applied = ops.iter().filter_map(|op| Some((self.offset(*op)?, self.span(*op)?.start)));
        Vec::from_iter(applied).array_windows().any(|[one, next]| one.0 == next.0 && one.1 > next.1)
    }

    /// The points after all that was done before a call, and before all that began after it.
    pub(super) fn window(&self, history: &History, op: &Op) -> RangeInclusive<usize> {
        let others = || self.spans.iter().map(|(id, span)| (&history.ops[*id], span));
        let before = others().filter(|(it, _)| it.outcome == Outcome::Done && it.ended < op.began);
        let after = others().filter(|(it, _)| it.began > op.ended);
        before.map(|(_, span)| span.end).max().unwrap_or(0)
            ..=after.map(|(_, span)| span.start).min().unwrap_or(self.updates.len())
    }

    /// The first point of its window, outside any commit, at which a call reads what it read.
    pub(super) fn snapshot(&self, history: &History, op: &Op) -> Option<usize> {
        self.window(history, op).find(|point| {
            let next = self.updates.get(*point);
            next.is_none_or(|(_, update)| self.spans[&update.op].start == *point)
                && self.states[*point].after(&op.steps).is_some()
        })
    }
}
