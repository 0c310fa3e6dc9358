//! "Durable, then acknowledged", as types.
//!
//! A shard acknowledges a change only to a `Durable<ReplyTo>`. The field of [`Durable`] is private
//! to this module, which makes one in two ways:
//!
//! - **A change.** Who asked for it goes into a [`WriteQueue`] with the write that stores it. They
//!   come out as `Durable` once the queue has a [`CompletedWrite`] for that write and for every one
//!   before it. Only the disk makes those, of completions that succeeded.
//! - **A repeat.** State that is `Durable` already may include the change. Such state comes from
//!   recovery or from a queue, and changes only by what is `Durable` too.
//!
//! A `Durable` can be read, and taken apart into smaller ones. Nothing can be put into one but the
//! caller of a repeat.
//!
//! The types order replies. That a segment's index, or a move's copy, has landed before the journal
//! names it is counted in `write::segment` and `compact::mover`, and tested by power cuts.

use std::collections::VecDeque;
use std::ops::{Deref, Range};

use milonga_protocol::wire::{Offset, ScrubState};

use super::disk::{CompletedWrite, WriteId};
use super::reply_to::ReplyTo;
use crate::store::catalog::{Catalog, CatalogChange, Zones};
use crate::store::index::SegmentIndex;
use crate::store::journal::{CatalogJournal, JournalWrite};
use crate::store::recovery::Recovered;
use crate::store::segment::{EntryLocation, Pin, SegmentId};

/// What a power cut would not undo, or one who is waiting to hear of that.
pub(crate) struct Durable<T>(T);

/// Values that wait for writes, each of which goes to `COPIES` places.
pub(super) struct WriteQueue<T, const COPIES: usize = 1>(VecDeque<([Option<WriteId>; COPIES], T)>);

impl<T, const COPIES: usize> WriteQueue<T, COPIES> {
    pub(super) fn new() -> Self {
        const { assert!(COPIES > 0) };
        Self(VecDeque::new())
    }

    pub(super) fn push(&mut self, copies: [WriteId; COPIES], value: T) {
        self.0.push_back((copies.map(Some), value));
    }

    pub(super) fn complete(&mut self, written: CompletedWrite) {
        for copy in self.0.iter_mut().flat_map(|(copies, _)| copies) {
            copy.take_if(|id| written.is(id));
        }
    }

    /// The oldest value, if all of its copies have landed.
    pub(super) fn pop(&mut self) -> Option<Durable<T>> {
        let landed = self.0.pop_front_if(|(copies, _)| copies.iter().all(Option::is_none));
        landed.map(|(_, value)| Durable(value))
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|(_, value)| value)
    }

    /// Gives up on the writes, and takes the values back as they went in.
    pub(super) fn abandon(&mut self) -> impl Iterator<Item = T> {
        self.0.drain(..).map(|(_, value)| value)
    }
}

/// Recovery has flushed all that it found.
pub(super) fn recovered(
    Recovered { journal, catalog, scrub, .. }: Recovered,
) -> (CatalogJournal, Durable<Catalog>, Durable<ScrubState>) {
    (journal, Durable(catalog), Durable(scrub))
}

impl<T> Deref for Durable<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Durable<T> {
    pub(crate) fn into_inner(self) -> T {
        self.0
    }
}

impl<A, B> Durable<(A, B)> {
    pub(super) fn unzip(self) -> (Durable<A>, Durable<B>) {
        (Durable(self.0.0), Durable(self.0.1))
    }
}

impl<T> Durable<Option<T>> {
    pub(super) fn transpose(self) -> Option<Durable<T>> {
        self.0.map(Durable)
    }
}

impl<T> Durable<Vec<T>> {
    pub(super) fn drain(&mut self) -> impl Iterator<Item = Durable<T>> {
        self.0.drain(..).map(Durable)
    }
}

/// The bytes of its zone that a frame of the open segment takes.
impl Durable<Range<u32>> {
    /// An entry of that segment, if it is in this frame or an earlier one.
    pub(super) fn locate(&self, location: EntryLocation) -> Option<Durable<EntryLocation>> {
        (location.record.end() <= self.0.end).then_some(Durable(location))
    }
}

impl Durable<EntryLocation> {
    /// Lets a write of this entry's offset be acknowledged.
    pub(super) fn repeat(&self, reply_to: ReplyTo) -> Durable<ReplyTo> {
        Durable(reply_to)
    }
}

impl Durable<ScrubState> {
    /// Lets `reply_to` be acknowledged if this is the state already, or gives it back.
    pub(super) fn repeat(
        &self,
        state: &ScrubState,
        reply_to: ReplyTo,
    ) -> Result<Durable<ReplyTo>, ReplyTo> {
        if self.0 == *state { Ok(Durable(reply_to)) } else { Err(reply_to) }
    }
}

impl Durable<Catalog> {
    pub(super) fn apply(&mut self, change: &Durable<CatalogChange>) {
        self.0.apply(change.0.clone());
    }

    /// Lets `reply_to` be acknowledged if the catalog has this change already, or gives it back.
    pub(super) fn repeat(
        &self,
        change: &CatalogChange,
        reply_to: ReplyTo,
    ) -> Result<Durable<ReplyTo>, ReplyTo> {
        let has_it = match change {
            CatalogChange::Trimmed(stream, below) => *below <= self.mark(*stream),
            CatalogChange::Sealed(epoch) => *epoch <= self.sealed,
            CatalogChange::Installed(layout) => layout.epoch == self.epoch(),
            _ => false,
        };
        if has_it { Ok(Durable(reply_to)) } else { Err(reply_to) }
    }

    /// An entry of a closed segment, whose index is `index`.
    pub(super) fn locate(
        &self,
        segment: SegmentId,
        index: &SegmentIndex,
        offset: Offset,
    ) -> Option<Durable<EntryLocation>> {
        let record = index.get(offset)?;
        Some(Durable(EntryLocation { segment, zone: self.segments[&segment].place.zone, record }))
    }

    // The rest change only what no reply rests on, and so needs no record.

    pub(super) fn zones_mut(&mut self) -> &mut Zones {
        &mut self.0.zones
    }

    pub(super) fn repin(&mut self, id: SegmentId, pin: Pin) {
        self.0.repin(id, pin);
    }

    pub(super) fn weigh(&mut self, id: SegmentId, index: &SegmentIndex) {
        self.0.weigh(id, index);
    }

    pub(super) fn tidy(&mut self) {
        self.0.tidy(false);
    }

    /// See [`CatalogJournal::append`], which tidies the catalog for a snapshot.
    pub(super) fn next_record(
        &mut self,
        journal: &mut CatalogJournal,
        changes: &[CatalogChange],
    ) -> Option<JournalWrite> {
        journal.append(&mut self.0, changes)
    }
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::time::Instant;

    use super::*;
    use crate::shard::disk::Disk;

    #[test]
    fn a_value_is_durable_only_when_its_copies_and_all_earlier_writes_have_succeeded() {
        let (mut disk, mut queue) = (Disk::<(), ()>::new(0, 0), WriteQueue::<char, 2>::new());
        for value in ['a', 'b', 'c', 'd'] {
            queue.push([0, 1].map(|_| disk.write_bytes(0, &[1], ())), value);
        }
        let mut ios = Vec::new();
        disk.submit(Instant::now(), |io| ios.push(Some(io)));
        let mut end = |number: usize, result| {
            if let Ok(((), written)) = disk.write_ended(&ios[number].take().unwrap(), result) {
                queue.complete(written);
            }
            String::from_iter(std::iter::from_fn(|| queue.pop().map(Durable::into_inner)))
        };
        assert_eq!([3, 2, 0, 1].map(|number| end(number, Ok(()))), ["", "", "", "ab"]);
        assert_eq!(end(4, Err(io::Error::other("it failed"))), "");
        assert_eq!([5, 6, 7].map(|number| end(number, Ok(()))), ["", "", ""]);
        assert_eq!(String::from_iter(queue.abandon()), "cd");
    }
}
