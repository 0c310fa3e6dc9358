//! Raising and reading trim marks.
//!
//! A trim first pins its offset, so that no entry can turn up below it that a later look misses.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};
use milonga_protocol::transport::Routes;
use milonga_protocol::wire::object_streams::{self, CLEARED, DIRECTORY};
use milonga_protocol::wire::{Offset, Rights, StreamId, UnitOp};

use crate::context::CallContext;
use crate::settle::pin;
use crate::{Error, Reader};

/// What a trim of the log does about objects that may be in its way.
#[derive(PartialEq)]
pub(crate) enum Objects {
    Spare,
    Destroy,
}

pub(crate) fn log(
    context: &CallContext,
    below: Offset,
    objects: Objects,
) -> BoxFuture<'_, Result<(), Error>> {
    async move {
        context.require(Rights::Admin)?;
        pin(context, below).await?;
        if objects == Objects::Spare {
            check_objects(context, below).await?;
        }
        raise(context, None, below).await
    }
    .boxed()
}

pub(crate) fn stream(
    context: &CallContext,
    stream: StreamId,
    below: Offset,
) -> BoxFuture<'_, Result<(), Error>> {
    async move {
        if object_streams::contains(stream) {
            return Err(Error::StreamOfObjects(stream));
        }
        context.require(Rights::Write)?;
        pin(context, below).await?;
        // An earlier trim may have reached only some units, so it is finished. Units store nothing
        // for a stream's mark that is not above the log's.
        let mark =
            if stream == StreamId::NONE { None } else { mark_if_empty(context, stream).await? };
        let below = mark.map_or(below, |mark| mark.min(below));
        raise(context, Some(stream), below).await
    }
    .boxed()
}

pub(crate) fn stream_unchecked(
    context: &CallContext,
    stream: StreamId,
    below: Offset,
) -> BoxFuture<'_, Result<(), Error>> {
    async move {
        context.require(Rights::Write)?;
        pin(context, below).await?;
        raise(context, Some(stream), below).await
    }
    .boxed()
}

/// Where a stream begins.
struct StreamStart {
    /// Its trim mark or the log's, whichever is higher.
    mark: Offset,
    /// Its oldest entry that is kept.
    first: Option<Offset>,
}

async fn start_of(context: &CallContext, stream: StreamId) -> Result<StreamStart, Error> {
    let mut mark = Offset(0);
    loop {
        match Reader::new(context.clone(), Some(stream), Some(mark)).by_known_marks().next().await {
            Ok(entry) => return Ok(StreamStart { mark, first: entry.map(|entry| entry.offset) }),
            Err(Error::Trimmed { below }) => mark = below,
            Err(error) => return Err(error),
        }
    }
}

/// The mark of a stream that has no entries, or none if it has some.
pub(crate) fn mark_if_empty(
    context: &CallContext,
    stream: StreamId,
) -> BoxFuture<'_, Result<Option<Offset>, Error>> {
    let mark = |start| match start {
        Ok(StreamStart { mark, first }) => Ok(first.is_none().then_some(mark)),
        // A trim is the way to be rid of a damaged entry, and of a hole with no room for its junk.
        Err(Error::Corrupt(_) | Error::Full) => Ok(None),
        Err(error) => Err(error),
    };
    start_of(context, stream).map(mark).boxed()
}

/// Fails unless it is certain that no object needs anything below an offset, which is pinned.
async fn check_objects(context: &CallContext, below: Offset) -> Result<(), Error> {
    // A directory always has a record: its first, or its last checkpoint's anchor.
    let Some(first) = start_of(context, object_streams::records(DIRECTORY)).await?.first else {
        return Ok(());
    };
    let mut safe = start_of(context, CLEARED).await?.mark;
    // Until it has a checkpoint it drops no record, so every object is younger than its first.
    if start_of(context, object_streams::anchors(DIRECTORY)).await?.first.is_none() {
        safe = safe.max(first);
    }
    if below <= safe { Ok(()) } else { Err(Error::ObjectsInTheWay { below, safe }) }
}

/// Raises the mark on every unit of every chain, heads first, so that what a chain's last unit
/// calls trimmed stays trimmed if that unit is lost.
fn raise(
    context: &CallContext,
    stream: Option<StreamId>,
    below: Offset,
) -> BoxFuture<'_, Result<(), Error>> {
    let raise = move |routes: Arc<Routes>| async move {
        let mut done = BTreeSet::new();
        for place in 0.. {
            let holders =
                routes.layout.shares().filter_map(|share| share.chain.holders().nth(place));
            let units = Vec::from_iter(holders);
            if units.is_empty() {
                break;
            }
            let units = units.into_iter().filter(|unit| done.insert(*unit));
            try_join_all(
                units.map(|unit| routes.unit(unit).perform(UnitOp::Trim { stream, below })),
            )
            .await?;
        }
        Ok(())
    };
    let raised = context.retries(Duration::ZERO).repeat(raise);
    raised.map(move |result| result.map_err(|error| error.unknown_at(below))).boxed()
}
