//! One client, from its start to its death.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use milonga_runtime::{Config, Error, History as Kept, Server};
use tokio::time::{Instant, sleep, timeout};

use super::history::History;
use super::model::TableId;
use super::site::{Kind, Site};
use super::{Milestone, Process};
use crate::cluster::seed::pick;
use crate::cluster::seeded::storm::span;
use crate::cluster::{Cluster, Machine, SUSPICION, TICK};

/// A call that takes longer than this hangs. It can wait for several dead hosts in turn.
const PATIENCE: Duration = Duration::from_secs(40);

/// What the clients of a run share.
pub(super) struct Scene {
    /// The tables that last, each with the history that it keeps.
    pub(super) tables: Vec<(Kind, Kept)>,
    pub(super) history: RefCell<History>,
    /// A table that is soon deleted, so that the next takes its slot.
    pub(super) scratch: Cell<Option<TableId>>,
    pub(super) next_table: Cell<TableId>,
    pub(super) values: Cell<u64>,
    /// A subscriber that has been cut off, and its table, which another host will checkpoint.
    pub(super) laggard: Cell<Option<(Machine, TableId)>>,
    /// Whether clients often crowd round one key.
    pub(super) is_crowded: bool,
}

impl Scene {
    pub(super) fn history(&self) -> RefMut<'_, History> {
        self.history.borrow_mut()
    }

    /// A value that no other write has.
    pub(super) fn new_value(&self) -> u64 {
        self.values.update(|last| last + 1);
        self.values.get()
    }

    /// Runs a call that must end, and gives what it returns if it succeeds.
    pub(super) async fn attempt<T>(
        &self,
        what: &'static str,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Option<T> {
        let Ok(result) = timeout(PATIENCE, Box::pin(call)).await else {
            self.history().hangs.insert(what);
            return None;
        };
        result.map_err(|error| self.history().explain(error)).ok()
    }
}

pub(super) struct Session<'a> {
    pub(super) scene: &'a Scene,
    pub(super) cluster: Cluster,
    pub(super) process: Process,
    pub(super) sites: RefCell<BTreeMap<TableId, Site>>,
    /// Whether its calls have the shortest timeout.
    pub(super) is_impatient: bool,
    server: Server,
}

impl<'a> Session<'a> {
    pub(super) async fn start(
        cluster: &Cluster,
        scene: &'a Scene,
        rng: &mut Rng,
    ) -> Result<Self, Error> {
        // Short timeouts make unknown outcomes, races with fills, and races with decisions.
        let (limit, hole) = (SUSPICION * pick(rng, &[1, 3, 8]), TICK * pick(rng, &[4, 20, 20]));
        let lifetime = match scene.history().has_horizons {
            true => SUSPICION * pick(rng, &[0, 1]),
            false => Duration::MAX,
        };
        let config = Config::default()
            .records_per_entry(pick(rng, &[1, 4, 1024]))
            .checkpoint_after(pick(rng, &[16, 64, 256, 4096]))
            .decision_timeout(TICK * pick(rng, &[1, 8, 20, 60]))
            .transaction_lifetime(lifetime);
        let process =
            Process::start(cluster, move |log| log.timeout(limit).hole_timeout(hole), config)
                .await?;
        tracing::info!("{} starts", process.machine);
        let (cluster, server) = (cluster.clone(), process.server().await);
        let is_impatient = limit == SUSPICION;
        Ok(Self { scene, cluster, server, process, is_impatient, sites: RefCell::default() })
    }

    /// Hosts a table, hosts and offers it, opens it as remote, or leaves it alone.
    pub(super) async fn adopt(&self, id: TableId, kind: Kind, rng: &mut Rng) -> Result<(), Error> {
        let (is_hosted, is_offered) = match rng.u32(..8) {
            0 => return Ok(()),
            1..3 => (false, false),
            3 => (true, false),
            _ => (true, true),
        };
        let site = Site::open(&self.process, id, kind, is_hosted).await?;
        // This may have created another object of that name.
        if self.scene.history().doomed.contains_key(&id) {
            return Ok(());
        }
        tracing::info!("{} opens {id}, hosted: {is_hosted}", self.process.machine);
        self.sites.borrow_mut().insert(id, site.clone());
        if is_offered { site.offer(&self.server).await } else { Ok(()) }
    }

    /// Opens tables, and makes calls until `end`.
    pub(super) async fn work(&self, end: Instant, mut rng: Rng) {
        let adopt = |((kind, _), id): (&(Kind, _), TableId)| {
            let (kind, mut rng) = (*kind, rng.fork());
            self.scene.attempt("an open", async move { self.adopt(id, kind, &mut rng).await })
        };
        join_all(Vec::from_iter(self.scene.tables.iter().zip(0..).map(adopt))).await;
        let callers = (0..rng.usize(2..=3)).map(|_| self.keep_calling(end, rng.fork()));
        join_all(Vec::from_iter(callers)).await;
    }

    async fn keep_calling(&self, end: Instant, mut rng: Rng) {
        while Instant::now() < end {
            let lifetime =
                if rng.u32(..24) == 0 { span(&mut rng, TICK * 16) } else { PATIENCE * 2 };
            if timeout(lifetime, self.scene.attempt("a call", self.call(&mut rng))).await.is_err() {
                self.scene.history().note(Milestone::DroppedCall);
            }
            let pause = pick(&mut rng, &[TICK, TICK * 8, TICK * 24]);
            sleep(span(&mut rng, pause)).await;
        }
    }

    pub(super) async fn close(self) {
        let close = async {
            self.process.close().await;
            Ok(())
        };
        self.scene.attempt("a close", close).await;
        self.scene.history().note(Milestone::Close);
        self.process.kill();
    }
}
