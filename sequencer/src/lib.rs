//! The sequencer: hands out offsets and, in the same atomic step, a time and backpointers.
//!
//! This crate is internal. Every core runs a [`SequencerCore`], and all share one lock-free state,
//! which keeps these invariants:
//!
//! - An epoch starts at most once, empty at its base, and only in the process that its layout
//!   names. Nothing is stored, so nothing is recovered.
//! - An epoch's offsets are granted once each, with no gaps.
//! - A token's backpointers are exactly the offsets last granted to its streams in the epoch.
//! - An epoch's times start at its layout's, and never fall as offsets rise.
//! - A tail and the stream's last offset that comes with it are those of one instant.
//! - Appends that add stop short of the room that deletes and checkpoints need.
//! - What a client sees never depends on a hash, so a simulation replays exactly.
//!
//! The workspace's `tests/models` checks the shared state under the interleavings of a few cores.

mod followers;
mod grant;
mod handler;
mod issuer;
mod slot;
mod space;
mod sync;
mod table;
mod term;
mod watchers;

use std::sync::Arc;

use milonga_server::reactor::{Drives, ReactorError};
use milonga_server::shell::{ServerCore, ServerIdentity, ServerListener};

pub use handler::{SequencerCore, SequencerMessage};

/// The default limit on the streams of one epoch. Each takes about 100 bytes once it is used.
pub const MAX_STREAMS_PER_EPOCH: usize = 1 << 20;

/// The cores of a sequencer that has room for `max_streams` streams in each epoch. It is a standby
/// until a layout that names it is announced.
pub fn cores(
    identity: ServerIdentity,
    count: usize,
    max_streams: usize,
) -> Vec<ServerCore<SequencerCore>> {
    let terms = Arc::new(term::Terms::new(identity.process, max_streams));
    let ledger = Arc::new(space::Ledger::default());
    let handler = |core| SequencerCore::new(identity, core, count, terms.clone(), ledger.clone());
    ServerCore::cores(identity, (0..count).map(handler).collect())
}

/// Runs a sequencer until the reactor is stopped.
pub fn serve(listener: ServerListener, identity: ServerIdentity) -> Result<(), ReactorError> {
    let count = listener.reactor().threads().count.get();
    listener.run(&Drives::default(), cores(identity, count, MAX_STREAMS_PER_EPOCH))
}
