//! One stream's shared state.

use std::sync::atomic::Ordering::{Acquire, Release};

use milonga_protocol::wire::Offset;

use crate::sync::AtomicU64;
use crate::watchers::Watchers;

/// A stream's last offset, as of the last grant that was installed.
#[derive(Default)]
pub(crate) struct StreamSlot {
    /// The offset plus one, or zero for none.
    end: AtomicU64,
    pub(crate) watchers: Watchers,
}

impl StreamSlot {
    /// The last offset only ever rises. So any number of cores can install the same grant, and one
    /// that does so long after later grants changes nothing.
    pub(crate) fn raise(&self, last: Offset) {
        self.end.fetch_max(last.0 + 1, Release);
    }

    pub(crate) fn last(&self) -> Option<Offset> {
        self.end.load(Acquire).checked_sub(1).map(Offset)
    }
}
