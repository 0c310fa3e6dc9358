//! What the clients of a seed do.

use std::cell::RefCell;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{join, join_all};
use milonga_client::Error;
use milonga_protocol::wire::{Offset, StreamId};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::storm::span;
use crate::cluster::seed::{Seed, pick};
use crate::cluster::{Cluster, Machine, SUSPICION, TICK, User, UserReader, stream};

const STREAMS: u8 = 4;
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
    seed: Seed,
    users: Vec<User>,
    watchers: RefCell<Vec<Watcher>>,
    /// Trims hide what went wrong below them, so some seeds have none.
    trims: bool,
    /// The offsets of acknowledged appends.
    offsets: RefCell<Vec<Offset>>,
}

impl Workload {
    pub(super) async fn new(cluster: &Cluster) -> Self {
        let seed = cluster.world.seed;
        let mut rng = seed.rng("clients");
        let count = rng.usize(2..=3);
        let connect = |_| {
            // Short timeouts make unknown outcomes, and short hole timeouts make races with fills.
            let (limit, hole_timeout) =
                (SUSPICION * pick(&mut rng, &[1, 3, 8]), TICK * pick(&mut rng, &[1, 4, 20]));
            cluster.user_with(move |config| config.timeout(limit).hole_timeout(hole_timeout))
        };
        let users = join_all(Vec::from_iter((0..count).map(connect))).await;
        let users: Vec<_> = users.into_iter().map(|user| user.expect("a server answers")).collect();
        let watch = |user: &User| {
            let (stream, from) = (any_stream(&mut rng), rng.bool().then_some(Offset(0)));
            Watcher {
                user: user.clone(),
                stream,
                reader: user.reader(stream, from),
                follows: rng.bool(),
            }
        };
        let watchers = RefCell::new(users.iter().map(watch).collect());
        Self { seed, users, watchers, trims: rng.bool(), offsets: RefCell::default() }
    }

    pub(super) fn machines(&self) -> Vec<Machine> {
        self.users.iter().map(|user| user.machine).collect()
    }

    /// Calls begin on time whether or not earlier ones are stuck, and many begin together.
    pub(super) async fn run(&self, episode: usize) {
        let mut rng = self.seed.rng(format_args!("calls of episode {episode}"));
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

    async fn choose_call(&self, rng: &mut Rng) -> Result<(), Error> {
        let user = &self.users[rng.usize(..self.users.len())];
        let newest = self.offsets.borrow().iter().max().map_or(0, |offset| offset.0);
        let recent = Offset((newest + 4).saturating_sub(rng.u64(..12)));
        let any = Offset(rng.u64(..=newest));
        match rng.u32(..100) {
            0..58 => {
                let streams: Vec<_> = (0..pick(rng, &[0, 1, 1, 1, 2, 3]))
                    .map(|_| stream(rng.u8(..STREAMS)))
                    .collect();
                let offset = user
                    .append_sized(
                        &streams,
                        pick(rng, &[0, 0, 0, 0, 100, 100, 100, 700, 4096, 9000]),
                    )
                    .await?;
                self.offsets.borrow_mut().push(offset);
            }
            58..70 => drop(user.check().await?),
            70..88 => drop(user.read(pick(rng, &[recent, recent, any])).await?),
            88..94 => drop(user.fill(recent).await?),
            94..97 => drop(
                user.reader(
                    any_stream(rng),
                    rng.bool().then_some(Offset(newest.saturating_sub(20))),
                )
                .drain()
                .await?,
            ),
            _ if self.trims => {
                user.trim(any_stream(rng), pick(rng, &[any, any, any, recent])).await?
            }
            _ => {}
        }
        Ok(())
    }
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
            let step = async {
                if self.follows {
                    self.reader.follow().await.map(Some)
                } else {
                    self.reader.next().await
                }
            };
            match timeout(lifetime, step).await {
                Ok(Ok(Some(_))) | Err(_) => {}
                Ok(Err(Error::Trimmed { below, .. })) => {
                    self.reader = self.user.reader(self.stream, Some(below))
                }
                Ok(Ok(None) | Err(_)) => sleep(TICK + span(&mut rng, SUSPICION)).await,
            }
        }
    }
}
