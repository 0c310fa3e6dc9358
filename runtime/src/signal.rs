//! Telling tasks that something has changed.
//!
//! tokio's `watch` wakes its receivers in a random order, and a simulation must replay exactly.

use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Signal {
    count: AtomicU64,
    wake: Notify,
}

impl Signal {
    pub(crate) fn raise(&self) {
        self.count.fetch_add(1, Ordering::SeqCst);
        self.wake.notify_waiters();
    }

    /// Hears of the changes from now on.
    pub(crate) fn subscribe(&self) -> Changes<'_> {
        Changes { signal: self, seen: self.count.load(Ordering::SeqCst) }
    }
}

pub(crate) struct Changes<'a> {
    signal: &'a Signal,
    seen: u64,
}

impl Changes<'_> {
    /// Ends once there has been a change since it last did.
    pub(crate) async fn changed(&mut self) {
        loop {
            let woken = self.signal.wake.notified();
            let count = self.signal.count.load(Ordering::SeqCst);
            if std::mem::replace(&mut self.seen, count) != count {
                return;
            }
            woken.await;
        }
    }
}
