//! Clients that come and go while storms blow.

use std::cell::Cell;
use std::fmt::Display;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::{join, join_all};
use milonga_runtime::{Config, Error, Runtime};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Process;
use crate::cluster::seed::pick;
use crate::cluster::seeded::storm::{Storm, span};
use crate::cluster::{Cluster, Machine, SUSPICION, TICK};

/// After the faults, what takes longer than this hangs.
pub(crate) const PATIENCE: Duration = SUSPICION.saturating_mul(100);

/// Runs two to four lines of clients through storms that begin before `end`, and waits for the
/// cluster to heal. Gives what each line ended with.
///
/// `live` runs one line, and names the machine of each client that it starts, for storms to strike.
pub(crate) async fn through_storms<T>(
    cluster: &Cluster,
    rng: &mut Rng,
    end: Instant,
    live: impl AsyncFn(&Cell<Machine>, Rng) -> T,
    after_storm: impl Fn(&mut Rng),
) -> Vec<T> {
    let machines = vec![Cell::new(Machine::Operator); rng.usize(2..=4)];
    let lives = Vec::from_iter(machines.iter().map(|machine| live(machine, rng.fork())));
    let storms = async {
        while Instant::now() + SUSPICION * 4 < end {
            sleep(SUSPICION * 2).await;
            let clients = machines.iter().map(Cell::get).collect();
            Storm { cluster, clients }.blow(rng.fork()).await;
            after_storm(rng);
        }
    };
    let (survivors, ()) = join(join_all(lives), storms).await;
    tracing::info!("the faults are over");
    cluster.healed().await;
    survivors
}

pub(crate) async fn start(cluster: &Cluster, rng: &mut Rng) -> Result<Process, Error> {
    // Short timeouts make unknown outcomes, and frequent checkpoints make views that start from one.
    let limit = SUSPICION * pick(rng, &[1, 3, 8]);
    let config = Config::default()
        .records_per_entry(pick(rng, &[1, 4, 1024]))
        .checkpoint_after(pick(rng, &[1024, 4096, 1 << 20]));
    Process::start(cluster, move |log| log.timeout(limit), config).await
}

/// Starts one client after another, and gives the one that is alive at the end.
pub(crate) async fn live(
    cluster: &Cluster,
    machine: &Cell<Machine>,
    end: Instant,
    longest_life: Duration,
    mut rng: Rng,
    work: impl AsyncFn(&Runtime, Rng) -> Result<(), Error>,
) -> Option<Process> {
    while Instant::now() < end {
        let Ok(process) = start(cluster, &mut rng).await else { continue };
        tracing::info!("{} starts", process.machine);
        machine.set(process.machine);
        let (runtime, death) = (
            Runtime::clone(&process),
            Instant::now() + SUSPICION * 2 + span(&mut rng, longest_life),
        );
        // This outlives the process, so that no destructor releases what a dead one held.
        let mut work = Box::pin(work(&runtime, rng.fork()));
        tokio::select! {
            biased;
            () = sleep_until(death.min(end)) => {}
            Err(error) = &mut work => tracing::info!("{} gives up: {error}", process.machine),
        }
        if death >= end && Instant::now() >= end {
            return Some(process);
        }
        if rng.bool() { process.kill() } else { process.power_cut() }
    }
    None
}

/// Takes turns for ever, with a pause before each. One that fails does so as a storm may make it.
pub(crate) async fn repeat<E: Display>(
    mut rng: Rng,
    pause: Duration,
    mut turn: impl AsyncFnMut(&mut Rng) -> Result<(), E>,
) {
    loop {
        sleep(TICK + span(&mut rng, pause)).await;
        if let Err(error) = Box::pin(turn(&mut rng)).await {
            tracing::info!("a call failed: {error}");
        }
    }
}

/// Repeats a call that must soon succeed, and says whether it did.
pub(crate) async fn persist<E: Display>(what: &str, call: impl AsyncFn() -> Result<(), E>) -> bool {
    let tries = async {
        while let Err(error) = Box::pin(call()).await {
            tracing::info!("{what} failed: {error}");
            sleep(TICK).await;
        }
    };
    timeout(PATIENCE, tries).await.is_ok()
}
