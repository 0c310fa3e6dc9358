//! All that the cores share is built from these. The models in `tests/models` compile the same
//! source files against a twin of this one.

pub(crate) use std::hash::RandomState as SeededState;
use std::sync::Arc;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use arc_swap::ArcSwap;
/// Unlike a `OnceLock`, it never makes the loser of a race wait for the winner.
pub(crate) use once_cell::race::OnceBox;

/// An atomic pointer to an immutable value.
pub(crate) struct Pointer<T>(ArcSwap<T>);

impl<T> Pointer<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(ArcSwap::from_pointee(value))
    }

    pub(crate) fn load(&self) -> Arc<T> {
        self.0.load_full()
    }

    /// Whether it points to `value`. Unlike a load, this writes to no shared cache line.
    pub(crate) fn is(&self, value: &Arc<T>) -> bool {
        Arc::ptr_eq(&self.0.load(), value)
    }

    /// Points to `new` if it still points to `old`, and says whether it did. The caller's hold on
    /// `old` keeps that address from being reused.
    pub(crate) fn replace(&self, old: &Arc<T>, new: Arc<T>) -> bool {
        Arc::ptr_eq(&self.0.compare_and_swap(old, new), old)
    }
}
