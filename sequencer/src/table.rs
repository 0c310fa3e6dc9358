//! The streams of one epoch.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use milonga_protocol::wire::StreamId;

use crate::slot::StreamSlot;
use crate::sync::{AtomicUsize, OnceBox, SeededState};

/// Roots are all that an empty table allocates, so this bounds the cost of starting an epoch.
const MAX_ROOTS: usize = 4096;
/// About how many streams a full table has under one root, and how many are freed at a time.
const STREAMS_PER_ROOT: usize = 256;
const CHILDREN: usize = 4;

/// A lock-free map that only grows: a hash trie with a stream in every node. A link is set once
/// and nothing moves, so there is no resizing for the cores to agree on.
pub(crate) struct StreamTable {
    /// Clients choose stream ids, and could otherwise choose them to make one deep branch.
    hasher: SeededState,
    roots: Vec<OnceBox<TrieNode>>,
    len: AtomicUsize,
    limit: usize,
}

struct TrieNode {
    stream: StreamId,
    slot: Arc<StreamSlot>,
    children: [OnceBox<TrieNode>; CHILDREN],
}

impl StreamTable {
    pub(crate) fn new(limit: usize) -> Self {
        let roots = (limit / STREAMS_PER_ROOT).clamp(1, MAX_ROOTS);
        let roots = (0..roots).map(|_| OnceBox::new()).collect();
        Self { hasher: SeededState::default(), roots, len: AtomicUsize::new(0), limit }
    }

    pub(crate) fn get(&self, stream: StreamId) -> Option<&StreamSlot> {
        self.seek(stream).ok().map(|node| &*node.slot)
    }

    /// Whether those of `streams` that it lacks would fit.
    ///
    /// Nothing is reserved, so racing cores can pass the limit by one request each. With
    /// reservations, two that raced to add the same stream could be refused while it fitted.
    pub(crate) fn has_room_for(&self, streams: impl ExactSizeIterator<Item = StreamId>) -> bool {
        let room = self.limit.saturating_sub(self.len.load(Acquire));
        streams.len() <= room
            || streams.filter(|&stream| self.get(stream).is_none()).count() <= room
    }

    pub(crate) fn get_or_insert(&self, stream: StreamId) -> Arc<StreamSlot> {
        loop {
            let link = match self.seek(stream) {
                Ok(node) => return node.slot.clone(),
                Err(link) => link,
            };
            let slot = Arc::<StreamSlot>::default();
            let node = TrieNode { stream, slot: slot.clone(), children: Default::default() };
            if link.set(Box::new(node)).is_ok() {
                self.len.fetch_add(1, Release);
                return slot;
            }
        }
    }

    /// The stream's node, or the empty link where it belongs.
    fn seek(&self, stream: StreamId) -> Result<&TrieNode, &OnceBox<TrieNode>> {
        let hash = self.hasher.hash_one(stream) as usize;
        let (mut link, mut path) = (&self.roots[hash % self.roots.len()], hash / self.roots.len());
        while let Some(node) = link.get() {
            if node.stream == stream {
                return Ok(node);
            }
            (link, path) = (&node.children[path % CHILDREN], path / CHILDREN);
        }
        Err(link)
    }

    pub(crate) fn retire(self) -> RetiredTable {
        let steps = self.len.load(Acquire).div_ceil(STREAMS_PER_ROOT).max(1);
        RetiredTable { roots_per_step: self.roots.len().div_ceil(steps), roots: self.roots }
    }
}

/// The table of an epoch that has ended. To free a million streams at once would stall a core for
/// far longer than a reconfiguration takes.
pub(crate) struct RetiredTable {
    roots: Vec<OnceBox<TrieNode>>,
    roots_per_step: usize,
}

impl RetiredTable {
    /// Frees a few streams, and says whether that was the last step.
    pub(crate) fn free_some(&mut self) -> bool {
        self.roots.truncate(self.roots.len().saturating_sub(self.roots_per_step));
        self.roots.is_empty()
    }
}
