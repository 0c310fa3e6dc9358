//! Where one thread's entries gather, so that callers on different cores share no cache line.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

use super::entries::{Entries, OpenEntries, StreamSet};
use super::receipt::{Completion, Receipt};
use super::run::{Order, Run};

/// A run takes no payload that would bring it past this, unless it is ordered. It then stays in the
/// CPU's cache on its way to every unit.
const RUN_BYTES: usize = 512 << 10;
/// An ordered run's rate follows its size.
const ORDERED_RUN_BYTES: usize = 896 << 10;

/// A run that takes no more entries, and the room that they take.
pub(super) type ClosedRun = (Run, usize);

struct OpenRun {
    entries: OpenEntries,
    completion: Arc<Completion>,
    cost: usize,
}

pub(super) struct Lane {
    order: Order,
    open: Option<OpenRun>,
    /// The entries and the bytes of the last run.
    last_len: (usize, usize),
    /// Room that it has been given, and that no entry has taken yet.
    pub(super) room: usize,
    pub(super) is_closed: bool,
}

/// A number of this thread's own. Those of a runtime's workers are mostly consecutive.
pub(super) fn thread_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static NUMBER: usize = NEXT.fetch_add(1, Relaxed));
    NUMBER.with(|number| *number)
}

impl Lane {
    pub(super) fn new(order: Order) -> Self {
        Self { order, open: None, last_len: (0, 0), room: 0, is_closed: false }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.open.is_none()
    }

    /// Adds an entry, for which it has room. If that begins a run, it first calls `began` with the
    /// runs that are full.
    #[inline]
    pub(super) fn push(
        &mut self,
        streams: &StreamSet,
        payload: Bytes,
        cost: usize,
        began: impl FnOnce([Option<ClosedRun>; 2]),
    ) -> Receipt {
        let most = if self.order == Order::Any { RUN_BYTES } else { ORDERED_RUN_BYTES };
        self.room -= cost;
        if !self.open.as_ref().is_some_and(|open| open.entries.has_room(streams, &payload, most)) {
            let full = self.close_run();
            if payload.len() > most / 2 {
                let (entries, completion) = (Entries::of_one(streams, payload), Arc::default());
                let alone = Run::new(entries, self.order, None, Arc::clone(&completion));
                began([full, Some((alone, cost))]);
                return Receipt::new(completion, 0);
            }
            began([full, None]);
        }
        let open = self.open.get_or_insert_with(|| {
            let entries = OpenEntries::with_capacity(self.last_len);
            OpenRun { entries, completion: Arc::default(), cost: 0 }
        });
        let receipt = Receipt::new(open.completion.clone(), open.entries.len().0);
        open.entries.push(streams, payload);
        open.cost += cost;
        receipt
    }

    pub(super) fn close_run(&mut self) -> Option<ClosedRun> {
        let OpenRun { entries, completion, cost } = self.open.take()?;
        self.last_len = entries.len();
        Some((Run::new(entries.close(), self.order, None, completion), cost))
    }
}
