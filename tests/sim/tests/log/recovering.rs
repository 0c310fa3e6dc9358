//! Losses that only an operator may decide about.

use std::pin::pin;

use futures_util::future::select;
use milonga_client::{Client, Error, Slot};
use milonga_control::{Acceptance, Offsets, Recovery};
use milonga_protocol::wire::Offset;
use milonga_sim::cluster::{Cluster, SUSPICION, Shape};
use tokio::time::sleep;

use crate::support::*;

async fn recover(cluster: &Cluster, accepted: Acceptance) -> Recovery {
    cluster.operator().recover(&cluster.file(), accepted).await.unwrap()
}

fn risks(recovery: &Recovery) -> Vec<(Offsets, Acceptance)> {
    recovery.risks.iter().map(|risk| (risk.offsets.clone(), risk.needs)).collect()
}

#[test]
fn every_unit_of_a_chain_is_lost_and_an_evicted_copy_is_used_only_when_asked() {
    run(Shape::mirrored(1).with_spare(), async |cluster| {
        let (user, [head, last]) = (cluster.user().await, first_chain(cluster));
        let mut offsets = append_many(&user, &[], 3).await;
        cluster.kill(&[last]).await;
        eviction(cluster, last).await;
        offsets.extend(append_many(&user, &[], 2).await);
        let epoch = cluster.layout().epoch;
        cluster.power_cut(&[head]).await;
        cluster.start(&[last]).await;
        assert!(matches!(user.read(Offset(0)).await, Err(Error::Unavailable(_))));

        let refused = recover(cluster, Acceptance::Nothing).await;
        assert_eq!(risks(&refused), [(Offsets(Offset(0)..Offset(3)), Acceptance::Copy)]);
        assert_eq!((refused.epoch, cluster.layout().epoch), (None, epoch));
        assert!(recover(cluster, Acceptance::Copy).await.epoch > Some(epoch));
        assert_eq!(whole_log(cluster).await, offsets);
        user.append(&[]).await.unwrap();
    });
}

/// The entries are not in the history, whose checks allow no loss.
#[test]
fn every_unit_of_a_chain_is_lost_and_the_log_goes_on_once_the_loss_is_accepted() {
    run_unaudited(Shape::mirrored(2), async |cluster| {
        let client = cluster.launch(Client::connect_with).join().await.unwrap();
        for _ in 0..6 {
            client.append("old").await.unwrap();
        }
        cluster.power_cut(&first_chain::<2>(cluster)).await;
        sleep(SUSPICION * 2).await;

        let refused = recover(cluster, Acceptance::Copy).await;
        assert_eq!(risks(&refused), [(Offsets(Offset(0)..Offset::END), Acceptance::Loss)]);
        assert_eq!(refused.epoch, None);
        assert!(recover(cluster, Acceptance::Loss).await.epoch.is_some());
        assert_eq!(client.append("new").await, Ok(Offset(6)));
        let (mut reader, mut kept) = (client.read_log(None), Vec::new());
        while let Some(record) = reader.next().await.unwrap() {
            kept.push(record.offset.0);
        }
        assert_eq!(kept, [1, 3, 5, 6]);
        assert_eq!(client.read(Offset(2)).await, Ok(Slot::Trimmed));
    });
}

#[test]
fn a_recovery_that_is_interrupted_once_its_epoch_is_agreed_is_finished_by_a_controller() {
    run_unaudited(Shape { rebuild_delay: SUSPICION, ..Shape::mirrored(2) }, async |cluster| {
        let client = cluster.launch(Client::connect_with).join().await.unwrap();
        for _ in 0..6 {
            client.append("old").await.unwrap();
        }
        cluster.power_cut(&first_chain::<2>(cluster)).await;
        sleep(SUSPICION * 2).await;

        let epoch = cluster.layout().epoch;
        let agreed = cluster.until("the loss is accepted", |layout| layout.epoch > epoch);
        select(pin!(recover(cluster, Acceptance::Loss)), pin!(agreed)).await;
        cluster.healed().await;
        for lost in [0, 2, 4] {
            assert_eq!(client.read(Offset(lost)).await, Ok(Slot::Trimmed));
        }
        assert_eq!(cluster.layout().write_offs, []);
    });
}

#[test]
fn the_layout_store_cannot_be_written_and_no_working_epoch_is_sealed() {
    run(Shape::mirrored(1).with_spare(), async |cluster| {
        let epoch = cluster.layout().epoch;
        cluster.store().set_read_only(true);
        cluster.operator().set_min_copies(1).await.unwrap_err();
        cluster.kill(&cluster.nodes()[2..]).await;
        sleep(SUSPICION * 5).await;
        let offsets = append_many(&cluster.user().await, &[], 5).await;
        assert_eq!((whole_log(cluster).await, cluster.layout().epoch), (offsets, epoch));
        cluster.store().set_read_only(false);
    });
}

#[test]
fn the_layout_store_is_down_and_appends_and_reads_go_on() {
    run(Shape::mirrored(1).with_spare(), async |cluster| {
        let (epoch, _frozen) = (cluster.layout().epoch, freeze(cluster));
        // With nowhere to put a layout, even a death must not lead to a seal.
        cluster.kill(&cluster.nodes()[2..]).await;
        sleep(SUSPICION * 5).await;
        let offsets = append_many(&cluster.user().await, &[], 5).await;
        assert_eq!(whole_log(cluster).await, offsets);
        assert_eq!(cluster.layout().epoch, epoch);
    });
}

#[test]
fn the_layout_store_is_lost_and_recover_rebuilds_it_from_the_nodes() {
    run(Shape::mirrored(2), async |cluster| {
        let user = cluster.user().await;
        cluster.store().lose();
        let mut offsets = append_many(&user, &[], 5).await;
        assert_eq!(whole_log(cluster).await, offsets);

        let recovery = recover(cluster, Acceptance::Nothing).await;
        assert!(recovery.store_was_lost && recovery.risks.is_empty());
        assert_eq!(recovery.epoch, Some(cluster.layout().epoch));
        fail_over(cluster).await;
        offsets.push(user.append(&[]).await.unwrap());
        assert_eq!(whole_log(cluster).await, offsets);
    });
}
