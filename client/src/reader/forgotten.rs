//! Telling whether a reader was overtaken by a trim that units have forgotten.
//!
//! A page only says that the shards which made it cannot rule that out. Two things can: a shard that
//! has known the stream all along, and a live entry that such a trim would have dropped.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};
use milonga_protocol::transport::Routes;
use milonga_protocol::wire::{Offset, StreamId};

use crate::context::CallContext;
use crate::retry::AttemptError;
use crate::{Error, Reader};

/// Fails unless it is certain that no trim of the stream has passed `from`. The error's offset is
/// never above a live entry.
pub(crate) fn rule_out_trim<'a>(
    context: &'a CallContext,
    routes: &'a Routes,
    stream: StreamId,
    from: Offset,
) -> BoxFuture<'a, Result<(), AttemptError>> {
    async move {
        // The units of a later extent may have come after the trim.
        let chains = routes.shares().filter(|(share, _)| share.range.contains(&from));
        let asks = chains.map(|(_, chain)| chain.last().list(from..from, Some(stream)));
        let pages = try_join_all(Vec::from_iter(asks)).await?;
        let mut below = pages.iter().map(|page| page.trimmed).max().unwrap_or_default();
        let forgotten = pages.iter().map(|page| page.forgotten).min().unwrap_or_default();
        if below <= from && forgotten > from {
            let first = Reader::new(context.clone(), Some(stream), None).next().await?;
            below = first.map_or(forgotten, |entry| entry.offset.min(forgotten));
        }
        if below > from { Err(Error::Trimmed { below }.into()) } else { Ok(()) }
    }
    .boxed()
}
