//! Deleted objects, and the new ones that take their streams.

use std::time::Duration;

use futures_util::future::{join, join_all, join3};
use milonga_runtime::{Config, Error};
use milonga_sim::cluster::{Cluster, TICK};
use milonga_sim::objects::Process;
use tokio::time::sleep;

use crate::support::*;

#[test]
fn a_delete_races_with_a_transaction_and_every_view_agrees_with_its_caller() {
    run(async |cluster| {
        let (writer, deleter) = (start(cluster).await, start(cluster).await);
        let (b, observer) = (table(&writer, "b").await, table(&start(cluster).await, "b").await);
        let mut outcomes = Vec::new();
        for ticks in 0..12 {
            let a = table(&writer, "a").await;
            assert_eq!(a.len().await, Ok(0), "the last of its name and slot left something");
            a.put(&0, &ticks.into()).await.unwrap();
            let transaction = copy(&a, &b).await;
            let commit = async {
                sleep(TICK * ticks).await;
                transaction.commit().await
            };
            let (outcome, deleted) = join(commit, deleter.delete("a")).await;
            deleted.unwrap();
            assert!(matches!(outcome, Ok(_) | Err(Error::Conflict | Error::Deleted(_))));
            for view in [&b, &observer] {
                assert_eq!(view.get(&1).await == Ok(Some(u64::from(ticks) + 1)), outcome.is_ok());
            }
            assert_eq!(a.get(&0).await, Err(Error::Deleted("a".into())));
            outcomes.push(outcome.is_ok());
        }
        assert!(outcomes.contains(&true) && outcomes.contains(&false));
        assert_eq!(rows(cluster, "b").await, b.range(..).await.unwrap());
    });
}

#[test]
fn an_object_is_deleted_while_a_commit_that_read_it_has_no_decision() {
    for spoilt in [false, true] {
        run(async move |cluster| {
            let expected = leave_undecided(cluster, spoilt).await;
            let deleter = start_patient(cluster).await;
            deleter.delete("a").await.unwrap();
            table(&deleter, "a").await.put(&0, &0).await.unwrap();
            deleter.kill();
            assert_eq!(rows(cluster, "b").await, expected);
        });
    }
}

#[test]
fn a_commit_that_read_a_deleted_object_lands_in_the_slot_of_a_new_one() {
    run(async |cluster| {
        let (writer, deleter) = (start_patient(cluster).await, start(cluster).await);
        let (a, b) = (table(&writer, "a").await, table(&writer, "b").await);
        let mut transaction = copy(&a, &b).await;
        a.put_in(&mut transaction, &5, &5).unwrap();
        cluster.set_paused(writer.machine, true);
        let late = async {
            deleter.delete("a").await.unwrap();
            table(&deleter, "a").await.put(&2, &2).await.unwrap();
            let _cut = cluster.cut_one_way(&chain(cluster)[1..], &[writer.machine]);
            cluster.set_paused(writer.machine, false);
            sleep(MOMENT).await;
            cluster.set_paused(writer.machine, true);
        };
        tokio::select! {
            biased;
            outcome = transaction.commit() => panic!("the writer heard {outcome:?}"),
            () = late => writer.kill(),
        };
        assert_eq!(rows(cluster, "b").await, []);
        assert_eq!(rows(cluster, "a").await, [(2, 2)]);
    });
}

/// Lets a process through its calls to the sequencer one at a time, until it has taken `tokens`
/// and made `more` calls. The next is held back until the result is dropped.
async fn stall(cluster: &Cluster, process: &Process, tokens: u64, more: u32) -> impl Drop + use<> {
    let hold = |server| cluster.cut_one_way(&[process.machine], &[server]);
    let (mut held, mut left) = (hold(cluster.active()), more);
    let observer = start(cluster).await;
    let goal = tail(&observer).await.0 + tokens;
    loop {
        if tail(&observer).await.0 >= goal {
            let Some(fewer) = left.checked_sub(1) else { return held };
            left = fewer;
        }
        let unit = hold(chain(cluster)[1]);
        drop(held);
        sleep(MOMENT / 2).await;
        held = hold(cluster.active());
        drop(unit);
        sleep(MOMENT / 2).await;
    }
}

/// One host of the old object is about to forget, and another's losing anchor lands very late.
#[test]
fn a_slow_host_of_a_deleted_object_trims_nothing_of_the_new_one_in_its_slot() {
    for more in 0..2 {
        run(async move |cluster| {
            let patient = |log: milonga_client::Config| log.timeout(Duration::from_secs(60));
            let start_slow = async || Process::start(cluster, patient, Config::default()).await;
            let (loser, winner) = (start_slow().await.unwrap(), start_slow().await.unwrap());
            let views = [forgetful_table(&loser, "a").await, table(&winner, "a").await];
            let (begin, begun) = tokio::sync::oneshot::channel();
            let script = async {
                // A checkpoint is a claim, two chunks and an anchor.
                let anchor = stall(cluster, &loser, 3, 0).await;
                begin.send(()).unwrap();
                let forgetting = stall(cluster, &winner, 4, more).await;
                let process = start(cluster).await;
                process.delete("a").await.unwrap();
                let new = forgetful_table(&process, "new").await;
                new.put(&1, &1).await.unwrap();
                new.handle().checkpoint().await.unwrap();
                drop(anchor);
                sleep(MOMENT).await;
                drop(forgetting);
            };
            let second =
                async { begun.await.map(|()| views[1].handle().checkpoint()).unwrap().await };
            let _ = join3(script, views[0].handle().checkpoint(), second).await;
            assert_eq!(rows(cluster, "new").await, [(1, 1)]);
        });
    }
}

#[test]
fn an_ordered_writer_stops_at_the_deletion_of_its_object() {
    run(async |cluster| {
        let config = Config::default().records_per_entry(1);
        let (process, deleter) = (start_with(cluster, config).await, start(cluster).await);
        let mut writer = table(&process, "a").await.ordered().unwrap();
        deleter.delete("a").await.unwrap();
        let before = tail(&deleter).await;
        let puts = join_all(Vec::from_iter((0..50).map(|key| writer.put(&key, &0)))).await;
        assert!(matches!(puts[0], Err(Error::Deleted(_))) && puts.iter().all(Result::is_err));
        assert!(tail(&deleter).await.0 - before.0 <= 50, "some were sent again");
    });
}
