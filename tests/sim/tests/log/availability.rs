//! Faults that leave a server half alive, and what callers see of them. Times are simulated.

use std::time::Duration;

use milonga_client::Error;
use milonga_control::Selection;
use milonga_protocol::wire::Halt;
use milonga_sim::cluster::{Cluster, Machine, Milestone, SUSPICION, Shape, User};
use tokio::time::{Instant, sleep};

use crate::support::*;

const LONG: Duration = SUSPICION.saturating_mul(12);

/// Appends all through `fault`. Returns the longest wait, and the epochs that began.
async fn endure(
    cluster: &Cluster,
    user: &User,
    fault: impl Future<Output = ()>,
) -> (Duration, u64) {
    let (first, mut longest, mut began) = (cluster.layout().epoch, Duration::ZERO, Instant::now());
    let appends = async {
        loop {
            user.append(&[]).await.unwrap();
            longest = longest.max(began.elapsed());
            sleep(SUSPICION / 4).await;
            began = Instant::now();
        }
    };
    tokio::select! {
        biased;
        () = fault => {}
        () = appends => {}
    }
    (longest.max(began.elapsed()), cluster.layout().epoch.0 - first.0)
}

#[test]
fn a_one_way_partition_costs_one_timeout_and_one_epoch() {
    for outward in [false, true] {
        run(Shape::mirrored(2), async move |cluster| {
            let (user, [head, _]) = (cluster.user().await, first_chain(cluster));
            let (node, rest) = (vec![head], [cluster.servers(), vec![user.machine]].concat());
            let (from, to) = if outward { (node, rest) } else { (rest, node) };
            let _cut = cluster.cut_one_way(&from, &to);
            let (wait, epochs) = endure(cluster, &user, sleep(LONG)).await;
            assert!(wait < SUSPICION * 2 && epochs == 1, "{wait:?}, {epochs} epochs");
        });
    }
}

#[test]
fn a_paused_process_costs_one_timeout_and_one_epoch() {
    for sleeper in [Machine::Node(0), Machine::Sequencer(0)] {
        run(Shape::mirrored(2), async move |cluster| {
            let user = cluster.user().await;
            cluster.set_paused(sleeper, true);
            let (wait, epochs) = endure(cluster, &user, sleep(LONG)).await;
            assert!(wait < SUSPICION * 2 && epochs == 1, "{wait:?}, {epochs} epochs");
            cluster.set_paused(sleeper, false);
        });
    }
}

#[test]
fn a_controller_that_wakes_from_a_pause_evicts_nobody() {
    run(Shape { sequencers: 1, ..Shape::mirrored(2) }, async |cluster| {
        cluster.leap_clock(cluster.active());
        assert_eq!(endure(cluster, &cluster.user().await, sleep(LONG)).await.1, 0);
    });
}

#[test]
fn a_slow_drive_is_kept() {
    run(Shape::mirrored(2), async |cluster| {
        let bay = &cluster.bays(Machine::Node(0))[0];
        bay.lag.set(SUSPICION);
        assert_eq!(endure(cluster, &cluster.user().await, sleep(LONG)).await.1, 0);
        bay.lag.take();
    });
}

#[test]
fn a_slow_drive_that_stalls_is_evicted_and_epochs_do_not_churn() {
    run(Shape::mirrored(2), async |cluster| {
        let bay = &cluster.bays(Machine::Node(0))[0];
        bay.lag.set(SUSPICION * 5);
        let (wait, epochs) = endure(cluster, &cluster.user().await, sleep(LONG * 3)).await;
        assert!(wait < SUSPICION * 5 && (1..=6).contains(&epochs), "{wait:?}, {epochs} epochs");
        bay.lag.take();
    });
}

#[test]
fn a_flapping_node_is_kept_out_and_epochs_do_not_churn() {
    run(Shape::mirrored(2), async |cluster| {
        let flaps = async {
            for _ in 0..12 {
                cluster.kill(&[Machine::Node(0)]).await;
                sleep(SUSPICION).await;
                cluster.start(&[Machine::Node(0)]).await;
                sleep(SUSPICION * 2).await;
            }
        };
        let (wait, epochs) = endure(cluster, &cluster.user().await, flaps).await;
        assert!(wait < SUSPICION && epochs <= 4, "{wait:?}, {epochs} epochs");
    });
}

#[test]
fn one_controllers_view_of_a_partition_evicts_no_healthy_server() {
    // The active sequencer's controller and the standby's, each blind to one node and to all.
    for (blind, hidden) in [(0, 1), (1, 1), (0, 4), (1, 4)] {
        run(Shape::mirrored(2), async move |cluster| {
            let user = cluster.user().await;
            let _cut = cluster.cut(&[Machine::Sequencer(blind)], &cluster.nodes()[..hidden]);
            let (wait, epochs) = endure(cluster, &user, sleep(LONG)).await;
            assert!(wait < SUSPICION && epochs == 0, "{wait:?}, {epochs} epochs");
            assert_eq!(cluster.coverage().of(Milestone::Eviction), 0);
        });
    }
}

#[test]
fn with_no_chain_of_full_strength_reads_go_on_and_appends_fail_until_fewer_copies_are_allowed() {
    run(Shape::mirrored(1), async |cluster| {
        let (user, [head, _]) = (cluster.user().await, first_chain(cluster));
        let offsets = append_many(&user, &[], 5).await;
        cluster.kill(&[head]).await;
        assert_eq!(eviction(cluster, head).await.halt, Some(Halt::TooFewUnits));
        assert_eq!(user.append(&[]).await, Err(Error::TooFewUnits));
        assert_eq!(whole_log(cluster).await, offsets);

        cluster.operator().set_min_copies(1).await.unwrap();
        assert_eq!(user.append(&[]).await.unwrap().0, 5);
    });
}

#[test]
fn a_draining_node_takes_appends_again_while_its_successor_is_down() {
    run(Shape::mirrored(1).with_spare(), async |cluster| {
        let (user, [head, _], spare) =
            (cluster.user().await, first_chain(cluster), Machine::Node(2));
        let mut offsets = append_many(&user, &[], 20).await;
        let frozen = freeze(cluster);
        cluster.operator().drain(&Selection { node: head.address(), drive: None }).await.unwrap();
        cluster.kill(&[spare]).await;
        drop(frozen);
        assert_eq!(eviction(cluster, spare).await.halt, None);
        let (wait, epochs) = endure(cluster, &user, sleep(LONG)).await;
        assert!(wait < SUSPICION && epochs == 0, "{wait:?}, {epochs} epochs");
        offsets.push(user.append(&[]).await.unwrap());
        assert!(cluster.chain(offsets[20]).contains(&head));

        cluster.start(&[spare]).await;
        cluster.healed().await;
        assert!(offsets.iter().all(|offset| !cluster.chain(*offset).contains(&head)));
    });
}
