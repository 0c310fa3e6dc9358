//! The twin of `src/sync.rs`, made of loom's atomics.
//!
//! Loom switches threads only at those, so the standard locks here are never contended, and it
//! learns no ordering from them.

use std::hash::{BuildHasherDefault, DefaultHasher};
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Arc, Mutex, OnceLock};

pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

/// Loom replays an execution, so a stream must take the same path each time.
pub(crate) type SeededState = BuildHasherDefault<DefaultHasher>;

/// An atomic index into every value that it was ever offered.
pub(crate) struct Pointer<T> {
    index: AtomicUsize,
    values: Mutex<Vec<Arc<T>>>,
}

impl<T> Pointer<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { index: AtomicUsize::new(0), values: Mutex::new(vec![Arc::new(value)]) }
    }

    pub(crate) fn load(&self) -> Arc<T> {
        let index = self.index.load(Acquire);
        self.values.lock().unwrap()[index].clone()
    }

    pub(crate) fn is(&self, value: &Arc<T>) -> bool {
        Arc::ptr_eq(&self.load(), value)
    }

    pub(crate) fn replace(&self, old: &Arc<T>, new: Arc<T>) -> bool {
        let mut values = self.values.lock().unwrap();
        let old = values.iter().position(|value| Arc::ptr_eq(value, old)).unwrap();
        values.push(new);
        let new = values.len() - 1;
        drop(values);
        self.index.compare_exchange(old, new, AcqRel, Acquire).is_ok()
    }
}

pub(crate) struct OnceBox<T> {
    is_set: AtomicBool,
    value: OnceLock<Box<T>>,
}

impl<T> Default for OnceBox<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> OnceBox<T> {
    pub(crate) fn new() -> Self {
        Self { is_set: AtomicBool::new(false), value: OnceLock::new() }
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.is_set.load(Acquire).then(|| &**self.value.get().unwrap())
    }

    pub(crate) fn set(&self, value: Box<T>) -> Result<(), Box<T>> {
        match self.is_set.compare_exchange(false, true, AcqRel, Acquire) {
            Ok(_) => self.value.set(value),
            Err(_) => Err(value),
        }
    }

    pub(crate) fn get_or_init(&self, init: impl FnOnce() -> Box<T>) -> &T {
        self.get().unwrap_or_else(|| {
            drop(self.set(init()));
            self.value.get().unwrap()
        })
    }
}
