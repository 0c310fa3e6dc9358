//! Leases under stalls and deaths, on the least object that has them.

use std::time::Duration;

use milonga_objects::lease::{
    Expiry, Lapse, LeaseId, Leased, Leases, Tenure, expire_overdue, expire_unless_renewed,
};
use milonga_runtime::{Handle, Object, Place};
use milonga_sim::cluster::Cluster;
use milonga_sim::objects::Process;
use serde::{Deserialize, Serialize};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep, timeout};

use crate::support::{chain, fail_over, run, start};

const TTL: Duration = Duration::from_secs(2);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Pool {
    leases: Leases<()>,
    /// Every one that was applied, whether or not it won.
    expiries: Vec<Expiry>,
}

#[derive(Clone, Serialize, Deserialize)]
enum Update {
    Grant,
    Renew(Vec<LeaseId>),
    Expire(Vec<Expiry>),
}

impl Object for Pool {
    const KIND: &'static str = "pool";
    type Update = Update;
    type Output = Option<LeaseId>;

    fn apply(&mut self, update: Update, _: Place) -> Option<LeaseId> {
        match update {
            Update::Grant => return Some(self.leases.grant(TTL, ())),
            Update::Renew(leases) => leases.into_iter().for_each(|it| _ = self.leases.renew(it)),
            Update::Expire(expiries) => {
                self.expiries.extend(&expiries);
                expiries.into_iter().for_each(|it| _ = self.leases.expire(it));
            }
        }
        None
    }
}

impl Leased for Pool {
    type Holding = ();

    fn leases(&self) -> &Leases<()> {
        &self.leases
    }

    fn renewal(leases: Vec<LeaseId>) -> Update {
        Update::Renew(leases)
    }

    fn expiry(expiries: Vec<Expiry>) -> Update {
        Update::Expire(expiries)
    }
}

async fn host(cluster: &Cluster) -> (Process, Handle<Pool>) {
    let process = start(cluster).await;
    let pool = process.open("pool").await.unwrap();
    (process, pool)
}

async fn observer(cluster: &Cluster) -> (Process, Handle<Pool>) {
    let (process, pool) = host(cluster).await;
    let observed = pool.clone();
    spawn_local(async move { expire_overdue(&observed).await });
    (process, pool)
}

async fn take(pool: &Handle<Pool>) -> (LeaseId, Tenure<Pool>) {
    let asked = Instant::now();
    let lease = pool.update(Update::Grant).await.unwrap().unwrap();
    (lease, Tenure::new(pool.clone(), lease, TTL, asked))
}

/// Renews through any stall, and ends with the lease.
fn hold(mut tenure: Tenure<Pool>) -> JoinHandle<()> {
    spawn_local(async move { while tenure.keep().await == Lapse::Unconfirmed {} })
}

async fn stands(pool: &Handle<Pool>, lease: LeaseId) -> bool {
    pool.read(|pool| pool.leases.get(lease).is_some()).await.unwrap()
}

async fn until_ended(pool: &Handle<Pool>, lease: LeaseId) {
    pool.wait_for(|pool| pool.leases.get(lease).is_none().then_some(())).await.unwrap();
}

#[test]
fn a_living_holder_keeps_its_lease_through_a_failover_and_a_dead_one_loses_it() {
    run(async |cluster| {
        let ((holder, own), (_observer, pool)) = (host(cluster).await, observer(cluster).await);
        let (lease, tenure) = take(&own).await;
        hold(tenure);
        sleep(TTL * 2).await;
        fail_over(cluster).await;
        sleep(TTL * 2).await;
        assert!(stands(&pool, lease).await);
        holder.power_cut();
        timeout(TTL * 3 / 2, until_ended(&pool, lease)).await.expect("the dead holder is expired");
    });
}

#[test]
fn a_holder_that_is_cut_off_knows_before_anyone_can_have_expired_it() {
    run(async |cluster| {
        let ((holder, own), (_observer, pool)) = (host(cluster).await, observer(cluster).await);
        let (lease, mut tenure) = take(&own).await;
        timeout(TTL, tenure.keep()).await.expect_err("it is renewed");
        let cut = cluster.cut(&[holder.machine], &cluster.servers());
        tokio::select! {
            biased;
            () = until_ended(&pool, lease) => panic!("the holder still counted on its lease"),
            lapse = tenure.keep() => assert_eq!(lapse, Lapse::Unconfirmed),
        }

        // It wakes to find that its renewals, old and new, are refused.
        until_ended(&pool, lease).await;
        let (successor, _) = take(&pool).await;
        drop(cut);
        assert_eq!(tenure.keep().await, Lapse::Ended);
        assert!(successor > lease && !stands(&pool, lease).await);
    });
}

#[test]
fn an_expiry_loses_to_a_renewal_that_its_observer_never_saw() {
    run(async |cluster| {
        let (_process, pool) = host(cluster).await;
        let (lease, _) = take(&pool).await;
        // A second pool, which never hears of the renewal, stands for a view that lags.
        let lagging: Handle<Pool> = pool.runtime().open("lagging").await.unwrap();
        assert_eq!(take(&lagging).await.0, lease);
        assert!(expire_unless_renewed(&lagging, lease).await.unwrap());
        let expiries = lagging.read(|pool| pool.expiries.clone()).await.unwrap();

        pool.update(Update::Renew(vec![lease])).await.unwrap();
        pool.update(Update::Expire(expiries)).await.unwrap();
        assert!(stands(&host(cluster).await.1, lease).await);
    });
}

/// Has a holder and an observer live through `stall`, which is much longer than the lease.
async fn outlive(cluster: &Cluster, stall: impl AsyncFnOnce()) {
    let ((holder, own), (_observer, pool)) = (host(cluster).await, observer(cluster).await);
    let ((living, tenure), (dead, _)) = (take(&own).await, take(&own).await);
    hold(tenure);
    sleep(TTL / 4).await;
    // The holder comes back well after the observer, as a ZooKeeper client does.
    let cut = cluster.cut(&[holder.machine], &cluster.servers());
    stall().await;
    while pool.update(Update::Renew(Vec::new())).await.is_err() {}
    sleep(TTL / 2).await;
    assert!(stands(&pool, dead).await, "the stall was counted");
    drop(cut);
    until_ended(&pool, dead).await;
    sleep(TTL * 2).await;
    assert!(stands(&pool, living).await);
}

#[test]
fn holders_get_time_to_renew_after_the_whole_cluster_stalls() {
    run(async |cluster| {
        let pause =
            |paused| cluster.servers().into_iter().for_each(|it| cluster.set_paused(it, paused));
        let stall = async || {
            pause(true);
            sleep(TTL * 3).await;
            pause(false);
        };
        outlive(cluster, stall).await;
    });
}

#[test]
fn holders_get_time_to_renew_after_the_log_could_only_be_read() {
    run(async |cluster| {
        let stall = async || {
            let head = &chain(cluster)[..1];
            cluster.kill(head).await;
            cluster.until("appends are halted", |layout| layout.halt.is_some()).await;
            sleep(TTL * 3).await;
            cluster.start(head).await;
        };
        outlive(cluster, stall).await;
    });
}

#[test]
fn a_caller_that_will_not_stay_expires_a_dead_holder_and_no_living_one() {
    run(async |cluster| {
        let (holder, own) = host(cluster).await;
        let (lease, tenure) = take(&own).await;
        hold(tenure);
        assert!(!expire_unless_renewed(&host(cluster).await.1, lease).await.unwrap());
        holder.power_cut();
        let ((_caller, pool), since) = (host(cluster).await, Instant::now());
        assert!(expire_unless_renewed(&pool, lease).await.unwrap());
        assert!(since.elapsed() >= TTL && !stands(&pool, lease).await);
    });
}
