//! A full log, in the conditions that seeds seldom make.

use std::time::Duration;

use futures_util::future::{join, join_all};
use milonga_client::{Error as LogError, Fullness};
use milonga_objects::{LockMode, LockRequest, Locks};
use milonga_runtime::{Error, History};
use milonga_sim::cluster::{Cluster, Milestone, SUSPICION, Simulation, TICK};
use milonga_sim::objects::Process;
use milonga_sim::space::{Bug, Hold, Leases, Tenant, Use, cramped, start, writes_come_back};
use tokio::time::{Instant, sleep, timeout};

use crate::support::run_on;

const VALUE: usize = 40 << 10;
const LOCK_NAME: u64 = 1000;
/// Longer than it takes to break a hold.
const TTL: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(30);

fn run(script: impl AsyncFnOnce(&Cluster) + 'static) {
    run_on(0, cramped(1), script);
}

/// Checks that a script fails with these words once the servers have a bug.
fn catch(words: &str, script: impl AsyncFnOnce(&Cluster) + 'static) {
    let simulation = Simulation { seed: 0, shape: cramped(1), bug: None };
    let failure = simulation.run(async move |it| Box::pin(script(&it)).await).unwrap_err();
    assert!(failure.to_string().contains(words), "{failure}");
}

async fn filled(cluster: &Cluster, usage: Use) -> Tenant {
    let mut tenant = Tenant::found(cluster, usage, VALUE).await;
    tenant.fill().await;
    tenant
}

/// Checks that writes work again, and that the tenants have all that they should.
async fn assert_recovers(cluster: &Cluster, tenants: &mut [Tenant]) {
    assert!(writes_come_back(cluster).await, "writes stay away: {:?}", cluster.space().await);
    for tenant in tenants {
        tenant.audit().await.unwrap();
        assert_eq!(tenant.objection(), None);
    }
}

/// Does `work` beside a lock and a session, which must not lapse.
async fn with_leases<T>(cluster: &Cluster, work: impl AsyncFnOnce(&Process) -> T) -> T {
    let process = start(cluster).await.unwrap();
    let leases = Leases::take(&process, "steady", TTL).await.unwrap();
    leases.outlast(work(&process)).await.unwrap_or_else(|why| panic!("a lease has lapsed: {why}"))
}

/// Takes some locks together, and releases them. Each makes [`LOCK_NAME`] bytes of history.
async fn use_locks(process: &Process, count: u64) {
    let name = |number| format!("{number:0width$}", width = LOCK_NAME as usize);
    let first = LockRequest::new(name(0), LockMode::Exclusive);
    let request = (1..count).fold(first, |it, number| it.and(name(number), LockMode::Exclusive));
    let locks: Locks = process.open("locks").await.unwrap();
    locks.acquire(request).await.unwrap().release().await.unwrap();
}

#[test]
fn leases_go_on_for_longer_than_the_reserve_could_hold_their_history() {
    for history in [History::default(), History::All] {
        run(async move |cluster| {
            let mut tenant = filled(cluster, Use::Trimmed).await;
            let reserve = cluster.space().await.reserved;
            with_leases(cluster, async |process| {
                let locks: Locks = process.open("locks").await.unwrap();
                locks.handle().keep_history(history).await.unwrap();
                for _ in 0..reserve * 3 / 2 / (8 * LOCK_NAME) {
                    use_locks(process, 8).await;
                }
            })
            .await;
            assert_eq!(cluster.coverage().of(Milestone::FullDrive), 0);
            tenant.let_go(tenant.count() / 2).await.unwrap();
            assert_recovers(cluster, &mut [tenant]).await;
        });
    }
}

async fn outlive_a_hold(cluster: &Cluster) {
    let _hold = Hold::start(cluster);
    let tenant = filled(cluster, Use::BackedUp).await;
    let space = cluster.space().await;
    assert!(space.is_held && space.fullness == Fullness::Full, "{space:?}");
    with_leases(cluster, async |process| {
        while cluster.space().await.is_held {
            use_locks(process, 3).await;
        }
    })
    .await;
    assert_recovers(cluster, &mut [tenant]).await;
}

#[test]
fn a_hold_stands_on_a_full_log_and_is_broken_before_a_lease_lapses() {
    run(outlive_a_hold);
    catch("a lease has lapsed", async |cluster| {
        cluster.tamper(Some(Bug::HoldUnbreakable));
        outlive_a_hold(cluster).await;
    });
}

#[test]
fn history_that_is_kept_leaves_room_for_leases_and_for_others_to_let_go() {
    run(async |cluster| {
        let mut map = Tenant::found(cluster, Use::Map, VALUE).await;
        while map.bytes() < cluster.space().await.capacity / 4 {
            map.add().await.unwrap();
        }
        let archive = with_leases(cluster, async |_| {
            let archive = filled(cluster, Use::Archive).await;
            sleep(TTL).await;
            map.let_go(0).await.unwrap();
            archive
        });
        let archive = archive.await;
        assert_recovers(cluster, &mut [archive, map]).await;
    });
}

#[test]
fn large_objects_with_room_for_one_checkpoint_take_turns() {
    run(async |cluster| {
        let found = |usage| Tenant::found(cluster, usage, VALUE);
        let mut tenants = join_all([Use::Map, Use::Znodes, Use::Backlog].map(found)).await;
        join_all(tenants.iter_mut().map(Tenant::fill)).await;
        let space = cluster.space().await;
        assert!(tenants.iter().map(Tenant::bytes).sum::<u64>() > space.free, "{space:?}");
        let let_go = async |it: &mut Tenant| it.let_go(it.count() * 3 / 4).await.unwrap();
        join_all(tenants.iter_mut().map(let_go)).await;
        assert_recovers(cluster, &mut tenants).await;
        assert_eq!(cluster.coverage().of(Milestone::FullDrive), 0);
    });
}

/// `bug` is what the servers still have once the namespace is there.
async fn overwrite_a_large_namespace(cluster: &Cluster, bug: Option<Bug>) {
    // A log this small would refuse so much, but one can hold it that has lost some drives.
    cluster.tamper(Some(Bug::NeedUntold));
    let mut tenant = Tenant::found(cluster, Use::Znodes, VALUE).await;
    while tenant.bytes() < cluster.space().await.capacity * 47 / 100 {
        tenant.add().await.unwrap();
    }
    cluster.tamper(bug);
    sleep(Duration::from_secs(2)).await;
    for _ in 0..tenant.count() {
        if tenant.overwrite().await == Err(Error::Log(LogError::Full)) {
            break;
        }
    }
    let (deadline, kept) = (Instant::now() + PATIENCE, tenant.count() / 2);
    // They wait while a checkpoint finds out that it does not fit.
    while let Err(error) = tenant.let_go(kept).await {
        assert!(Instant::now() < deadline, "deletes stay away: {error}");
    }
    for _ in 0..tenant.count() {
        while let Err(error) = tenant.overwrite().await {
            assert!(Instant::now() < deadline, "writes stay away: {error}");
        }
    }
    assert_recovers(cluster, &mut [tenant]).await;
}

#[test]
fn a_namespace_of_nearly_half_the_log_is_not_wedged_by_overwrites() {
    run(async |cluster| overwrite_a_large_namespace(cluster, None).await);
    catch("is full", async |it| overwrite_a_large_namespace(it, Some(Bug::NeedUntold)).await);
}

#[test]
fn a_log_map_gives_back_the_space_of_its_newest_values() {
    run(async |cluster| {
        let mut tenant = filled(cluster, Use::LogMap).await;
        let count = tenant.count() as u32;
        for key in count * 2 / 3..count {
            tenant.delete(key).await.unwrap();
        }
        assert_recovers(cluster, &mut [tenant]).await;
    });
}

#[test]
fn the_chunks_of_a_host_that_died_do_not_keep_the_next_checkpoint_from_fitting() {
    run(async |cluster| {
        let mut tenant = filled(cluster, Use::Map).await;
        let before = cluster.space().await.granted.checkpoints;
        let most_of_it = tenant.bytes() * 2 / 3;
        // The first few make a checkpoint worthwhile.
        for key in 0..4 {
            tenant.delete(key).await.unwrap();
        }
        while cluster.space().await.granted.checkpoints < before + most_of_it {
            sleep(TICK).await;
        }
        tenant.die();
        tenant.let_go(tenant.count() * 2 / 3).await.unwrap();
        assert_recovers(cluster, &mut [tenant]).await;
    });
}

#[test]
fn restarts_give_none_of_the_reserve_to_writers_that_keep_trying() {
    run(async |cluster| {
        let mut tenant = filled(cluster, Use::Map).await;
        for _ in 0..6 {
            let restart = async {
                cluster.kill(&cluster.sequencers()).await;
                sleep(SUSPICION).await;
                cluster.start(&cluster.sequencers()).await;
                cluster.steadied().await;
            };
            let write = async { while tenant.add().await != Err(Error::Log(LogError::Full)) {} };
            timeout(PATIENCE, join(restart, write)).await.expect("the log stays full");
        }
        assert_eq!(cluster.space().await.fullness, Fullness::Full);
        tenant.let_go(tenant.count() / 2).await.unwrap();
        assert_recovers(cluster, &mut [tenant]).await;
    });
}
