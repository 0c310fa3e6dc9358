//! Bringing chains back to full strength.

use std::time::Duration;

use futures_util::future::join3;
use milonga_sim::cluster::{Cluster, Content, Feat, Machine, SUSPICION, Shape, TICK, stream};
use milonga_wire::Offset;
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
        assert_eq!(cluster.coverage().of(Feat::Copy), 5);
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
            assert_eq!(cluster.coverage().of(Feat::Copy), 0);
            cluster.healed().await;
            assert_eq!(first_chain(cluster), [head, SPARE]);
        },
    );
}

const SPARE: Machine = Machine::Node(2);

/// Runs `meanwhile` in the midst of a copy to the spare, which must then serve alone.
async fn rebuild(cluster: &Cluster, meanwhile: impl Future<Output = ()>) {
    let (user, [head, last]) = (cluster.user().await, first_chain(cluster));
    append_many(&user, &[stream(1)], 40).await;
    leave_holes(cluster, &[stream(1)], 3).await;
    append_many(&user, &[stream(2)], 40).await;
    user.trim(Some(stream(1)), Offset(10)).await.unwrap();

    cluster.bays(SPARE)[0].lag.set(TICK * 6);
    cluster.power_cut(&[last]).await;
    for _ in (0..1000).take_while(|_| cluster.coverage().of(Feat::Copy) == 0) {
        sleep(TICK).await;
    }
    assert!((1..70).contains(&cluster.coverage().of(Feat::Copy)), "the copy is under way");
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
