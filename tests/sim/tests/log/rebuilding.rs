//! Bringing chains back to full strength.

use std::time::Duration;

use futures_util::future::{join3, try_join_all};
use milonga_client::{Client, Error};
use milonga_node::Geometry;
use milonga_protocol::wire::Offset;
use milonga_sim::cluster::{
    Cluster, Content, Damage, Machine, Milestone, SUSPICION, Shape, Simulation, TICK, stream,
};
use tokio::time::sleep;

use crate::support::*;

pub(crate) async fn return_with_strays(cluster: &Cluster) {
    let (user, [head, last]) = (cluster.user().await, first_chain(cluster));
    user.append(&[]).await.unwrap();
    let below_base = die_after_head(cluster, &[]).await;
    user.append(&[]).await.unwrap();
    let above_base = die_after_head(cluster, &[]).await;
    cluster.power_cut(&[head]).await;
    assert_eq!(eviction(cluster, head).await.base, above_base);
    assert_eq!(user.fill(below_base).await, Ok(Content::Junk));
    assert_eq!(user.append(&[]).await, Ok(above_base));
    let log = whole_log(cluster).await;

    cluster.start(&[head]).await;
    cluster.healed().await;
    assert_eq!(first_chain(cluster), [last, head]);
    cluster.power_cut(&[head, last]).await;
    cluster.start(&[head]).await;
    eviction(cluster, last).await;
    assert_eq!(user.read(below_base).await, Ok(Content::Junk));
    assert_eq!(whole_log(cluster).await, log);
}

#[test]
fn a_unit_returns_with_entries_its_mirror_never_got_and_durably_drops_them() {
    run(chain_of(2), return_with_strays);
}

#[test]
fn a_unit_that_returns_copies_only_what_it_missed() {
    run(chain_of(2), async |cluster| {
        let (user, [_, last]) = (cluster.user().await, first_chain(cluster));
        append_many(&user, &[], 30).await;
        cluster.kill(&[last]).await;
        append_many(&user, &[], 5).await;
        cluster.start(&[last]).await;
        cluster.healed().await;
        assert_eq!(cluster.coverage().of(Milestone::Copy), 5);
    });
}

#[test]
fn a_rebuild_starts_only_after_its_delay() {
    run(
        Shape { rebuild_delay: SUSPICION * 6, ..Shape::mirrored(1).with_spare() },
        async |cluster| {
            let (user, [head, last]) = (cluster.user().await, first_chain(cluster));
            append_many(&user, &[], 10).await;
            cluster.kill(&[last]).await;
            user.append(&[]).await.unwrap();
            sleep(SUSPICION * 5).await;
            assert_eq!(cluster.coverage().of(Milestone::Copy), 0);
            cluster.healed().await;
            assert_eq!(first_chain(cluster), [head, SPARE]);
        },
    );
}

const SPARE: Machine = Machine::Node(2);

/// Runs `meanwhile` in the midst of a copy to the spare, which must then serve alone.
async fn rebuild(cluster: &Cluster, meanwhile: impl Future<Output = ()>) {
    let (user, [head, last]) = (cluster.user().await, first_chain(cluster));
    // They fill several segments, which the spare cannot write all at once.
    let append = async |number| user.append_many(&[stream(number)], &[5000; 40]).await;
    assert!(append(1).await.iter().all(Result::is_ok));
    leave_holes(cluster, &[stream(1)], 3).await;
    assert!(append(2).await.iter().all(Result::is_ok));
    user.trim(Some(stream(1)), Offset(10)).await.unwrap();

    cluster.bays(SPARE)[0].lag.set(TICK * 6);
    cluster.power_cut(&[last]).await;
    for _ in (0..1000).take_while(|_| cluster.coverage().of(Milestone::Copy) == 0) {
        sleep(TICK).await;
    }
    assert!((1..70).contains(&cluster.coverage().of(Milestone::Copy)), "the copy is under way");
    assert_eq!(first_chain(cluster), [head], "a partial copy serves nothing");
    meanwhile.await;
    cluster.bays(SPARE)[0].lag.take();
    cluster.healed().await;

    let log = whole_log(cluster).await;
    cluster.power_cut(&[head]).await;
    eviction(cluster, head).await;
    assert_eq!(first_chain(cluster), [SPARE]);
    assert_eq!(whole_log(cluster).await, log);
    assert_eq!(user.read(Offset(9)).await, Ok(Content::Trimmed));
}

fn eager() -> Shape {
    Shape { rebuild_delay: Duration::ZERO, ..Shape::mirrored(1).with_spare() }
}

#[test]
fn a_rebuild_under_writes_fills_and_trims_serves_only_once_it_is_whole_with_its_marks() {
    run(eager(), async |cluster| {
        let user = cluster.user().await;
        let meanwhile = async {
            let (fill, trim) = (user.fill(Offset(41)), user.trim(Some(stream(2)), Offset(60)));
            let (_, filled, trimmed) = join3(append_many(&user, &[], 10), fill, trim).await;
            assert_eq!((filled, trimmed), (Ok(Content::Junk), Ok(())));
        };
        rebuild(cluster, meanwhile).await;
        assert_eq!(user.read(Offset(59)).await, Ok(Content::Trimmed));
    });
}

#[test]
fn a_rebuild_that_is_interrupted_serves_only_once_it_is_whole() {
    run(eager(), async |cluster| {
        let power_cut = async {
            cluster.power_cut(&[SPARE]).await;
            cluster.start(&[SPARE]).await;
        };
        rebuild(cluster, power_cut).await;
    });
    run(eager(), async |cluster| rebuild(cluster, async { drop(fail_over(cluster).await) }).await);
}

#[test]
fn a_damaged_entry_on_the_survivor_keeps_only_itself_from_being_rebuilt() {
    run_unaudited(eager(), async |cluster| {
        let (user, [head, last]) = (cluster.user().await, first_chain(cluster));
        let offsets = append_many(&user, &[], 20).await;
        assert!(cluster.damage(head, offsets[7], Damage::Body));
        cluster.kill(&[last]).await;
        eviction(cluster, last).await;
        sleep(SUSPICION * 2).await;
        cluster.steadied().await;
        for offset in &offsets {
            let copies = if *offset == offsets[7] { 1 } else { 2 };
            assert_eq!(cluster.chain(*offset), [head, SPARE][..copies]);
        }

        let client = cluster.launch(Client::connect_with).join().await.unwrap();
        let read = client.read(offsets[7]).await;
        assert!(matches!(read, Err(Error::Corrupt(why)) if why.starts_with("offset 7:")));
        user.trim(None, offsets[8]).await.unwrap();
        cluster.healed().await;
        cluster.audit().await;
    });
}

/// It is large, so it has one seed, and its entries are not in the history.
#[test]
fn a_copy_of_more_scattered_survivors_than_a_catalog_has_ranges_for_becomes_whole() {
    let geometry = Geometry { shards: 1, zones: 1024, journal_bytes: 32 << 10, ..eager().geometry };
    let simulation = Simulation { seed: 0, shape: Shape { geometry, ..eager() }, bug: None };
    let script = async |cluster: Cluster| {
        let client = cluster.launch(Client::connect_with).join().await.unwrap();
        let [head, last] = first_chain(&cluster);
        for _ in 0..32 {
            let streams = [[stream(1)], [stream(2)]];
            let appends = (0..500).map(|number| client.multiappend(&streams[number % 2], "x"));
            try_join_all(appends).await.unwrap();
        }
        client.trim_stream(stream(1), client.check().await.unwrap()).await.unwrap();
        cluster.kill(&[last]).await;
        cluster.healed().await;
        assert_eq!(first_chain(&cluster), [head, SPARE]);
        assert_eq!(cluster.coverage().of(Milestone::FullDrive), 0);
    };
    simulation.run(script).unwrap_or_else(|failure| panic!("{failure}"));
}
