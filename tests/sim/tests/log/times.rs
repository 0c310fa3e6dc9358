//! The times of entries. The checks of the history judge every one that a reader gives.

use milonga_protocol::wire::{Layout, Offset};
use milonga_sim::cluster::{Cluster, Machine, SUSPICION, Shape, WrongClock};
use tokio::time::sleep;

use crate::support::*;

/// Appends in three epochs, and finds the entries of each by the true time.
pub(crate) async fn seek_through_failovers(cluster: &Cluster) {
    let (user, mut marks) = (cluster.user().await, Vec::new());
    for round in 0..3 {
        if round > 0 {
            fail_over(cluster).await;
        }
        // The log's clock is behind by as long as an epoch takes to start.
        let before = cluster.date();
        sleep(SUSPICION * 2).await;
        marks.push((before, append_many(&user, &[], 3).await[0]));
        sleep(SUSPICION).await;
    }
    whole_log(cluster).await;
    for (time, first) in marks {
        assert_eq!(user.offset_at(time).await, Ok(first));
    }
    assert_eq!(user.offset_at(cluster.date() + SUSPICION).await, Ok(Offset(9)));
}

#[test]
fn one_wall_clock_that_is_a_year_out_does_not_move_the_times_of_entries() {
    for wrong in [WrongClock::Ahead, WrongClock::Behind] {
        for (chains, machine) in
            [(1, Machine::Sequencer(1)), (1, Machine::Node(0)), (2, Machine::Node(0))]
        {
            run(Shape::mirrored(chains), async move |cluster| {
                cluster.set_wrong_clock(wrong(machine));
                seek_through_failovers(cluster).await;
            });
        }
    }
}

#[test]
fn a_wall_clock_that_is_a_year_ahead_is_not_believed_when_its_node_is_the_only_one_left() {
    run(chain_of(2), async |cluster| {
        let (user, [head, last]) = (cluster.user().await, first_chain(cluster));
        cluster.set_wrong_clock(WrongClock::Ahead(head));
        let first = user.append(&[]).await.unwrap();
        cluster.power_cut(&[last]).await;
        eviction(cluster, last).await;
        let second = user.append(&[]).await.unwrap();
        assert_eq!((whole_log(cluster).await, first_chain(cluster)), (vec![first, second], [head]));
    });
}

#[test]
fn a_node_is_not_taken_for_the_whole_cluster_when_every_drive_was_last_seen_in_it() {
    run(chain_of(2), async |cluster| {
        let (user, [head, wrong]) = (cluster.user().await, first_chain(cluster));
        cluster.set_wrong_clock(WrongClock::Ahead(wrong));
        let first = user.append(&[]).await.unwrap();
        cluster.power_cut(&[wrong]).await;
        eviction(cluster, wrong).await;
        cluster.power_cut(&[head]).await;
        let evicted = cluster.insert_drive(wrong, 0, cluster.snapshot(head, 0));
        cluster.swap_drive(head, 0);
        cluster.start(&[head, wrong]).await;
        let is_alone = |it: &Layout| it.members.iter().all(|it| it.node == wrong.address());
        cluster.until("one node has had both drives", is_alone).await;
        let second = user.append(&[]).await.unwrap();
        assert_eq!(whole_log(cluster).await, [first, second]);

        cluster.power_cut(&[head]).await;
        cluster.insert_drive(head, 0, evicted);
        cluster.start(&[head]).await;
    });
}

#[test]
fn a_seek_passes_holes_and_stops_at_the_trim_mark() {
    run(Shape::mirrored(2), async |cluster| {
        let (user, began) = (cluster.user().await, cluster.date());
        let early = append_many(&user, &[], 4).await;
        leave_holes(cluster, &[], 20).await;
        let between = cluster.date();
        sleep(SUSPICION * 2).await;
        let late = append_many(&user, &[], 4).await;
        let found = user.offset_at(between).await.unwrap();
        assert_eq!(user.reader(None, Some(found)).drain().await.unwrap(), late);
        user.trim(None, early[2]).await.unwrap();
        assert_eq!(user.offset_at(began - SUSPICION * 2).await, Ok(early[2]));
    });
}
