//! Checking that the keys are also in some other order than that of their bytes.
//!
//! Each node remembers that it has passed until it is changed, so a check costs only as much as
//! what was written since the last.

use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Tree;
use super::node::Subtree;
use super::order_cache::OrderCache;

impl Tree {
    /// Whether each key `precedes` the next. `id` must stand for that function alone.
    pub(crate) fn is_sorted_by(&self, id: NonZeroU64, precedes: fn(&[u8], &[u8]) -> bool) -> bool {
        self.root.is_sorted_by(id.get(), precedes)
    }
}

impl Subtree {
    fn is_sorted_by(&self, id: u64, precedes: fn(&[u8], &[u8]) -> bool) -> bool {
        let OrderCache(checked) = match self {
            Self::Leaf(leaf) => &leaf.checked,
            Self::Branch(branch) => &branch.checked,
        };
        if checked.load(Relaxed) == id {
            return true;
        }
        let is_sorted = match self {
            Self::Leaf(leaf) => (1..leaf.len()).all(|at| precedes(leaf.key(at - 1), leaf.key(at))),
            Self::Branch(branch) => {
                branch.children.iter().all(|child| child.is_sorted_by(id, precedes))
                    && branch.children.is_sorted_by(|a, b| precedes(a.last(), b.first()))
            }
        };
        if is_sorted {
            checked.store(id, Relaxed);
        }
        is_sorted
    }

    /// Only the root can be empty.
    fn first(&self) -> &[u8] {
        self.leaf_of(&[]).key(0)
    }

    fn last(&self) -> &[u8] {
        match self {
            Self::Leaf(leaf) => leaf.key(leaf.len() - 1),
            Self::Branch(branch) => branch.children[branch.children.len() - 1].last(),
        }
    }
}
