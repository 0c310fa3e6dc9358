//! Asking the sequencer, and making sure that it has not been deposed.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join};
use milonga_protocol::transport::Routes;
use milonga_protocol::wire::{EpochId, Offset, StreamId, Wait};

use crate::Error;
use crate::context::CallContext;
use crate::retry::AttemptError;

/// The tail and the stream's last offset, once one at or above `from` is granted or the wait ends.
///
/// A deposed sequencer can still answer a client that is cut off with it, so its word counts only
/// with a whole chain's word that the epoch stands.
pub(crate) async fn watch(
    routes: &Routes,
    stream: Option<StreamId>,
    from: Offset,
    wait: Wait,
) -> Result<(Offset, Option<Offset>), AttemptError> {
    let sequencer = routes.sequencer.as_ref().ok_or(AttemptError::NoSequencer)?;
    // Any chain will do. Choosing by offset spreads the readers of a wide log over its chains.
    let chains = routes.open_chains();
    let chain = &chains[(from.0 % chains.len() as u64) as usize];
    let tail = sequencer.tail(routes.layout.epoch_id(), stream, from, wait);
    Ok(try_join(tail, chain.confirm()).await?.0)
}

/// The next offset to be granted.
pub(crate) async fn check(routes: &Routes) -> Result<Offset, AttemptError> {
    Ok(watch(routes, None, Offset(0), Wait::NONE).await?.0)
}

/// The last offset that the current epoch has granted a stream.
pub(crate) async fn last_granted(
    context: &CallContext,
    stream: StreamId,
) -> Result<Option<Offset>, Error> {
    let ask = |routes: Arc<Routes>| async move {
        Ok(watch(&routes, Some(stream), Offset(0), Wait::NONE).await?.1)
    };
    context.retries(Duration::ZERO).repeat(ask).await
}

pub(crate) fn epoch_age(
    context: &CallContext,
) -> BoxFuture<'_, Result<(EpochId, Duration), Error>> {
    let ask = |routes: Arc<Routes>| async move {
        let sequencer = routes.sequencer.as_ref().ok_or(AttemptError::NoSequencer)?;
        let age = sequencer.epoch_age(routes.layout.epoch).await?;
        // A deposed sequencer would count time that the next epoch counts too.
        check(&routes).await?;
        Ok((routes.layout.epoch_id(), age))
    };
    context.retries(Duration::ZERO).repeat(ask).boxed()
}
