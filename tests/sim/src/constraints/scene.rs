//! What a run checks, and what its clients have found.

use std::cell::RefCell;
use std::collections::BTreeMap;

/// A way to break every client of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray)]
pub enum Bug {
    /// Some clients declare an index with a function that misses keys.
    FunctionDiffers,
    /// A lookup is made outside its transaction.
    LookupOutside,
    /// A writer that has declared no index takes keys of the unique one that others use.
    UniqueUnchecked,
    /// A session is required in another transaction than the one that writes.
    GuardOutside,
    /// A transaction that requires a session also reads all the others.
    GuardTooWide,
    /// A scan goes on from the number of entries that it has given, and not from the last key.
    ResumedByCount,
    /// A scan's pages are read outside its transaction.
    PagesOutside,
    /// A writer that met a conflict tries again at once.
    NoTurns,
    /// A reader that met a conflict tries again without a snapshot.
    NoSnapshot,
}

/// A guarantee.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    /// In any transaction, even one that will abort, an index agrees with its map.
    Agreement,
    /// No two entries have one key of a unique index.
    Unique,
    /// No transaction commits after the end of a session that it requires.
    Guard,
    /// Nothing else about sessions aborts it.
    GuardAlone,
    /// A scan gives each key that lasts once, in order, and none from beyond its bounds.
    Pages,
    /// The pages of one transaction are of one moment, even if it will abort.
    OneMoment,
    /// A caller that races its runtime's others for a key wins by its third attempt.
    Turns,
    /// One that only reads ends by its second.
    Readers,
    /// After the faults, the indexes can be declared and read.
    Liveness,
}

/// Something that a run can exercise. A check proves nothing about what never happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum Milestone {
    /// Entries were written with their index keys.
    IndexedWrite,
    /// An entry was written by a client that has declared no index.
    UndeclaredWrite,
    /// A write was refused for its unique key.
    Duplicate,
    /// A lookup was compared with an entry.
    Lookup,
    /// The indexes were compared with the whole map.
    Audit,
    /// An index was dropped, for the next client to build again.
    IndexDropped,
    /// A transaction that required a session committed, after another had ended.
    GuardHeld,
    /// One was aborted by its own session's end.
    GuardBroken,
    /// A scan of a hosted map was checked.
    Scan,
    /// One of a remote map was.
    RemoteScan,
    /// Callers raced for a key, and no storm held them up.
    Race,
    /// A reader met a conflict, likewise.
    ReaderRetried,
}

/// What the clients of a run share.
pub(super) struct Scene {
    bug: Option<Bug>,
    /// The checks that have failed, each with its first cause.
    pub(super) violations: RefCell<BTreeMap<Check, String>>,
    pub(super) milestones: RefCell<BTreeMap<Milestone, u64>>,
}

impl Scene {
    pub(super) fn new(bug: Option<Bug>) -> Self {
        Self { bug, violations: RefCell::default(), milestones: RefCell::default() }
    }

    pub(super) fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    pub(super) fn note(&self, milestone: Milestone) {
        *self.milestones.borrow_mut().entry(milestone).or_default() += 1;
    }

    pub(super) fn require(&self, check: Check, holds: bool, why: impl FnOnce() -> String) {
        if !holds {
            self.violations.borrow_mut().entry(check).or_insert_with(why);
        }
    }
}
