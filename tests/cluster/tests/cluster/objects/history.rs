//! Checkpoints, forgetting and deletion.

use std::time::Duration;

use futures_util::future::try_join_all;
use milonga_objects::{Config, Counter, Error, History, LogMap, Map, Register};

use super::{World, assert_fails, in_a_world, with_room};
use crate::support::eventually;

in_a_world!(
    a_checkpoint_of_many_chunks_is_taken_while_writes_go_on,
    hosts_checkpoint_and_forget_by_themselves,
    history_is_kept_as_it_is_set,
    old_values_of_a_log_map_outlive_their_entries,
    deletion_frees_the_space_and_the_name,
);

/// Text that differs for each number.
fn text(number: u32, size: usize) -> String {
    format!("{number:08}").repeat(size / 8)
}

async fn a_checkpoint_of_many_chunks_is_taken_while_writes_go_on(
    world: &mut World,
) -> Result<(), Error> {
    const KEYS: u32 = 4000;
    let by_hand = Config::default().checkpoint_after(u64::MAX);
    let map: Map<u32, String> = world.runtime_with(by_hand.clone()).await.open("m").await?;
    let rival: Map<u32, String> = world.runtime_with(by_hand).await.open("m").await?;
    map.handle().keep_history(History::Bytes(0)).await?;
    let put = async |key| map.put(&key, &text(key, 1000)).await;
    let last = try_join_all((0..KEYS).map(put)).await?.into_iter().max().unwrap();

    let checkpoints =
        async { tokio::try_join!(map.handle().checkpoint(), rival.handle().checkpoint()) };
    let (mut checkpoints, mut keys) = (std::pin::pin!(checkpoints), KEYS);
    loop {
        let mut write = std::pin::pin!(put(keys));
        keys += 1;
        tokio::select! {
            written = &mut write => written?,
            done = &mut checkpoints => break done.and(write.await).map(drop)?,
        };
    }

    assert!(keys > KEYS + 1 && world.is_trimmed(last).await);
    let restored: Map<u32, String> = world.runtime().await.open("m").await?;
    let expected = (0..keys).map(|key| Ok((key, text(key, 1000))));
    assert!(restored.entries(..).await?.eq(expected));
    Ok(())
}

async fn hosts_checkpoint_and_forget_by_themselves(world: &mut World) -> Result<(), Error> {
    let runtime = world.runtime_with(Config::default().checkpoint_after(2000)).await;
    let counter: Counter = runtime.open("c").await?;
    counter.handle().keep_history(History::Bytes(0)).await?;
    let first = counter.add_blind(1).await?;
    for _ in 1..20 {
        counter.add(1).await?;
    }
    eventually(async || world.is_trimmed(first).await.then_some(()).ok_or("it is kept")).await;
    assert_eq!(world.runtime().await.open::<Counter>("c").await?.get().await?, 20);
    Ok(())
}

async fn history_is_kept_as_it_is_set(world: &mut World) -> Result<(), Error> {
    let runtime = world.runtime().await;
    // Each round is 10 kB of updates and as much of checkpoint.
    for (history, oldest_kept) in [
        (History::All, 0),
        (History::default(), 0),
        (History::For(Duration::from_secs(3600)), 0),
        (History::Bytes(55_000), 2),
        (History::For(Duration::ZERO), 4),
    ] {
        let name = format!("{history:?}");
        let register: Register<String> = runtime.open(&name).await?;
        register.handle().keep_history(history).await?;
        let mut moments = Vec::new();
        for round in 0..5 {
            register.set(&text(round, 10_000)).await?;
            register.handle().checkpoint().await?;
            moments.push(runtime.now().await?);
        }
        let other: Register<String> = world.runtime().await.open(&name).await?;
        assert_eq!(other.handle().history().await?, history);
        for (round, moment) in (0..).zip(moments) {
            let past = runtime.open_at::<Register<String>>(&name, moment).await;
            if round < oldest_kept {
                assert_fails!(past, Error::Forgotten(_));
            } else {
                assert!(past?.get().await? == Some(text(round, 10_000)), "{name}, {round}");
            }
        }
    }
    Ok(())
}

async fn old_values_of_a_log_map_outlive_their_entries(world: &mut World) -> Result<(), Error> {
    let runtime = world.runtime_with(Config::default().checkpoint_after(10_000)).await;
    let map: LogMap<u32, String> = runtime.open("m").await?;
    map.handle().keep_history(History::Bytes(0)).await?;
    let put = async |key| map.put(&key, &text(key, 1000)).await;
    let cold = try_join_all((0..20).map(put)).await?.into_iter().max().unwrap();
    let mut reader = runtime.begin();
    map.get_in(&mut reader, &0).await?;

    for round in 0..30 {
        map.put(&99, &text(round, 8000)).await?;
        assert_eq!(map.get(&(round % 20)).await?, Some(text(round % 20, 1000)));
    }
    map.handle().checkpoint().await?;
    eventually(async || world.is_trimmed(cold).await.then_some(()).ok_or("it is kept")).await;

    // A value that has only moved is no conflict.
    map.delete_in(&mut reader, &99)?;
    reader.commit().await?;
    let restored: LogMap<u32, String> = world.runtime().await.open("m").await?;
    assert_eq!(restored.len().await?, 20);
    for key in 0..20 {
        assert_eq!(restored.get(&key).await?, Some(text(key, 1000)));
    }
    Ok(())
}

async fn deletion_frees_the_space_and_the_name(world: &mut World) -> Result<(), Error> {
    let (runtime, other) = (world.runtime().await, world.runtime().await);
    let idle: Counter = runtime.open("idle").await?;
    // More in all than a drive holds.
    for round in 0..7 {
        let map: LogMap<u32, String> = runtime.open("x").await?;
        assert!(map.is_empty().await?);
        let value = text(round, 1 << 20);
        for key in 0..10 {
            with_room(async || map.put(&key, &value).await).await?;
        }
        let mut reader = runtime.begin();
        map.get_in(&mut reader, &0).await?;
        idle.add_in(&mut reader, 1)?;

        other.delete("x").await?;
        let register: Register<u32> = other.open("x").await?;
        register.set(&round).await?;
        assert_fails!(reader.commit().await, Error::Conflict | Error::Deleted(_));
        assert_fails!(map.get(&0).await, Error::Deleted(_));
        assert_fails!(map.put(&0, "").await, Error::Deleted(_));
        assert_eq!(runtime.open::<Register<u32>>("x").await?.get().await?, Some(round));
        runtime.delete("x").await?;
    }
    assert_fails!(runtime.delete("x").await, Error::NotFound(_));
    assert_eq!(world.runtime().await.open::<Counter>("idle").await?.get().await?, 0);
    Ok(())
}
