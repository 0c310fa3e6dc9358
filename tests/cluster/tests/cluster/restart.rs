//! A whole cluster that stops, or is killed, and starts again.

use milonga_client::{Client, Slot};
use milonga_local::LocalCluster;

use crate::support::{Ledger, leave_hole, on_every_shape};

on_every_shape!(
    a_clean_stop_keeps_entries_junk_and_trims,
    kills_under_load_lose_and_double_nothing
);

async fn a_clean_stop_keeps_entries_junk_and_trims(cluster: &mut LocalCluster, client: Client) {
    let ledger = Ledger::new(cluster.endpoint()).await;
    ledger.append(300).await;
    let (kept, hole) = (ledger.entries()[100].0, leave_hole(&cluster.endpoint(), &[]).await);
    client.fill(hole).await.unwrap();
    client.trim(kept).await.unwrap();
    ledger.forget_below(kept);
    let before = cluster.ready().await.unwrap().epoch;

    cluster.stop_all().await.unwrap();
    cluster.start_all().await.unwrap();

    assert!(cluster.healthy().await.unwrap().epoch > before);
    assert_eq!(client.read(hole).await, Ok(Slot::Junk));
    ledger.append(100).await;
    ledger.verify().await;
}

async fn kills_under_load_lose_and_double_nothing(cluster: &mut LocalCluster, _: Client) {
    const EACH_ROUND: usize = 4000;
    let ledger = Ledger::new(cluster.endpoint()).await;
    for round in 0..4 {
        let before = cluster.healthy().await.unwrap().epoch;
        let crash = async {
            ledger.reach(round * EACH_ROUND + 1).await;
            cluster.kill_all();
            cluster.start_all().await.unwrap();
        };
        tokio::join!(ledger.append(EACH_ROUND), crash);
        assert!(cluster.healthy().await.unwrap().epoch > before);
    }
    ledger.verify().await;
}
