//! Asking for the tail.

use futures_util::future::try_join;
use milonga_protocol::transport::View;
use milonga_protocol::wire::{Backpointers, Offset, StreamId, Wait};

use crate::retry::Setback;

/// The tail and the stream's last offsets, once there is news at `from` or the wait is over.
///
/// A deposed sequencer can still answer a client that is cut off with it, so its word counts only
/// with a whole chain's word that the epoch stands.
pub(crate) async fn watch(
    view: &View,
    stream: Option<StreamId>,
    from: Offset,
    wait: Wait,
) -> Result<(Offset, Backpointers), Setback> {
    let sequencer = view.sequencer.as_ref().ok_or(Setback::NoSequencer)?;
    // Any chain will do. Choosing by offset spreads the readers of a wide log over its chains.
    let chains = view.open_chains();
    let witness = &chains[(from.0 % chains.len() as u64) as usize];
    let tail = sequencer.tail(view.layout.epoch_id(), stream, from, wait);
    Ok(try_join(tail, witness.confirm()).await?.0)
}

/// The next offset to be granted.
pub(crate) async fn check(view: &View) -> Result<Offset, Setback> {
    Ok(watch(view, None, Offset(0), Wait::NONE).await?.0)
}
