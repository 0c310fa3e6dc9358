//! The offsets that one compare-and-swap hands out.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use milonga_protocol::wire::limits::BACKPOINTERS;
use milonga_protocol::wire::{Backpointers, Offset, Reply, StreamId, Streams};

use crate::slot::StreamSlot;
use crate::sync::{AtomicBool, OnceBox};
use crate::table::StreamTable;

/// One request for tokens.
pub(crate) struct TokenRequest {
    pub(crate) count: u32,
    pub(crate) streams: Streams,
}

impl TokenRequest {
    /// Records the request's offsets, from `first`, in the backpointers of one of its streams.
    fn record(&self, first: Offset, backpointers: &mut Backpointers) {
        let count = u64::from(self.count);
        for index in count.saturating_sub(BACKPOINTERS as u64)..count {
            backpointers.push(Offset(first.0 + index));
        }
    }
}

/// What a batch of requests asks for, with offsets counted from the batch's first.
///
/// It depends on no other grant, so a core that loses a race tries again in constant time. If it
/// had to be made afresh, a large batch could lose to small ones for ever.
#[derive(Default)]
pub(crate) struct GrantPlan {
    count: u64,
    /// Each stream's slot, and its last offsets in the batch.
    streams: IndexMap<StreamId, (Arc<StreamSlot>, Backpointers), RandomState>,
    /// Where each stream of each request is in `streams`, so that splitting hashes nothing again.
    places: Vec<usize>,
}

impl GrantPlan {
    pub(crate) fn add(&mut self, request: &TokenRequest, table: &StreamTable) {
        for &stream in &request.streams {
            let unplanned = || (table.get_or_insert(stream), Backpointers::default());
            let entry = self.streams.entry(stream);
            self.places.push(entry.index());
            let (_, offsets) = entry.or_insert_with(unplanned);
            request.record(Offset(self.count), offsets);
        }
        self.count += u64::from(request.count);
    }
}

/// A plan at its place in the log.
pub(crate) struct TokenGrant {
    first: Offset,
    plan: Arc<GrantPlan>,
    /// The backpointers of the plan's streams, just before `first`.
    before: OnceBox<Vec<Backpointers>>,
    /// Spares later cores the work of installing.
    installed: AtomicBool,
}

impl TokenGrant {
    pub(crate) fn new(first: Offset, plan: Arc<GrantPlan>) -> Self {
        Self { first, plan, before: OnceBox::new(), installed: AtomicBool::new(false) }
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
        for ((slot, offsets), before) in self.plan.streams.values().zip(self.before()) {
            let granted = offsets.iter().map(|offset| Offset(self.first.0 + offset.0));
            slot.raise(granted.chain(before.iter()));
        }
        self.installed.store(true, Release);
    }

    /// Earlier grants were installed before this one took effect, and no slot moves again until
    /// `before` is set. So the core that sets it read exact values, and a slower one's are dropped.
    fn before(&self) -> &[Backpointers] {
        let slots = self.plan.streams.values();
        self.before.get_or_init(|| Box::new(slots.map(|(slot, _)| slot.read()).collect()))
    }

    /// Its streams, each with its slot and its backpointers before the grant.
    pub(crate) fn streams(&self) -> impl Iterator<Item = (StreamId, &StreamSlot, Backpointers)> {
        let streams = self.plan.streams.iter().zip(self.before());
        streams.map(|((&stream, (slot, _)), &before)| (stream, &**slot, before))
    }

    /// Splits it into tokens.
    pub(crate) fn splitter(&self) -> TokenSplitter<'_> {
        let (places, backpointers) = (self.plan.places.iter(), self.before().to_vec());
        TokenSplitter { places, next: self.first, end: self.end(), backpointers }
    }
}

/// Answers the requests of a grant, in the order in which they were added to its plan.
pub(crate) struct TokenSplitter<'a> {
    places: slice::Iter<'a, usize>,
    next: Offset,
    end: Offset,
    /// Those of the plan's streams, just before `next`.
    backpointers: Vec<Backpointers>,
}

impl TokenSplitter<'_> {
    pub(crate) fn next_tokens(&mut self, request: &TokenRequest) -> Reply {
        let first = self.next;
        self.next.0 += u64::from(request.count);
        assert!(self.next <= self.end, "a token is of its own grant, and so is granted once");
        if request.streams.is_empty() {
            // The usual case, in which even an empty `collect` shows in a profile.
            return Reply::Granted { first, backpointers: Vec::new() };
        }
        let backpointers = self.places.by_ref().take(request.streams.len()).map(|place| {
            let backpointers = &mut self.backpointers[*place];
            let before = *backpointers;
            assert!(before.newest() < Some(first), "a backpointer points back");
            request.record(first, backpointers);
            before
        });
        Reply::Granted { first, backpointers: backpointers.collect() }
    }

    pub(crate) fn finish(self) {
        assert_eq!(self.next, self.end, "every offset of a grant is given out");
    }
}
