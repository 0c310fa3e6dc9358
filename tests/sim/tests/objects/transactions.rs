//! Conflicts, and commits whose writers do not live to decide them.

use futures_util::future::{join, join_all};
use milonga_protocol::wire::Halt;
use milonga_runtime::limits::MAX_RECORD;
use milonga_runtime::{Config, Error, Keys};
use milonga_sim::cluster::SUSPICION;
use milonga_sim::objects::Process;
use tokio::time::sleep;

use crate::support::*;

#[test]
fn a_client_that_cannot_append_meets_an_undecided_commit() {
    for spoilt in [false, true] {
        run(async move |cluster| {
            let expected = leave_undecided(cluster, spoilt).await;
            cluster.kill(&chain(cluster)[..1]).await;
            cluster.until("appends are halted", |it| it.halt == Some(Halt::TooFewUnits)).await;
            let process = start(cluster).await;
            let before = tail(&process).await;
            assert_eq!(table(&process, "b").await.range(..).await.unwrap(), expected);
            assert_eq!(tail(&process).await, before);
        });
    }
}

#[test]
fn a_commits_reply_is_lost() {
    for gives_up in [false, true] {
        run(async move |cluster| {
            let limit = SUSPICION * if gives_up { 1 } else { 30 };
            let process = Process::start(cluster, move |log| log.timeout(limit), Config::default());
            let process = process.await.unwrap();
            let (a, b) = (table(&process, "a").await, table(&process, "b").await);
            let (transaction, [_, last]) = (copy(&a, &b).await, chain(cluster));
            let cut = cluster.cut_one_way(&[last], &[process.machine]);
            let lose = async {
                sleep(SUSPICION * 2).await;
                cluster.power_cut(&[last]).await;
                cluster.start(&[last]).await;
                drop(cut);
            };
            match join(transaction.commit(), lose).await.0 {
                Ok(_) => assert!(!gives_up),
                Err(error) => assert!(gives_up && matches!(error, Error::OutcomeUnknown(_))),
            }
            cluster.healed().await;
            assert_eq!(b.range(..).await.unwrap(), [(1, 1)]);
            assert_eq!(rows(cluster, "b").await, [(1, 1)]);
        });
    }
}

#[test]
fn the_client_dies_between_commit_and_decision() {
    for (spoilt, has_host) in [(false, false), (false, true), (true, false), (true, true)] {
        run(async move |cluster| {
            let expected = leave_undecided(cluster, spoilt).await;
            // However late it is, nothing is aborted for that.
            sleep(SUSPICION * 10).await;
            let process = start(cluster).await;
            let _host = if has_host { Some(table(&process, "a").await) } else { None };
            for found in join_all((0..3).map(|_| rows(cluster, "b"))).await {
                assert_eq!(found, expected);
            }
            // By now the outcome is in the log.
            sleep(SUSPICION).await;
            let late = table(&start_patient(cluster).await, "b").await;
            assert_eq!(late.range(..).await.unwrap(), expected);
        });
    }
}

#[test]
fn two_records_in_one_entry_touch_the_same_key() {
    run(async |cluster| {
        let process = start(cluster).await;
        let view = list(&process).await;
        let (one, two) = join(view.update_with_offset(1), view.update_with_offset(2)).await;
        let offset = one.clone().unwrap().0;
        assert_eq!((one, two), (Ok((offset, 0)), Ok((offset, 1))));

        let mut transactions = [process.begin(), process.begin()];
        for transaction in &mut transactions {
            transaction.read(&view, &Keys::all(), |_| ()).await.unwrap();
            transaction.write(&view, 3).unwrap();
        }
        let outcomes = join_all(transactions.map(|it| it.commit())).await;
        assert_eq!(outcomes, [Ok(Some(offset.next())), Err(Error::Conflict)]);
        assert_eq!(tail(&process).await, offset.next().next(), "the commits share an entry");
        assert_eq!(items(&list(&start(cluster).await).await).await, [1, 2, 3]);
    });
}

#[test]
fn a_read_of_an_absent_key_a_range_or_a_length() {
    run(async |cluster| {
        let (host, reader) = (start(cluster).await, start(cluster).await);
        let (theirs, server) = (table(&host, "a").await, host.server().await);
        server.offer(theirs.handle()).await.unwrap();
        let out = table(&reader, "b").await;
        for ours in [reader.open_remote::<Table>("a").await.unwrap(), table(&reader, "a").await] {
            // What aborts a read of key 3, of keys 2 to 4, and of the length.
            for (key, inserts, aborts) in [
                (3, true, [true, true, true]),
                (3, false, [true, true, true]),
                (2, true, [false, true, true]),
                (2, false, [false, true, true]),
                (5, true, [false, false, true]),
            ] {
                let mut all = [(); 3].map(|()| reader.begin());
                ours.get_in(&mut all[0], &3).await.unwrap();
                ours.range_in(&mut all[1], 2..5).await.unwrap();
                ours.len_in(&mut all[2]).await.unwrap();
                if inserts { theirs.put(&key, &1).await } else { theirs.delete(&key).await }
                    .unwrap();
                for (mut transaction, aborts) in all.into_iter().zip(aborts) {
                    out.put_in(&mut transaction, &0, &0).unwrap();
                    assert_eq!(transaction.commit().await.err(), aborts.then_some(Error::Conflict));
                }
            }
        }
    });
}

#[test]
fn an_update_or_a_transaction_past_the_size_limit_is_refused_whole() {
    run(async |cluster| {
        let process = start(cluster).await;
        let map: milonga_objects::Map<u8, String> = process.open("large").await.unwrap();
        let (small, before) = (table(&process, "small").await, tail(&process).await);
        let is_refused = |error| matches!(error, Some(Error::TooLarge(_)));
        assert!(is_refused(map.put(&0, &"x".repeat(MAX_RECORD)).await.err()));

        let (mut transaction, half) = (process.begin(), "x".repeat(MAX_RECORD / 2));
        small.put_in(&mut transaction, &0, &0).unwrap();
        map.put_in(&mut transaction, &0, &half).unwrap();
        assert!(is_refused(map.put_in(&mut transaction, &1, &half).err()));
        assert!(is_refused(transaction.commit().await.err()));

        // The keys that it read count too.
        let mut transaction = process.begin();
        transaction.read(small.handle(), &Keys::one(&half), |_| ()).await.unwrap();
        map.put_in(&mut transaction, &0, &half).unwrap();
        assert!(is_refused(transaction.commit().await.err()));

        assert_eq!(tail(&process).await, before);
        assert_eq!((map.len().await, small.len().await), (Ok(0), Ok(0)));
    });
}
