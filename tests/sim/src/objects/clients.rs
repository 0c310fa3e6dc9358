//! Clients that come and go while storms blow.

use std::cell::Cell;

use fastrand::Rng;
use futures_util::future::{join, join_all};
use tokio::time::{Instant, sleep};

use crate::cluster::seeded::storm::Storm;
use crate::cluster::{Cluster, Machine, SUSPICION};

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
