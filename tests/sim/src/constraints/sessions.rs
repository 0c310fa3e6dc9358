//! A client's transactions that require its session, while other sessions come and go.

use std::time::Duration;

use fastrand::Rng;
use milonga_objects::namespace::Error;
use milonga_objects::namespace::server::Txn;
use milonga_objects::{Counter, Namespace};
use milonga_runtime::{Error as RuntimeError, Keys, Runtime};
use tokio::time::sleep;

use super::scene::{Bug, Check, Milestone, Scene};
use crate::cluster::{SUSPICION, TICK};
use crate::objects::clients::repeat;

/// Longer than any run, so that only its own client ends such a session.
const LASTING: Duration = Duration::from_secs(3600);

/// Goes on until it is dropped.
pub(super) async fn work(scene: &Scene, runtime: &Runtime, rng: Rng) -> Result<(), RuntimeError> {
    let (namespace, counter) = (runtime.open("namespace").await?, runtime.open("counter").await?);
    repeat(rng, SUSPICION / 4, async |rng| guard(scene, &namespace, &counter, rng).await).await;
    Ok(())
}

async fn guard(
    scene: &Scene,
    namespace: &Namespace,
    counter: &Counter,
    rng: &mut Rng,
) -> Result<(), Error> {
    let (runtime, handle) = (namespace.handle().runtime(), namespace.handle());
    let (session, mut tx) = (namespace.session(LASTING).await?, runtime.begin());
    match scene.has(Bug::GuardOutside) {
        true => session.require_in(&mut runtime.begin()).await?,
        false => session.require_in(&mut tx).await?,
    }
    if scene.has(Bug::GuardTooWide) {
        tx.read_without_pending(handle, &Keys::all(), |_| ()).await?;
    }
    counter.add_in(&mut tx, 1)?;

    handle.update(Txn::renew(vec![session.id()])).await?;
    // One that is dropped is left to expire.
    drop(namespace.session(TICK * 4).await?);
    namespace.session(LASTING).await?.close().await?;
    sleep(TICK * rng.u32(..16)).await;

    let id = session.id();
    let why = |what: &str| format!("a transaction that required {id:?} {what}");
    if rng.u8(..3) == 0 {
        session.close().await?;
        let outcome = tx.commit().await;
        scene.require(Check::Guard, outcome.is_err(), || why("committed after its end"));
        if outcome == Err(RuntimeError::Conflict) {
            scene.note(Milestone::GuardBroken);
        }
        return Ok(());
    }
    let outcome = tx.commit().await;
    scene.require(Check::GuardAlone, outcome != Err(RuntimeError::Conflict), || why("was aborted"));
    outcome?;
    scene.note(Milestone::GuardHeld);
    session.close().await
}
