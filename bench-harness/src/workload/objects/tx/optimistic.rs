//! Milonga's own transactions, each tried once.

use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use futures_util::future::try_join_all;
use milonga_runtime::{Error as Refusal, Runtime};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::address::own_address;
use super::check::TxCheck;
use super::choice::Chooser;
use super::mix::{MapKey, READS, TxMix};
use super::overlaps::WriteOverlaps;
use crate::distributed::{Agent, GeneratorJob};
use crate::load::{LoadWorker, Operation, Outcome};
use crate::workload::objects::items::{self, FixedKey, MapContents, Table};
use crate::workload::objects::scope::ObjectScope;
use crate::workload::payload::Payloads;
use crate::{Error, Result};

/// One generator's transactions.
#[derive(Serialize, Deserialize)]
pub(crate) struct Optimistic {
    pub(super) scope: ObjectScope,
    pub(super) mix: TxMix,
    /// Whether a read may find no value.
    pub(super) starts_empty: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct OptimisticOutput {
    /// Known only to a generator that has every client.
    needless_aborts: Option<u64>,
    /// For each view, the number and the digest of each map that it hosted.
    views: Vec<Vec<(usize, u64)>>,
}

/// One client.
struct OptimisticClient {
    runtime: Runtime,
    maps: Vec<Table>,
    home: usize,
}

struct OptimisticAttempts {
    job: Optimistic,
    chooser: Chooser,
    values: Payloads,
    overlaps: Option<WriteOverlaps>,
    needless_aborts: AtomicU64,
}

impl GeneratorJob for Optimistic {
    const NAME: &str = "tx";
    type Output = OptimisticOutput;

    async fn work(self, agent: &mut Agent) -> Result<OptimisticOutput> {
        let (mix, clients) = (self.mix, agent.slice.clients.clone());
        let is_alone = clients.len() == agent.slice.load.clients;
        let attempts = Arc::new(OptimisticAttempts {
            chooser: Chooser::new(mix.keys, mix.distribution),
            values: items::values(self.mix.values.size)?,
            overlaps: is_alone.then(|| WriteOverlaps::new(mix.keys as usize * mix.maps())),
            needless_aborts: AtomicU64::new(0),
            job: self,
        });
        let digests = Vec::from_iter(clients.clone().map(|_| Arc::new(OnceLock::new())));
        let drive = |worker: LoadWorker| {
            let (attempts, digests) =
                (attempts.clone(), digests[worker.index() - clients.start].clone());
            async move { attempts.drive(worker).await.map(|found| _ = digests.set(found)) }
        };
        agent.serve(drive).await?;
        Ok(OptimisticOutput {
            needless_aborts: is_alone.then(|| attempts.needless_aborts.load(Relaxed)),
            views: digests.iter().filter_map(|view| view.get().cloned()).collect(),
        })
    }
}

impl Optimistic {
    /// Compares every view with a new one, built from the log, unless a write may still land.
    pub(super) async fn check(
        &self,
        outputs: &[OptimisticOutput],
        is_settled: bool,
    ) -> Result<TxCheck> {
        let needless_aborts = outputs.iter().map(|it| it.needless_aborts).sum();
        let views = Vec::from_iter(outputs.iter().flat_map(|it| &it.views).filter(|_| is_settled));
        let runtime = self.scope.runtime().await?;
        let compare = async |map| {
            let table = runtime.open_existing(&self.scope.name(map)).await?;
            let stored = MapContents::of(&table).await?.digest()?;
            match views.iter().copied().flatten().any(|held| held.0 == map && held.1 != stored) {
                true => Err(Error::Violation("two views differ in what a map holds".into())),
                false => Ok(()),
            }
        };
        try_join_all((0..self.mix.maps()).filter(|_| is_settled).map(compare)).await?;
        runtime.close().await;
        Ok(TxCheck { needless_aborts, verified_views: views.len(), stranded_locks: None })
    }

    async fn view(&self, home: usize) -> Result<OptimisticClient> {
        let runtime = self.scope.runtime().await?;
        let open = async |map| match self.hosts(home, map) {
            true => runtime.open_existing(&self.scope.name(map)).await,
            false => runtime.open_remote(&self.scope.name(map)).await,
        };
        let maps = try_join_all((0..self.mix.maps()).map(open)).await?;
        Ok(OptimisticClient { runtime, maps, home })
    }

    fn hosts(&self, home: usize, map: usize) -> bool {
        map == home || map == self.mix.partitions
    }
}

impl Operation<OptimisticClient> for OptimisticAttempts {
    async fn perform(&self, view: &OptimisticClient) -> Result<Outcome> {
        let map_keys = self.job.mix.choose(&self.chooser, view.home);
        let (reads, writes) = map_keys.split_at(READS);
        let watched = self.overlaps.as_ref().map(|overlaps| {
            let watches: [_; READS] =
                std::array::from_fn(|nth| overlaps.watch(self.index(reads[nth])));
            writes.iter().for_each(|map_key| overlaps.begin_write(self.index(*map_key)));
            (overlaps, watches)
        });
        let outcome = match self.transact(view, reads, writes).await {
            Ok(true) => Outcome::Acknowledged,
            Ok(false) => return Err(Error::Violation("a key's value is missing or cut".into())),
            Err(Refusal::Conflict) => Outcome::Aborted,
            // Its writes may land at any later time, so they never end.
            Err(error) => return Ok(Outcome::failure(error)),
        };
        if let Some((overlaps, watches)) = watched {
            if matches!(outcome, Outcome::Aborted)
                && !watches.iter().any(|it| overlaps.disturbed(it))
            {
                self.needless_aborts.fetch_add(1, Relaxed);
            }
            writes.iter().for_each(|map_key| overlaps.end_write(self.index(*map_key)));
        }
        Ok(outcome)
    }
}

impl OptimisticAttempts {
    async fn drive(self: Arc<Self>, worker: LoadWorker) -> Result<Vec<(usize, u64)>> {
        let (job, all_measured) = (&self.job, worker.all_measured());
        let view = Arc::new(job.view(worker.index() % job.mix.partitions).await?);
        let mut server = None;
        if job.mix.remote_reads {
            let address = SocketAddr::new(own_address(&job.scope.endpoint).await?, 0).to_string();
            let server = server.insert(view.runtime.listen_insecure(&address).await?);
            server.offer(view.maps[view.home].handle()).await?;
        }
        worker.repeat_through(view.clone(), self.clone()).await?;
        all_measured.await;
        let mut digests = Vec::new();
        for map in (0..view.maps.len()).filter(|map| job.hosts(view.home, *map)) {
            digests.push((map, MapContents::of(&view.maps[map]).await?.digest()?));
        }
        drop(server);
        view.runtime.close().await;
        Ok(digests)
    }

    fn index(&self, map_key: MapKey) -> usize {
        map_key.map * self.job.mix.keys as usize + map_key.key as usize
    }

    /// Gives false, without committing, if a read finds no whole value.
    async fn transact(
        &self,
        view: &OptimisticClient,
        reads: &[MapKey],
        writes: &[MapKey],
    ) -> Result<bool, Refusal> {
        let mut transaction = view.runtime.begin();
        let is_whole = |value: &Option<Bytes>| {
            value.as_ref().map_or(self.job.starts_empty, |value| value.len() == self.values.size())
        };
        for of_one_map in reads.chunk_by(|a, b| a.map == b.map) {
            let keys = SmallVec::<[_; READS]>::from_iter(
                of_one_map.iter().map(|it| FixedKey::numbered(it.key)),
            );
            let values = view.maps[of_one_map[0].map].get_many_in(&mut transaction, &keys).await?;
            if !values.iter().all(is_whole) {
                return Ok(false);
            }
        }
        for MapKey { map, key } in writes {
            let value = self.values.next();
            view.maps[*map].put_in(&mut transaction, &FixedKey::numbered(*key), &value)?;
        }
        transaction.commit().await.map(|_| true)
    }
}
