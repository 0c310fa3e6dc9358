//! A request, on its way through a shard.

use milonga_protocol::wire::{Epoch, UnitOp};

use super::cache::HeldIndexes;
use super::reply_to::ReplyTo;
use crate::store::segment::EntryLocation;

pub(crate) struct ShardRequest {
    pub(crate) reply_to: ReplyTo,
    pub(super) epoch: Epoch,
    pub(super) op: UnitOp,
    pub(super) indexes: HeldIndexes,
    /// The [generation](super::indexes::Indexes::generation) that those are of.
    pub(super) generation: u32,
    /// Where it has found a damaged body. That is rare, and requests are many.
    pub(super) damaged: Option<Box<EntryLocation>>,
    /// Whether it has waited for an offset, or for room for its streams. It does so once, whatever wakes it.
    pub(super) has_waited: bool,
}

impl ShardRequest {
    pub(crate) fn new(reply_to: ReplyTo, epoch: Epoch, op: UnitOp) -> Self {
        Self {
            reply_to,
            epoch,
            op,
            indexes: Vec::new(),
            generation: 0,
            damaged: None,
            has_waited: false,
        }
    }

    pub(super) fn has_found_damaged(&self, location: &EntryLocation) -> bool {
        self.damaged.as_deref() == Some(location)
    }
}
