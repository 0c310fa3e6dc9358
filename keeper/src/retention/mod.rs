//! Trimming each stream to its retention.
//!
//! A *sweep* counts every stream that has a retention, about once a second, and less often if that
//! costs much. Only those that are past a limit cost any further call. Between sweeps, the few that
//! could outgrow their sizes are [watched](watch) more closely.

mod cut;
mod watch;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use milonga_client::{Client, Offset, Space, StreamId, StreamUsage};
use milonga_objects::{Ages, Error, Retention, Runtime, Streams};
use milonga_protocol::wire::object_streams;
use tokio::time::{Instant, sleep};

use self::cut::{Excess, Outcome};
use self::watch::{MAX_WATCHED, Watchlist};
use crate::cost::Cost;
use crate::duty::Duty;

const SWEEP_PERIOD: Duration = Duration::from_secs(1);
/// Time is logged this many times in the shortest age, within bounds. An entry is dropped up to two
/// such ticks late, and a failover loses at most one.
const TICKS_IN_AGE: u32 = 32;
const SHORTEST_TICK: Duration = Duration::from_millis(250);
const LONGEST_TICK: Duration = Duration::from_secs(60);
const TRIMS_IN_FLIGHT: usize = 64;

/// Runs until the log fails it. A failure to trim one stream is only reported.
pub(crate) async fn enforce(runtime: &Runtime, duty: &Duty<'_>) -> Result<Infallible, Error> {
    let mut enforcer = Enforcer::new(runtime, duty);
    loop {
        sleep(enforcer.round().await?).await;
    }
}

struct Enforcer<'a> {
    runtime: &'a Runtime,
    streams: Streams,
    duty: &'a Duty<'a>,
    /// As they were last logged, and when that was.
    ages: Option<(Ages, Instant)>,
    /// How often time must be logged, if any stream that has entries has a limit on age.
    tick: Option<Duration>,
    /// What the last sweep has found, and is still to be trimmed.
    backlog: Vec<Excess>,
    /// When the last sweep began, or once its backlog is done, when it ended.
    swept: Option<Instant>,
    /// None while there are few streams. The time of their sweep is then mostly waiting for replies.
    cost: Option<Cost>,
    watchlist: Watchlist,
    /// The streams that are over their sizes by less than their first entries: the offset of that
    /// entry, and the bytes that they were over by. An idle one stays so for good.
    within_an_entry: BTreeMap<StreamId, (Offset, u64)>,
}

impl<'a> Enforcer<'a> {
    fn new(runtime: &'a Runtime, duty: &'a Duty<'a>) -> Self {
        let (ages, tick, backlog, swept, cost, watchlist, within_an_entry) = Default::default();
        let streams = Streams::new(runtime);
        Self {
            runtime,
            streams,
            duty,
            ages,
            tick,
            backlog,
            swept,
            cost,
            watchlist,
            within_an_entry,
        }
    }

    /// Gives the pause before the next.
    async fn round(&mut self) -> Result<Duration, Error> {
        let space = self.runtime.client().space().await?;
        let is_sweeping = !self.backlog.is_empty() || self.until_sweep(space).is_zero();
        if is_sweeping && self.backlog.is_empty() {
            self.swept = Some(Instant::now());
            self.sweep(space).await?;
        } else {
            self.look_at_watched(space).await?;
        }
        if is_sweeping {
            let rest = self.backlog.len().saturating_sub(TRIMS_IN_FLIGHT);
            let batch = self.backlog.split_off(rest);
            self.trim(batch).await;
            if !self.backlog.is_empty() {
                return Ok(Duration::ZERO);
            }
            let began = self.swept.replace(Instant::now());
            if let Some((cost, began)) = self.cost.as_mut().zip(began) {
                cost.note(began.elapsed());
            }
        }
        Ok(self.until_sweep(space).min(self.watchlist.pause(space)).min(SWEEP_PERIOD))
    }

    fn until_sweep(&self, space: Space) -> Duration {
        let period = self.tick.map_or(SWEEP_PERIOD, |tick| tick.min(SWEEP_PERIOD));
        let rest = self.cost.as_ref().map_or(period, |cost| period.max(cost.rest(space.fullness)));
        self.swept.map_or(Duration::ZERO, |ended| rest.saturating_sub(ended.elapsed()))
    }

    async fn sweep(&mut self, space: Space) -> Result<(), Error> {
        let retentions = self.streams.retentions().await?;
        let usages = count(self.runtime.client(), &retentions).await?;
        self.cost = (retentions.len() > MAX_WATCHED).then(|| self.cost.take().unwrap_or_default());
        self.watchlist.choose(&retentions, &usages, space);
        self.within_an_entry.retain(|id, _| usages.contains_key(id));

        // A log whose streams have emptied gets no more entries from the keeper either.
        let shortest = usages.keys().filter_map(|id| retentions[id].age).min();
        self.tick = shortest.map(|age| (age / TICKS_IN_AGE).clamp(SHORTEST_TICK, LONGEST_TICK));
        if let Some(tick) = self.tick
            && self.ages.as_ref().is_none_or(|(_, logged)| logged.elapsed() >= tick)
        {
            match self.runtime.ages().await {
                Ok(ages) => self.ages = Some((ages, Instant::now())),
                // Limits on size must hold whatever is wrong with that.
                Err(error) => self.duty.report(&error),
            }
        }
        let excesses = usages.iter().filter_map(|(id, it)| self.excess(it, retentions[id], space));
        self.backlog = excesses.collect();
        self.backlog.sort_by_key(|excess| excess.bytes);
        Ok(())
    }

    async fn look_at_watched(&mut self, space: Space) -> Result<(), Error> {
        let due = self.watchlist.due(space);
        let usages = count(self.runtime.client(), &due).await?;
        due.keys().for_each(|id| self.watchlist.note(*id, usages.get(id), space));
        let excesses = usages.iter().filter_map(|(id, usage)| self.excess(usage, due[id], space));
        self.trim(excesses.collect()).await;
        Ok(())
    }

    /// What a stream has beyond its limits, if any of that may be dropped.
    fn excess(&self, usage: &StreamUsage, retention: Retention, space: Space) -> Option<Excess> {
        let StreamUsage { id, first, .. } = *usage;
        let ages = self.ages.as_ref().zip(retention.age);
        let old_below = ages.map(|((ages, _), age)| ages.older_than(age)).filter(|it| *it > first);
        let bytes = retention.size.map_or(0, |size| usage.bytes.saturating_sub(size));
        let too_few = self.within_an_entry.get(&id).filter(|(entry, _)| *entry == first);
        let bytes = if bytes > too_few.map_or(0, |(_, bytes)| *bytes) { bytes } else { 0 };
        let is_due = !space.is_held && (old_below.is_some() || bytes > 0);
        is_due.then_some(Excess { id, retention, first, old_below, bytes })
    }

    async fn trim(&mut self, batch: Vec<Excess>) {
        let client = self.runtime.client();
        let outcomes = join_all(batch.iter().map(|it| it.trim(client, &self.streams))).await;
        for (excess, outcome) in batch.iter().zip(outcomes) {
            match outcome {
                Ok(Outcome::WithinAnEntry) => {
                    self.within_an_entry.insert(excess.id, (excess.first, excess.bytes));
                }
                Ok(Outcome::Trimmed | Outcome::Overtaken) => {}
                Err(error) => self.duty.report(&error),
            }
        }
    }
}

/// Those of some streams that have entries. Whatever the table says, none is an object's.
async fn count(
    client: &Client,
    streams: &BTreeMap<StreamId, Retention>,
) -> Result<BTreeMap<StreamId, StreamUsage>, Error> {
    let usages = match streams.len() <= MAX_WATCHED {
        true => try_join_all(streams.keys().map(|id| client.streams(*id..=*id))).await?,
        false => vec![client.streams(..).await?],
    };
    let is_wanted = |id| streams.contains_key(&id) && !object_streams::contains(id);
    Ok(usages.into_iter().flatten().filter(|it| is_wanted(it.id)).map(|it| (it.id, it)).collect())
}
