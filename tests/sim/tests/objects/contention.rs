//! Transactions on a hot key: who gets a turn, and what a conflict says.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures_util::future::{join, join_all, join3};
use milonga_runtime::{Config, Error, Keys, Transaction};
use milonga_sim::cluster::TICK;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

/// After this long, a turn passes on even if its holder has not finished.
const LONGEST_TURN: Duration = Duration::from_secs(1);

async fn increment_in(table: &Table, tx: &mut Transaction) -> Result<(), Error> {
    let value = table.get_in(tx, &0).await?.unwrap_or(0);
    table.put_in(tx, &0, &(value + 1))
}

/// Gives how many attempts it took.
async fn increment(table: &Table) -> u32 {
    let attempts = Cell::new(0);
    let body = async |tx: &mut Transaction| {
        attempts.update(|attempts| attempts + 1);
        increment_in(table, tx).await
    };
    table.handle().runtime().transact(body).await.unwrap();
    attempts.get()
}

/// Sets key 0 to zero under its own first attempt at an increment. So its second has the turn, and
/// runs `meanwhile` before it commits.
async fn increment_in_turn(table: &Table, meanwhile: impl AsyncFn()) {
    let attempts = Cell::new(0);
    let body = async |tx: &mut Transaction| {
        increment_in(table, tx).await?;
        match attempts.replace(attempts.get() + 1) {
            0 => _ = table.put(&0, &0).await?,
            1 => meanwhile().await,
            _ => {}
        }
        Ok::<_, Error>(())
    };
    table.handle().runtime().transact(body).await.unwrap();
}

#[test]
fn callers_in_one_runtime_win_a_hot_key_in_turn() {
    const CALLERS: usize = 16;
    const ROUNDS: usize = 4;
    run(async |cluster| {
        let (hot, winners) = (table(&start(cluster).await, "hot").await, RefCell::new(Vec::new()));
        let call = async |caller| {
            for _ in 0..ROUNDS {
                let attempts = increment(&hot).await;
                assert!(attempts <= 3, "caller {caller} made {attempts} attempts");
                winners.borrow_mut().push(caller);
            }
        };
        join_all((0..CALLERS).map(call)).await;
        for round in winners.take().chunks_mut(CALLERS) {
            round.sort_unstable();
            assert_eq!(round, Vec::from_iter(0..CALLERS));
        }
        assert_eq!(hot.get(&0).await, Ok(Some((CALLERS * ROUNDS) as u64)));
    });
}

#[test]
fn two_runtimes_share_a_hot_key() {
    const WINS: usize = 40;
    for callers in [[1, 1], [4, 4], [8, 1]] {
        run(async move |cluster| {
            let hot = async || table(&start(cluster).await, "hot").await;
            let (views, winners) = ([hot().await, hot().await], RefCell::new(Vec::new()));
            let call = async |runtime: usize| {
                while winners.borrow().len() < WINS {
                    increment(&views[runtime]).await;
                    winners.borrow_mut().push(runtime);
                }
            };
            join_all([vec![0; callers[0]], vec![1; callers[1]]].concat().into_iter().map(call))
                .await;
            let winners = winners.take();
            let longest = winners[..WINS].chunk_by(usize::eq).map(<[_]>::len).max();
            assert!(longest <= Some(5), "with {callers:?} callers, the winners were {winners:?}");
            assert_eq!(views[0].get(&0).await, Ok(Some(winners.len() as u64)));
        });
    }
}

#[test]
fn a_transaction_within_the_holder_of_its_key_waits_only_until_the_turn_lapses() {
    run(async |cluster| {
        let (hot, began) = (table(&start(cluster).await, "hot").await, Instant::now());
        increment_in_turn(&hot, async || _ = increment(&hot).await).await;
        let waited = began.elapsed();
        assert!((LONGEST_TURN..LONGEST_TURN * 2).contains(&waited), "it took {waited:?}");
        assert_eq!(hot.get(&0).await, Ok(Some(2)));
    });
}

#[test]
fn a_dropped_waiter_or_holder_holds_nobody_up() {
    for drops_holder in [false, true] {
        run(async move |cluster| {
            let (hot, has_turn) = (table(&start(cluster).await, "hot").await, Notify::new());
            let holder = increment_in_turn(&hot, async || {
                has_turn.notify_waiters();
                sleep(if drops_holder { NEVER } else { MOMENT * 2 }).await;
            });
            let dropped = async {
                has_turn.notified().await;
                timeout(MOMENT, increment(&hot)).await.expect_err("it waits for its turn");
            };
            let last = async {
                has_turn.notified().await;
                sleep(TICK).await;
                let began = Instant::now();
                increment(&hot).await;
                began.elapsed()
            };
            let (held, (), waited) = join3(timeout(MOMENT * 5, holder), dropped, last).await;
            assert_eq!(held.is_err(), drops_holder);
            assert!((MOMENT..MOMENT * 6).contains(&waited), "the last took {waited:?}");
            assert_eq!(hot.get(&0).await, Ok(Some(if drops_holder { 1 } else { 2 })));
        });
    }
}

#[test]
fn a_conflict_names_its_object_and_key() {
    run(async |cluster| {
        let process = start_with(cluster, Config::default().retry_for(MOMENT)).await;
        let (calm, busy) = join(tally(&process, "calm"), tally(&process, "busy")).await;
        let overtake = async |tx: &mut Transaction| {
            for (object, key) in [(&calm, "c"), (&busy, "a"), (&busy, "b"), (&busy, "c")] {
                tx.read(object, &Keys::one(key), |_| ()).await?;
            }
            busy.update("b".into()).await.map(drop)
        };
        let overtake_and_write = async |tx: &mut Transaction| {
            overtake(tx).await?;
            tx.write(&calm, "d".into())
        };

        let (mut reader, mut writer) = (process.begin(), process.begin());
        overtake(&mut reader).await.unwrap();
        assert_eq!(reader.conflict(), None);
        assert_eq!(reader.read(&busy, &Keys::one("b"), |_| ()).await, Err(Error::Conflict));
        overtake_and_write(&mut writer).await.unwrap();
        for conflict in [
            reader.conflict().unwrap(),
            writer.try_commit().await.unwrap().unwrap_err(),
            process.try_transact(overtake_and_write).await.unwrap().unwrap_err(),
        ] {
            assert_eq!((conflict.object(), conflict.key()), ("busy", Some(&b"b"[..])));
            assert!(conflict.to_string().contains(r#"the key "b" of "busy""#), "{conflict}");
        }
        assert_eq!(process.transact(overtake_and_write).await, Err(Error::Conflict));
        assert_eq!(calm.read(|tally| tally.count).await, Ok(0));
    });
}

#[test]
fn a_conflict_over_a_range_or_a_remote_object_gives_what_was_read() {
    run(async |cluster| {
        let (host, process) = (start(cluster).await, start(cluster).await);
        let (theirs, server) = (tally(&host, "busy").await, host.server().await);
        server.offer(&theirs).await.unwrap();
        let out = table(&process, "out").await;
        for ours in [process.open_remote("busy").await.unwrap(), tally(&process, "busy").await] {
            let (mut tx, range) = (process.begin(), Keys::range(*b"a"..*b"c"));
            out.get_in(&mut tx, &0).await.unwrap();
            tx.read(&ours, &range, |_| ()).await.unwrap();
            out.put_in(&mut tx, &0, &0).unwrap();
            theirs.update("b".into()).await.unwrap();
            let conflict = tx.try_commit().await.unwrap().unwrap_err();
            assert_eq!(
                (conflict.object(), conflict.keys(), conflict.key()),
                ("busy", &range, None)
            );
        }
    });
}
