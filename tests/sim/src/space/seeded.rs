//! The run that a seed makes up: a log is filled during storms, used while full, and emptied.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{join, join_all};
use milonga_client::{Error as LogError, Fullness};
use milonga_runtime::Error;
use strum::VariantArray;
use tokio::time::{sleep, timeout};

use super::{Bug, Failed, Hold, Leases, Tenant, Use, cramped, start, writes_come_back};
use crate::cluster::seed::{Seed, pick};
use crate::cluster::seeded::storm::{Storm, span};
use crate::cluster::{Cluster, Machine, SUSPICION, Shape, Simulation, TICK, WrongClock};
use crate::objects;
use crate::objects::clients::PATIENCE;
use crate::spread::spread;

/// With no fault, a lease of this length must never lapse.
const TTL: Duration = Duration::from_secs(3);
/// The longest that a tenant's process lives while it writes.
const LONGEST_LIFE: Duration = Duration::from_secs(12);
const MAX_USES: usize = 3;

/// A run that kept the rule.
pub type Report = objects::Report<Milestone>;
/// Why a run failed.
pub type Failure = objects::Failure<Check>;
/// What came of a range of seeds.
pub type Survey = objects::Survey<Milestone, Check>;

/// A part of the rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    /// A full log can be read, gives new locks and sessions, and fails over.
    Service,
    /// With no fault, no lock or session lapses on a full log.
    Renewals,
    /// Trims, retention, deletes and acknowledgements work on a full log.
    LettingGo,
    /// Within 30 s of that, and of the last fault, writes work again.
    Writes,
    /// What was acknowledged and not let go of is still there, and nothing that was refused.
    Contents,
    /// Retention drops no entry before its age, whatever a wall clock says.
    Retention,
}

/// Something that seeds should reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Milestone {
    /// A use has let go on a full log, and writes have come back.
    LetGo(Use),
    /// The log was this full once it had refused a write.
    Was(Fullness),
    /// A tenant's process has died.
    Death,
    /// Retention has dropped an entry by its age.
    Expiry,
}

struct Scene {
    cluster: Cluster,
    findings: Rc<RefCell<Findings>>,
    /// Those of the tenants' latest processes, for storms to strike.
    machines: RefCell<BTreeMap<Use, Machine>>,
    was_refused: Cell<bool>,
    is_filling: Cell<bool>,
}

#[derive(Default)]
struct Findings {
    violations: BTreeMap<Check, String>,
    milestones: BTreeMap<Milestone, u64>,
}

/// Runs one seed.
pub fn explore(seed: u64, bug: Option<Bug>) -> Result<Report, Failure> {
    let mut rng = Seed(seed).rng("space");
    let (shape, findings) = (draw_shape(&mut rng), Rc::<RefCell<Findings>>::default());
    let script = {
        let findings = findings.clone();
        async move |cluster: Cluster| {
            cluster.tamper(bug);
            let (machines, was_refused) = Default::default();
            let scene = Scene { cluster, findings, machines, was_refused, is_filling: true.into() };
            Box::pin(scene.play(rng)).await
        }
    };
    let cluster = Simulation { seed, shape, bug: None }.run(script);
    let Findings { violations, milestones } = findings.take();
    if !violations.is_empty() {
        return Err(Failure::Violations(violations));
    }
    Ok(Report { milestones, cluster: cluster.map_err(Failure::Cluster)? })
}

/// Runs [`explore`] on each seed. `failed` hears of each failure at once.
pub fn survey(
    seeds: Range<u64>,
    bug: Option<Bug>,
    failed: impl Fn(u64, &Failure) + Sync,
) -> Survey {
    spread(seeds, |seed| explore(seed, bug).inspect_err(|it| failed(seed, it)), Survey::add)
}

/// The log has about the same capacity, however many shards share it.
fn draw_shape(rng: &mut Rng) -> Shape {
    let (chains, shards) = pick(rng, &[(1, 1), (1, 1), (1, 2), (2, 1)]);
    let mut shape = Shape {
        stripe: pick(rng, &[1, 3]),
        sequencers: pick(rng, &[1, 2, 2]),
        rebuild_delay: SUSPICION * pick(rng, &[1, 1000, 1000]),
        ..cramped(chains)
    };
    (shape.geometry.shards, shape.geometry.block) = (shards, pick(rng, &[1, 4]));
    if chains * shards as usize > 1 {
        shape.geometry.zones = shape.geometry.zones / 2 + 2;
    }
    if rng.u8(..4) == 0 { shape.with_spare() } else { shape }
}

struct Mix {
    uses: Vec<Use>,
    /// Whether each lets go of half. If not, the first ones let go of enough for all.
    is_even: bool,
}

impl Mix {
    /// The first seeds share out the uses, so that a short run has every one.
    fn draw(seed: u64, rng: &mut Rng) -> Self {
        if let Some(uses) = Use::VARIANTS.chunks(MAX_USES).nth(seed as usize) {
            return Self { uses: uses.into(), is_even: true };
        }
        let mut uses = Use::VARIANTS.to_vec();
        rng.shuffle(&mut uses);
        uses.truncate(rng.usize(1..=MAX_USES));
        // Overwrites alone do not fill a log whose hold gives way.
        uses.extend((uses == [Use::BackedUp]).then_some(Use::Trimmed));
        Self { uses, is_even: rng.bool() }
    }
}

impl Scene {
    async fn play(&self, mut rng: Rng) {
        let cluster = &self.cluster;
        let Mix { uses, is_even } = Mix::draw(cluster.seed(), &mut rng);
        tracing::info!("{uses:?} on {:?}", cluster.shape());
        if rng.bool() {
            let wrong = pick(&mut rng, &[WrongClock::Ahead, WrongClock::Ahead, WrongClock::Behind]);
            cluster.set_wrong_clock(wrong(pick(&mut rng, &cluster.servers())));
        }
        let mut tenants = Vec::new();
        for usage in &uses {
            tenants.push(Tenant::found(cluster, *usage, pick(&mut rng, &[16, 28, 40]) << 10).await);
        }
        let expiring = match uses.contains(&Use::Expiring) {
            true => None,
            false => Some(Tenant::found(cluster, Use::Expiring, 100).await),
        };
        tokio::select! {
            biased;
            never = self.keep_leases() => match never {},
            never = self.watch_retention(expiring) => match never {},
            _ = self.fill_and_empty(&mut tenants, is_even, rng) => {}
        }
        for tenant in &tenants {
            let check =
                if tenant.usage() == Use::Expiring { Check::Retention } else { Check::Contents };
            tenant.objection().into_iter().for_each(|why| self.fail(check, why));
        }
    }

    /// It ends early if a check fails.
    async fn fill_and_empty(
        &self,
        tenants: &mut [Tenant],
        is_even: bool,
        mut rng: Rng,
    ) -> Option<()> {
        let cluster = &self.cluster;
        let hold =
            tenants.iter().any(|it| it.usage() == Use::BackedUp).then(|| Hold::start(cluster));
        let writers = Vec::from_iter(tenants.iter_mut().map(|it| self.write(it, rng.fork())));
        join(join_all(writers), self.until_full(&mut rng)).await;
        self.use_while_full(tenants).await?;

        tracing::info!("the tenants let go");
        drop(hold);
        let (is_stormy, mut luck) = (rng.bool(), rng.fork());
        let storm = async {
            if is_stormy {
                self.storm(&mut luck).await;
            }
        };
        let (have_let_go, ()) = join(self.let_go(tenants, is_even, &mut rng), storm).await;
        tracing::info!("the faults are over");
        let have_let_go = have_let_go?;
        if !writes_come_back(cluster).await {
            self.fail(Check::Writes, format!("after {have_let_go:?}: {:?}", cluster.space().await));
            return None;
        }
        have_let_go.into_iter().for_each(|usage| self.note(Milestone::LetGo(usage)));
        self.audit(tenants, Check::Contents).await?;
        // Only a worker can tell which messages a queue has.
        let queue = tenants.iter_mut().find(|it| it.usage() == Use::Backlog)?;
        self.persist(Check::Contents, "a drain", async || queue.let_go(0).await).await
    }

    /// Writes for as long as the log is being filled, through processes that die.
    async fn write(&self, tenant: &mut Tenant, mut rng: Rng) {
        let overwrites = pick(&mut rng, &[0.0, 0.2, 0.5]);
        while self.is_filling.get() {
            let life = SUSPICION * 2 + span(&mut rng, LONGEST_LIFE);
            let work = async {
                while self.is_filling.get() {
                    let machine = tenant.connect().await;
                    self.machines.borrow_mut().extend(machine.map(|it| (tenant.usage(), it)));
                    let written = match rng.f64() < overwrites {
                        true => tenant.overwrite().await,
                        false => tenant.add().await,
                    };
                    self.was_refused.update(|it| it || written == Err(Error::Log(LogError::Full)));
                    sleep(TICK).await;
                }
            };
            if timeout(life, work).await.is_err() || rng.bool() {
                tenant.die();
                self.note(Milestone::Death);
            }
        }
    }

    /// Storms blow as the log fills, and once more while its writers are refused.
    async fn until_full(&self, rng: &mut Rng) {
        for storms in [rng.usize(..3), 1] {
            for _ in 0..storms {
                sleep(span(rng, SUSPICION * 4)).await;
                self.storm(rng).await;
            }
            self.cluster.steadied().await;
            self.was_refused.set(false);
            while !self.was_refused.get() {
                sleep(SUSPICION / 4).await;
            }
        }
        self.is_filling.set(false);
    }

    async fn storm(&self, rng: &mut Rng) {
        let mut clients = Vec::from_iter(self.machines.borrow().values().copied());
        clients.extend(clients.is_empty().then_some(Machine::Operator));
        Storm { cluster: &self.cluster, clients }.blow(rng.fork()).await;
    }

    async fn use_while_full(&self, tenants: &mut [Tenant]) -> Option<()> {
        let (cluster, space) = (&self.cluster, self.cluster.space().await);
        tracing::info!("the log is full: {space:?}");
        self.note(Milestone::Was(space.fullness));
        let active = cluster.active();
        cluster.kill(&[active]).await;
        sleep(SUSPICION).await;
        cluster.start(&[active]).await;
        cluster.steadied().await;

        let take = async || Leases::take(&*start(cluster).await?, "calm", TTL).await;
        let leases = self.persist(Check::Service, "a new lock and session", take).await?;
        let reads = join(self.audit(tenants, Check::Service), sleep(TTL));
        leases.outlast(reads).await.map_err(|why| self.fail(Check::Renewals, why)).ok()?.0
    }

    /// Has tenants let go until half their data and all kept history has gone.
    async fn let_go(
        &self,
        tenants: &mut [Tenant],
        is_even: bool,
        rng: &mut Rng,
    ) -> Option<Vec<Use>> {
        let mut wanted = tenants.iter().map(Tenant::bytes).sum::<u64>().div_ceil(2);
        let mut have_let_go = Vec::new();
        for tenant in tenants {
            let (usage, bytes) = (tenant.usage(), tenant.bytes());
            let kept = match is_even {
                false if wanted == 0 && !matches!(usage, Use::Archive | Use::BackedUp) => continue,
                _ if usage.is_indivisible() => 0,
                true => bytes / 2,
                false if rng.bool() => 0,
                false => bytes.saturating_sub(wanted),
            };
            let count = (tenant.count() as u64 * kept / bytes.max(1)) as usize;
            let what = format!("letting go of {usage:?}");
            self.persist(Check::LettingGo, &what, async || tenant.let_go(count).await).await?;
            if rng.bool() {
                tenant.die();
            }
            wanted = wanted.saturating_sub(bytes - kept);
            have_let_go.push(usage);
        }
        Some(have_let_go)
    }

    /// A new client reads all that the tenants have. `check` fails if it cannot.
    async fn audit(&self, tenants: &mut [Tenant], check: Check) -> Option<()> {
        for tenant in tenants {
            let what = format!("a read of {:?}", tenant.usage());
            self.persist(check, &what, async || tenant.audit().await).await?;
        }
        Some(())
    }

    /// Holds a short lock and session, and takes new ones after a while or a lapse.
    async fn keep_leases(&self) -> Infallible {
        let process = start(&self.cluster).await.expect("a new cluster takes clients");
        loop {
            match Leases::take(&process, "always", SUSPICION * 3).await {
                Ok(leases) => {
                    let held = leases.outlast(sleep(SUSPICION * 8)).await;
                    tracing::info!("the leases are dropped: {held:?}");
                }
                Err(error) => tracing::info!("no leases: {error}"),
            }
            sleep(SUSPICION).await;
        }
    }

    /// Writes a little to a stream that has a retention by age, and reads it after each write.
    async fn watch_retention(&self, tenant: Option<Tenant>) -> Infallible {
        let Some(mut tenant) = tenant else { return std::future::pending().await };
        let reader = start(&self.cluster).await.expect("a new cluster takes clients");
        while tenant.let_go(0).await.is_err() {}
        let mut written = 0;
        loop {
            written += usize::from(tenant.add().await.is_ok());
            sleep(SUSPICION * 2).await;
            if let Ok(count) = tenant.audit_through(&reader).await
                && std::mem::replace(&mut written, count) > count
            {
                self.note(Milestone::Expiry);
            }
            tenant.objection().into_iter().for_each(|why| self.fail(Check::Retention, why));
        }
    }

    /// Repeats a call that must soon succeed. If it does not, `check` fails.
    async fn persist<T>(
        &self,
        check: Check,
        what: &str,
        mut call: impl AsyncFnMut() -> Result<T, Failed>,
    ) -> Option<T> {
        let mut why = "it hangs".to_owned();
        let tries = async {
            loop {
                match Box::pin(call()).await {
                    Ok(done) => return done,
                    Err(error) => why = error.to_string(),
                }
                tracing::info!("{what} failed: {why}");
                sleep(TICK).await;
            }
        };
        let done = timeout(PATIENCE, tries).await.ok();
        if done.is_none() {
            self.fail(check, format!("{what}: {why}; {:?}", self.cluster.space().await));
        }
        done
    }

    fn fail(&self, check: Check, why: String) {
        self.findings.borrow_mut().violations.entry(check).or_insert(why);
    }

    fn note(&self, milestone: Milestone) {
        *self.findings.borrow_mut().milestones.entry(milestone).or_default() += 1;
    }
}
