//! Who may add to a ledger, how long it is, and where its entries lie in the log.

use milonga_runtime::{Class, Object, Place};
use serde::{Deserialize, Serialize};

use crate::value::Value;

/// The history between two marks, which bounds what a read passes over to reach its entry.
const MARK_EVERY: u64 = 256 << 10;

/// A writer: the [number](Place::number) of the update by which it took the ledger.
pub(super) type Owner = u64;

/// The view of a [`Ledger`](super::Ledger).
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LedgerView {
    pub(super) stage: LedgerState,
    pub(super) entries: u64,
    pub(super) bytes: u64,
    /// In rising order. Each writer's first entry has one.
    marks: Vec<EntryPlace>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum LedgerState {
    /// Nothing has happened to it.
    #[default]
    New,
    Idle,
    Owned(Owner),
    Closed,
}

/// An entry's number, its writer and its place.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct EntryPlace(pub(super) u64, pub(super) Owner, pub(super) Place);

/// An update of a [`Ledger`](super::Ledger).
#[derive(Clone, Serialize, Deserialize)]
pub struct LedgerUpdate(pub(super) LedgerOp);

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum LedgerOp {
    Create,
    Take,
    /// It names its own number, so a reader of the log can tell it from a copy that was not applied.
    Add(Owner, u64, Value),
    Release(Owner),
    /// Only if it has this writer, or none.
    Close(Option<Owner>),
    Fence,
}

/// What an update of a [`Ledger`](super::Ledger) found.
#[derive(Clone, Copy)]
pub struct LedgerOutput {
    pub(super) accepted: bool,
    /// These two are as the update left them.
    pub(super) stage: LedgerState,
    pub(super) entries: u64,
}

impl Object for LedgerView {
    const KIND: &str = "ledger";
    type Update = LedgerUpdate;
    type Output = LedgerOutput;

    fn apply(&mut self, LedgerUpdate(change): LedgerUpdate, place: Place) -> LedgerOutput {
        use LedgerState::{Closed, Idle, New, Owned};
        let next = match (change, self.stage) {
            (LedgerOp::Create, New) => Some(Idle),
            (LedgerOp::Take, New | Idle) => Some(Owned(place.number())),
            (LedgerOp::Add(by, number, entry), Owned(owner))
                if by == owner && number == self.entries =>
            {
                self.add(EntryPlace(number, owner, place), entry.0.len());
                Some(Owned(owner))
            }
            (LedgerOp::Release(by), Owned(owner)) if by == owner => Some(Idle),
            (LedgerOp::Close(Some(by)), Owned(owner)) if by == owner => Some(Closed),
            (LedgerOp::Close(None), New | Idle | Closed) | (LedgerOp::Fence, _) => Some(Closed),
            _ => None,
        };
        self.stage = next.unwrap_or(self.stage);
        LedgerOutput { accepted: next.is_some(), stage: self.stage, entries: self.entries }
    }

    /// A full log still lets a ledger be recovered and closed.
    fn class(LedgerUpdate(change): &LedgerUpdate) -> Class {
        if matches!(change, LedgerOp::Add(..)) { Class::Adds } else { Class::Frees }
    }

    fn weight(&self) -> Option<u64> {
        Some(self.bytes)
    }

    /// A stream is trimmed as a prefix, so the first keeps them all.
    fn places(&self) -> impl Iterator<Item = Place> {
        self.marks.first().map(|EntryPlace(.., place)| *place).into_iter()
    }
}

impl LedgerView {
    fn add(&mut self, entry @ EntryPlace(_, owner, place): EntryPlace, size: usize) {
        let is_near =
            |last: &EntryPlace| last.1 == owner && place.number() - last.2.number() < MARK_EVERY;
        if !self.marks.last().is_some_and(is_near) {
            self.marks.push(entry);
        }
        self.entries += 1;
        self.bytes += size as u64;
    }

    /// The last mark at or before an entry, and the end of the entries that it leads to, if the
    /// ledger has that entry.
    pub(super) fn stretch_of(&self, entry: u64) -> Option<(EntryPlace, u64)> {
        let after = self.marks.partition_point(|mark| mark.0 <= entry);
        let end = self.marks.get(after).map_or(self.entries, |next| next.0);
        Some((*self.marks[..after].last()?, end)).filter(|_| entry < end)
    }
}
