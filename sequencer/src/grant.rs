//! The offsets that one compare-and-swap hands out.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use milonga_protocol::wire::{Offset, Reply, StreamId, Timestamp, Tokens};

use crate::slot::StreamSlot;
use crate::sync::{AtomicBool, OnceBox};
use crate::table::StreamTable;

/// One request for tokens.
pub(crate) struct TokenRequest {
    pub(crate) count: u32,
    /// Each with the place in the run of its last entry.
    pub(crate) streams: Vec<(StreamId, u32)>,
}

/// What a batch of requests asks for, with offsets counted from the batch's first.
///
/// It depends on no other grant, so a core that loses a race tries again in constant time. If it
/// had to be made afresh, a large batch could lose to small ones for ever.
#[derive(Default)]
pub(crate) struct GrantPlan {
    count: u64,
    /// Each stream's slot, and its last offset in the batch.
    streams: IndexMap<StreamId, (Arc<StreamSlot>, u64), RandomState>,
    /// Where each stream of each request is in `streams`, so that splitting hashes nothing again.
    indices: Vec<usize>,
}

impl GrantPlan {
    pub(crate) fn add(&mut self, request: &TokenRequest, table: &StreamTable) {
        for &(stream, place) in &request.streams {
            let entry = self.streams.entry(stream);
            self.indices.push(entry.index());
            let (_, last) = entry.or_insert_with(|| (table.get_or_insert(stream), 0));
            *last = self.count + u64::from(place);
        }
        self.count += u64::from(request.count);
    }
}

/// A plan at its place in the log.
pub(crate) struct TokenGrant {
    first: Offset,
    time: Timestamp,
    plan: Arc<GrantPlan>,
    /// The backpointers of the plan's streams, just before `first`.
    before: OnceBox<Vec<Option<Offset>>>,
    /// Spares later cores the work of installing.
    installed: AtomicBool,
}

impl TokenGrant {
    pub(crate) fn new(first: Offset, time: Timestamp, plan: Arc<GrantPlan>) -> Self {
        Self { first, time, plan, before: OnceBox::new(), installed: AtomicBool::new(false) }
    }

    /// The grant that would come next, on a core whose clock says `time`. A core reads its clock
    /// before it races, so the loser's can be behind the winner's.
    pub(crate) fn successor(&self, time: Timestamp, plan: Arc<GrantPlan>) -> Self {
        Self::new(self.end(), time.max(self.time), plan)
    }

    /// One past its last offset.
    pub(crate) fn end(&self) -> Offset {
        Offset(self.first.0 + self.plan.count)
    }

    /// Brings its streams' slots up to its end, unless a core has already. Any core may call this
    /// at any time after the grant took effect, so none ever waits for the one that made it.
    pub(crate) fn install(&self) {
        if self.plan.streams.is_empty() || self.installed.load(Acquire) {
            return;
        }
        // The backpointers are saved before they are overwritten.
        self.before();
        for (slot, last) in self.plan.streams.values() {
            slot.raise(Offset(self.first.0 + last));
        }
        self.installed.store(true, Release);
    }

    /// Earlier grants were installed before this one took effect, and no slot moves again until
    /// `before` is set. So the core that sets it read exact values, and a slower one's are dropped.
    fn before(&self) -> &[Option<Offset>] {
        let slots = self.plan.streams.values();
        self.before.get_or_init(|| Box::new(slots.map(|(slot, _)| slot.last()).collect()))
    }

    /// Its streams, each with its slot and its backpointer.
    pub(crate) fn streams(&self) -> impl Iterator<Item = (StreamId, &StreamSlot, Option<Offset>)> {
        let streams = self.plan.streams.iter().zip(self.before());
        streams.map(|((&stream, (slot, _)), &before)| (stream, &**slot, before))
    }

    /// Splits it into tokens.
    pub(crate) fn splitter(&self) -> TokenSplitter<'_> {
        let (indices, last) = (self.plan.indices.iter(), self.before().to_vec());
        TokenSplitter { indices, next: self.first, end: self.end(), time: self.time, last }
    }
}

/// Answers the requests of a grant, in the order in which they were added to its plan.
pub(crate) struct TokenSplitter<'a> {
    indices: slice::Iter<'a, usize>,
    next: Offset,
    end: Offset,
    time: Timestamp,
    /// The last offsets of the plan's streams below `next`.
    last: Vec<Option<Offset>>,
}

impl TokenSplitter<'_> {
    pub(crate) fn next_tokens(&mut self, request: &TokenRequest) -> Reply {
        let (first, time) = (self.next, self.time);
        self.next.0 += u64::from(request.count);
        assert!(self.next <= self.end, "a token is of its own grant, and so is granted once");
        if request.streams.is_empty() {
            // The usual case, in which even an empty `collect` shows in a profile.
            return Reply::Granted(Tokens { first, time, previous: Vec::new() });
        }
        let previous =
            request.streams.iter().zip(&mut self.indices).map(|(&(_, place), &index)| {
                let previous = self.last[index].replace(Offset(first.0 + u64::from(place)));
                assert!(previous < Some(first), "a backpointer points back");
                previous
            });
        Reply::Granted(Tokens { first, time, previous: previous.collect() })
    }

    pub(crate) fn finish(self) {
        assert_eq!(self.next, self.end, "every offset of a grant is given out");
    }
}
