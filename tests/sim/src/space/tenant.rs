//! One use of the log: writing, letting go, and checking that nothing else has gone.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use milonga_client::{Error as LogError, StreamId};
use milonga_objects::{Queue, QueueSettings, Retention, Streams};
use milonga_runtime::{Error, History, Runtime};
use tokio::time::Instant;

use super::model::{Key, Model, Version};
use super::setting::start_reader;
use super::store::{Store, entries};
use super::{Failed, start};
use crate::cluster::seed::{Seed, pick};
use crate::cluster::{Cluster, Machine, SUSPICION, TICK};
use crate::objects::Process;

/// What [`Use::Expiring`] keeps once it has let go.
const AGE: Duration = Duration::from_secs(4);
/// How many keys there are of a map that is only overwritten.
const HOT_KEYS: Key = 8;

/// A way to take space, and to give it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum Use {
    /// A stream, which is trimmed.
    Trimmed,
    /// Entries on no stream, which are trimmed.
    Streamless,
    /// A stream that is given a retention by age.
    Expiring,
    /// A stream that is given a retention by size.
    Capped,
    /// A queue, whose messages are acknowledged.
    Backlog,
    /// A map, whose keys are deleted.
    Map,
    /// The same of a map that keeps its values in the log.
    LogMap,
    /// A namespace, whose nodes are deleted.
    Znodes,
    /// A map that no client hosts, whose keys are deleted.
    Unhosted,
    /// A map that is deleted whole.
    Deleted,
    /// A map that is overwritten and keeps all its history, until it is deleted.
    Archive,
    /// A map that is overwritten, which takes space only under a [`Hold`](super::Hold).
    BackedUp,
}

impl Use {
    pub(super) fn name(self) -> String {
        format!("{self:?}")
    }

    /// Whether it can only let go of all that it has.
    pub(super) fn is_indivisible(self) -> bool {
        matches!(self, Self::Expiring | Self::Deleted | Self::Archive)
    }
}

/// The only writer of one use. It outlives its processes.
pub struct Tenant {
    cluster: Cluster,
    usage: Use,
    /// The bytes of each value.
    size: usize,
    rng: Rng,
    process: Option<(Process, Store)>,
    model: Model,
    /// When each write began, by its version.
    began: Vec<Instant>,
    has_let_go: bool,
    /// The first thing that it has seen and the model forbids.
    objection: Option<String>,
}

impl Tenant {
    /// Creates what it writes to, in values of `size` bytes.
    ///
    /// # Panics
    /// If the cluster fails it.
    pub async fn found(cluster: &Cluster, usage: Use, size: usize) -> Self {
        let (cluster, rng) = (cluster.clone(), Seed(cluster.seed()).rng(usage.name()));
        let (process, model, began, has_let_go, objection) = Default::default();
        let mut tenant =
            Self { cluster, usage, size, rng, process, model, began, has_let_go, objection };
        tenant.connect().await.expect("a new cluster takes objects");
        match tenant.store() {
            Store::Queue(queue) => {
                let mut settings = QueueSettings::default();
                (settings.attempts, settings.backoff) = (u32::MAX, TICK);
                queue.configure(settings).await.expect("a new queue takes settings");
            }
            Store::Map(map) if usage == Use::Archive => {
                map.handle().keep_history(History::All).await.expect("a new map takes settings");
            }
            _ => {}
        }
        tenant
    }

    /// Its use.
    pub fn usage(&self) -> Use {
        self.usage
    }

    /// How many values it may have.
    pub fn count(&self) -> usize {
        self.model.possible().len()
    }

    /// Their bytes.
    pub fn bytes(&self) -> u64 {
        (self.count() * self.size) as u64
    }

    /// The first sign of a value that was lost, changed or brought back.
    pub fn objection(&self) -> Option<String> {
        self.objection.as_ref().map(|why| format!("{:?}: {why}", self.usage))
    }

    /// Starts a process if it has none, and gives its machine.
    pub async fn connect(&mut self) -> Result<Machine, Error> {
        if self.process.is_none() {
            let process = start(&self.cluster).await?;
            tracing::info!("{} starts for {:?}", process.machine, self.usage);
            let store = Store::open(&process, self.usage, false).await?;
            self.process = Some((process, store));
        }
        Ok(self.connected().0.machine)
    }

    fn connected(&self) -> &(Process, Store) {
        self.process.as_ref().expect("it has connected")
    }

    fn store(&self) -> &Store {
        &self.connected().1
    }

    /// Ends its process, with no last checkpoint. It must follow any call that was dropped.
    pub fn die(&mut self) {
        match self.process.take() {
            Some((process, _store)) if self.rng.bool() => process.kill(),
            Some((process, _store)) => process.power_cut(),
            None => {}
        }
    }

    /// Adds a value, unless its use is only to overwrite.
    pub async fn add(&mut self) -> Result<(), Error> {
        let number = self.began.len() as Key;
        let is_hot = matches!(self.usage, Use::Archive | Use::BackedUp);
        self.put(if is_hot { number % HOT_KEYS } else { number }).await
    }

    /// Replaces a value at random, or adds one if it has no keys.
    pub async fn overwrite(&mut self) -> Result<(), Error> {
        self.connect().await?;
        match self.rng.choice(self.model.possible()) {
            Some(key) if self.store().has_keys() => self.put(key).await,
            _ => self.add().await,
        }
    }

    /// Adds values until the log refuses one.
    ///
    /// # Panics
    /// On any other failure.
    pub async fn fill(&mut self) {
        let refusal = loop {
            if let Err(error) = self.add().await {
                break error;
            }
        };
        assert_eq!(refusal, Error::Log(LogError::Full));
    }

    async fn put(&mut self, key: Key) -> Result<(), Error> {
        self.connect().await?;
        let version = self.began.len() as Version;
        self.began.push(Instant::now());
        self.model.allow(key, Some(version));
        let result = self.store().put(key, self.text(key, version)).await;
        match &result {
            Ok(()) => self.model.require(key, Some(version)),
            Err(Error::Log(LogError::Full)) => self.model.forbid(key, version),
            Err(_) => {}
        }
        result
    }

    fn text(&self, key: Key, version: Version) -> String {
        let unit = format!("{:?} {key} {version} ", self.usage);
        unit.repeat(self.size.div_ceil(unit.len()))[..self.size].into()
    }

    /// Which of its writes this is, to the last byte.
    fn identify(&self, text: &[u8]) -> Option<(Key, Version)> {
        let words = text.split(|byte| *byte == b' ').skip(1);
        let mut numbers = words.map(|word| str::from_utf8(word).ok()?.parse().ok());
        let (key, version) = (numbers.next()??, numbers.next()??);
        (self.text(key, version).as_bytes() == text).then_some((key, version))
    }

    /// Lets go of all but about `kept` values, or of all if it cannot keep a part. After a failure
    /// it can be called again.
    pub async fn let_go(&mut self, kept: usize) -> Result<(), Failed> {
        self.has_let_go = true;
        if matches!(self.usage, Use::Deleted | Use::Archive) {
            return self.delete_object().await;
        }
        self.connect().await?;
        let runtime = Runtime::clone(&self.connected().0);
        match (self.usage, self.store()) {
            (Use::Expiring, &Store::Entries(_, stream)) => {
                retain(&runtime, stream, Retention::FOREVER.with_age(AGE)).await
            }
            (Use::Capped, &Store::Entries(_, stream)) => {
                let keys = self.model.possible();
                keys.iter().rev().skip(kept).for_each(|key| self.model.allow(*key, None));
                let size = (kept * self.size).max(1) as u64;
                retain(&runtime, stream, Retention::FOREVER.with_size(size)).await
            }
            (_, &Store::Entries(_, stream)) => self.trim(&runtime, stream, kept).await,
            (_, Store::Queue(queue)) => self.drain(&queue.clone(), kept).await,
            _ => self.delete_keys(kept).await,
        }
    }

    async fn delete_object(&mut self) -> Result<(), Failed> {
        let keys = self.model.possible();
        keys.iter().for_each(|key| self.model.allow(*key, None));
        match start(&self.cluster).await?.delete(&self.usage.name()).await {
            Ok(()) | Err(Error::NotFound(_)) => {}
            Err(error) => return Err(error.into()),
        }
        keys.iter().for_each(|key| self.model.require(*key, None));
        Ok(())
    }

    async fn trim(&mut self, runtime: &Runtime, id: StreamId, kept: usize) -> Result<(), Failed> {
        let entries = entries(runtime.client(), id).await?;
        let own = entries.iter().filter_map(|(at, text)| Some((*at, self.identify(text)?.0)));
        let mut doomed = Vec::from_iter(own);
        doomed.truncate(doomed.len().saturating_sub(kept));
        let Some((last, _)) = doomed.last() else { return Ok(()) };
        doomed.iter().for_each(|(_, key)| self.model.allow(*key, None));
        runtime.client().trim_stream(id, last.next()).await?;
        doomed.iter().for_each(|(_, key)| self.model.require(*key, None));
        Ok(())
    }

    async fn drain(&mut self, queue: &Queue<String>, kept: usize) -> Result<(), Failed> {
        let worker = queue.worker(SUSPICION * 4)?;
        while kept == 0 || self.count() > kept {
            let Some(delivery) = worker.claim_until_drained().await? else {
                self.object(self.model.objection(&BTreeMap::new()));
                break;
            };
            let message = self.identify(delivery.body()?.as_bytes());
            let Some((key, _)) = message.filter(|it| self.model.allows(it.0, Some(it.1))) else {
                self.object(Some(format!("message {message:?} should not be delivered")));
                break;
            };
            self.model.allow(key, None);
            delivery.ack().await?;
            self.model.require(key, None);
        }
        Ok(())
    }

    /// The oldest go, or the newest, or any.
    async fn delete_keys(&mut self, kept: usize) -> Result<(), Failed> {
        let mut keys = self.model.possible();
        let orders: [fn(&mut Rng, &mut [Key]); 3] = [|_, _| {}, |_, it| it.reverse(), Rng::shuffle];
        pick(&mut self.rng, &orders)(&mut self.rng, &mut keys);
        for key in keys.into_iter().skip(kept) {
            self.delete(key).await?;
        }
        Ok(())
    }

    /// Deletes one value. Keys count up from zero.
    pub async fn delete(&mut self, key: u32) -> Result<(), Failed> {
        self.connect().await?;
        self.model.allow(key, None);
        self.store().delete(key).await?;
        self.model.require(key, None);
        Ok(())
    }

    /// Has a new client read all that it holds, and gives how many values that is. What is wrong
    /// with them becomes its [objection](Self::objection).
    pub async fn audit(&mut self) -> Result<usize, Failed> {
        self.audit_through(&*start_reader(&self.cluster).await?).await
    }

    pub(super) async fn audit_through(&mut self, runtime: &Runtime) -> Result<usize, Failed> {
        if self.has_let_go && matches!(self.usage, Use::Deleted | Use::Archive) {
            let is_left = runtime.list().await?.iter().any(|it| it.name == self.usage.name());
            self.object((is_left && self.count() == 0).then(|| "it is still there".into()));
            return Ok(0);
        }
        let store = Store::open(runtime, self.usage, true).await?;
        if let Store::Queue(queue) = store {
            let (depth, allowed) =
                (queue.status().await?.depth, self.model.certain()..=self.count());
            self.object((!allowed.contains(&depth)).then(|| format!("{depth} of {allowed:?}")));
            return Ok(depth);
        }
        let texts = store.texts().await?;
        let found = BTreeMap::from_iter(texts.iter().filter_map(|text| self.identify(text)));
        if self.has_let_go && self.usage == Use::Expiring {
            self.allow_expiry();
        }
        self.object(self.model.objection(&found));
        Ok(found.len())
    }

    /// A leap of a sequencer's monotonic clock stands for time that has passed.
    fn allow_expiry(&mut self) {
        let now = Instant::now() + self.cluster.leaps();
        for key in self.model.possible() {
            if self.began[key as usize] + AGE <= now {
                self.model.allow(key, None);
            }
        }
    }

    fn object(&mut self, objection: Option<String>) {
        self.objection = self.objection.take().or(objection);
    }
}

async fn retain(runtime: &Runtime, stream: StreamId, retention: Retention) -> Result<(), Failed> {
    Ok(Streams::new(runtime).retain(stream, retention).await.map(drop)?)
}
