//! The run that a seed makes up: clients that come and go during storms, and then calm.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use milonga_runtime::{Error, History as Kept};
use tokio::time::{Instant, sleep_until};

use super::check::violations;
use super::clients::through_storms;
use super::history::History;
use super::model::{KEYS, Query};
use super::session::{Scene, Session};
use super::site::{Kind, Site};
use super::table::Journal;
use super::{Bug, Check, Milestone};
use crate::cluster::seed::{Seed, pick};
use crate::cluster::seeded::shape;
use crate::cluster::seeded::storm::span;
use crate::cluster::{self, Cluster, Machine, SUSPICION, Shape, Simulation};

/// The time in which calls and storms begin.
const DURATION: Duration = SUSPICION.saturating_mul(16);
/// After a storm, a client can need this many tries to get past its dead connections.
const TRIES: usize = 8;

/// A run that kept every guarantee.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report<F = Milestone> {
    /// How often each thing happened.
    pub milestones: BTreeMap<F, u64>,
    /// What the cluster went through.
    pub cluster: cluster::Report,
}

/// Why a run failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure<C = Check> {
    /// The history fails these checks, each for the reason given.
    Violations(BTreeMap<C, String>),
    /// The log broke a guarantee of its own, or something panicked.
    Cluster(cluster::Failure),
}

impl<C: fmt::Debug> fmt::Display for Failure<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Violations(all) => {
                all.iter().try_for_each(|(check, why)| write!(f, "\n  {check:?}: {why}"))
            }
            Self::Cluster(failure) => failure.fmt(f),
        }
    }
}

/// Runs one seed. When its faults are over, every view that is left must still work, and a new one
/// must agree with them.
pub fn explore(seed: u64, bug: Option<Bug>) -> Result<Report, Failure> {
    let mut rng = Seed(seed).rng("objects");
    let shape = Shape { streams_per_epoch: 64, ..shape::draw(&mut rng, false) };
    let is_witnessed = seed % 4 != 3;
    let scene = Rc::new(draw_scene(&mut rng, is_witnessed, seed % 4 == 1));
    let script = {
        let scene = scene.clone();
        async move |cluster: Cluster| Box::pin(play(&cluster, &scene, rng)).await
    };
    let (result, journal) =
        Journal::keep(bug, || Simulation { seed, shape, bug: None }.run(script));
    let (cluster, mut history) = (result.map_err(Failure::Cluster)?, scene.history.take());
    let found = violations(&mut history, is_witnessed.then_some(&journal));
    history.milestones.insert(Milestone::Restore, journal.restores);
    if found.is_empty() {
        Ok(Report { milestones: history.milestones, cluster })
    } else {
        Err(Failure::Violations(found))
    }
}

fn draw_scene(rng: &mut Rng, is_witnessed: bool, is_crowded: bool) -> Scene {
    let kinds = if is_witnessed {
        vec![Kind::Table; rng.usize(1..=4)]
    } else {
        vec![Kind::Map, Kind::LogMap, pick(rng, &[Kind::Set, Kind::Counter, Kind::Register])]
    };
    let kept =
        [Kept::Bytes(0), Kept::Bytes(0), Kept::Bytes(20_000), Kept::For(SUSPICION), Kept::All];
    let mut history = History::default();
    history.has_horizons = rng.bool();
    Scene {
        next_table: Cell::new(kinds.len() as u8),
        tables: kinds.into_iter().map(|kind| (kind, pick(rng, &kept))).collect(),
        history: RefCell::new(history),
        scratch: Cell::default(),
        values: Cell::default(),
        laggard: Cell::default(),
        is_crowded,
    }
}

async fn play(cluster: &Cluster, scene: &Scene, mut rng: Rng) {
    tracing::info!("{:?} on {:?}", scene.tables, cluster.shape());
    persist(scene, "the founding", async || found(cluster, scene, &mut rng).await).await;

    let end = Instant::now() + DURATION;
    let live = async |machine: &_, rng| live(cluster, scene, machine, end, rng).await;
    let mut sessions = through_storms(cluster, &mut rng, end, live, |_| {}).await;

    let newcomer = async || host_all(cluster, scene, &mut rng).await;
    sessions.insert(0, persist(scene, "an open after the faults", newcomer).await);
    if let Some(newcomer) = &sessions[0] {
        catch_up(newcomer, &mut rng).await;
    }
    // The first round settles every append that was still on its way.
    for _ in 0..2 {
        join_all(sessions.iter().flatten().map(read_all)).await;
    }
    join_all(sessions.into_iter().flatten().map(Session::close)).await;
}

/// Repeats a call that must soon succeed.
async fn persist<T>(
    scene: &Scene,
    what: &'static str,
    mut call: impl AsyncFnMut() -> Result<T, Error>,
) -> Option<T> {
    for _ in 0..TRIES {
        if let Some(done) = scene.attempt(what, call()).await {
            return Some(done);
        }
    }
    scene.history().hangs.insert(what);
    None
}

async fn host_all<'a>(
    cluster: &Cluster,
    scene: &'a Scene,
    rng: &mut Rng,
) -> Result<Session<'a>, Error> {
    let session = Session::start(cluster, scene, rng).await?;
    let kinds = scene.tables.iter().map(|(kind, _)| *kind).chain(std::iter::repeat(Kind::Table));
    for (id, kind) in (0..scene.next_table.get()).zip(kinds) {
        if !scene.history().doomed.contains_key(&id) {
            let site = Site::open(&session.process, id, kind, true).await?;
            session.sites.borrow_mut().insert(id, site);
        }
    }
    Ok(session)
}

async fn found(cluster: &Cluster, scene: &Scene, rng: &mut Rng) -> Result<(), Error> {
    let session = host_all(cluster, scene, rng).await?;
    for (site, (_, kept)) in session.sites.take().values().zip(&scene.tables) {
        site.keep(*kept).await?;
    }
    let now = session.process.now().await?;
    scene.history().nows.push((0, now));
    session.close().await;
    Ok(())
}

/// Starts one client after another, and gives the one that is alive at the end.
async fn live<'a>(
    cluster: &Cluster,
    scene: &'a Scene,
    machine: &Cell<Machine>,
    end: Instant,
    mut rng: Rng,
) -> Option<Session<'a>> {
    while Instant::now() < end {
        let start = Session::start(cluster, scene, &mut rng);
        let Some(session) = scene.attempt("a connect", start).await else { continue };
        machine.set(session.process.machine);
        let death = Instant::now() + SUSPICION * 2 + span(&mut rng, DURATION * 3 / 2);
        let survives = tokio::select! {
            biased;
            () = sleep_until(death), if death < end => false,
            () = Box::pin(session.work(end, rng.fork())) => true,
        };
        if survives {
            return Some(session);
        }
        match rng.u32(..4) {
            0 => session.close().await,
            manner => {
                scene.history().note(Milestone::Death);
                if manner == 1 { session.process.power_cut() } else { session.process.kill() }
            }
        }
    }
    None
}

/// Settles every unknown outcome, and follows every feed to its end.
async fn catch_up(session: &Session<'_>, rng: &mut Rng) {
    let (scene, sites) = (session.scene, session.sites.borrow().clone());
    let unknown = Vec::from_iter(scene.history().ids.keys().copied());
    let settle =
        |op| persist(scene, "settling after the faults", async move || session.settle(op).await);
    join_all(unknown.into_iter().map(settle)).await;
    for site in sites.values() {
        let follow = async || session.follow_to_end(site, rng).await;
        persist(scene, "a feed after the faults", follow).await;
    }
}

/// Reads every key of the tables that a client hosts.
async fn read_all(session: &Session<'_>) {
    let mut sites = Vec::from_iter(session.sites.borrow().values().cloned());
    sites.retain(|site| site.is_hosted && !session.scene.history().doomed.contains_key(&site.id));
    for site in &sites {
        let queries = match site.kind {
            Kind::Table | Kind::Map | Kind::Set => vec![Query::ALL],
            Kind::LogMap => (0..KEYS).map(Query::Get).collect(),
            Kind::Counter | Kind::Register => vec![Query::Get(0)],
        };
        for query in queries {
            let read = async || session.read(site, query).await;
            persist(session.scene, "a read after the faults", read).await;
        }
    }
}
