//! Locks, whose holders pause and die.

use std::cell::RefCell;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use milonga_objects::lease::Lapse;
use milonga_objects::{Envelope, Error, LockError, LockMode, LockRequest, Locks, Namespace, Queue};
use milonga_sim::cluster::{Cluster, SUSPICION};
use milonga_sim::objects::Process;
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

const TTL: Duration = SUSPICION.saturating_mul(2);

async fn locks(cluster: &Cluster) -> (Process, Locks) {
    let process = start(cluster).await;
    let locks = process.open("locks").await.unwrap();
    (process, locks)
}

fn request(name: &str) -> LockRequest {
    LockRequest::from(name).ttl(TTL)
}

#[test]
fn waiters_are_served_in_order_through_a_failover_with_rising_tokens() {
    run(async |cluster| {
        let all = join_all((0..4).map(|_| locks(cluster))).await;
        let (first, served) =
            (all[0].1.acquire(request("a")).await.unwrap(), RefCell::new(Vec::new()));
        let wait = async |nth: usize| {
            sleep(MOMENT * nth as u32).await;
            let guard = all[nth].1.acquire(request("a").and("b", LockMode::Shared)).await.unwrap();
            served.borrow_mut().push((nth, guard.token()));
        };
        let hold = async {
            sleep(MOMENT * 5).await;
            fail_over(cluster).await;
            sleep(TTL * 2).await;
            assert!(served.borrow().is_empty());
            served.borrow_mut().push((0, first.token()));
            first.release().await.unwrap();
        };
        join(join_all((1..4).map(wait)), hold).await;
        let (order, tokens): (Vec<_>, Vec<_>) = served.take().into_iter().unzip();
        assert_eq!(order, [0, 1, 2, 3]);
        assert!(tokens.is_sorted_by(|one, next| one < next));
    });
}

#[test]
fn a_holder_that_is_cut_off_knows_first_and_can_touch_nothing_afterwards() {
    run(async |cluster| {
        let ((old, old_locks), (_new, new_locks)) = (locks(cluster).await, locks(cluster).await);
        let (stale, data) =
            (old_locks.acquire(request("a")).await.unwrap(), table(&old, "data").await);
        let mut guarded = old.begin();
        stale.require_in(&mut guarded).await.unwrap();
        data.put_in(&mut guarded, &0, &1).unwrap();

        let cut = cluster.cut(&[old.machine], &cluster.servers());
        let successor = new_locks.acquire(request("a")).await.unwrap();
        assert_eq!(stale.lapsed().now_or_never(), Some(Lapse::Unconfirmed));
        drop(cut);

        assert_eq!(guarded.commit().await, Err(Error::Conflict));
        let mut overlooked = old.begin();
        assert_eq!(stale.require_in(&mut overlooked).await, Err(LockError::Lost));
        assert!(matches!(overlooked.commit().await, Err(Error::Aborted(_))));
        assert_eq!(stale.release().await, Err(LockError::Lost));
        assert_eq!(successor.release().await, Ok(()));
    });
}

#[test]
fn a_dead_holder_is_expired_by_callers_that_do_not_stay() {
    for tries in [true, false] {
        run(async move |cluster| {
            let ((holder, its_locks), (_caller, locks)) =
                (locks(cluster).await, locks(cluster).await);
            let guard = its_locks.acquire(request("a")).await.unwrap();
            let take = async || match tries {
                true => locks.try_acquire(request("a")).await.unwrap(),
                false => locks.acquire_within(request("a"), TTL / 8).await.unwrap(),
            };
            assert!(take().await.is_none());
            holder.power_cut();
            let died = Instant::now();
            while take().await.is_none() {
                assert!(!tries && died.elapsed() < TTL * 3);
            }
            drop(guard);
        });
    }
}

#[test]
fn a_stall_of_the_whole_cluster_expires_nobody() {
    run(async |cluster| {
        let ((_holder, its_locks), (_waiter, locks)) = (locks(cluster).await, locks(cluster).await);
        let guard = its_locks.acquire(request("a")).await.unwrap();
        let stall = async {
            sleep(MOMENT).await;
            cluster.servers().into_iter().for_each(|server| cluster.set_paused(server, true));
            sleep(TTL * 3).await;
            cluster.servers().into_iter().for_each(|server| cluster.set_paused(server, false));
            sleep(TTL * 3).await;
            assert_eq!(guard.lapsed().now_or_never(), None);
            guard.release().await
        };
        let (released, next) = join(stall, locks.acquire(request("a"))).await;
        assert_eq!((released, next.map(drop)), (Ok(()), Ok(())));
    });
}

#[test]
fn a_holder_that_hangs_loses_the_lock_after_its_longest_hold() {
    run(async |cluster| {
        let (_process, locks) = locks(cluster).await;
        let (hung, began) =
            (locks.acquire(request("a").longest_hold(TTL * 2)).await, Instant::now());
        locks.handle().checkpoint().await.unwrap();
        let _next = self::locks(cluster).await.1.acquire(request("a")).await.unwrap();
        assert!(began.elapsed() > TTL * 2);
        assert_eq!(hung.unwrap().lapsed().await, Lapse::Overstayed);
    });
}

#[test]
fn a_deleted_table_has_no_successor_while_a_holder_counts_on_it() {
    for deleter_dies in [false, true] {
        run(async move |cluster| {
            let ((old, old_locks), deleter) = (locks(cluster).await, start(cluster).await);
            let stale = old_locks.acquire(request("a").ttl(TTL * 4)).await.unwrap();
            let _cut = cluster.cut(&[old.machine], &cluster.servers());
            let heir = start(cluster).await;
            if deleter_dies {
                timeout(TTL, deleter.delete("locks")).await.expect_err("it waits");
                deleter.kill();
                assert!(matches!(
                    heir.open_existing::<Locks>("locks").await,
                    Err(Error::NotFound(_))
                ));
                // This frees the space of every deleted object that it can.
                table(&heir, "other").await;
                heir.delete("other").await.unwrap();
                // Nor may a trim take the history that says how long to wait.
                let endangered = heir.prepare_trim(heir.now().await.unwrap()).await.unwrap();
                let [table] = &endangered[..] else { panic!("{endangered:?}") };
                heir.trim(table.needs).await.unwrap();
            } else {
                deleter.delete("locks").await.unwrap();
                assert_eq!(heir.list().await, Ok(Vec::new()));
            }
            let successor = heir.open::<Locks>("locks").await.unwrap().acquire("a").await.unwrap();
            assert_eq!(stale.deadline(), None);
            assert!(successor.owner() > stale.owner() && successor.token() > stale.token());
        });
    }
}

#[test]
fn deleting_a_queue_or_a_namespace_waits_for_holders_and_for_nothing_else() {
    run(async |cluster| {
        let (holder, deleter) = (start(cluster).await, start(cluster).await);
        let queue: Queue<u8> = holder.open("queue").await.unwrap();
        let mut settings = queue.settings().await.unwrap();
        (settings.backoff, settings.longest_backoff) = (NEVER, NEVER);
        queue.configure(settings).await.unwrap();
        let worker = queue.worker(TTL * 4).unwrap();
        for message in [0, 1] {
            queue.push(Envelope::default(), &message).await.unwrap();
        }
        worker.claim().await.unwrap().fail("it pauses for long").await.unwrap();
        let delivery = worker.claim().await.unwrap();
        let cut = cluster.cut(&[holder.machine], &cluster.servers());
        timeout(TTL * 6, deleter.delete("queue")).await.unwrap().unwrap();
        assert_eq!(delivery.deadline(), None);
        drop(cut);

        let holder = start(cluster).await;
        let session =
            holder.open::<Namespace>("tree").await.unwrap().session(TTL * 4).await.unwrap();
        let _cut = cluster.cut(&[holder.machine], &cluster.servers());
        deleter.delete("tree").await.unwrap();
        assert!(matches!(session.ended().now_or_never(), Some(Err(_))));
        let next = deleter.open::<Namespace>("tree").await.unwrap().session(NEVER).await.unwrap();
        assert!(next.id() > session.id());
        next.close().await.unwrap();
        timeout(TTL, deleter.delete("tree")).await.unwrap().unwrap();
    });
}

#[test]
fn a_holder_counts_the_time_that_it_was_suspended() {
    run(async |cluster| {
        let (holder, locks) = locks(cluster).await;
        let guard = locks.acquire(request("a").ttl(NEVER)).await.unwrap();
        let session = holder.open::<Namespace>("tree").await.unwrap().session(NEVER).await.unwrap();
        let _cut = cluster.cut(&[holder.machine], &cluster.servers());
        let suspend = async {
            sleep(MOMENT).await;
            milonga_sim::clock::suspend(NEVER);
            assert_eq!(guard.deadline(), None);
        };
        let told = timeout(MOMENT * 4, join(guard.lapsed(), session.ended()));
        let (lapse, ended) = join(suspend, told).await.1.expect("they are told on waking");
        assert_eq!(lapse, Lapse::Unconfirmed);
        assert_eq!(ended, Err(milonga_objects::namespace::Error::Unconfirmed));
    });
}
