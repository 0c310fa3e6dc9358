//! What a sequencer said, once its epoch is over.

use milonga_client::Error;
use milonga_protocol::wire::{Offset, Wait};
use milonga_sim::cluster::{Cluster, Content, Fate, Machine, SUSPICION, Shape, User, stream};

use crate::support::*;

#[test]
fn a_token_from_an_older_epoch_is_never_written_afresh() {
    run(Shape::mirrored(1), async |cluster| {
        let (slow, other, [head, _]) =
            (cluster.user().await, cluster.user().await, first_chain(cluster));
        let meanwhile = async {
            assert_eq!(other.check().await, Ok(Offset(1)), "the slow writer has its token");
            fail_over(cluster).await;
            assert_eq!(other.append(&[]).await, Ok(Offset(0)));
        };
        let offset = interrupt(cluster, (&slow, head), slow.append(&[]), meanwhile).await;
        assert_eq!(offset, Ok(Offset(1)));
        assert_eq!(whole_log(cluster).await, [Offset(0), Offset(1)]);
    });
}

#[test]
fn an_append_that_is_cut_short_after_the_head_keeps_its_offset() {
    run(Shape::mirrored(1), async |cluster| {
        let (user, [_, last]) = (cluster.user().await, first_chain(cluster));
        let meanwhile = async { drop(fail_over(cluster).await) };
        assert_eq!(
            interrupt(cluster, (&user, last), user.append(&[]), meanwhile).await,
            Ok(Offset(0))
        );
        assert_eq!(whole_log(cluster).await, [Offset(0)]);
    });
}

#[test]
fn an_append_that_is_cut_short_and_trimmed_is_unknown_and_is_not_made_again() {
    run(Shape::mirrored(1), async |cluster| {
        let (slow, other, [_, last]) =
            (cluster.user().await, cluster.user().await, first_chain(cluster));
        let meanwhile = async {
            other.trim(None, Offset(1)).await.unwrap();
            fail_over(cluster).await;
        };
        let result = interrupt(cluster, (&slow, last), slow.append(&[]), meanwhile).await;
        assert!(
            matches!(result, Err(Error::OutcomeUnknown { offset: Offset(0), .. })),
            "{result:?}"
        );
        assert_eq!(other.check().await, Ok(Offset(1)));
    });
}

#[test]
fn an_append_that_is_cut_short_and_cannot_be_settled_is_unknown_and_is_not_made_again() {
    run(Shape::mirrored(1), async |cluster| {
        let user = cluster.user_with(|config| config.timeout(SUSPICION * 4)).await.unwrap();
        let [head, _] = first_chain(cluster);
        user.check().await.unwrap();
        let deaf = cluster.cut_one_way(&[head], &[user.machine]);
        let meanwhile = async { drop(fail_over(cluster).await) };
        let [_, last] = first_chain(cluster);
        let result = interrupt(cluster, (&user, last), user.append(&[]), meanwhile).await;
        assert!(
            matches!(result, Err(Error::OutcomeUnknown { offset: Offset(0), .. })),
            "{result:?}"
        );
        drop(deaf);
        assert!(matches!(user.fill(Offset(0)).await, Ok(Content::Data(_))));
        assert_eq!(user.check().await, Ok(Offset(1)));
    });
}

#[test]
fn the_new_base_is_below_a_tail_that_a_reader_was_told_and_it_misses_nothing() {
    run(Shape::mirrored(1), async |cluster| {
        let (user, streams) = (cluster.user().await, [stream(1)]);
        let mut reader = user.reader(Some(stream(1)), None);
        user.append(&streams).await.unwrap();
        leave_holes(cluster, &[], 5).await;
        assert_eq!(user.check().await, Ok(Offset(6)));
        assert_eq!(reader.drain().await.unwrap(), [Offset(0)]);

        assert_eq!(fail_over(cluster).await.base, Offset(1));
        assert_eq!(user.append(&streams).await, Ok(Offset(1)));
        assert_eq!(reader.drain().await.unwrap(), [Offset(1)]);
    });
}

#[test]
fn the_new_base_is_never_below_a_trim_that_was_made_at_a_bare_tail() {
    run(Shape::mirrored(2), async |cluster| {
        let user = cluster.user().await;
        leave_holes(cluster, &[], 5).await;
        user.trim(Some(stream(1)), Offset(5)).await.unwrap();
        assert_eq!(fail_over(cluster).await.base, Offset(5));
        let offset = user.append(&[stream(1)]).await.unwrap();
        assert_eq!(user.reader(Some(stream(1)), None).drain().await.unwrap(), [offset]);
    });
}

/// Cuts off a client with the sequencer and the last unit, and appends without them. Then `stale`
/// gets that client and the offset.
async fn exile(cluster: &Cluster, stale: impl AsyncFnOnce(User, Offset)) {
    let exile = cluster.user_with(|config| config.timeout(SUSPICION)).await.unwrap();
    let (other, old, [_, last]) = (cluster.user().await, cluster.routes(), first_chain(cluster));
    exile.append(&[]).await.unwrap();
    let exiles = [cluster.active(), last, exile.machine];
    let mut rest = [cluster.servers(), vec![Machine::Store, other.machine]].concat();
    rest.retain(|machine| !exiles.contains(machine));
    let _cut = cluster.cut(&exiles, &rest);
    eviction(cluster, last).await;
    let offset = other.append(&[]).await.unwrap();

    let deposed = old.sequencer.unwrap();
    let (tail, _) = deposed.tail(old.layout.epoch_id(), None, Offset(0), Wait::NONE).await.unwrap();
    assert_eq!(tail, offset, "the deposed sequencer still answers");
    stale(exile, offset).await;
}

#[test]
fn a_deposed_sequencer_still_answers_a_cut_off_client_and_its_tail_does_not_count() {
    run(Shape::mirrored(1).with_spare(), async |cluster| {
        exile(cluster, async |user, _| {
            assert!(matches!(user.check().await, Err(Error::Unavailable(_))));
            assert!(matches!(user.reader(None, None).next().await, Err(Error::Unavailable(_))));
        })
        .await;
    });
}

#[test]
fn an_evicted_unit_does_not_tell_a_cut_off_client_that_an_acknowledged_offset_is_unwritten() {
    run(Shape::mirrored(1).with_spare(), async |cluster| {
        exile(cluster, async |user, offset| {
            assert!(matches!(user.read(offset).await, Err(Error::Unavailable(_))));
        })
        .await;
    });
}

/// A client reaches the deposed sequencer and a whole chain, which was sealed and heard no more.
pub(crate) async fn ask_a_sealed_chain(cluster: &Cluster) {
    let exile = cluster.user_with(|config| config.timeout(SUSPICION)).await.unwrap();
    let (other, deposed) = (cluster.user().await, cluster.active());
    exile.append(&[]).await.unwrap();
    let (sealed, open) = (cluster.chain(Offset(0)), cluster.chain(Offset(1)));
    let proposer = cluster.store().ambush(Fate::Unanswered);
    let rest = [cluster.servers(), vec![Machine::Store, other.machine]].concat();
    let _deposed = cluster.cut(&[deposed], &rest);
    let standby = proposer.await.unwrap();
    let _unheard =
        cluster.cut(&[sealed, vec![exile.machine]].concat(), &[open, vec![standby]].concat());

    assert_eq!(other.append(&[]).await, Ok(Offset(1)));
    assert!(matches!(exile.check().await, Err(Error::Unavailable(_))));
}

#[test]
fn a_deposed_sequencers_tail_does_not_count_with_a_chain_that_was_sealed() {
    run(Shape::mirrored(2), ask_a_sealed_chain);
}
