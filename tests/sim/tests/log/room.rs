//! Who gets the drives' room: appends before rebuilds, and spares' too once the others are full.

use std::time::Duration;

use milonga_client::Error;
use milonga_node::Geometry;
use milonga_protocol::wire::{Layout, Offset};
use milonga_sim::cluster::{Cluster, Milestone, SUSPICION, Shape, User};
use tokio::time::{Instant, sleep};

use crate::support::*;

/// Three of these fill a zone.
const ENTRY: usize = 16_000;

/// A drive has room for about a hundred entries, and its rebuild starts at once.
fn small(shape: Shape) -> Shape {
    let geometry = Geometry { shards: 1, zones: 36, ..shape.geometry };
    Shape { geometry, rebuild_delay: Duration::ZERO, ..shape }
}

/// Appends until the first node's drive is this full, and returns the last offset.
async fn fill_to(cluster: &Cluster, user: &User, percent: u8) -> Offset {
    loop {
        let offset = user.append_sized(&[], ENTRY).await.unwrap();
        let drive = cluster.peer(cluster.nodes()[0]).status().await.unwrap().units.remove(0);
        if drive.usable_bytes * 100 <= drive.capacity_bytes * u64::from(100 - percent) {
            return offset;
        }
    }
}

fn is_copying(layout: &Layout) -> bool {
    layout.shares().any(|share| !share.chain.joining.is_empty())
}

async fn assert_warns(cluster: &Cluster, text: &str) {
    let warnings = cluster.status().await.warnings;
    assert!(warnings.iter().any(|warning| warning.contains(text)), "{warnings:#?}");
}

#[test]
fn the_log_is_full_only_once_it_has_grown_onto_all_spares_but_one() {
    run(small(racks("a b c? c? d?")), async |cluster| {
        let (user, mut offsets) = (cluster.user().await, Vec::new());
        let refusal = loop {
            match user.append_sized(&[], ENTRY).await {
                Ok(offset) => offsets.push(offset),
                Err(refusal) => break refusal,
            }
        };
        let (layout, status) = (cluster.layout(), cluster.status().await);
        assert_eq!((refusal, layout.halt, status.writable), (Error::Full, None, false));
        assert_warns(cluster, "the log is full").await;
        assert_eq!(status.extents.last().unwrap().chains[0].racks, ["c", "d"]);
        assert_eq!(layout.members.iter().filter(|member| member.spare).count(), 1);
        assert_eq!(whole_log(cluster).await, offsets);
    });
}

/// Expects appends to have room while the rebuild has none, and a trim below `last` to end that.
async fn stops_short_until_a_trim(cluster: &Cluster, user: &User, last: Offset) {
    cluster.until("no copy is made", |layout| !is_copying(layout)).await;
    cluster.steadied().await;
    let status = cluster.status().await;
    assert!(status.rebuild_lacks_room && status.writable && !status.replicated, "{status:#?}");
    assert_warns(cluster, "no drive has room for another copy").await;
    for _ in 0..3 {
        user.append_sized(&[], ENTRY).await.unwrap();
    }
    assert_eq!(cluster.coverage().of(Milestone::FullDrive), 0);

    user.trim(None, Offset(last.0 - 6)).await.unwrap();
    cluster.healed().await;
}

#[test]
fn a_rebuild_that_would_fill_the_surviving_rack_waits_for_a_trim() {
    run(small(racks("a b a b")), async |cluster| {
        let user = cluster.user().await;
        let last = fill_to(cluster, &user, 60).await;
        cluster.power_cut(&rack(cluster, "b")).await;
        eviction(cluster, rack(cluster, "b")[0]).await;
        stops_short_until_a_trim(cluster, &user, last).await;
    });
}

#[test]
fn a_rebuild_whose_room_appends_have_taken_stops_short() {
    run(small(racks("a b a b")), async |cluster| {
        let user = cluster.user().await;
        let last = fill_to(cluster, &user, 35).await;
        cluster.operator().set_rebuild_rate(Some(0)).await.unwrap();
        cluster.power_cut(&rack(cluster, "b")).await;
        cluster.until("the rebuild has begun", is_copying).await;
        fill_to(cluster, &user, 62).await;
        cluster.operator().set_rebuild_rate(None).await.unwrap();
        stops_short_until_a_trim(cluster, &user, last).await;
    });
}

#[test]
fn a_pause_outlasts_a_failover_and_a_limited_rebuild_takes_its_time() {
    const BYTES: u32 = 4 << 20;
    let shape = Shape { rebuild_delay: Duration::ZERO, ..Shape::mirrored(1).with_spare() };
    run(shape, async |cluster| {
        let (user, [_, last]) = (cluster.user().await, first_chain(cluster));
        let appended = user.append_many(&[], &[4096; BYTES as usize / 4096]).await;
        assert!(appended.iter().all(Result::is_ok));
        cluster.operator().set_rebuild_rate(Some(0)).await.unwrap();
        cluster.kill(&[last]).await;
        cluster.until("the rebuild has begun", is_copying).await;
        fail_over(cluster).await;
        sleep(SUSPICION * 5).await;
        assert_eq!(cluster.coverage().of(Milestone::Copy), 0);
        assert_warns(cluster, "their rebuild is paused").await;

        let (began, time) = (Instant::now(), SUSPICION * 10);
        let rate = f64::from(BYTES) / time.as_secs_f64();
        cluster.operator().set_rebuild_rate(Some(rate as u64)).await.unwrap();
        cluster.until("the copy is whole", |layout| !is_copying(layout)).await;
        assert!((time * 3 / 4..time * 2).contains(&began.elapsed()), "{:?}", began.elapsed());
    });
}
