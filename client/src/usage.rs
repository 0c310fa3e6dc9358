//! What streams hold and are called, as the units count and remember it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join, try_join_all};
use milonga_protocol::transport::Routes;
use milonga_protocol::wire::{Offset, Rights, StreamId, StreamRange, Usage};

use crate::context::CallContext;
use crate::{Error, tail};

/// A stream's live entries, as [`Client::streams`](crate::Client::streams) gives them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamUsage {
    /// The stream.
    pub id: StreamId,
    /// Its name, if the units were [told](crate::Client::name_stream) it.
    pub name: Option<String>,
    /// How many entries it has.
    pub entries: u64,
    /// The bytes of their payloads, in one copy. An entry that was stored in format 1 also counts
    /// its list of streams.
    pub bytes: u64,
    /// The offset of the oldest.
    pub first: Offset,
    /// That of the newest.
    pub last: Offset,
}

pub(crate) fn streams(
    context: &CallContext,
    ids: StreamRange,
) -> BoxFuture<'_, Result<Vec<StreamUsage>, Error>> {
    let ask = move |routes: Arc<Routes>| async move {
        let (census, mut names) = try_join(routes.census(ids), routes.names(ids)).await?;
        let named = |(id, Usage { entries, bytes, first, last })| StreamUsage {
            id,
            name: names.remove(&id),
            entries,
            bytes,
            first,
            last,
        };
        Ok(census.streams.into_iter().map(named).collect())
    };
    context.retries(Duration::ZERO).repeat(ask).boxed()
}

pub(crate) fn name(
    context: &CallContext,
    names: Vec<String>,
) -> BoxFuture<'_, Result<Vec<StreamId>, Error>> {
    async move {
        context.require(Rights::Write)?;
        let names = &names;
        let tell = |routes: Arc<Routes>| async move {
            let units =
                BTreeSet::from_iter(routes.layout.shares().flat_map(|it| it.chain.holders()));
            let told = Vec::from_iter(units.into_iter().map(|unit| routes.unit(unit).name(names)));
            Ok(try_join_all(told).await?)
        };
        context.retries(Duration::ZERO).repeat(tell).await?;
        Ok(names.iter().map(StreamId::named).collect())
    }
    .boxed()
}

/// See [`Routes::measure`]. Each step has the whole timeout, so a range can be of any size.
async fn measure_some(
    context: &CallContext,
    stream: StreamId,
    range: Range<Offset>,
) -> Result<(Option<Usage>, Offset), Error> {
    let ask = |routes: Arc<Routes>| {
        let range = range.clone();
        async move { Ok(routes.measure(stream, range).await?) }
    };
    context.retries(Duration::ZERO).repeat(ask).await
}

pub(crate) fn measure(
    context: &CallContext,
    stream: StreamId,
    mut range: Range<Offset>,
) -> BoxFuture<'_, Result<Option<Usage>, Error>> {
    async move {
        let mut total = None;
        range.end = range.end.min(Offset::END);
        while !range.is_empty() {
            let (found, end) = measure_some(context, stream, range.clone()).await?;
            (total, range.start) = (Usage::sum(total.into_iter().chain(found)), end);
        }
        Ok(total)
    }
    .boxed()
}

/// It goes up from the stream's start until it has passed the offset, and then bisects.
pub(crate) fn offset_after(
    context: &CallContext,
    stream: StreamId,
    mut bytes: u64,
) -> BoxFuture<'_, Result<Offset, Error>> {
    let check = |routes: Arc<Routes>| async move { tail::check(&routes).await };
    async move {
        // The offset is from `low` to `high`, and `bytes` is what may still lie above `low`.
        let (mut low, mut high) = (Offset(0), context.retries(Duration::ZERO).repeat(check).await?);
        let mut has_passed = false;
        while low < high {
            let to = if has_passed { low.plus(high.since(low).div_ceil(2)) } else { high };
            let (found, end) = measure_some(context, stream, low..to).await?;
            match bytes.checked_sub(found.map_or(0, |it| it.bytes)) {
                Some(left) => (low, bytes) = (end, left),
                None => (high, has_passed) = (Offset(end.0 - 1), true),
            }
        }
        Ok(low)
    }
    .boxed()
}
