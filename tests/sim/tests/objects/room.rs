//! Callers that outrun the log.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use milonga_client::Error as LogError;
use milonga_runtime::limits::MAX_QUEUED;
use milonga_runtime::{Config, Error, Handle};
use milonga_sim::cluster::{Cluster, SUSPICION, Shape};
use milonga_sim::objects::Process;
use tokio::time::{sleep, timeout};

use crate::support::*;

/// With this many bytes of updates queued, callers wait.
const ROOM: usize = 16 << 20;
const SIZE: usize = 512 << 10;
const FITTING: usize = ROOM / SIZE;

/// Runs a script once, on drives that have room for it.
fn run_large(script: impl AsyncFnOnce(&Cluster) + 'static) {
    let mut shape = Shape::mirrored(1);
    (shape.geometry.zones, shape.geometry.zone_bytes) = (64, 4 << 20);
    run_on(0, shape, script);
}

/// A process whose appends give up after `limit`, and two handles: one hosted, and one remote.
async fn writer(cluster: &Cluster, limit: Duration) -> (Process, [Handle<Tally>; 2]) {
    let config = Config::default().checkpoint_after(u64::MAX);
    let process = Process::start(cluster, move |log| log.timeout(limit), config).await.unwrap();
    let handles = [tally(&process, "tally").await, process.open_remote("tally").await.unwrap()];
    (process, handles)
}

fn large() -> Mark {
    Mark { key: "a".into(), ballast: "x".repeat(SIZE) }
}

/// Makes large writes at once, in each of the ways that can wait.
async fn flood(handles: &[Handle<Tally>; 2], callers: usize) -> Vec<Result<(), Error>> {
    let write = async |caller: usize| match handles.get(caller % 3) {
        Some(handle) => handle.write(large()).await.map(drop),
        None => {
            let mut tx = handles[0].runtime().begin();
            tx.write(&handles[0], large())?;
            tx.commit().await.map(drop)
        }
    };
    join_all((0..callers).map(write)).await
}

async fn count(tally: &Handle<Tally>) -> usize {
    tally.read(|tally| tally.count).await.unwrap()
}

#[test]
fn callers_that_find_no_room_queue_nothing_until_there_is_some() {
    run_large(async |cluster| {
        let (process, handles) = writer(cluster, NEVER).await;
        let cut = cluster.cut(&[process.machine], &cluster.sequencers());
        // What a dropped call has queued is still sent, so the count shows how much that was.
        timeout(MOMENT, flood(&handles, FITTING * 2)).await.expect_err("the log is out of reach");
        let heal = async {
            sleep(MOMENT).await;
            drop(cut);
        };
        assert_eq!(join(flood(&handles, 6), heal).await.0, vec![Ok(()); 6]);
        sleep(SUSPICION).await;
        assert_eq!(count(&handles[0]).await, FITTING + 6);
    });
}

#[test]
fn an_outage_fails_the_callers_that_wait_for_room_and_leaves_all_of_it() {
    run_large(async |cluster| {
        let (process, handles) = writer(cluster, SUSPICION).await;
        let cut = cluster.cut(&[process.machine], &cluster.sequencers());
        let outcomes = timeout(SUSPICION * 8, flood(&handles, FITTING * 3)).await;
        for outcome in outcomes.expect("no caller hangs") {
            assert!(matches!(outcome, Err(Error::Log(LogError::Unavailable(_)))), "{outcome:?}");
        }
        drop(cut);
        sleep(SUSPICION).await;
        // Polled once, each of these is queued only if it finds room.
        for _ in 0..FITTING {
            assert!(tokio::task::unconstrained(handles[0].write(large())).now_or_never().is_none());
        }
        sleep(SUSPICION * 2).await;
        assert_eq!(count(&handles[0]).await, FITTING);
    });
}

#[test]
#[ignore = "it takes a GiB of memory"]
fn calls_that_cannot_wait_are_refused_past_the_limit() {
    for is_ordered in [false, true] {
        run_large(async move |cluster| {
            let (process, [tally, _]) = writer(cluster, SUSPICION).await;
            let _cut = cluster.cut(&[process.machine], &cluster.servers());
            let mut ordered = tally.ordered().unwrap();
            let is_refused = |_| {
                let error = match is_ordered {
                    true => ordered.send(large()).now_or_never().and_then(Result::err),
                    false => tally.post(large()).unwrap().now_or_never().and_then(Result::err),
                };
                error.is_some_and(|error| error.to_string().contains("wait to be sent"))
            };
            let accepted = (0..=MAX_QUEUED / SIZE).position(is_refused).expect("one is refused");
            assert!(accepted >= MAX_QUEUED / (SIZE + 1024), "only {accepted} were taken");
        });
    }
}
