//! Counting what fills the log, for metrics and for refusals.

use std::cmp::Reverse;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytesize::ByteSize;
use futures_util::future::try_join;
use milonga_client::{Fullness, StreamId};
use milonga_objects::{Error, ObjectSize, Runtime, StreamInfo, Streams};
use milonga_protocol::wire::Epoch;
use tokio::time::{Instant, sleep};

use crate::cost::Cost;

const PERIOD: Duration = Duration::from_secs(1);
/// How often the units are told the streams' names again. A shard that got its first entry of a
/// stream after the name was told lacks it, and may outlive those that have it.
const NAMING_PERIOD: Duration = Duration::from_secs(30);
/// How many holders and consumers a census has, which bounds the series of metrics.
const LISTED: usize = 20;
/// How many holders a refusal names, and the bytes that it has for each one's name or kind.
const NAMED: usize = 3;
const NAME_BYTES: usize = 120;

/// What a keeper last counted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Census {
    /// The streams that have entries, a retention or a consumer, but for those of objects.
    pub streams: u64,
    /// The objects that users have made.
    pub objects: u64,
    /// The 20 that have the most bytes, the largest first.
    pub largest: Vec<Holder>,
    /// The 20 that are furthest behind, in that order.
    pub consumers: Vec<ConsumerLag>,
    /// The time since it was counted. If no count has succeeded, all the above is empty, and this is
    /// the time since the keeper took over.
    pub age: Duration,
    /// How often any of this keeper's work has failed.
    pub failures: u64,
}

/// Something that has entries in the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    /// A user's text, or a stream's id if its name is not known. It is empty for [`HolderKind::None`].
    pub name: String,
    /// What it is.
    pub kind: HolderKind,
    /// Its entries that are not trimmed.
    pub entries: u64,
    /// The bytes of their payloads, in one copy.
    pub bytes: u64,
}

/// What a [`Holder`] is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HolderKind {
    /// A stream.
    Stream,
    /// An object of this kind.
    Object(String),
    /// The entries that are on no stream.
    None,
}

impl HolderKind {
    /// One word, for a metric's label.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Stream => "stream",
            Self::Object(_) => "object",
            Self::None => "none",
        }
    }
}

/// How far a consumer is behind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerLag {
    /// The name of its stream, or the id if that is not known.
    pub stream: String,
    /// Its own.
    pub name: String,
    /// The entries after its position.
    pub lag: u64,
}

impl Census {
    /// `streams` has the largest first.
    fn of(streams: &[StreamInfo], objects: &[ObjectSize]) -> Self {
        let name = |it: &StreamInfo| it.name.clone().unwrap_or_else(|| it.id.to_string());
        let of_stream = |it: &StreamInfo| {
            let (name, kind) = match it.id {
                StreamId::NONE => (String::new(), HolderKind::None),
                _ => (name(it), HolderKind::Stream),
            };
            Holder { name, kind, entries: it.entries, bytes: it.bytes }
        };
        let of_object = |ObjectSize { info, entries, bytes, .. }: &ObjectSize| Holder {
            name: info.name.clone(),
            kind: HolderKind::Object(info.kind.clone()),
            entries: *entries,
            bytes: *bytes,
        };
        let holders =
            streams.iter().take(LISTED).map(of_stream).chain(objects.iter().map(of_object));
        let largest = top(holders.filter(|it| it.entries > 0), |it| it.bytes).collect();

        let consumers = streams.iter().flat_map(|of| of.consumers.iter().map(move |it| (of, it)));
        let consumers = top(consumers, |(_, it)| it.lag).map(|(stream, it)| ConsumerLag {
            stream: name(stream),
            name: it.name.clone(),
            lag: it.lag,
        });
        Self {
            streams: streams.iter().filter(|it| it.id != StreamId::NONE).count() as u64,
            objects: objects.iter().filter(|it| !it.info.is_internal()).count() as u64,
            largest,
            consumers: consumers.collect(),
            ..Self::default()
        }
    }

    /// The largest holders, as one line for people.
    pub(crate) fn holders(&self) -> String {
        let describe = |Holder { name, kind, bytes, .. }: &Holder| {
            let (name, size) = (escaped(name), ByteSize(*bytes));
            match kind {
                HolderKind::Stream => format!("the stream \"{name}\" ({size})"),
                HolderKind::Object(kind) => format!("the {} \"{name}\" ({size})", escaped(kind)),
                HolderKind::None => format!("entries on no stream ({size})"),
            }
        };
        Vec::from_iter(self.largest.iter().take(NAMED).map(describe)).join(", ")
    }
}

/// The first [`LISTED`] by some measure, the highest first.
fn top<T>(all: impl Iterator<Item = T>, measure: impl Fn(&T) -> u64) -> impl Iterator<Item = T> {
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|it| Reverse(measure(it)));
    all.into_iter().take(LISTED)
}

/// A user's text, short and safe to print.
fn escaped(text: &str) -> String {
    let quoted = format!("{text:?}");
    let text = &quoted[1..quoted.len() - 1];
    match text.len() <= NAME_BYTES {
        true => text.into(),
        false => format!("{}...", &text[..text.floor_char_boundary(NAME_BYTES)]),
    }
}

/// Where a keeper leaves its census, for any thread to read. Clones share it.
#[derive(Clone, Debug, Default)]
pub struct LatestCensus(Arc<Mutex<Shared>>);

#[derive(Debug, Default)]
struct Shared {
    /// When the term began or the census was taken. None on a standby.
    since: Option<Instant>,
    census: Option<Census>,
    failures: u64,
}

impl LatestCensus {
    /// None on a standby, and until a keeper that has taken over has either counted or failed.
    pub fn get(&self) -> Option<Census> {
        let shared = self.lock();
        let (age, failures) = (shared.since?.elapsed(), shared.failures);
        Some(Census { age, failures, ..shared.census.clone()? })
    }

    pub(crate) fn begin(&self) {
        self.set(Some(Instant::now()), None);
    }

    pub(crate) fn end(&self) {
        self.set(None, None);
    }

    pub(crate) fn count_failure(&self) {
        let mut shared = self.lock();
        shared.failures += 1;
        shared.census.get_or_insert_default();
    }

    fn set(&self, since: Option<Instant>, census: Option<Census>) {
        let mut shared = self.lock();
        (shared.since, shared.census) = (since, census);
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Counts again and again, until the log fails it.
pub(crate) async fn keep(
    runtime: &Runtime,
    latest: &LatestCensus,
    epoch: impl Fn() -> Epoch,
) -> Result<Infallible, Error> {
    let (client, streams) = (runtime.client(), Streams::new(runtime));
    let (mut cost, mut named) = (Cost::default(), None::<(Epoch, Instant)>);
    loop {
        let began = Instant::now();
        let (list, objects) = try_join(streams.list(), runtime.sizes()).await?;
        latest.set(Some(began), Some(Census::of(&list, &objects)));
        cost.note(began.elapsed());

        if named.is_none_or(|(then, at)| then != epoch() || at.elapsed() >= NAMING_PERIOD) {
            named = Some((epoch(), began));
            let names = list.iter().filter(|it| it.entries > 0).filter_map(|it| it.name.as_ref());
            client.name_streams(&Vec::from_iter(names)).await?;
        }
        drop((list, objects));

        let ended = Instant::now();
        sleep(PERIOD).await;
        while ended.elapsed() < cost.rest(Fullness::Ample)
            && ended.elapsed() < cost.rest(client.space().await?.fullness)
        {
            sleep(PERIOD).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use milonga_protocol::wire::Need;

    use super::*;

    fn holders<const N: usize>(largest: [(&str, HolderKind, u64); N]) -> String {
        let holder = |(name, kind, bytes): (&str, _, _)| Holder {
            name: name.into(),
            kind,
            entries: 1,
            bytes,
        };
        Census { largest: largest.map(holder).into(), ..Census::default() }.holders()
    }

    #[test]
    fn a_refusal_names_the_three_largest() {
        let text = holders([
            ("jobs", HolderKind::Object("queue".into()), 41 << 20),
            ("events", HolderKind::Stream, 30 << 20),
            ("", HolderKind::None, 2 << 20),
            ("small", HolderKind::Stream, 1),
        ]);
        assert_eq!(
            text,
            "the queue \"jobs\" (41.0 MiB), the stream \"events\" (30.0 MiB), entries on no stream \
             (2.0 MiB)"
        );
    }

    #[test]
    fn no_name_makes_it_long_or_more_than_text() {
        let name = "é\u{1b}\n".repeat(500);
        let text = holders([(); 3].map(|()| (&*name, HolderKind::Object(name.clone()), u64::MAX)));
        assert!(text.len() <= Need::MAX_HOLDERS && !text.contains(char::is_control), "{text}");
    }
}
