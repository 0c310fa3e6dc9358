//! What callers and playback tell each other without the replica's lock.
//!
//! It has all that a write asks, so playback does not hold writers up, nor they each other. They
//! only load: a store would take the line from every other writer's core.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use crate::playback::Playback;

#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Gate {
    has_ended: AtomicBool,
    is_deleted: AtomicBool,
    is_contended: AtomicBool,
    flag: AtomicBool,
    has_reader: AtomicBool,
    /// Playback raises it too, since subscribers get values before a change has ended.
    pub(super) values_version: Arc<AtomicU32>,
}

#[inline]
fn set(flag: &AtomicBool, value: bool) {
    if flag.load(Relaxed) != value {
        flag.store(value, Release);
    }
}

impl Gate {
    /// Takes in a change, under the replica's lock and so before any call is answered.
    pub(super) fn follow(&self, playback: &Playback) {
        set(&self.is_deleted, playback.state.deleted);
        set(&self.is_contended, playback.contention.is_high());
        set(&self.flag, playback.view.as_ref().is_some_and(|view| view.flag()));
        if self.values_version() < playback.state.values_version {
            self.values_version.store(playback.state.values_version, Release);
        }
    }

    pub(super) fn end(&self) {
        set(&self.has_ended, true);
    }

    #[inline]
    pub(super) fn note_reader(&self) {
        set(&self.has_reader, true);
    }

    /// Whether the view has been read since this was last asked.
    pub(super) fn take_reader(&self) -> bool {
        self.has_reader.load(Relaxed) && self.has_reader.swap(false, Relaxed)
    }

    #[inline]
    pub(super) fn is_live(&self) -> bool {
        !self.has_ended.load(Acquire) && !self.is_deleted.load(Acquire)
    }

    #[inline]
    pub(super) fn is_contended(&self) -> bool {
        self.is_contended.load(Relaxed)
    }

    /// The view's [`Object::flag`](crate::Object::flag).
    #[inline]
    pub(crate) fn flag(&self) -> bool {
        self.flag.load(Acquire)
    }

    #[inline]
    pub(crate) fn values_version(&self) -> u32 {
        self.values_version.load(Acquire)
    }
}
