//! What a node remembers of the last check of its order.

use std::sync::atomic::AtomicU64;

/// The id of the order that a node's keys were found in, or zero.
#[derive(Default)]
pub(super) struct OrderCache(pub(super) AtomicU64);

/// A node is cloned only in order to be changed.
impl Clone for OrderCache {
    fn clone(&self) -> Self {
        Self::default()
    }
}
