//! Queues, whose workers fail, pause and die.

use std::time::Duration;

use milonga_objects::{Envelope, Error, Queue, QueueError, Worker};
use milonga_sim::cluster::{Cluster, SUSPICION};
use milonga_sim::objects::Process;
use tokio::time::{Instant, sleep};

use crate::support::*;

const TTL: Duration = SUSPICION.saturating_mul(2);

async fn worker(cluster: &Cluster) -> (Process, Queue<u8>, Worker<u8>) {
    let process = start(cluster).await;
    let queue: Queue<u8> = process.open("jobs").await.unwrap();
    let worker = queue.worker(TTL).unwrap();
    (process, queue, worker)
}

#[test]
fn a_silent_workers_message_comes_again_before_its_group_and_its_late_answers_are_refused() {
    run(async |cluster| {
        let (old, queue, silent) = worker(cluster).await;
        for body in 0..2 {
            queue.push(Envelope::group("g"), &body).await.unwrap();
        }
        let (stale, effects) = (silent.claim().await.unwrap(), table(&old, "effects").await);
        let mut late = old.begin();
        stale.ack_in(&mut late).await.unwrap();
        effects.put_in(&mut late, &0, &1).unwrap();
        queue.handle().checkpoint().await.unwrap();

        let cut = cluster.cut(&[old.machine], &cluster.servers());
        let (_new, _, successor) = worker(cluster).await;
        fail_over(cluster).await;
        let again = successor.claim().await.unwrap();
        assert_eq!((again.body(), again.attempt()), (Ok(0), 2));
        drop(cut);

        assert_eq!(late.commit().await, Err(Error::Conflict));
        assert_eq!(stale.ack().await, Err(QueueError::Lost(1)));
        // A living worker keeps its claim, and its group waits.
        sleep(TTL * 3).await;
        assert_eq!(queue.status().await.map(|it| (it.depth, it.ready, it.claimed)), Ok((2, 0, 1)));
        again.ack().await.unwrap();
        assert_eq!(successor.claim().await.unwrap().body(), Ok(1));
        assert_eq!(rows(cluster, "effects").await, []);
    });
}

#[test]
fn failures_are_retried_after_growing_pauses_and_then_are_dead() {
    run(async |cluster| {
        let (_process, queue, worker) = worker(cluster).await;
        let mut settings = queue.settings().await.unwrap();
        (settings.attempts, settings.backoff) = (3, SUSPICION);
        queue.configure(settings).await.unwrap();
        let id = queue.push(Envelope::default(), &7).await.unwrap();

        let mut deliveries = Vec::new();
        while let Some(delivery) = worker.claim_until_drained().await.unwrap() {
            deliveries.push(Instant::now());
            delivery.fail("no luck").await.unwrap();
        }
        let [first, second, third] = deliveries[..] else { panic!("{deliveries:?}") };
        assert!(second - first >= SUSPICION && third - second >= SUSPICION * 2);
        let [(letter, body)] = &queue.dead_letters(0, 10).await.unwrap()[..] else { panic!() };
        assert_eq!((letter.id, &*letter.cause, body), (id, "no luck", &Ok(7)));
    });
}
