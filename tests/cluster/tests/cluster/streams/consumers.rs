//! Named positions in streams.

use std::io::{self, Read};
use std::time::Duration;

use futures_util::future::try_join_all;
use milonga_client::StreamId;
use milonga_objects::{Config, Counter, Error, Retention, Runtime, StreamError, Streams};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::World;
use crate::support::{LIMIT, Process, bounded, connect, eventually};

const CAT: &str = "log cat --stream s --consumer c";
/// Long enough for what must not happen to show.
const MOMENT: Duration = Duration::from_millis(300);

#[tokio::test]
async fn cat_goes_on_from_where_it_ended_or_was_reset_to() {
    let mut world = World::start().await;
    let cli = world.cli.clone();
    cli.feed("log append --lines --stream s", "a\nb").await.ok();
    assert_eq!(cli.run(CAT).await.ok(), "a\nb\n");
    assert_eq!(cli.run(CAT).await.ok(), "");
    let offsets = cli.feed("log append --lines --stream s", "c\nd\ne").await.ok();
    let consumers = json!([{ "name": "c", "position": 1, "lag": 3 }]);
    assert_eq!(world.listed("").await[0]["consumers"], consumers);

    world.fail_over().await;
    assert_eq!(cli.run(CAT).await.ok(), "c\nd\ne\n");
    assert_eq!(cli.run("log cat --stream s --consumer other").await.ok(), "a\nb\nc\nd\ne\n");
    let last = format!("--from {}", offsets.lines().last().unwrap());
    for (start, lag, printed) in [
        ("--from 1", 4, "b\nc\nd\ne\n"),
        (&last, 1, "e\n"),
        ("", 5, "a\nb\nc\nd\ne\n"),
        ("--tail", 0, ""),
        ("--since 1h", 5, "a\nb\nc\nd\ne\n"),
    ] {
        cli.run(&format!("log consumer reset --stream s c {start}")).await.ok();
        assert_eq!(world.listed("").await[0]["consumers"][0]["lag"], lag, "{start}");
        assert_eq!(cli.run(CAT).await.ok(), printed);
    }
    cli.run("log consumer reset --stream s new --from 1000").await.fails(3, "not been reached");
    cli.run("log consumer delete --stream s new").await.fails(1, "no consumer \"new\"");
    cli.run("log consumer delete --stream s c").await.ok();
    assert_eq!(world.listed("").await[0]["consumers"][0]["name"], "other");
}

#[tokio::test]
async fn a_follower_moves_its_position_and_fails_if_another_does() {
    let world = World::start().await;
    let mut follower = Process::spawn(&mut world.cli.command(&format!("{CAT} --follow")));
    for line in ["first", "second"] {
        let offset = world.client.multiappend(&[StreamId::named("s")], line).await.unwrap();
        assert_eq!(follower.line().await.unwrap(), line);
        let consumer = world.streams.existing_consumer("s", "c").await.unwrap();
        let is_there = async || (consumer.position().await == Ok(Some(offset))).then_some(());
        eventually(async || is_there().await.ok_or("it has not moved")).await;
    }
    world.cli.run("log consumer reset --stream s c").await.ok();
    world.cli.feed("log append --stream s", "third").await.ok();
    assert_eq!(follower.line().await.unwrap(), "third");
    assert_eq!(follower.wait().await.code(), Some(3));
    assert_eq!(world.cli.run(CAT).await.ok(), "first\nsecond\nthird\n");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_pipe_that_is_closed_with_entries_in_it_loses_none() {
    let world = World::start().await;
    world.cli.feed("log append --lines --stream s", "a\nb").await.ok();
    let (mut pipe, output) = io::pipe().unwrap();
    let mut cat = world.cli.command(CAT).stdout(output).kill_on_drop(true).spawn().unwrap();
    pipe.read_exact(&mut [0]).unwrap();
    sleep(MOMENT).await;
    drop(pipe);
    assert!(bounded("cat", cat.wait()).await.unwrap().success());
    assert_eq!(world.cli.run(CAT).await.ok(), "a\nb\n");
}

#[tokio::test]
async fn retention_tells_the_consumer_that_it_overtakes_and_no_other() {
    let (world, s) = (World::start().await, StreamId::named("s"));
    let (cli, streams) = (&world.cli, &world.streams);
    cli.feed("log append --lines --stream s", "a\nb").await.ok();
    cli.run(CAT).await.ok();
    let (late, in_turn) = (streams.consumer("s", "late").await, streams.consumer("s", "tx").await);
    let (late, in_turn) = (late.unwrap(), in_turn.unwrap());
    streams.consumer("s", "shell").await.unwrap();
    cli.feed("log append --lines --stream s", "c\nd").await.ok();
    streams.retain("s", Retention::FOREVER.with_size(2)).await.unwrap();
    world.until_entries(s, 2).await;

    for unharmed in [CAT, "log cat --stream s --consumer new"] {
        let ran = cli.run(unharmed).await;
        assert_eq!((&*ran.ok(), &*ran.stderr), ("c\nd\n", ""));
    }
    let ran = cli.run("log cat --stream s --consumer shell").await;
    assert_eq!(ran.fails(1, "missed any entries from offset 0 to 1"), "c\nd\n");
    assert_eq!(cli.run("log cat --stream s --consumer shell").await.ok(), "");

    let mut reader = late.reader().await.unwrap();
    let missed = reader.next().await.unwrap_err();
    assert_eq!(reader.next().await.unwrap().unwrap().payload, "c");
    reader.commit().await.unwrap();
    assert_eq!(late.lag().await, Ok(1));

    let take = async || world.runtime.transact(async |tx| in_turn.take_in(tx, 9).await).await;
    assert_eq!(take().await, Err(missed.clone()));
    let StreamError::Missed(offsets) = missed else { panic!("{missed}") };
    in_turn.skip_to(offsets.end).await.unwrap();
    assert_eq!(take().await.unwrap().len(), 2);
}

#[tokio::test]
async fn of_two_workers_that_take_one_entry_only_one_commits() {
    let world = World::start().await;
    let consumer = world.streams.consumer("s", "c").await.unwrap();
    timeout(MOMENT, consumer.readable()).await.expect_err("there is no entry");
    world.append(&[StreamId::named("s")], 2, 10).await;
    bounded("an entry", consumer.readable()).await.unwrap();
    let (mut one, mut other) = (world.runtime.begin(), world.runtime.begin());
    let taken = consumer.take_in(&mut one, 1).await.unwrap();
    assert_eq!(consumer.take_in(&mut other, 1).await.unwrap(), taken);
    assert_eq!(consumer.position_in(&mut one).await, Ok(Some(taken[0].offset)));
    one.commit().await.unwrap();
    assert_eq!(other.commit().await, Err(Error::Conflict));

    let again = consumer.advance_in(&mut world.runtime.begin(), &taken[0]).await;
    assert_eq!((again, consumer.lag().await), (Err(StreamError::Moved("c".into())), Ok(1)));
    consumer.delete().await.unwrap();
    assert!(matches!(consumer.position().await, Err(StreamError::NoConsumer { .. })));
}

#[tokio::test]
async fn racing_workers_count_each_entry_once() {
    const ENTRIES: u64 = 60;
    let world = World::start().await;
    let work = async || {
        let client = connect(&world.cluster.endpoint()).await;
        let runtime = Runtime::new(client, Config::default().retry_for(LIMIT));
        let consumer = Streams::new(&runtime).consumer("s", "c").await?;
        let seen: Counter = runtime.open("seen").await?;
        while seen.get().await? < ENTRIES.into() {
            let count = async |tx: &mut _| {
                let entries = consumer.take_in(tx, 3).await?;
                Ok::<_, StreamError>(seen.add_in(tx, entries.len() as i64)?)
            };
            runtime.transact(count).await?;
        }
        Ok::<_, StreamError>((seen.get().await?, consumer.lag().await?))
    };
    let stream = [StreamId::named("s")];
    let workers = bounded("the workers", try_join_all([work(), work(), work()]));
    let (ends, _) = tokio::join!(workers, world.append(&stream, ENTRIES, 10));
    assert_eq!(ends, Ok(vec![(ENTRIES.into(), 0); 3]));
}
