//! What all the replicas of one runtime share.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use milonga_client::{Class, Client, Offset};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use crate::ids::{Origin, Position};
use crate::pipeline::Pipeline;
use crate::remote::Connections;
use crate::replica::{KeptViews, Registry, SideThread};
use crate::signal::Signal;
use crate::space::SpaceWatch;
use crate::transaction::Turns;
use crate::{Config, lock};

pub(crate) struct RuntimeCore {
    pub(crate) client: Client,
    /// The client for records, which playback then takes from memory.
    pub(crate) caching: Client,
    /// The client for the chunks of checkpoints.
    pub(crate) checkpointing: Client,
    pub(crate) space: SpaceWatch,
    pub(crate) config: Config,
    pub(crate) origin: Origin,
    pub(crate) pipeline: Pipeline,
    pub(crate) registry: Registry,
    pub(crate) kept: KeptViews,
    pub(crate) turns: Turns,
    pub(crate) connections: Connections,
    /// Tells when a replica has a new verdict.
    pub(crate) verdicts: Signal,
    pub(crate) executor: tokio::runtime::Handle,
    pub(crate) side_thread: SideThread,
    /// The runtime ends in steps: ordered writers finish what they were given, hosts finish their
    /// checkpoints, everything else stops, and the last appends return.
    pub(crate) closing: CancellationToken,
    pub(crate) writers: TaskTracker,
    pub(crate) retiring: CancellationToken,
    pub(crate) hosts: TaskTracker,
    pub(crate) stopped: CancellationToken,
    pub(crate) closed: CancellationToken,
    serials: AtomicU64,
    settled: AtomicU64,
    random: Mutex<fastrand::Rng>,
    started: Instant,
}

impl RuntimeCore {
    pub(crate) fn new(client: Client, config: Config) -> Arc<Self> {
        // An origin must be unique, even among the children of a fork, so it comes from the kernel.
        let (high, low) = Uuid::new_v4().as_u64_pair();
        let seed = config.seed.unwrap_or(high ^ low);
        let mut random = fastrand::Rng::with_seed(seed);
        let origin = random.u64(..);
        let core = Arc::new(Self {
            caching: client.with_append_cache(),
            checkpointing: client.with_class(Class::Checkpoint),
            space: SpaceWatch::default(),
            connections: Connections::new(&client),
            client,
            origin,
            pipeline: Pipeline::new(origin, &config),
            kept: KeptViews::new(config.keep_views_for),
            turns: Turns::default(),
            config,
            registry: Registry::default(),
            verdicts: Signal::default(),
            executor: tokio::runtime::Handle::current(),
            side_thread: SideThread::default(),
            closing: CancellationToken::new(),
            writers: TaskTracker::new(),
            retiring: CancellationToken::new(),
            hosts: TaskTracker::new(),
            stopped: CancellationToken::new(),
            closed: CancellationToken::new(),
            serials: AtomicU64::new(0),
            settled: AtomicU64::new(0),
            random: Mutex::new(random),
            started: Instant::now(),
        });
        tokio::spawn(core.clone().run());
        core
    }

    async fn run(self: Arc<Self>) {
        let _closed = self.closed.drop_guard_ref();
        let stop = async {
            self.kept.expire(&self.closing).await;
            self.writers.close();
            self.writers.wait().await;
            self.retiring.cancel();
            self.hosts.close();
            self.hosts.wait().await;
            self.stopped.cancel();
            self.connections.close();
        };
        let append = self.pipeline.run(&self.caching, &self.stopped);
        let watch = self.retiring.run_until_cancelled(self.space.run(&self.client));
        futures_util::future::join3(append, stop, watch).await;
    }

    pub(crate) fn is_simulated(&self) -> bool {
        self.config.seed.is_some()
    }

    /// A number that is higher than any before.
    pub(crate) fn serial(&self) -> u64 {
        self.serials.fetch_add(1, Ordering::Relaxed)
    }

    /// One past the highest offset that is known to be settled. A pass that begins after this
    /// call reads every record below it, whatever epochs come.
    pub(crate) fn settled(&self) -> Position {
        Position::first_at(Offset(self.settled.load(Ordering::Acquire)))
    }

    /// Notes that the offset before `end` is settled.
    pub(crate) fn settle(&self, end: Offset) {
        self.settled.fetch_max(end.0, Ordering::AcqRel);
    }

    pub(crate) fn random(&self) -> u64 {
        lock(&self.random).u64(..)
    }

    /// Milliseconds since 1970. Nothing but the timing of checkpoints depends on it.
    pub(crate) fn clock(&self) -> u64 {
        let elapsed = match self.config.seed {
            Some(_) => self.started.elapsed(),
            None => SystemTime::UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO),
        };
        elapsed.as_millis() as u64
    }
}
