//! Deleted objects, and the new ones that take their streams.

use std::time::Duration;

use futures_util::future::{join, join_all, join3};
use milonga_runtime::{Config, Error, Handle};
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
        assert!(puts.iter().all(|put| matches!(put, Err(Error::Deleted(_)))), "{puts:?}");
        assert_eq!(writer.put(&0, &0).await, Err(Error::Deleted("a".into())));
        assert!(tail(&deleter).await.0 - before.0 <= 50, "some were sent again");
    });
}

/// The ways to write to a table.
#[derive(Clone, Copy, Debug)]
enum Way {
    Put,
    Ordered,
    Alone,
    WithAnother,
    AfterReadingAnother,
}

impl Way {
    async fn write(self, table: &Table, other: &Table) -> Result<(), Error> {
        let mut transaction = table.handle().runtime().begin();
        match self {
            Self::Put => return table.put(&0, &0).await.map(drop),
            Self::Ordered => {
                let mut writer = table.ordered()?;
                let (first, second) = join(writer.put(&0, &0), writer.put(&1, &1)).await;
                assert_eq!(first.clone().err(), second.err());
                return first.map(drop);
            }
            Self::Alone => {}
            Self::WithAnother => other.put_in(&mut transaction, &0, &0)?,
            Self::AfterReadingAnother => transaction = copy(other, other).await,
        }
        table.put_in(&mut transaction, &0, &0)?;
        transaction.commit().await.map(drop)
    }
}

#[test]
fn every_write_of_a_process_that_has_not_heard_of_a_deletion_is_refused() {
    use Way::*;
    run(async |cluster| {
        let deleter = start(cluster).await;
        let hosted = [Put, Ordered, Alone, WithAnother, AfterReadingAnother].map(|way| (way, true));
        let remote = [Put, Alone, WithAnother, AfterReadingAnother].map(|way| (way, false));
        // A view that has missed many updates finds its stream trimmed, and never plays the deletion.
        for missed in [0, 6] {
            for (way, is_hosted) in hosted.into_iter().chain(remote) {
                let writer = start(cluster).await;
                let a = match is_hosted {
                    true => table(&writer, "a").await,
                    false => writer.open_remote("a").await.unwrap(),
                };
                let b = table(&writer, "b").await;
                cluster.set_paused(writer.machine, true);
                let doomed = table(&deleter, "a").await;
                for key in 0..missed {
                    doomed.put(&key, &0).await.unwrap();
                }
                deleter.delete("a").await.unwrap();
                let successor = table(&deleter, "a").await;
                cluster.set_paused(writer.machine, false);

                let case = format!("{way:?}, hosted: {is_hosted}, missed: {missed}");
                assert_eq!(way.write(&a, &b).await, Err(Error::Deleted("a".into())), "{case}");
                assert_eq!((b.len().await, successor.len().await), (Ok(0), Ok(0)), "{case}");
                writer.close().await;
            }
        }
    });
}

#[test]
fn a_write_that_was_applied_before_a_deletion_is_not_called_refused() {
    run(async |cluster| {
        let (writer, deleter) = (start(cluster).await, start(cluster).await);
        let (remote, hosted) = (writer.open_remote("list").await.unwrap(), list(&deleter).await);
        let written = Handle::<List>::post(&remote, 7).unwrap();
        hosted.wait_for(|list| list.0.first().copied()).await.unwrap();
        deleter.delete("list").await.unwrap();
        assert!(written.await.is_ok());
    });
}
