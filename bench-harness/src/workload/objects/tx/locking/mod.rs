//! The Tango paper's baseline: two-phase locking in the manner of Percolator.
//!
//! Each client owns a partition, in memory. A transaction takes a timestamp from the sequencer,
//! locks what it read and checks that it is unchanged, and then locks what it writes at the owners.
//! If a lock is refused it lets go of all, and is tried again. Otherwise it appends one redo record
//! to its client's stream, so that it is as durable as Milonga's, and then writes and unlocks.
//!
//! As in the paper, nobody recovers the locks of a client that dies.

mod link;
mod partition;

use std::net;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use milonga_local::Doing;
use milonga_objects::Register;
use milonga_protocol::transport::Peer;
use milonga_protocol::wire::EpochId;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::time::sleep;

use self::link::OwnerLink;
use self::partition::{Ask, Partition};
use super::address::own_address;
use super::check::TxCheck;
use super::choice::Chooser;
use super::mix::{KEYS_IN_EACH, MapKey, MapKeys, READS, TxMix};
use crate::distributed::{Agent, GeneratorJob};
use crate::load::{LoadWorker, Operation, Outcome};
use crate::workload::objects::items;
use crate::workload::objects::scope::ObjectScope;
use crate::workload::payload::Payloads;
use crate::{Error, Result};

const WRITES: usize = KEYS_IN_EACH - READS;
/// About the time that a lock is held. The pause before a retry doubles from here, a few times.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const MAX_DOUBLINGS: u32 = 5;

/// Each value is a transaction's timestamp, and the map, key and value of each of its writes.
/// Nobody hosts it.
pub(super) type RedoLog = Register<(u64, [(usize, u64, Bytes); WRITES])>;

/// One generator's transactions.
#[derive(Serialize, Deserialize)]
pub(crate) struct Locking {
    pub(super) scope: ObjectScope,
    pub(super) mix: TxMix,
    /// The partitions whose owners will be killed. Other clients leave them alone.
    pub(super) doomed: Vec<usize>,
}

/// Of one generator's clients, warm-up included.
#[derive(Serialize, Deserialize)]
pub(crate) struct LockingOutput {
    owners: usize,
    commits: u64,
    applied: u64,
    locked_keys: u64,
}

/// If the run `is_whole`, with no death or failure, checks that it lost no write and left no lock.
pub(super) fn check(outputs: &[LockingOutput], is_whole: bool) -> Result<TxCheck> {
    let sum = |count: fn(&LockingOutput) -> u64| outputs.iter().map(count).sum::<u64>();
    let (writes, applied) = (sum(|it| it.commits) * WRITES as u64, sum(|it| it.applied));
    let locked = sum(|it| it.locked_keys);
    if is_whole && (writes != applied || locked > 0) {
        let why =
            format!("2pl applied {applied} of {writes} writes, and left {locked} keys locked");
        return Err(Error::Violation(why));
    }
    let verified_views = outputs.iter().filter(|_| is_whole).map(|it| it.owners).sum();
    Ok(TxCheck { needless_aborts: None, verified_views, stranded_locks: Some(locked) })
}

impl GeneratorJob for Locking {
    const NAME: &str = "2pl";
    type Output = LockingOutput;

    async fn work(self, agent: &mut Agent) -> Result<LockingOutput> {
        let (ip, first) = (own_address(&agent.endpoint).await?, agent.slice.clients.start);
        let listen = |_| {
            let listener = net::TcpListener::bind((ip, 0))?;
            listener.set_nonblocking(true)?;
            Ok((listener.local_addr()?.to_string(), (listener, Arc::<Partition>::default())))
        };
        let listening: std::io::Result<(Vec<_>, Vec<_>)> =
            agent.slice.clients.clone().map(listen).collect();
        let (addresses, owners) = listening.doing("listen for other clients")?;
        let attempts = Arc::new(LockingAttempts {
            owners: agent.exchange(addresses).await?,
            chooser: Chooser::new(self.mix.keys, self.mix.distribution),
            values: items::values(self.mix.values.size)?,
            commits: AtomicU64::new(0),
            job: self,
        });
        let drive = |worker: LoadWorker| {
            let (listener, partition) = &owners[worker.index() - first];
            attempts.clone().drive(worker, listener.try_clone(), partition.clone())
        };
        agent.serve(drive).await?;
        let sum = |count: fn(&Partition) -> u64| owners.iter().map(|(_, it)| count(it)).sum();
        Ok(LockingOutput {
            owners: owners.len(),
            commits: attempts.commits.load(Relaxed),
            applied: sum(Partition::applied),
            locked_keys: sum(Partition::locked_keys),
        })
    }
}

/// What the clients of one generator share.
struct LockingAttempts {
    job: Locking,
    /// The address of each partition's owner.
    owners: Vec<String>,
    chooser: Chooser,
    values: Payloads,
    commits: AtomicU64,
}

struct LockingClient {
    home: usize,
    partition: Arc<Partition>,
    links: Vec<OwnerLink>,
    sequencer: Peer,
    epoch: EpochId,
    redo: RedoLog,
    /// Transactions that were refused, and how often. There is at most one for each caller.
    refused: Mutex<Vec<(MapKeys, u32)>>,
}

impl LockingAttempts {
    async fn drive(
        self: Arc<Self>,
        worker: LoadWorker,
        listener: std::io::Result<net::TcpListener>,
        partition: Arc<Partition>,
    ) -> Result<()> {
        let (scope, home, all_measured) = (&self.job.scope, worker.index(), worker.all_measured());
        let listener =
            listener.and_then(TcpListener::from_std).doing("listen for other clients")?;
        tokio::spawn(link::serve(listener, partition.clone()));
        let (layout, runtime) = (scope.endpoint.until_serving().await, scope.runtime().await?);
        let sequencer = layout.sequencer.as_ref().expect("an epoch that is served has a sequencer");
        let links = try_join_all(self.owners.iter().map(|owner| OwnerLink::connect(owner))).await;
        let client = LockingClient {
            home,
            partition,
            links: links.doing("connect to another client")?,
            sequencer: scope.endpoint.dialer().peer(sequencer.address.clone()),
            epoch: layout.epoch_id(),
            redo: runtime.open_remote(&scope.name(home)).await?,
            refused: Mutex::default(),
        };
        worker.repeat_through(Arc::new(client), self.clone()).await?;
        // Until then, others may still need this client's keys.
        all_measured.await;
        runtime.close().await;
        Ok(())
    }

    /// Gives the outcome, and leaves in `held` what it has locked and not written.
    async fn attempt(
        &self,
        client: &LockingClient,
        map_keys: MapKeys,
        held: &mut Vec<MapKey>,
    ) -> Outcome {
        let versions: [_; READS] =
            std::array::from_fn(|nth| client.partition.read(map_keys[nth].key).0);
        let timestamp = match client.sequencer.tokens(client.epoch, 1, &[]).await {
            Ok(tokens) => tokens.first.0 + 1,
            Err(error) => return Outcome::Failed(error.to_string()),
        };
        let gone = |map| Outcome::Failed(format!("the owner of partition {map} is gone"));
        for (nth, map_key @ MapKey { map, key }) in map_keys.into_iter().enumerate() {
            let ask = match versions.get(nth) {
                Some(&version) => Ask::LockRead { key, version },
                None => Ask::LockWrite { key, timestamp },
            };
            match client.ask(map, ask).await {
                Some(true) => held.push(map_key),
                Some(false) => return Outcome::Aborted,
                None => return gone(map),
            }
        }
        let write = |MapKey { map, key }| (map, key, self.values.next());
        let record = (timestamp, std::array::from_fn(|nth| write(map_keys[READS + nth])));
        if let Err(error) = client.redo.set(&record).await {
            return Outcome::failure(error);
        }
        self.commits.fetch_add(1, Relaxed);
        held.truncate(READS);
        let mut outcome = Outcome::Acknowledged;
        for (map, key, value) in record.1 {
            if client.ask(map, Ask::Commit { key, timestamp, value }).await.is_none() {
                outcome = gone(map);
            }
        }
        outcome
    }
}

impl Operation<LockingClient> for LockingAttempts {
    async fn perform(&self, client: &LockingClient) -> Result<Outcome> {
        let is_doomed = |it: &MapKey| it.map != client.home && self.job.doomed.contains(&it.map);
        let fresh = || loop {
            let map_keys = self.job.mix.choose(&self.chooser, client.home);
            if !map_keys.iter().any(is_doomed) {
                return (map_keys, 0);
            }
        };
        let (map_keys, refusals) = client.refused().pop().unwrap_or_else(fresh);
        if refusals > 0 {
            let longest = FIRST_PAUSE * (1 << MAX_DOUBLINGS.min(refusals));
            sleep(longest.mul_f64(self.job.scope.scale * fastrand::f64())).await;
        }
        let mut held = Vec::with_capacity(KEYS_IN_EACH);
        let outcome = self.attempt(client, map_keys, &mut held).await;
        for MapKey { map, key } in held {
            client.ask(map, Ask::Unlock { key }).await;
        }
        if matches!(outcome, Outcome::Aborted) {
            client.refused().push((map_keys, refusals + 1));
        }
        Ok(outcome)
    }
}

impl LockingClient {
    fn refused(&self) -> MutexGuard<'_, Vec<(MapKeys, u32)>> {
        self.refused.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// None if the owner is gone.
    async fn ask(&self, map: usize, ask: Ask) -> Option<bool> {
        match map == self.home {
            true => Some(self.partition.answer(ask)),
            false => self.links[map].ask(ask).await,
        }
    }
}
