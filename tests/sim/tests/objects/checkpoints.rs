//! Checkpoints, and the trims that follow them.

use std::time::Duration;

use futures_util::future::{join, join_all};
use milonga_runtime::client::StreamId;
use milonga_runtime::{Config, Error, Handle, History, Object, Place};
use milonga_sim::cluster::{Cluster, TICK};
use milonga_sim::objects::Process;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::support::*;

#[test]
fn a_view_starts_from_a_checkpoint() {
    run(async |cluster| {
        let process = start(cluster).await;
        let (a, early) = (forgetful_table(&process, "a").await, process.now().await.unwrap());
        join_all((0..3).map(async |key| a.put(&key, &1).await.unwrap())).await;
        let mut transactions = Vec::new();
        for key in 0..3 {
            let mut transaction = process.begin();
            a.get_in(&mut transaction, &key).await.unwrap();
            a.put_in(&mut transaction, &(10 + key), &1).unwrap();
            transactions.push(transaction);
        }
        // Only the checkpoint knows that key 0 changed, that key 1 went, and the writer's number.
        let mut writer = a.ordered().unwrap();
        writer.put(&0, &2).await.unwrap();
        writer.delete(&1).await.unwrap();
        a.handle().checkpoint().await.unwrap();
        assert!(has_forgotten(&process, "a", early).await);

        let outcomes = join_all(transactions.into_iter().map(|it| it.commit())).await;
        assert!(matches!(outcomes[..], [Err(Error::Conflict), Err(Error::Conflict), Ok(_)]));
        writer.put(&20, &1).await.unwrap();
        assert_eq!(rows(cluster, "a").await, [(0, 2), (2, 1), (12, 1), (20, 1)]);
    });
}

#[test]
fn a_checkpoint_waits_for_an_undecided_commit_that_writes_its_object() {
    for spoilt in [false, true] {
        run(async move |cluster| {
            let process = start(cluster).await;
            let (b, early) = (forgetful_table(&process, "b").await, process.now().await.unwrap());
            let expected = leave_undecided(cluster, spoilt).await;
            b.handle().checkpoint().await.unwrap();
            assert!(has_forgotten(&process, "b", early).await);
            assert_eq!(rows(cluster, "b").await, expected);
        });
    }
}

#[test]
fn a_stream_is_trimmed_while_a_commit_that_read_it_has_no_decision() {
    for spoilt in [false, true] {
        run(async move |cluster| {
            let expected = leave_undecided(cluster, spoilt).await;
            let process = start_patient(cluster).await;
            let after_commit = process.now().await.unwrap();
            forgetful_table(&process, "a").await.handle().checkpoint().await.unwrap();
            assert!(has_forgotten(&process, "a", after_commit).await);
            process.kill();
            let b = table(&start_patient(cluster).await, "b").await;
            assert_eq!(b.range(..).await.unwrap(), expected);
        });
    }
}

#[test]
fn an_object_is_only_read_by_transactions_or_only_written_by_short_lived_processes() {
    for is_written in [false, true] {
        run(async move |cluster| {
            let founder = start(cluster).await;
            drop(forgetful_table(&founder, "a").await);
            let early = founder.now().await.unwrap();
            for round in 0..10 {
                // Far more than is ever written, but a closing view takes a sixteenth.
                let process =
                    start_with(cluster, Config::default().checkpoint_after(64 << 10)).await;
                let (a, b) = (table(&process, "a").await, table(&process, "b").await);
                match is_written {
                    true => drop(a.put(&round, &0).await.unwrap()),
                    false => drop(copy(&a, &b).await.commit().await.unwrap()),
                }
                process.close().await;
            }
            assert!(has_forgotten(&founder, "a", early).await);
            assert_eq!(rows(cluster, "a").await.len(), if is_written { 10 } else { 0 });
        });
    }
}

#[test]
fn a_checkpoint_is_half_written() {
    run(async |cluster| {
        for round in 0.. {
            let process = start(cluster).await;
            let a = forgetful_table(&process, "a").await;
            assert_eq!(a.len().await, Ok(round.into()));
            a.put(&round, &0).await.unwrap();
            let finished = timeout(TICK * 4 * round.into(), a.handle().checkpoint()).await;
            process.kill();
            if let Ok(result) = finished {
                assert!(result.is_ok() && round > 8);
                return assert_eq!(rows(cluster, "a").await.len(), usize::from(round) + 1);
            }
        }
    });
}

#[test]
fn a_failover_takes_back_the_tail_that_a_half_written_checkpoint_is_trimmed_to() {
    run(async |cluster| {
        for ticks in 0..16 {
            let (dying, process) = (start(cluster).await, start(cluster).await);
            let a = forgetful_table(&process, "a").await;
            a.put(&0, &ticks).await.unwrap();
            let unfinished = table(&dying, "a").await;
            timeout(TICK * 16, unfinished.handle().checkpoint()).await.unwrap_err();
            dying.kill();

            // Tokens that are never written put the tail above the next epoch's base.
            let fail_over = async {
                let (view, active) = (cluster.routes(), [cluster.active()]);
                let sequencer = view.sequencer.unwrap();
                for _ in 0..ticks {
                    sequencer.tokens(view.layout.epoch_id(), 100, &[]).await.unwrap();
                }
                cluster.kill(&active).await;
                cluster.start(&active).await;
            };
            join(a.handle().checkpoint(), fail_over).await.0.unwrap();
            assert_eq!(rows(cluster, "a").await, [(0, ticks)]);
            process.kill();
        }
    });
}

#[test]
fn a_trim_overtakes_a_reader() {
    run(async |cluster| {
        let (writer, reader) = (start(cluster).await, start(cluster).await);
        let (ahead, behind) = (list(&writer).await, list(&reader).await);
        ahead.keep_history(History::Bytes(0)).await.unwrap();
        ahead.update(0).await.unwrap();
        let (_, mut changes) = behind.subscribe(|_| ()).await.unwrap();
        cluster.set_paused(reader.machine, true);
        for item in 1..4 {
            ahead.update(item).await.unwrap();
        }
        ahead.checkpoint().await.unwrap();
        cluster.set_paused(reader.machine, false);

        for _ in 0..100 {
            let seen = behind.read_stale(|list| list.0.clone()).unwrap();
            assert!(seen == [0] || seen == [0, 1, 2, 3], "it showed {seen:?}");
            sleep(TICK).await;
        }
        assert_eq!(items(&behind).await, [0, 1, 2, 3]);
        assert!(matches!(changes.next().await, Err(Error::Lagged(_))));
    });
}

const SPAN: Duration = Duration::from_secs(2);

/// Has a process that lives no longer write to "a", and checkpoint it.
async fn checkpoint_and_end(cluster: &Cluster) {
    let process = start(cluster).await;
    let a = table(&process, "a").await;
    a.handle().keep_history(History::For(SPAN)).await.unwrap();
    a.handle().checkpoint().await.unwrap();
    process.close().await;
}

#[test]
fn a_host_whose_clock_is_ahead_forgets_nothing_early() {
    run(async |cluster| {
        // A simulated runtime's wall clock starts at zero.
        let ahead = start(cluster).await;
        sleep(SPAN * 2).await;
        let (a, early) = (table(&ahead, "a").await, ahead.now().await.unwrap());
        checkpoint_and_end(cluster).await;
        a.handle().checkpoint().await.unwrap();
        assert!(!has_forgotten(&ahead, "a", early).await);
    });
}

#[test]
fn short_lived_processes_forget_in_time_through_a_failover() {
    run(async |cluster| {
        let observer = start(cluster).await;
        drop(table(&observer, "a").await);
        let early = observer.now().await.unwrap();
        checkpoint_and_end(cluster).await;
        sleep(SPAN / 2).await;
        checkpoint_and_end(cluster).await;
        assert!(!has_forgotten(&observer, "a", early).await);

        fail_over(cluster).await;
        sleep(SPAN / 2).await;
        let late = observer.now().await.unwrap();
        checkpoint_and_end(cluster).await;
        assert!(has_forgotten(&observer, "a", early).await);
        assert!(!has_forgotten(&observer, "a", late).await);
    });
}

/// How many chunks of checkpoints the log holds for the first object.
async fn chunks_stored(process: &Process) -> usize {
    let mut count = 0;
    for id in [b"milonga:objc\0\0\0\x01", b"milonga:objd\0\0\0\x01"] {
        let mut reader = process.client().read_stream(StreamId::from_bytes(*id), None);
        while reader.next().await.unwrap().is_some() {
            count += 1;
        }
    }
    count
}

#[test]
fn half_written_checkpoints_do_not_pile_up() {
    run(async |cluster| {
        let observer = start(cluster).await;
        forgetful_table(&observer, "a").await.handle().checkpoint().await.unwrap();
        let whole = chunks_stored(&observer).await;
        for _ in 0..5 {
            let process = start(cluster).await;
            let (a, before) = (table(&process, "a").await, tail(&observer).await);
            // Its claim, and then its first chunk.
            let begun = async { while tail(&observer).await.0 < before.0 + 2 {} };
            tokio::select! {
                biased;
                () = begun => sleep(TICK).await,
                _ = a.handle().checkpoint() => panic!("the checkpoint was finished"),
            }
            process.kill();
            assert!(chunks_stored(&observer).await <= whole + 2);
        }
        assert_eq!(rows(cluster, "a").await, []);
    });
}

#[test]
fn a_displaced_checkpoint_is_void_however_late_it_is_finished() {
    run(async |cluster| {
        let (slow, quick) = (start(cluster).await, start(cluster).await);
        let (behind, ahead) = (forgetful_table(&slow, "a").await, table(&quick, "a").await);
        for round in 0..16 {
            ahead.put(&round, &0).await.unwrap();
            let displace = async {
                sleep(TICK * 3 * round.into()).await;
                ahead.handle().checkpoint().await
            };
            assert_eq!(join(behind.handle().checkpoint(), displace).await, (Ok(()), Ok(())));
            assert_eq!(rows(cluster, "a").await.len(), usize::from(round) + 1);
        }
    });
}

/// Its bytes lack a field that it needs.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Unreadable {
    #[serde(skip_serializing)]
    sum: u32,
}

impl Object for Unreadable {
    const KIND: &str = "unreadable";
    type Update = u32;
    type Output = ();

    fn apply(&mut self, amount: u32, _: Place) {
        self.sum += amount;
    }
}

#[test]
fn a_view_that_does_not_read_back_gets_no_checkpoint_and_keeps_its_history() {
    run(async |cluster| {
        let object: Handle<Unreadable> = start(cluster).await.open("a").await.unwrap();
        object.keep_history(History::Bytes(0)).await.unwrap();
        object.update(7).await.unwrap();
        assert!(matches!(object.checkpoint().await, Err(Error::Encode(_))));
        let other: Handle<Unreadable> = start(cluster).await.open("a").await.unwrap();
        assert_eq!(other.read(|view| view.sum).await, Ok(7));
    });
}
