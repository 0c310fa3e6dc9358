//! What others take from playback as it goes: views at a position, and the commits that it applies.

use std::sync::atomic::AtomicU32;
use std::sync::{Arc, OnceLock};

use crate::Place;
use crate::ids::Position;
use crate::view::{DynView, Output};

/// A copy of a view as it stood just before some position, once playback has got there.
pub(crate) type Fork = Arc<OnceLock<Box<dyn DynView>>>;

/// A commit that was applied.
pub(crate) struct AppliedCommit {
    /// Where the records after it begin.
    pub(crate) next: Position,
    /// Its updates of this object, each with its output. Playback that has no view gives none.
    pub(crate) updates: Vec<(Place, Vec<u8>, Output)>,
}

#[derive(Default)]
pub(crate) struct Taps {
    pub(super) forks: Vec<(Position, Fork)>,
    /// The commits from here on are wanted, and go into `commits`.
    pub(crate) commits_from: Option<Position>,
    pub(crate) commits: Vec<AppliedCommit>,
    /// It is raised before the first value of a version is applied.
    pub(crate) values_version: Arc<AtomicU32>,
}

impl Taps {
    /// Makes the forks up to `position`. The view has every record before that, and no other.
    pub(super) fn fork(&mut self, position: Position, view: Option<&dyn DynView>) {
        for (_, fork) in self.forks.extract_if(.., |(at, _)| *at <= position) {
            // Its caller may have gone.
            if let Some(view) = view.filter(|_| Arc::strong_count(&fork) > 1) {
                let _ = fork.set(view.fork());
            }
        }
    }
}
