//! Doing for objects what their hosts would, and telling the sequencers what the largest needs.
//!
//! The keeper cannot tell whether an object has a host. It hosts a built-in one whose checkpoint is
//! overdue, and that view then writes checkpoints as any host does.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::{BoxFuture, join, join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use milonga_objects::{BuiltIn, Coverage, Error, ObjectInfo, ObjectSize, Offset, Runtime};
use milonga_protocol::transport::Peer;
use milonga_protocol::wire::{Fullness, Granted, Need, Space, SpaceOp};
use tokio::time::{Instant, sleep, timeout};

const ROUND: Duration = Duration::from_secs(1);
const SHORTEST_ROUND: Duration = Duration::from_millis(50);
/// How long a sequencer has to answer, and the drives to count the objects' streams.
const PATIENCE: Duration = Duration::from_millis(250);
const COUNTING: Duration = Duration::from_secs(3);
/// How many objects' checkpoints are looked up in a round.
const LOOKUPS: usize = 64;
/// While the log has room, an object is left to its hosts until it has this many bytes of records
/// since its checkpoint, and as many as that has. They would have written one long before.
const NEGLECTED: u64 = 16 << 20;
/// A host that is busy writes a checkpoint about this fast.
const CHECKPOINT_BYTES_PER_MILLI: u64 = 20_000;
/// An object with fewer bytes than this is not worth a look, however full the log is.
const NEGLIGIBLE: u64 = 64 << 10;
/// The views are in the sequencer's process, so together they may come from no more checkpoint and
/// records than this.
const MAX_HOSTED: u64 = 1 << 30;
/// How long after dropping history it does so again, while the log has room and while it is short.
const FORGETTING: Duration = Duration::from_secs(20);
const FORGETTING_WHEN_SHORT: Duration = Duration::from_secs(3);
/// A view makes way for others after this long.
const HOSTING: Duration = Duration::from_secs(30);

/// An object is known by where it was created, and by its name among those of that entry.
type ObjectKey = (Offset, String);

fn key(object: &ObjectInfo) -> ObjectKey {
    (object.created, object.name.clone())
}

/// What was found when an object was last looked up.
struct Finding {
    size: ObjectSize,
    coverage: Coverage,
    /// Since when it has been overdue, with no new checkpoint.
    overdue_since: Option<Instant>,
}

impl Finding {
    fn state_bytes(&self) -> u64 {
        self.coverage.checkpoint + self.coverage.records
    }

    /// How long its hosts have for a checkpoint, if it needs one.
    fn patience(&self, fullness: Fullness) -> Option<Duration> {
        let Coverage { checkpoint, records, has_changed, .. } = self.coverage;
        let (is_due, millis) = match fullness {
            Fullness::Ample => (records >= NEGLECTED.max(checkpoint), 10_000),
            Fullness::Short => (records >= NEGLIGIBLE.max(checkpoint / 2), 1500),
            // Only a view can tell what a few deletes have freed.
            Fullness::Full | Fullness::Critical => (has_changed, 300),
        };
        is_due.then(|| Duration::from_millis(millis + checkpoint / CHECKPOINT_BYTES_PER_MILLI))
    }
}

#[derive(Default)]
struct ObjectKeeper<'a> {
    found: BTreeMap<ObjectKey, Finding>,
    /// The views that are being built or kept, each of which ends with its object's key.
    hosting: FuturesUnordered<BoxFuture<'a, ObjectKey>>,
    hosted_bytes: BTreeMap<ObjectKey, u64>,
    /// Dropping history that is under way.
    forgetting: FuturesUnordered<BoxFuture<'a, ()>>,
    /// When that was last seen under way, and the log's state when it began.
    forgot: Option<(Instant, (Fullness, bool))>,
}

/// Runs until the log fails it. `holders` says what fills the log.
pub(crate) async fn keep_objects(
    runtime: &Runtime,
    sequencers: impl Fn() -> Vec<Peer>,
    holders: impl Fn() -> String,
) -> Result<Infallible, Error> {
    let (mut keeper, mut last, mut has_told) = (ObjectKeeper::default(), None, false);
    loop {
        let began = Instant::now();
        let (space, listeners) = join(runtime.client().space(), listeners(sequencers())).await;
        let space = space?;
        let Ok(sizes) = timeout(COUNTING, runtime.sizes()).await else {
            // Drives that have restarted count for long. A checkpoint's size is in its anchor.
            if !std::mem::replace(&mut has_told, true) {
                tell(&listeners, runtime.largest_checkpoint().await? / 2 * 3, holders()).await;
            }
            continue;
        };
        let sizes = sizes?;
        tell(&listeners, keeper.look_up(runtime, &sizes, space.fullness).await?, holders()).await;
        has_told = true;
        keeper.host_overdue(runtime, space.fullness);
        keeper.forget(runtime, space, sizes);
        let rest = rest(space, last.replace((began, space.granted)), began);
        keeper.work_for(rest.max(began.elapsed().min(ROUND))).await;
    }
}

/// The sequencers that answer, each with what it has granted.
async fn listeners(sequencers: Vec<Peer>) -> Vec<(Peer, Granted)> {
    let ask = async |sequencer: Peer| {
        let (space, _) = timeout(PATIENCE, sequencer.space(SpaceOp::Ask)).await.ok()?.ok()?;
        Some((sequencer, space.granted))
    };
    join_all(sequencers.into_iter().map(ask)).await.into_iter().flatten().collect()
}

async fn tell(listeners: &[(Peer, Granted)], bytes: u64, mut holders: String) {
    holders.truncate(holders.floor_char_boundary(Need::MAX_HOLDERS));
    let tells = listeners.iter().map(|(sequencer, after)| {
        let need = Need { bytes, after: *after, holders: holders.clone() };
        timeout(PATIENCE, sequencer.space(SpaceOp::Need(need)))
    });
    join_all(tells).await;
}

/// A sequencer takes all records since the keeper's word for the largest object's. So the next word
/// must come before those use up what is available.
fn rest(space: Space, last: Option<(Instant, Granted)>, now: Instant) -> Duration {
    let longest = if space.fullness == Fullness::Ample { ROUND } else { ROUND / 5 };
    let Some((then, before)) = last else { return SHORTEST_ROUND };
    let grown = space.granted.records.saturating_sub(before.records);
    let rounds_left = (space.available() / 8).checked_div(grown).unwrap_or(u64::MAX);
    let rest = (now - then).saturating_mul(rounds_left.try_into().unwrap_or(u32::MAX));
    rest.clamp(SHORTEST_ROUND, longest)
}

impl<'a> ObjectKeeper<'a> {
    /// Looks up the objects that have changed most, and gives the most that any checkpoint can take.
    async fn look_up(
        &mut self,
        runtime: &Runtime,
        sizes: &[ObjectSize],
        fullness: Fullness,
    ) -> Result<u64, Error> {
        let large = sizes.iter().filter(|it| it.bytes >= NEGLIGIBLE);
        let large = BTreeMap::from_iter(large.map(|it| (key(&it.info), it)));
        self.found.retain(|key, _| large.contains_key(key));
        let mut changed = Vec::from_iter(large.iter().filter_map(|(key, size)| {
            let before = self.found.get(key).map(|it| &it.size);
            let change = size.bytes.abs_diff(before.map_or(0, |it| it.bytes));
            (before != Some(*size)).then_some((change, key, *size))
        }));
        changed.sort_by_key(|(change, ..)| std::cmp::Reverse(*change));
        changed.truncate(LOOKUPS);
        let coverages = join_all(changed.iter().map(|(.., size)| runtime.coverage(size))).await;
        for ((_, key, size), coverage) in changed.into_iter().zip(coverages) {
            let coverage = match coverage {
                Ok(coverage) => coverage,
                // One that is damaged must not keep the others from their checkpoints.
                Err(Error::Decode(_) | Error::Log(milonga_objects::client::Error::Corrupt(_))) => {
                    continue;
                }
                Err(error) => return Err(error),
            };
            let is_same = |it: &&Finding| {
                it.coverage.checkpoint == coverage.checkpoint
                    && it.coverage.records <= coverage.records
            };
            let overdue_since = self.found.get(key).filter(is_same).and_then(|it| it.overdue_since);
            self.found.insert(key.clone(), Finding { size: size.clone(), coverage, overdue_since });
        }
        for finding in self.found.values_mut() {
            let since = finding.overdue_since.unwrap_or_else(Instant::now);
            finding.overdue_since = finding.patience(fullness).map(|_| since);
        }
        let need = |(key, size): (_, &&ObjectSize)| match self.found.get(key) {
            Some(it) => it.state_bytes() + size.bytes.saturating_sub(it.size.bytes),
            None => size.bytes,
        };
        // Entries take a little more on a drive than their payloads do.
        Ok(large.iter().map(need).fold(0, u64::max) / 32 * 33)
    }

    /// Hosts what fits of the objects whose hosts have had their time, the longest overdue first.
    fn host_overdue(&mut self, runtime: &'a Runtime, fullness: Fullness) {
        let is_neglected = |it: &Finding| {
            it.overdue_since
                .zip(it.patience(fullness))
                .is_some_and(|(at, wait)| at.elapsed() >= wait)
        };
        let mut neglected =
            Vec::from_iter(self.found.iter_mut().filter(|(_, it)| is_neglected(it)));
        neglected.sort_by_key(|(_, it)| it.overdue_since);
        for (key, finding) in neglected {
            let bytes = finding.state_bytes();
            if !self.hosted_bytes.contains_key(key)
                && self.hosted_bytes.values().sum::<u64>() + bytes <= MAX_HOSTED
            {
                finding.overdue_since = None;
                self.hosted_bytes.insert(key.clone(), bytes);
                let (key, hosted) = (key.clone(), host(runtime, finding.size.info.clone()));
                self.hosting.push(hosted.map(|()| key).boxed());
            }
        }
    }

    /// History that a hold has kept, or that a full log can no longer afford, may have no host left to
    /// drop it. So each change of either is a reason to look at once.
    fn forget(&mut self, runtime: &'a Runtime, space: Space, sizes: Vec<ObjectSize>) {
        let state = (space.fullness, space.is_held);
        let rest =
            if space.fullness == Fullness::Ample { FORGETTING } else { FORGETTING_WHEN_SHORT };
        match &mut self.forgot {
            Some((at, _)) if !self.forgetting.is_empty() => return *at = Instant::now(),
            Some((at, last)) if *last == state && at.elapsed() < rest => return,
            forgot => *forgot = Some((Instant::now(), state)),
        }
        let least = if space.fullness >= Fullness::Full { NEGLIGIBLE } else { NEGLECTED / 2 };
        let has_history = |size: &ObjectSize| {
            size.bytes >= least + self.found.get(&key(&size.info)).map_or(0, Finding::state_bytes)
        };
        let objects = Vec::from_iter(sizes.into_iter().filter(has_history));
        let forget = async move {
            let report = |what: &str, error| tracing::warn!("the history of {what} stays: {error}");
            for object in &objects {
                runtime
                    .forget(object)
                    .await
                    .unwrap_or_else(|it| report(&format!("{:?}", object.info.name), it));
            }
            runtime.sweep().await.unwrap_or_else(|error| report("deleted objects", error));
        };
        self.forgetting.extend((!space.is_held).then(|| forget.boxed()));
    }

    async fn work_for(&mut self, time: Duration) {
        let mut end = std::pin::pin!(sleep(time));
        loop {
            tokio::select! {
                biased;
                Some(key) = self.hosting.next() => {
                    self.hosted_bytes.remove(&key);
                }
                Some(()) = self.forgetting.next() => {}
                () = &mut end => return,
            }
        }
    }
}

/// Keeps a view for a while. One of a kind that is not built in is its own program's to checkpoint.
async fn host(runtime: &Runtime, object: ObjectInfo) {
    match BuiltIn::open(runtime, &object).await {
        Ok(Some(_view)) => sleep(HOSTING).await,
        Ok(None) | Err(Error::NotFound(_) | Error::Deleted(_)) => {}
        Err(error) => {
            tracing::warn!("cannot checkpoint {:?}: {error}", object.name);
            sleep(HOSTING).await;
        }
    }
}
