//! Rounds in which one client's callers race for a key, beside one that only reads it.

use std::cell::Cell;

use fastrand::Rng;
use futures_util::future::{join, join_all};
use milonga_objects::Map;
use milonga_runtime::{Error, Runtime, Transaction};
use tokio::time::{Instant, sleep};

use super::scene::{Bug, Check, Milestone, Scene};
use crate::cluster::{SUSPICION, TICK};
use crate::objects::clients::repeat;

/// One that races, one in which it finds that it is out of turn, and one in its turn.
const WRITERS_ATTEMPTS: u32 = 3;
/// The second is from a snapshot.
const READERS_ATTEMPTS: u32 = 2;

type Counts = Map<u64, u32>;

/// Goes on until it is dropped.
pub(super) async fn work(scene: &Scene, runtime: &Runtime, rng: Rng) -> Result<(), Error> {
    let counts = runtime.open("counts").await?;
    repeat(rng, SUSPICION * 2, async |rng| round(scene, &counts, rng).await).await;
    Ok(())
}

/// Its key is new, so no commit whose outcome was unknown can come late.
async fn round(scene: &Scene, counts: &Counts, rng: &mut Rng) -> Result<(), Error> {
    let (key, callers, runtime) = (rng.u64(..), rng.u32(2..=5), counts.handle().runtime());
    let increment = async |tx: &mut Transaction| {
        let count = counts.get_in(tx, &key).await?.unwrap_or(0);
        counts.put_in(tx, &key, &(count + 1))
    };
    let look_twice = async |tx: &mut Transaction| {
        counts.get_in(tx, &key).await?;
        sleep(TICK * 16).await;
        counts.get_in(tx, &key).await.map(drop)
    };
    let writers = (0..callers).map(|_| transact(scene, runtime, Bug::NoTurns, increment));
    let reader = transact(scene, runtime, Bug::NoSnapshot, look_twice);
    let (writers, reader) = join(join_all(writers), reader).await;
    let (writers, reader) = (writers.into_iter().collect::<Result<Vec<_>, _>>()?, reader?);

    // A turn lapses, and a snapshot is given up, when a storm holds a call up.
    if let Some(attempts) = writers.into_iter().collect::<Option<Vec<_>>>() {
        let is_fair = attempts.iter().all(|it| *it <= WRITERS_ATTEMPTS);
        scene.require(Check::Turns, is_fair, || format!("the attempts were {attempts:?}"));
        scene.note(Milestone::Race);
    }
    if let Some(attempts @ 2..) = reader {
        let why = || format!("a reader made {attempts} attempts");
        scene.require(Check::Readers, attempts <= READERS_ATTEMPTS, why);
        scene.note(Milestone::ReaderRetried);
    }
    counts.delete(&key).await.map(drop)
}

/// Gives how many attempts it took, unless it was held up between two. With `bug`, it is retried at
/// once and from nothing.
async fn transact(
    scene: &Scene,
    runtime: &Runtime,
    bug: Bug,
    body: impl AsyncFn(&mut Transaction) -> Result<(), Error>,
) -> Result<Option<u32>, Error> {
    let (attempts, latest, is_held_up) =
        (Cell::new(0), Cell::new(Instant::now()), Cell::new(false));
    let attempt = async |tx: &mut Transaction| {
        attempts.update(|attempts| attempts + 1);
        is_held_up.update(|it| it | (latest.replace(Instant::now()).elapsed() >= SUSPICION));
        body(tx).await
    };
    if scene.has(bug) {
        let once = async |mut tx| {
            attempt(&mut tx).await?;
            tx.commit().await.map(drop)
        };
        while let Err(error) = once(runtime.begin()).await {
            if error != Error::Conflict {
                return Err(error);
            }
        }
    } else {
        runtime.transact(attempt).await?;
    }
    Ok((!is_held_up.get()).then(|| attempts.get()))
}
