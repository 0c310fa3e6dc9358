//! Milonga's own transactions, each tried once.

use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use futures_util::future::try_join_all;
use milonga_runtime::{Error as Refusal, Runtime};
use serde::{Deserialize, Serialize};

use super::address::own_address;
use super::check::Check;
use super::choice::Chooser;
use super::mix::{Cell, Mix, READS};
use super::rivals::Rivals;
use crate::distributed::{Agent, Job};
use crate::load::{Lane, Operation, Outcome};
use crate::workload::objects::items::{self, Contents, Key, Table};
use crate::workload::objects::tenancy::Tenancy;
use crate::workload::payload::Payloads;
use crate::{Error, Result};

/// One generator's transactions.
#[derive(Serialize, Deserialize)]
pub(crate) struct Optimistic {
    pub(super) tenancy: Tenancy,
    pub(super) mix: Mix,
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
    rivals: Option<Rivals>,
    needless_aborts: AtomicU64,
}

impl Job for Optimistic {
    const NAME: &str = "tx";
    type Output = OptimisticOutput;

    async fn work(self, agent: &mut Agent) -> Result<OptimisticOutput> {
        let (mix, clients) = (self.mix, agent.seat.clients.clone());
        let is_alone = clients.len() == agent.seat.load.clients;
        let attempts = Arc::new(OptimisticAttempts {
            chooser: Chooser::new(mix.keys, mix.distribution),
            values: items::values(self.mix.values.size)?,
            rivals: is_alone.then(|| Rivals::new(mix.keys as usize * mix.maps())),
            needless_aborts: AtomicU64::new(0),
            job: self,
        });
        let digests = Vec::from_iter(clients.clone().map(|_| Arc::new(OnceLock::new())));
        let drive = |lane: Lane| {
            let (attempts, digests) =
                (attempts.clone(), digests[lane.index() - clients.start].clone());
            async move { attempts.drive(lane).await.map(|found| _ = digests.set(found)) }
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
    ) -> Result<Check> {
        let needless_aborts = outputs.iter().map(|it| it.needless_aborts).sum();
        let views = Vec::from_iter(outputs.iter().flat_map(|it| &it.views).filter(|_| is_settled));
        let runtime = self.tenancy.runtime().await?;
        let compare = async |map| {
            let table = runtime.open_existing(&self.tenancy.name(map)).await?;
            let stored = Contents::of(&table).await?.digest()?;
            match views.iter().copied().flatten().any(|held| held.0 == map && held.1 != stored) {
                true => Err(Error::Violation("two views differ in what a map holds".into())),
                false => Ok(()),
            }
        };
        try_join_all((0..self.mix.maps()).filter(|_| is_settled).map(compare)).await?;
        runtime.close().await;
        Ok(Check { needless_aborts, verified_views: views.len(), stranded_locks: None })
    }

    async fn view(&self, home: usize) -> Result<OptimisticClient> {
        let runtime = self.tenancy.runtime().await?;
        let open = async |map| match self.hosts(home, map) {
            true => runtime.open_existing(&self.tenancy.name(map)).await,
            false => runtime.open_remote(&self.tenancy.name(map)).await,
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
        let cells = self.job.mix.choose(&self.chooser, view.home);
        let (reads, writes) = cells.split_at(READS);
        let watched = self.rivals.as_ref().map(|rivals| {
            let watches: [_; READS] =
                std::array::from_fn(|nth| rivals.watch(self.index(reads[nth])));
            writes.iter().for_each(|cell| rivals.begin_write(self.index(*cell)));
            (rivals, watches)
        });
        let outcome = match self.transact(view, reads, writes).await {
            Ok(true) => Outcome::Acknowledged,
            Ok(false) => return Err(Error::Violation("a key's value is missing or cut".into())),
            Err(Refusal::Conflict) => Outcome::Aborted,
            // Its writes may land at any later time, so they never end.
            Err(error) => return Ok(Outcome::failure(error)),
        };
        if let Some((rivals, watches)) = watched {
            if matches!(outcome, Outcome::Aborted) && !watches.iter().any(|it| rivals.disturbed(it))
            {
                self.needless_aborts.fetch_add(1, Relaxed);
            }
            writes.iter().for_each(|cell| rivals.end_write(self.index(*cell)));
        }
        Ok(outcome)
    }
}

impl OptimisticAttempts {
    async fn drive(self: Arc<Self>, lane: Lane) -> Result<Vec<(usize, u64)>> {
        let (job, aftermath) = (&self.job, lane.aftermath());
        let view = Arc::new(job.view(lane.index() % job.mix.partitions).await?);
        let mut server = None;
        if job.mix.remote_reads {
            let address = SocketAddr::new(own_address(&job.tenancy.endpoint).await?, 0).to_string();
            let server = server.insert(view.runtime.listen_insecure(&address).await?);
            server.offer(view.maps[view.home].handle()).await?;
        }
        lane.repeat_through(view.clone(), self.clone()).await?;
        aftermath.await;
        let mut digests = Vec::new();
        for map in (0..view.maps.len()).filter(|map| job.hosts(view.home, *map)) {
            digests.push((map, Contents::of(&view.maps[map]).await?.digest()?));
        }
        drop(server);
        view.runtime.close().await;
        Ok(digests)
    }

    fn index(&self, cell: Cell) -> usize {
        cell.map * self.job.mix.keys as usize + cell.key as usize
    }

    /// Gives false, without committing, if a read finds no whole value.
    async fn transact(
        &self,
        view: &OptimisticClient,
        reads: &[Cell],
        writes: &[Cell],
    ) -> Result<bool, Refusal> {
        let mut transaction = view.runtime.begin();
        for Cell { map, key } in reads {
            let value = view.maps[*map].get_in(&mut transaction, &Key::numbered(*key)).await?;
            if !value.map_or(self.job.starts_empty, |value| value.len() == self.values.size()) {
                return Ok(false);
            }
        }
        for Cell { map, key } in writes {
            let value = self.values.get(fastrand::u64(..));
            view.maps[*map].put_in(&mut transaction, &Key::numbered(*key), &value)?;
        }
        transaction.commit().await.map(|_| true)
    }
}
