//! Running a script, tick by tick, and judging what it did.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::sync::Once;
use std::time::Duration;

use tracing::subscriber::DefaultGuard;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::layer::SubscriberExt;

use super::check::violations;
use super::seed::Seed;
use super::world::World;
use super::{Bug, Check, Cluster, Coverage, SUSPICION, Shape, TICK};

/// A script that takes more suspicion timeouts than this is stuck.
const MAX_TIMEOUTS: u32 = 1000;

/// A cluster that has yet to run.
#[derive(Clone, Debug)]
pub struct Simulation {
    /// Decides every latency, id and torn write.
    pub seed: u64,
    /// The cluster.
    pub shape: Shape,
    /// What is broken on purpose.
    pub bug: Option<Bug>,
}

/// A run that kept every guarantee.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// What it exercised.
    pub coverage: Coverage,
    /// A checksum of every message and its time.
    pub trace: u32,
    /// The simulated time that it took.
    pub elapsed: Duration,
}

/// Why a run failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The history fails these checks, each for the reason given.
    Violations(BTreeMap<Check, String>),
    /// The script or the real code panicked. A script does so when the cluster does not heal.
    Panic(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Violations(all) => {
                let lines = all.iter().map(|(check, why)| format!("{check:?}: {why}"));
                f.write_str(&Vec::from_iter(lines).join("\n"))
            }
            Self::Panic(text) => f.write_str(text),
        }
    }
}

impl Simulation {
    /// Starts the cluster, runs `script` once it is healthy, and checks the history.
    pub fn run(self, script: impl AsyncFnOnce(Cluster) + 'static) -> Result<Report, Failure> {
        let _log = log();
        crate::clock::simulate();
        let world = Rc::new(World::new(Seed(self.seed), self.shape, self.bug));
        let panic = first_panic(|| tick_through(&world, script));
        // A broken guarantee is often what made the script give up, and says more.
        let violations = violations(&world.history.borrow(), &world.store.agreed());
        if !violations.is_empty() {
            return Err(Failure::Violations(violations));
        }
        if let Some(panic) = panic {
            return Err(Failure::Panic(panic));
        }
        let mut coverage = Cluster::of(world.clone()).coverage();
        coverage += world.history.borrow().coverage();
        Ok(Report { coverage, trace: world.trace.take().finalize(), elapsed: world.now.get() })
    }
}

fn tick_through(world: &Rc<World>, script: impl AsyncFnOnce(Cluster) + 'static) {
    let mut sim = turmoil::Builder::new()
        .rng_seed(world.seed.rng("network").u64(..))
        .tick_duration(TICK)
        .max_message_latency(world.shape.max_latency)
        .tcp_capacity(1 << 14)
        .simulation_duration(SUSPICION * MAX_TIMEOUTS)
        .enable_random_order()
        .build();
    let cluster = Cluster::of(world.clone());
    sim.client("script", async move {
        cluster.found().await;
        script(cluster).await;
        Ok(())
    });
    while !sim.step().expect("the script ends in time") && !has_panicked() {
        world.now.set(sim.elapsed());
        NOW.set(sim.elapsed());
        world.store.tick();
        world.orders.take().into_iter().for_each(|order| order(&mut sim));
    }
    // Those that are left hold the world, which holds them.
    world.orders.take();
}

thread_local! {
    /// While a run is on this thread, the panics that it has had.
    static PANICS: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
    /// The simulated time, for the log.
    static NOW: std::cell::Cell<Duration> = const { std::cell::Cell::new(Duration::ZERO) };
}

/// tokio hides the panic of a task that nobody joins, so panics are caught by the hook.
fn first_panic(run: impl FnOnce()) -> Option<String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if PANICS
                .with_borrow_mut(|panics| panics.as_mut().map(|all| all.push(panic.to_string())))
                .is_none()
            {
                usual(panic);
            }
        }));
    });
    PANICS.set(Some(Vec::new()));
    let _ = panic::catch_unwind(AssertUnwindSafe(run));
    PANICS.take()?.into_iter().next()
}

fn has_panicked() -> bool {
    PANICS.with_borrow(|panics| panics.as_ref().is_some_and(|all| !all.is_empty()))
}

/// Logs this thread's run, if that was asked for. turmoil's span names the machine.
fn log() -> Option<DefaultGuard> {
    let level = std::env::var("MILONGA_SIM_LOG").ok()?;
    NOW.set(Duration::ZERO);
    let clock: fn(&mut Writer) -> fmt::Result =
        |out| write!(out, "{:7.3}", NOW.get().as_secs_f64());
    let filter = format!("{level},turmoil=warn,turmoil::sim=info").parse::<Targets>();
    let lines = tracing_subscriber::fmt::layer()
        .with_timer(clock)
        .with_target(false)
        .with_ansi(false)
        .with_test_writer();
    let filtered = tracing_subscriber::registry().with(filter.expect("MILONGA_SIM_LOG is a level"));
    Some(tracing::subscriber::set_default(filtered.with(lines)))
}
