//! What a reader is told of trims, and what its pages cost a unit.

use milonga_client::Error;
use milonga_node::Geometry;
use milonga_sim::cluster::{Cluster, Shape, User, UserReader, stream};

use crate::support::*;

/// The last entry that a follower has read, by its length, and the entries of another stream that
/// come next. Large ones make it ask for one block at a time, and many take the log past that block.
const SPANS: [(usize, usize); 4] = [(0, 3), (0, 150), (9000, 3), (9000, 150)];

/// A follower of stream 1 that is at its end, while the log has gone on.
async fn idle_follower(
    cluster: &Cluster,
    user: &User,
    (len, others): (usize, usize),
) -> UserReader {
    let last = user.append_sized(&[stream(1)], len).await.unwrap();
    let mut follower = cluster.user().await.reader(Some(stream(1)), None);
    assert_eq!(follower.drain().await.unwrap(), [last]);
    append_many(user, &[stream(2)], others).await;
    follower
}

#[test]
fn a_follower_is_not_told_of_a_trim_that_passed_it_and_took_nothing_from_it() {
    for (chains, span) in [1, 2].into_iter().flat_map(|chains| SPANS.map(|span| (chains, span))) {
        run_unaudited(Shape { stripe: 16, ..Shape::mirrored(chains) }, async move |cluster| {
            let user = cluster.user().await;
            let mut follower = idle_follower(cluster, &user, span).await;
            user.trim(Some(stream(1)), user.check().await.unwrap()).await.unwrap();
            let next = user.append(&[stream(1)]).await.unwrap();
            assert_eq!(follower.follow().await, Ok(next), "{chains} chains, {span:?}");
        });
    }
}

#[test]
fn a_follower_is_told_of_a_trim_that_took_an_entry_from_it() {
    for (span, later) in [(SPANS[0], 0), (SPANS[0], 1), (SPANS[3], 0), (SPANS[3], 1)] {
        run_unaudited(Shape { stripe: 16, ..Shape::mirrored(2) }, async move |cluster| {
            let user = cluster.user().await;
            let mut follower = idle_follower(cluster, &user, span).await;
            let mark = user.append(&[stream(1)]).await.unwrap().next();
            user.trim(Some(stream(1)), mark).await.unwrap();
            append_many(&user, &[stream(1)], later).await;
            let told = follower.follow().await;
            assert!(matches!(told, Err(Error::Trimmed { below, .. }) if below == mark), "{told:?}");
        });
    }
}

#[test]
fn a_unit_with_several_shards_reads_little_more_than_it_gives_to_a_reader_in_order() {
    const COUNT: usize = 512;
    // A block of these entries is more than one shard's share of the largest page.
    let geometry =
        Geometry { shards: 4, block: 128, zones: 16, zone_bytes: 1 << 20, journal_bytes: 64 << 10 };
    run_unaudited(Shape { geometry, ..chain_of(1) }, async |cluster| {
        let (user, [node]) = (cluster.user().await, first_chain(cluster));
        let appended = user.append_many(&[], &[5000; COUNT]).await;
        assert!(appended.iter().all(Result::is_ok));
        assert_eq!(whole_log(cluster).await.len(), COUNT);
        let reads = cluster.peer(node).status().await.unwrap().units[0].reads as usize;
        assert!((COUNT..COUNT + COUNT / 10).contains(&reads), "it read {reads} entries");
    });
}
