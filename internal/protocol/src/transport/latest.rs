//! A value that tasks can wait on.

use std::sync::{PoisonError, RwLock};

use tokio::sync::Notify;

/// Like tokio's `watch`, which wakes its waiters in a random order that no seed decides. This
/// wakes them in the order in which they came, so that a simulation replays exactly.
pub struct Latest<T> {
    value: RwLock<T>,
    changed: Notify,
}

impl<T: Clone> Latest<T> {
    /// Starts with this value.
    pub fn new(value: T) -> Self {
        Self { value: RwLock::new(value), changed: Notify::new() }
    }

    /// The value now.
    pub fn get(&self) -> T {
        self.value.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Changes the value, and has every waiter look at it again.
    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.value.write().unwrap_or_else(PoisonError::into_inner));
        self.changed.notify_waiters();
        result
    }

    /// Waits until the value is one that is `wanted`.
    pub async fn wait_for(&self, wanted: impl Fn(&T) -> bool) {
        loop {
            // Made before the look, so that it catches a change that comes just after.
            let changed = self.changed.notified();
            if wanted(&self.get()) {
                return;
            }
            changed.await;
        }
    }
}
