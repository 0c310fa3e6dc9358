//! Every stream, with its size, its retention and its consumers.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use futures_util::future::{BoxFuture, try_join};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use milonga_protocol::wire::object_streams;
use milonga_runtime::client::{Client, Error as LogError, StreamId, StreamUsage};
use milonga_runtime::{Error, Offset};

use super::consumer::position_before;
use super::{PositionsView, Retention, RetentionView, Streams};

/// How many consumers' lags are measured at once.
const LAGS_IN_FLIGHT: usize = 64;

/// A stream, as [`Streams::list`] gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamInfo {
    /// Its id, or [`StreamId::NONE`] for the entries that are on no stream.
    pub id: StreamId,
    /// Its name, if the cluster has been told it.
    pub name: Option<String>,
    /// Its entries that are not trimmed. One that is on several streams counts for each.
    pub entries: u64,
    /// The bytes of their payloads, in one copy.
    pub bytes: u64,
    /// The offset of the first of them.
    pub first: Option<Offset>,
    /// And of the last.
    pub last: Option<Offset>,
    /// What it keeps.
    pub retention: Retention,
    /// In the order of their names' bytes.
    pub consumers: Vec<ConsumerInfo>,
}

/// A [`Consumer`](super::Consumer), as [`Streams::list`] gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerInfo {
    /// Its name.
    pub name: String,
    /// The last offset that it is done with.
    pub position: Option<Offset>,
    /// How many entries its stream has after that.
    pub lag: u64,
}

impl StreamInfo {
    fn empty(id: StreamId) -> Self {
        let (name, first, last, retention, consumers) = Default::default();
        Self { id, name, entries: 0, bytes: 0, first, last, retention, consumers }
    }

    fn of(StreamUsage { id, name, entries, bytes, first, last, .. }: StreamUsage) -> Self {
        Self { name, entries, bytes, first: Some(first), last: Some(last), ..Self::empty(id) }
    }
}

impl Streams {
    /// Every stream that has entries, a retention or a consumer, the one with the most bytes first.
    /// The streams of objects are left out; see [`Runtime::sizes`](crate::Runtime::sizes).
    ///
    /// None of their entries is read, and nothing is appended.
    pub async fn list(&self) -> Result<Vec<StreamInfo>, Error> {
        list(self).await
    }
}

fn list(streams: &Streams) -> BoxFuture<'_, Result<Vec<StreamInfo>, Error>> {
    async move {
        let Streams { runtime, retention, positions } = streams;
        let (retention, positions) = try_join(
            retention.read(runtime, RetentionView::clone),
            positions.read(runtime, PositionsView::clone),
        )
        .await?;
        let consumers = positions.rows().collect::<Result<Vec<_>, _>>()?;
        let usages = runtime.client().streams(..).await?;

        let lags = Vec::from_iter(consumers.iter().map(|consumer| {
            let found = usages.binary_search_by_key(&consumer.stream, |usage| usage.id);
            let (usage, next) = (found.ok().map(|at| &usages[at]), consumer.next);
            async move {
                let Some(usage) = usage else { return Ok(0) };
                lag(runtime.client(), usage, next).await
            }
        }));
        let lags: Vec<_> = stream::iter(lags).buffered(LAGS_IN_FLIGHT).try_collect().await?;

        let usages = usages.into_iter().filter(|usage| !object_streams::contains(usage.id));
        let mut all = BTreeMap::from_iter(usages.map(|usage| (usage.id, StreamInfo::of(usage))));
        for row in retention.rows() {
            let (id, row) = row?;
            info(&mut all, id, row.name.as_deref()).retention = row.retention();
        }
        for (row, lag) in consumers.into_iter().zip(lags) {
            let (name, position) = (row.name.into(), position_before(row.next));
            let stream = info(&mut all, row.stream, row.stream_name);
            stream.consumers.push(ConsumerInfo { name, position, lag });
        }
        let mut all = Vec::from_iter(all.into_values());
        all.sort_by_cached_key(|stream| Reverse((stream.bytes, stream.entries)));
        Ok(all)
    }
    .boxed()
}

fn info<'a>(
    all: &'a mut BTreeMap<StreamId, StreamInfo>,
    id: StreamId,
    name: Option<&str>,
) -> &'a mut StreamInfo {
    let stream = all.entry(id).or_insert_with(|| StreamInfo::empty(id));
    stream.name = stream.name.take().or_else(|| name.map(Into::into));
    stream
}

/// How many of a stream's entries are at `next` or above.
pub(super) fn lag<'a>(
    client: &'a Client,
    usage: &'a StreamUsage,
    next: Offset,
) -> BoxFuture<'a, Result<u64, LogError>> {
    let StreamUsage { id, entries, first, last, .. } = *usage;
    async move {
        // Measuring reads the indexes of its range, so the shorter side is taken.
        Ok(match next {
            _ if next > last => 0,
            _ if next <= first => entries,
            _ if next.since(first) < last.since(next) => {
                entries.saturating_sub(client.measure(id, first..next).await?.0)
            }
            _ => client.measure(id, next..last.next()).await?.0,
        })
    }
    .boxed()
}
