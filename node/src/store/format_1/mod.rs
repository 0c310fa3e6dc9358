//! What format 1 stored differently.
//!
//! A drive of format 1 is migrated when it is opened, in two steps that a power cut can interrupt
//! anywhere. First each copy of the superblock gets the new version, which an older release
//! refuses. Then each shard's recovery writes a snapshot of its catalog, as it does at any start.
//! Segments stay as they are, and are read through this module until they are freed or moved.

pub(super) mod frame;
pub(super) mod index;
pub(super) mod journal;

use milonga_protocol::wire::{Epoch, Form, PartHeader, Stamp};

/// The consecutive offsets that go to one shard.
pub(super) const BLOCK: u32 = 64;

/// The header of an entry whose kind is 0 for junk, 1 for data on no stream, or 2 for linked data.
fn header(kind: u8, epoch: Epoch) -> Option<PartHeader> {
    match kind {
        0 => Some(PartHeader::JUNK),
        1 => Some(PartHeader::apart(Stamp::Data(epoch), Form::Bare)),
        2 => Some(PartHeader::apart(Stamp::Data(epoch), Form::Linked)),
        _ => None,
    }
}
