//! The cluster drops what a retention lets go of, and nothing else.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use milonga_client::{Error as LogError, Offset, StreamId};
use milonga_local::ClusterOptions;
use milonga_objects::{Counter, Error, Retention, StreamError};
use milonga_protocol::wire::{SpaceOp, object_streams};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::World;
use crate::support::{eventually, noise, one_thread, wide};

fn size(bytes: u64) -> Retention {
    Retention::FOREVER.with_size(bytes)
}

#[tokio::test]
async fn a_size_is_kept_for_a_stream_and_for_the_entries_on_none_through_a_failover() {
    let mut world = World::start_with(wide()).await;
    let (events, other) = (StreamId::named("events"), StreamId::named("other"));
    let counter: Counter = world.runtime.open("c").await.unwrap();
    counter.add(1).await.unwrap();
    world.append(&[other], 20, 1000).await;
    world.append(&[], 20, 1000).await;
    world.append(&[events], 20, 1000).await;

    let cli = world.cli.clone();
    assert_eq!(cli.run("log retain --stream events").await.ok(), "forever\n");
    assert_eq!(cli.run("log retain --stream events --size 4500").await.ok(), "4.5kB\n");
    world.until_entries(events, 5).await;
    assert_eq!(world.entries(StreamId::NONE).await, 20);

    world.fail_over().await;
    let set = cli.run("log retain --size 3kB --for 1h --json").await.json();
    assert_eq!(set, json!({ "stream": null, "retention": { "seconds": 3600.0, "bytes": 3000 } }));
    let offsets = world.append(&[events], 20, 1000).await;
    world.until_entries(events, 5).await;
    world.until_entries(StreamId::NONE, 3).await;
    let oldest = world.client.read_stream(events, None).next().await.unwrap().unwrap();
    assert_eq!((oldest.offset, world.entries(other).await), (offsets[15], 20));
    assert_eq!(cli.run("counter get c").await.ok(), "1\n");

    cli.run("log retain --size 3kB").await.fails(0, "it was 1h, 3kB");
    assert_eq!(cli.run("log retain --stream events --forever").await.ok(), "forever\n");
    world.append(&[events], 20, 1000).await;
    world.append(&[], 20, 1000).await;
    world.until_entries(StreamId::NONE, 3).await;
    assert_eq!(world.entries(events).await, 25);
}

#[tokio::test]
async fn an_age_is_never_early_and_the_keeper_is_quiet_once_all_is_gone() {
    const AGE: Duration = Duration::from_secs(2);
    let mut world = World::start_with(ClusterOptions { secure: true, ..one_thread() }).await;
    let events = StreamId::named("events");
    world.streams.retain("events", Retention::FOREVER.with_age(AGE)).await.unwrap();
    let began = Instant::now();
    world.append(&[events], 3, 10).await;
    sleep(AGE / 2).await;
    world.fail_over().await;
    eventually(async || (world.entries(events).await < 3).then_some(()).ok_or("all kept")).await;
    assert!(began.elapsed() >= AGE, "{:?}", began.elapsed());

    world.until_entries(events, 0).await;
    eventually(async || {
        let before = world.client.check().await.unwrap();
        sleep(AGE * 3 / 4).await;
        (world.client.check().await.unwrap() == before).then_some(()).ok_or("it still appends")
    })
    .await;
}

#[tokio::test]
async fn more_streams_than_are_watched_are_all_trimmed() {
    let world = World::start().await;
    let ids = Vec::from_iter((0..100_u8).map(|number| StreamId::named([number])));
    try_join_all(ids.iter().map(|id| world.streams.retain(*id, size(100)))).await.unwrap();
    world.append(&ids, 3, 60).await;
    for id in ids {
        world.until_entries(id, 2).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_fast_stream_with_a_size_never_fills_a_small_drive() {
    const ENTRY: u64 = 256 << 10;
    let (world, events) = (World::start().await, [StreamId::named("events")]);
    world.streams.retain("events", size(8 * ENTRY)).await.unwrap();
    let entry = noise(0, ENTRY as usize);
    for _ in 0..3 * world.cluster.options().shape.drive_size / ENTRY / 4 {
        let appends = [(); 4].map(|()| world.client.multiappend(&events, entry.clone()));
        join_all(appends).await.into_iter().for_each(|appended| _ = appended.unwrap());
    }
    world.until_entries(events[0], 8).await;
}

#[tokio::test]
async fn a_full_log_takes_its_first_retention_and_consumer_and_so_gets_room() {
    let (world, events) = (World::start().await, [StreamId::named("events")]);
    let cli = &world.cli;
    cli.feed("log append --stream events", "first").await.ok();
    for size in [1 << 20, 16 << 10, 1] {
        while world.client.multiappend(&events, noise(0, size)).await.is_ok() {}
    }
    eventually(async || match world.client.space_holders().await.unwrap() {
        holders if holders.starts_with("the stream \"events\" (") => Ok(()),
        holders => Err(holders),
    })
    .await;

    assert!(cli.run("log cat --stream events --consumer c").await.ok().starts_with("first\n"));
    assert_eq!(world.listed("").await[0]["consumers"][0]["lag"], 0);
    cli.run("log retain --stream events --size 2MiB").await.ok();
    for _ in 0..8 {
        eventually(async || world.client.append(noise(0, 1 << 20)).await).await;
    }
}

#[tokio::test]
async fn nothing_is_dropped_while_a_backup_holds_history() {
    const HOLD: Duration = Duration::from_secs(3);
    let (world, events) = (World::start().await, StreamId::named("events"));
    world.append(&[events], 3, 10).await;
    let active = world.cluster.ready().await.unwrap().sequencer.clone().unwrap().address;
    let (sequencer, began) = (world.cluster.endpoint().dialer().peer(active), Instant::now());
    sequencer.space(SpaceOp::Hold(HOLD.into())).await.unwrap();
    world.streams.retain("events", size(10)).await.unwrap();
    world.until_entries(events, 1).await;
    assert!(began.elapsed() >= HOLD, "{:?}", began.elapsed());
}

#[tokio::test]
async fn the_settings_are_not_listed_and_not_in_the_way_of_a_trim() {
    let world = World::start().await;
    let cli = &world.cli;
    cli.run("log retain --stream s --size 1GiB").await.ok();
    cli.feed("log append --stream s", "one").await.ok();
    cli.run("log cat --stream s --consumer c").await.ok();
    for command in ["object list", "object list --json"] {
        assert_eq!(cli.run(command).await.ok(), "");
    }
    cli.run(&format!("log trim {}", world.client.check().await.unwrap())).await.ok();
    world.runtime.trim(world.client.check().await.unwrap()).await.unwrap();
    assert_eq!(cli.run("log retain --stream s").await.ok(), "1GiB\n");
    assert_eq!(world.listed("").await[0]["consumers"][0]["name"], "c");
}

#[tokio::test]
async fn the_keeper_starts_anew_once_a_forced_trim_has_destroyed_every_object() {
    let (world, events) = (World::start().await, StreamId::named("events"));
    let cli = &world.cli;
    for command in ["counter add first 1", "log retain --stream events --size 20"] {
        cli.run(command).await.ok();
    }
    world.append(&[events], 3, 10).await;
    world.until_entries(events, 2).await;

    world.client.trim_destroying_objects(world.client.check().await.unwrap()).await.unwrap();
    cli.run("log retain --stream events --size 10").await.ok();
    world.append(&[events], 3, 10).await;
    world.until_entries(events, 1).await;
}

#[tokio::test]
async fn what_is_refused_or_changes_nothing_appends_nothing() {
    let World { streams, client, cluster: _cluster, .. } = World::start().await;
    let directory = object_streams::records(object_streams::DIRECTORY);
    assert_eq!(
        streams.retain(directory, size(1)).await,
        Err(StreamError::Runtime(Error::Log(LogError::StreamOfObjects(directory))))
    );
    for zero in [size(0), Retention::FOREVER.with_age(Duration::ZERO)] {
        assert!(matches!(streams.retain("s", zero).await, Err(StreamError::Invalid(_))));
    }
    for name in ["", "a\nb", &"é".repeat(128)] {
        assert!(matches!(streams.consumer("s", name).await, Err(StreamError::Invalid(_))));
    }
    assert!(matches!(streams.consumer(StreamId::NONE, "c").await, Err(StreamError::Invalid(_))));
    assert_eq!(streams.retain("s", Retention::FOREVER).await, Ok(Retention::FOREVER));
    assert_eq!((streams.list().await, client.check().await), (Ok(Vec::new()), Ok(Offset(0))));
}
