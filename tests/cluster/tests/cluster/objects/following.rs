//! Subscriptions and ordered writers.

use futures_util::future::try_join_all;
use milonga_objects::limits::{MAX_RECORD, MAX_SUBSCRIPTION_BACKLOG};
use milonga_objects::{Config, Error, FeedPosition, History, Map, MapChange, Runtime, Scan};
use tokio::sync::oneshot;

use super::{World, assert_fails, in_a_world, with_room};
use crate::support::connect;

in_a_world!(
    a_subscription_gives_each_change_to_its_range,
    a_feed_resumes_between_transactions_and_never_skips,
    a_subscriber_that_does_not_read_is_told_of_the_gap,
    a_view_that_a_trim_overtakes_starts_again,
    ordered_writes_apply_once_and_in_order_through_a_crash,
    nothing_follows_an_ordered_write_that_failed,
);

async fn a_subscription_gives_each_change_to_its_range(world: &mut World) -> Result<(), Error> {
    let runtime = world.runtime().await;
    let writer: Map<u8, u8> = runtime.open("m").await?;
    let reader: Map<u8, u8> = world.runtime().await.open("m").await?;
    writer.put(&1, &1).await?;
    writer.put(&9, &9).await?;
    let (entries, mut changes) = reader.subscribe(..5).await?;
    assert_eq!(entries, [(1, 1)]);

    // None of these changes the range.
    let mut aborted = runtime.begin();
    writer.get_in(&mut aborted, &9).await?;
    writer.put_in(&mut aborted, &4, &4)?;
    writer.put(&9, &0).await?;
    assert_fails!(aborted.commit().await, Error::Conflict);
    writer.delete(&2).await?;
    writer.compare_and_swap(&1, None, Some(&2)).await?;

    let put = writer.put(&2, &2).await?;
    let mut tx = runtime.begin();
    writer.delete_in(&mut tx, &1)?;
    writer.put_in(&mut tx, &3, &3)?;
    let (commit, clear) = (tx.commit().await?.unwrap(), writer.clear().await?);
    assert_eq!(changes.next().await?, (put, MapChange::Put(2, 2)));
    assert_eq!(changes.next().await?, (commit, MapChange::Removed(1)));
    assert_eq!(changes.next().await?, (commit, MapChange::Put(3, 3)));
    assert_eq!(changes.next().await?, (clear, MapChange::Cleared));

    runtime.delete("m").await?;
    assert_fails!(changes.next().await, Error::Deleted(_));
    Ok(())
}

async fn a_subscriber_that_does_not_read_is_told_of_the_gap(
    world: &mut World,
) -> Result<(), Error> {
    const VALUE: usize = 1 << 20;
    const FITS: usize = MAX_SUBSCRIPTION_BACKLOG / VALUE - 1;
    let map: Map<usize, String> = world.runtime().await.open("m").await?;
    map.handle().keep_history(History::Bytes(0)).await?;
    let ((_, mut changes), value) = (map.subscribe(..).await?, "x".repeat(VALUE));
    for key in 0..FITS + 2 {
        with_room(async || map.put(&key, &value).await).await?;
        with_room(async || map.delete(&key).await).await?;
        // The drives hold less than the backlog.
        if key % 8 == 0 {
            with_room(async || map.handle().checkpoint().await).await?;
        }
    }
    for key in 0..FITS {
        assert!(matches!(changes.next().await?.1, MapChange::Put(put, _) if put == key));
        assert!(changes.next().await?.1 == MapChange::Removed(key));
    }
    assert_fails!(changes.next().await, Error::Lagged(_));
    Ok(())
}

async fn a_view_that_a_trim_overtakes_starts_again(world: &mut World) -> Result<(), Error> {
    let writer: Map<u16, u16> = world.runtime().await.open("m").await?;
    writer.handle().keep_history(History::Bytes(0)).await?;
    let endpoint = world.cluster.endpoint();
    let ((pause, paused), (resume, resumed)) = (oneshot::channel(), oneshot::channel());
    // Its executor runs only inside `block_on`, so it is like a process that is stopped.
    let sleeper = tokio::task::spawn_blocking(move || {
        let executor = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (map, mut changes) = executor.block_on(async {
            let runtime = Runtime::new(connect(&endpoint).await, Config::default());
            let map: Map<u16, u16> = runtime.open("m").await?;
            map.subscribe(..).await.map(|(_, changes)| (map, changes))
        })?;
        pause.send(()).unwrap();
        resumed.blocking_recv().unwrap();
        executor.block_on(async {
            assert_eq!(map.len().await?, 10);
            let mut next = 0;
            loop {
                match changes.next().await {
                    Ok((_, change)) => assert_eq!(change, MapChange::Put(next, next)),
                    Err(error) => return Ok::<_, Error>(error),
                }
                next += 1;
            }
        })
    });
    paused.await.unwrap();
    for key in 0..10 {
        writer.put(&key, &key).await?;
    }
    writer.handle().checkpoint().await?;
    resume.send(()).unwrap();
    assert_eq!(sleeper.await.unwrap()?, Error::Lagged("m".into()));
    Ok(())
}

async fn ordered_writes_apply_once_and_in_order_through_a_crash(
    world: &mut World,
) -> Result<(), Error> {
    const WRITES: u32 = 3000;
    let config = Config::default().records_per_entry(2);
    let map: Map<u8, u32> = world.runtime_with(config).await.open("m").await?;
    let ((_, mut changes), mut writer) = (map.subscribe(..).await?, map.ordered()?);
    let sent: Vec<_> = (0..WRITES).map(|number| writer.put(&0, &number)).collect();
    let last = writer.delete(&0);
    for number in 0..WRITES {
        assert_eq!(changes.next().await?.1, MapChange::Put(0, number));
        if number == 0 {
            world.cluster.kill_all();
            world.cluster.start_all().await.unwrap();
        }
    }
    assert_eq!(changes.next().await?.1, MapChange::Removed(0));
    try_join_all(sent).await?;
    last.await
}

async fn nothing_follows_an_ordered_write_that_failed(world: &mut World) -> Result<(), Error> {
    let map: Map<u8, String> = world.runtime().await.open("m").await?;
    // The second fits as an update, and not as a record.
    for size in [MAX_RECORD + 1, MAX_RECORD - 20] {
        let mut writer = map.ordered()?;
        let before = writer.put(&1, "a");
        let (refused, after) = (writer.put(&2, &"x".repeat(size)), writer.put(&3, "c"));
        before.await?;
        assert_fails!(refused.await, Error::TooLarge(_));
        assert_fails!(after.await, Error::OrderBroken);
        assert_eq!(map.range(..).await?, [(1, "a".into())]);
    }
    Ok(())
}

async fn a_feed_resumes_between_transactions_and_never_skips(
    world: &mut World,
) -> Result<(), Error> {
    use MapChange::{Cleared, Put, Removed};

    let runtime = world.runtime().await;
    let map: Map<String, u8> = runtime.open("m").await?;
    map.put("a/0", &0).await?;
    let (start, mut tx) = (runtime.now().await?, runtime.begin());
    map.put_in(&mut tx, "a/1", &1)?;
    map.put_in(&mut tx, "b", &1)?;
    map.delete_in(&mut tx, "a/0")?;
    let offset = tx.commit().await?;
    // None of these changes the prefix.
    map.put("b", &2).await?;
    map.delete("a/9").await?;
    map.indexed().index("value", |value| [*value]).await?;
    // These share an entry.
    let mut writer = map.ordered()?;
    try_join_all([writer.put("a/2", &2), writer.put("a/3", &3)]).await?;
    map.clear().await?;

    let mut position = FeedPosition::from(start);
    for (nth, expected) in [
        vec![Put("a/1".into(), 1), Removed("a/0".into())],
        vec![Put("a/2".into(), 2)],
        vec![Put("a/3".into(), 3)],
        vec![Cleared],
    ]
    .into_iter()
    .enumerate()
    {
        let restarted: Map<String, u8> = world.runtime().await.open_remote("m").await?;
        let mut feed = restarted.feed(position, Scan::prefix("a/"))?;
        let commit = feed.next().await?;
        assert_eq!((commit.changes, commit.resume), (expected, feed.position()));
        assert_eq!(Some(commit.offset) == offset, nth == 0);
        position = commit.resume.to_string().parse().unwrap();
    }

    runtime.open::<Map<String, String>>("m").await?.put("a/4", "text").await?;
    map.put("a/5", &5).await?;
    let mut feed = map.feed(position, Scan::all())?;
    for _ in 0..2 {
        assert_fails!(feed.next().await, Error::Decode(_));
    }
    map.handle().keep_history(History::Bytes(0)).await?;
    map.handle().checkpoint().await?;
    assert_fails!(map.feed(start, Scan::all())?.next().await, Error::Forgotten(_));
    Ok(())
}
