//! Ordered producers, conditional appends, and settling an unknown outcome later.

use futures_util::future::{join, join_all, try_join_all};
use milonga_client::{AppendId, Error};
use milonga_protocol::wire::Offset;
use milonga_sim::cluster::{Cluster, Content, Machine, SUSPICION, Shape, TICK, User, stream};
use tokio::time::{Instant, sleep};

use crate::support::*;

/// Sends entries for a while, and gives the outcome of each.
async fn produce(user: &User) -> Vec<Result<Offset, Error>> {
    let (mut producer, mut receipts) = (user.producer(&[stream(1)]), Vec::new());
    for _ in 0..24 {
        receipts.push(producer.send(0).await);
        sleep(TICK).await;
    }
    join_all(receipts).await
}

async fn interrupt_a_producer(cluster: &Cluster, fails_over: bool) {
    let (user, other, [head, _]) =
        (cluster.user().await, cluster.user().await, first_chain(cluster));
    let meanwhile = async {
        match fails_over {
            true => drop(fail_over(cluster).await),
            false => assert_eq!(other.fill(Offset(0)).await, Ok(Content::Junk)),
        }
    };
    let outcomes = interrupt(cluster, (&user, head), produce(&user), meanwhile).await;
    let offsets = Vec::from_iter(outcomes.into_iter().map(Result::unwrap));
    assert_eq!(whole_log(cluster).await, offsets);
}

#[test]
fn a_fill_or_a_failover_in_the_middle_of_a_producers_pipeline_keeps_its_order() {
    for fails_over in [false, true] {
        let shape = Shape { stripe: 4, ..Shape::mirrored(2) };
        run(shape, async move |it| interrupt_a_producer(it, fails_over).await);
    }
}

#[test]
fn a_producers_part_that_is_cut_short_and_half_trimmed_is_unknown_as_a_whole() {
    run(Shape::mirrored(1), async |cluster| {
        let (slow, other, [_, last]) =
            (cluster.user().await, cluster.user().await, first_chain(cluster));
        let produce = async {
            let mut producer = slow.producer(&[]);
            join(producer.send(0).await, producer.send(0).await).await
        };
        let meanwhile = async {
            other.trim(None, Offset(1)).await.unwrap();
            fail_over(cluster).await;
        };
        let outcomes = interrupt(cluster, (&slow, last), produce, meanwhile).await;
        let (Err(Error::OutcomeUnknown { .. }), Err(Error::OutcomeUnknown { id: Some(id), .. })) =
            outcomes
        else {
            panic!("{outcomes:?}")
        };
        assert_eq!(other.settle(id).await, Ok(Some(Offset(1))));
    });
}

async fn hasty_user(cluster: &Cluster) -> User {
    let user = cluster.user_with(|config| config.timeout(SUSPICION)).await.unwrap();
    user.check().await.unwrap();
    user
}

#[test]
fn a_producers_run_may_outlast_the_timeout_while_its_parts_land_in_turn() {
    const COUNT: usize = 64;
    run(Shape { stripe: 1, ..Shape::mirrored(2) }, async |cluster| {
        let (mut producer, mut receipts) = (hasty_user(cluster).await.producer(&[]), Vec::new());
        // None of these waits, so they make one run.
        for _ in 0..COUNT {
            receipts.push(producer.send(0).await);
        }
        let began = Instant::now();
        assert_eq!(try_join_all(receipts).await, Ok(consecutive(Offset(0), COUNT)));
        assert!(began.elapsed() > SUSPICION * 2, "it took only {:?}", began.elapsed());
    });
}

#[test]
fn a_producer_appends_nothing_after_an_entry_whose_outcome_is_unknown() {
    run(Shape::mirrored(1), async |cluster| {
        let (user, [_, last]) = (hasty_user(cluster).await, first_chain(cluster));
        let cut = cluster.cut_one_way(&[user.machine], &[last]);
        let outcomes = produce(&user).await;
        drop(cut);
        let is_unknown = |it: &&_| matches!(it, Err(Error::OutcomeUnknown { .. }));
        let unknown = outcomes.iter().take_while(is_unknown).count();
        assert!((1..outcomes.len()).contains(&unknown), "{outcomes:?}");
        assert!(outcomes[unknown..].iter().all(|it| *it == Err(Error::Abandoned)), "{outcomes:?}");
        assert_eq!(whole_log(cluster).await, consecutive(Offset(0), unknown));
    });
}

async fn race_on_one_condition(cluster: &Cluster) {
    let users = join_all((0..3).map(|_| cluster.user())).await;
    let mut last = None;
    for _ in 0..4 {
        let racers = users.iter().chain(&users[..1]);
        let outcomes = join_all(racers.map(|user| user.append_after(stream(1), last, &[]))).await;
        let winners = Vec::from_iter(outcomes.iter().flatten());
        assert_eq!(winners.len(), 1, "{outcomes:?}");
        last = Some(*winners[0]);
    }
}

#[test]
fn of_the_appends_that_expect_one_entry_one_wins() {
    run(Shape::mirrored(2), race_on_one_condition);
}

#[test]
fn a_condition_counts_a_dead_writers_entry_if_the_head_has_it_and_not_its_bare_token() {
    run(Shape::mirrored(1), async |cluster| {
        let user = cluster.user().await;
        leave_holes(cluster, &[stream(1)], 2).await;
        let own = user.append_after(stream(1), None, &[]).await.unwrap();
        let dead = die_after_head(cluster, &[stream(1)]).await;
        let lost = user.append_after(stream(1), Some(own), &[]).await;
        assert!(matches!(lost, Err(Error::ConditionFailed { last, .. }) if last == Some(dead)));
        user.append_after(stream(1), Some(dead), &[]).await.unwrap();
    });
}

#[test]
fn a_conditional_append_that_loses_its_offset_judges_again() {
    run(Shape::mirrored(2), async |cluster| {
        let (slow, other) = (cluster.user().await, cluster.user().await);
        let first = slow.append(&[stream(1)]).await.unwrap();
        let (head, mut won) = (cluster.chain(first.next())[0], None);
        let meanwhile = async { won = other.append_after(stream(1), Some(first), &[]).await.ok() };
        let append = slow.append_after(stream(1), Some(first), &[]);
        let lost = interrupt(cluster, (&slow, head), append, meanwhile).await;
        assert!(won.is_some());
        assert!(
            matches!(lost, Err(Error::ConditionFailed { last, .. }) if last == won),
            "{lost:?}"
        );
    });
}

#[test]
fn a_condition_on_an_entry_that_was_trimmed_says_so() {
    run(Shape::mirrored(1), async |cluster| {
        let user = cluster.user().await;
        let offsets = append_many(&user, &[stream(1)], 2).await;
        user.trim(Some(stream(1)), offsets[1].next()).await.unwrap();
        let result = user.append_after(stream(1), Some(offsets[0]), &[]).await;
        assert!(matches!(result, Err(Error::Trimmed { .. })), "{result:?}");
    });
}

#[test]
fn a_loser_is_told_the_last_entry_though_trims_overtake_its_search() {
    for ticks in [4, 6, 8] {
        run(Shape::mirrored(1), async move |cluster| {
            let (user, streams) = (cluster.user().await, [stream(1)]);
            let last = user.append_many(&streams, &[9000; 50]).await.pop().unwrap().unwrap();
            let trim = async |step: u32| {
                sleep(TICK * ticks * step).await;
                user.trim(Some(stream(1)), Offset((step * 6).into())).await.unwrap();
            };
            let (lost, _) =
                join(user.append_after(stream(1), None, &[]), join_all((1..8).map(trim))).await;
            assert!(
                matches!(lost, Err(Error::ConditionFailed { last: told, .. }) if told == Some(last)),
                "{lost:?}"
            );
        });
    }
}

#[test]
fn a_token_from_a_deposed_sequencer_does_not_fail_a_condition_that_holds() {
    run(Shape::mirrored(1), async |cluster| {
        let (exile, other, old) = (cluster.user().await, cluster.user().await, cluster.layout());
        let exiles = [cluster.active(), exile.machine];
        let mut rest = [cluster.servers(), vec![Machine::Store, other.machine]].concat();
        rest.retain(|machine| !exiles.contains(machine));
        let cut = cluster.cut(&exiles, &rest);
        cluster.until("a standby has taken over", |it| it.sequencer != old.sequencer).await;
        let last = append_many(&other, &[stream(1)], 3).await[2];
        let heal = async {
            sleep(MOMENT).await;
            drop(cut);
        };
        let (result, ()) = join(exile.append_after(stream(1), Some(last), &[]), heal).await;
        assert_eq!(result, Ok(last.next()));
    });
}

/// Has a client give up an append for want of `unreached`. Its write arrives when the cut ends.
async fn leave_unknown(cluster: &Cluster, unreached: Machine) -> (AppendId, impl Drop) {
    let user = hasty_user(cluster).await;
    let cut = cluster.cut_one_way(&[user.machine], &[unreached]);
    match user.append(&[]).await {
        Err(Error::OutcomeUnknown { id: Some(id), .. }) => (id, cut),
        other => panic!("the outcome is known: {other:?}"),
    }
}

pub(crate) async fn settle_from_another_client(cluster: &Cluster) {
    let (user, [head, last]) = (cluster.user().await, first_chain(cluster));
    let ((done, first_cut), (lost, second_cut)) =
        join(leave_unknown(cluster, last), leave_unknown(cluster, head)).await;
    let settle = async || try_join_all([done, lost].map(|id| user.settle(id))).await.unwrap();
    let outcomes = settle().await;
    drop((first_cut, second_cut));
    fail_over(cluster).await;
    assert_eq!(whole_log(cluster).await, [done.offset()]);
    assert_eq!(outcomes, [Some(done.offset()), None]);
    assert_eq!(settle().await, outcomes);
}

#[test]
fn another_client_settles_an_unknown_outcome_for_good() {
    run(Shape::mirrored(1), settle_from_another_client);
}

#[test]
fn an_unknown_outcome_whose_offset_a_later_epoch_grants_again_is_not_done() {
    run(Shape::mirrored(1), async |cluster| {
        let (user, [head, _]) = (cluster.user().await, first_chain(cluster));
        let (id, _cut) = leave_unknown(cluster, head).await;
        assert_eq!(fail_over(cluster).await.base, id.offset());
        assert_eq!(user.settle(id).await, Ok(None));
        assert_eq!(user.append(&[]).await, Ok(id.offset()));
        assert_eq!(user.settle(id).await, Ok(None));
    });
}
