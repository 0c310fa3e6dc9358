//! What the clients of a seed do.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{join, join_all};
use milonga_client::Error;
use milonga_protocol::wire::{Offset, StreamId};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::storm::span;
use crate::cluster::seed::pick;
use crate::cluster::world::World;
use crate::cluster::{Cluster, Machine, SUSPICION, TICK, User, UserReader, stream};

const STREAMS: u8 = 5;
/// The stream that most conditional appends race on, and that few others name.
const CONTESTED: u8 = STREAMS - 1;
const LENS: [usize; 10] = [0, 0, 0, 0, 100, 100, 100, 700, 4096, 9000];
/// The calls of one episode, over all clients, and the time in which they begin.
const CALLS: usize = 160;
const DURATION: Duration = SUSPICION.saturating_mul(7);

/// A reader that lasts from one episode to the next.
struct Watcher {
    user: User,
    stream: Option<StreamId>,
    reader: UserReader,
    follows: bool,
}

pub(super) struct Workload {
    world: Rc<World>,
    users: Vec<User>,
    watchers: RefCell<Vec<Watcher>>,
    /// Trims hide what went wrong below them, so some seeds have none.
    trims: bool,
    /// The last entry of each stream, as far as conditional appends have learned.
    lasts: RefCell<BTreeMap<StreamId, Offset>>,
}

impl Workload {
    pub(super) async fn new(cluster: &Cluster) -> Self {
        let world = cluster.world.clone();
        let mut rng = world.seed.rng("clients");
        let count = rng.usize(2..=3);
        let connect = |_| {
            // Short timeouts make unknown outcomes, and short hole timeouts make races with fills.
            let (limit, hole_timeout) =
                (SUSPICION * pick(&mut rng, &[1, 3, 8]), TICK * pick(&mut rng, &[1, 4, 20]));
            cluster.user_with(move |config| config.timeout(limit).hole_timeout(hole_timeout))
        };
        let users = join_all(Vec::from_iter((0..count).map(connect))).await;
        let users: Vec<_> = users.into_iter().map(|user| user.expect("a server answers")).collect();
        // It only watches, and has controllers fill the holes that it meets.
        let read_only = cluster.user_with(|config| config.read_only().timeout(SUSPICION * 3));
        let read_only = read_only.await.expect("a server answers");
        let watch = |user: &User| {
            let (stream, from) = (any_stream(&mut rng), rng.bool().then_some(Offset(0)));
            Watcher {
                user: user.clone(),
                stream,
                reader: user.reader(stream, from),
                follows: rng.bool(),
            }
        };
        let watchers = RefCell::new(users.iter().chain([&read_only]).map(watch).collect());
        Self { world, users, watchers, trims: rng.bool(), lasts: RefCell::default() }
    }

    pub(super) fn machines(&self) -> Vec<Machine> {
        self.users.iter().map(|user| user.machine).collect()
    }

    /// Calls begin on time whether or not earlier ones are stuck, and many begin together.
    pub(super) async fn run(&self, episode: usize) {
        let mut rng = self.world.seed.rng(format_args!("calls of episode {episode}"));
        let bursts: Vec<_> = (0..CALLS / 3).map(|_| span(&mut rng, DURATION)).collect();
        let calls = (0..CALLS).map(|_| self.call(pick(&mut rng, &bursts), rng.fork()));
        let calls = join_all(Vec::from_iter(calls));

        let (mut watchers, end) = (self.watchers.take(), Instant::now() + DURATION);
        let watching =
            watchers.iter_mut().map(|watcher| timeout_at(end, watcher.watch(rng.fork())));
        join(calls, join_all(watching)).await;
        self.watchers.replace(watchers);
    }

    async fn call(&self, delay: Duration, mut rng: Rng) {
        sleep(delay).await;
        let lifetime = if rng.u32(..16) == 0 { span(&mut rng, TICK * 6) } else { DURATION * 2 };
        // The history has the result.
        let _ = timeout(lifetime, self.choose_call(&mut rng)).await;
    }

    fn any_user(&self, rng: &mut Rng) -> &User {
        &self.users[rng.usize(..self.users.len())]
    }

    async fn choose_call(&self, rng: &mut Rng) -> Result<(), Error> {
        let user = self.any_user(rng);
        let newest = self.world.history.borrow().acknowledged().max().map_or(0, |offset| offset.0);
        let recent = Offset((newest + 8).saturating_sub(rng.u64(..24)));
        let any = Offset(rng.u64(..=newest));
        match rng.u32(..100) {
            0..36 => drop(user.append_sized(&some_streams(rng), pick(rng, &LENS)).await?),
            36..43 => {
                let run =
                    Vec::from_iter(some_lens(rng).into_iter().map(|it| (some_streams(rng), it)));
                join_all(run.iter().map(|(streams, len)| user.append_sized(streams, *len))).await;
            }
            43..48 => drop(user.append_many(&some_streams(rng), &some_lens(rng)).await),
            48..52 => produce(user, rng).await,
            52..56 => self.race(rng).await,
            56..60 => self.settle(rng).await?,
            60..63 => {
                let time = self.world.date() + SUSPICION - span(rng, DURATION);
                let seen = rng.choice(&self.world.history.borrow().times).and_then(|seen| seen.1);
                user.offset_at(seen.filter(|_| rng.bool()).unwrap_or(time)).await?;
            }
            63..72 => drop(user.check().await?),
            72..88 => drop(user.read(pick(rng, &[recent, recent, any])).await?),
            88..94 => drop(user.fill(recent).await?),
            94..97 => {
                let from = rng.bool().then_some(Offset(newest.saturating_sub(20)));
                let mut reader = user.reader(any_stream(rng), from);
                while !reader.next_many().await?.is_empty() {}
            }
            _ if self.trims => {
                user.trim(any_stream(rng), pick(rng, &[any, any, any, recent])).await?
            }
            _ => {}
        }
        Ok(())
    }

    /// Has some callers expect the same entry at once. Each loser tries again with what it learned.
    async fn race(&self, rng: &mut Rng) {
        let stream = stream(pick(rng, &[CONTESTED, CONTESTED, CONTESTED, 0]));
        let racer = async |mut rng: Rng| {
            let (user, others) = (self.any_user(&mut rng), some_streams(&mut rng));
            for _ in 0..2 {
                let expected = self.lasts.borrow().get(&stream).copied();
                let (last, has_won) = match user.append_after(stream, expected, &others).await {
                    Ok(offset) => (Some(offset), true),
                    Err(Error::ConditionFailed { last, .. }) => (last, false),
                    Err(Error::Trimmed { .. }) => (user.append(&[stream]).await.ok(), false),
                    Err(_) => return,
                };
                self.lasts.borrow_mut().extend(last.map(|last| (stream, last)));
                if has_won {
                    return;
                }
            }
        };
        join_all(Vec::from_iter((0..rng.usize(1..=3)).map(|_| racer(rng.fork())))).await;
    }

    /// Settles one of the latest unknown outcomes, whose writes may still be on their way.
    async fn settle(&self, rng: &mut Rng) -> Result<(), Error> {
        let unknown = self.world.history.borrow().unknown_outcomes();
        let Some(id) = rng.choice(&unknown[unknown.len().saturating_sub(8)..]) else {
            return Ok(());
        };
        self.any_user(rng).settle(*id).await.map(drop)
    }
}

/// Sends a few bursts, so that later entries queue behind a part in flight.
async fn produce(user: &User, rng: &mut Rng) {
    let (mut producer, mut receipts) = (user.producer(&some_streams(rng)), Vec::new());
    for _ in 0..rng.usize(1..=3) {
        for len in some_lens(rng) {
            receipts.push(producer.send(len).await);
        }
        sleep(span(rng, TICK * 6)).await;
    }
    let (outcomes, flushed) = join(join_all(receipts), producer.flush()).await;
    let first_failure = outcomes.into_iter().try_for_each(|outcome| outcome.map(drop));
    assert_eq!(flushed, first_failure, "a flush gives the first failure");
}

/// The streams of one entry.
fn some_streams(rng: &mut Rng) -> Vec<StreamId> {
    (0..pick(rng, &[0, 1, 1, 1, 2, 3])).map(|_| stream(rng.u8(..CONTESTED))).collect()
}

/// The lengths of entries that are appended together, most of which are small.
fn some_lens(rng: &mut Rng) -> Vec<usize> {
    let lens = pick(rng, &[&LENS[..7], &LENS[..7], &LENS]);
    (0..rng.usize(2..=8)).map(|_| pick(rng, lens)).collect()
}

/// A stream, or none for the log.
fn any_stream(rng: &mut Rng) -> Option<StreamId> {
    Some(rng.u8(..=STREAMS)).filter(|number| *number < STREAMS).map(stream)
}

impl Watcher {
    /// Reads for ever, through errors and dropped calls.
    async fn watch(&mut self, mut rng: Rng) {
        loop {
            let lifetime = if rng.u32(..16) == 0 { span(&mut rng, TICK * 6) } else { DURATION };
            let takes_many = rng.bool();
            let gave_some = async {
                Ok(match (self.follows, takes_many) {
                    (true, true) => self.reader.follow_many().await.map(|_| true)?,
                    (true, false) => self.reader.follow().await.map(|_| true)?,
                    (false, true) => !self.reader.next_many().await?.is_empty(),
                    (false, false) => self.reader.next().await?.is_some(),
                })
            };
            match timeout(lifetime, gave_some).await {
                Ok(Ok(true)) | Err(_) => {}
                Ok(Err(Error::Trimmed { below, .. })) => {
                    self.reader = self.user.reader(self.stream, Some(below))
                }
                Ok(Ok(false) | Err(_)) => sleep(TICK + span(&mut rng, SUSPICION)).await,
            }
        }
    }
}
