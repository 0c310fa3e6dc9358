//! Ending an epoch, and agreeing on the next.

use futures_util::future::{join, join_all};
use milonga_protocol::transport::UnitClient;
use milonga_protocol::wire::{Epoch, EpochId, Offset, Refusal, Request, UnitOp};
use milonga_sim::cluster::{Cluster, Fate, Milestone, NodeShape, SUSPICION, Shape, TICK};
use tokio::time::sleep;

use crate::support::*;

async fn seal_under_writes(cluster: &Cluster) {
    let user = cluster.user_with(|config| config.timeout(SUSPICION)).await.unwrap();
    let (frozen, nodes) = (freeze(cluster), first_chain::<2>(cluster));
    let seal =
        async || join_all(nodes.map(async |it| unit(cluster, it).seal().await.unwrap().tail)).await;
    let append = async |number: u32| {
        sleep(TICK * number / 2).await;
        user.append(&[]).await
    };
    let seal_soon = async {
        sleep(MOMENT).await;
        seal().await
    };
    let (results, tails) = join(join_all((0..80).map(append)), seal_soon).await;
    assert!(results.iter().any(Result::is_ok) && results.iter().any(Result::is_err));
    assert!(results.iter().flatten().all(|offset| tails.iter().all(|tail| offset < tail)));

    cluster.power_cut(&nodes).await;
    cluster.start(&nodes).await;
    sleep(TICK).await;
    for node in nodes {
        let refusal = unit(cluster, node).confirm().await.unwrap_err();
        assert!(refusal.is(&Refusal::WrongEpoch), "{refusal}");
    }
    assert_eq!(seal().await, tails, "what was in flight was durable or refused");

    let sealed = cluster.layout().epoch;
    drop(frozen);
    let next = cluster.until("the seal is followed up", |layout| layout.epoch > sealed).await;
    assert_eq!(Some(next.base), tails.into_iter().max());
}

#[test]
fn a_seal_while_writes_are_in_flight_on_several_cores_covers_them_and_survives_a_restart() {
    run(Shape::mirrored(1), seal_under_writes);
}

#[test]
fn a_seal_works_on_a_unit_that_never_heard_of_that_epoch() {
    run(Shape::mirrored(1), async |cluster| {
        let node = cluster.assemble(NodeShape::default());
        cluster.start(&[node]).await;
        sleep(TICK).await;
        let (peer, layout) = (cluster.peer(node), cluster.layout());
        let id = peer.status().await.unwrap().units[0].id;
        let unit = UnitClient { peer, id, epoch: layout.epoch };
        assert_eq!(unit.seal().await.unwrap().tail, Offset(0));
        assert!(unit.perform(UnitOp::Install(layout)).await.unwrap_err().is(&Refusal::WrongEpoch));
    });
}

#[test]
fn a_sequencer_that_restarts_is_chosen_again_or_is_told_twice_starts_each_epoch_once() {
    run(Shape { sequencers: 1, ..Shape::mirrored(1) }, async |cluster| {
        let (user, old, sequencer) = (cluster.user().await, cluster.layout(), cluster.active());
        append_many(&user, &[], 3).await;
        let frozen = freeze(cluster);
        cluster.kill(&[sequencer]).await;
        cluster.start(&[sequencer]).await;
        sleep(TICK).await;
        let peer = cluster.peer(sequencer);
        let refuses = async |epoch: Epoch| {
            peer.tokens(EpochId::new(cluster.layout().origin, epoch), 1, &[])
                .await
                .is_err_and(|error| error.is(&Refusal::WrongEpoch))
        };
        peer.call(Request::Announce(old.clone())).await.unwrap();
        assert!(refuses(old.epoch).await, "that epoch names the process that died");

        drop(frozen);
        assert_eq!(user.append(&[]).await, Ok(Offset(3)));
        let new = cluster.layout();
        assert_ne!(new.sequencer, old.sequencer);
        peer.call(Request::Announce(new)).await.unwrap();
        peer.call(Request::Announce(old.clone())).await.unwrap();
        assert!(refuses(old.epoch).await);
        assert_eq!(user.check().await, Ok(Offset(4)), "the epoch did not start again");
    });
}

fn three_sequencers() -> Shape {
    Shape { sequencers: 3, ..Shape::mirrored(1).with_spare() }
}

/// Kills the sequencer and a node, and then the standby that has sealed in order to take over.
async fn lose_the_controller(cluster: &Cluster, fate: Fate) {
    let (user, [_, last]) = (cluster.user().await, first_chain(cluster));
    let mut offsets = append_many(&user, &[], 3).await;
    let proposer = cluster.store().ambush(fate);
    cluster.kill(&[cluster.active(), last]).await;
    let proposer = proposer.await.unwrap();
    cluster.kill(&[proposer]).await;

    offsets.push(user.append(&[]).await.unwrap());
    assert!(is_evicted(&cluster.layout(), last));
    assert_ne!(cluster.active(), proposer);
    assert_eq!(whole_log(cluster).await, offsets);
}

#[test]
fn a_controller_dies_between_seal_and_layout_and_another_finishes() {
    for fate in [Fate::Lost, Fate::Unanswered] {
        run(three_sequencers(), async move |it| lose_the_controller(it, fate).await);
    }
}

#[test]
fn two_controllers_race_and_one_layout_wins() {
    run(three_sequencers(), async |cluster| {
        lose_the_controller(cluster, Fate::Late).await;
        sleep(SUSPICION * 10).await;
        let coverage = cluster.coverage();
        assert!(
            coverage.of(Milestone::LateWin) + coverage.of(Milestone::LostRace) > 0,
            "they raced"
        );
    });
}

#[test]
fn no_layout_follows_unless_a_unit_of_every_chain_was_sealed() {
    run(Shape::mirrored(2), async |cluster| {
        let (user, chain) = (cluster.user().await, first_chain::<2>(cluster));
        let (offsets, epoch) = (append_many(&user, &[], 6).await, cluster.layout().epoch);
        cluster.power_cut(&chain).await;
        cluster.kill(&[cluster.active()]).await;
        sleep(SUSPICION * 8).await;
        assert_eq!(cluster.layout().epoch, epoch);

        cluster.start(&chain[1..]).await;
        assert_eq!(eviction(cluster, chain[0]).await.base, Offset(6));
        assert_eq!(whole_log(cluster).await, offsets);
    });
}

#[test]
fn a_unit_that_is_slow_to_answer_the_seal_stays_if_its_reply_is_counted_in_the_base() {
    run(chain_of(3), async |cluster| {
        let chain = first_chain::<3>(cluster);
        let highest = die_after_head(cluster, &[]).await;
        cluster.bays(chain[0])[0].lag.set(SUSPICION);
        assert_eq!(fail_over(cluster).await.base, highest.next());
        assert_eq!(first_chain(cluster), chain);
        cluster.bays(chain[0])[0].lag.take();
    });
}

#[test]
fn a_unit_that_is_too_slow_to_answer_the_seal_leaves_and_the_survivors_keep_their_order() {
    run(chain_of(3), async |cluster| {
        let [head, middle, last] = first_chain(cluster);
        append_many(&cluster.user().await, &[], 2).await;
        die_after_head(cluster, &[]).await;
        cluster.bays(head)[0].lag.set(SUSPICION * 8);
        let layout = fail_over(cluster).await;
        assert!(is_evicted(&layout, head));
        assert_eq!((layout.base, first_chain(cluster)), (Offset(2), [middle, last]));
        cluster.bays(head)[0].lag.take();
    });
}
