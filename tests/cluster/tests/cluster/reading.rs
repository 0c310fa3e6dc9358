//! Reading in batches, as a `Stream`, and from a time.

use std::pin::pin;
use std::time::{Duration, SystemTime};

use futures_util::{FutureExt, StreamExt, TryStreamExt};
use milonga_client::{Bytes, Client, Entry, Error, Offset, StreamId};
use milonga_local::LocalCluster;

use crate::support::{bounded, leave_hole, on_every_shape, one_thread, read_all, start};

on_every_shape!(every_way_to_read_gives_the_same_entries, a_time_leads_to_the_entries_from_then_on);

const MICROSECOND: Duration = Duration::from_micros(1);

fn plain(entries: impl IntoIterator<Item = Entry>) -> Vec<(Offset, Bytes)> {
    entries.into_iter().map(|entry| (entry.offset, entry.payload)).collect()
}

async fn append(client: &Client, streams: &[StreamId], count: usize) -> Vec<(Offset, Bytes)> {
    let payloads = Vec::from_iter((0..count).map(|number| Bytes::from(number.to_string())));
    let results = client.append_many(streams, payloads.clone()).await;
    let mut entries = Vec::from_iter(results.into_iter().map(Result::unwrap).zip(payloads));
    entries.sort();
    entries
}

async fn every_way_to_read_gives_the_same_entries(cluster: &mut LocalCluster, client: Client) {
    let stream = StreamId::named("s");
    let mut expected = append(&client, &[stream], 300).await;
    append(&client, &[StreamId::named("other")], 100).await;
    leave_hole(&cluster.endpoint(), &[stream]).await;
    expected.extend(append(&client, &[stream], 300).await);
    let reader = || client.read_stream(stream, None);

    assert_eq!(plain(reader().try_collect::<Vec<_>>().await.unwrap()), expected);

    let (mut in_batches, mut found, mut calls) = (reader(), Vec::new(), 0);
    found.extend(in_batches.next().await.unwrap());
    while let batch @ [_, ..] = &in_batches.next_many().await.unwrap()[..] {
        found.extend_from_slice(batch);
        calls += 1;
    }
    assert_eq!(plain(found), expected);
    assert!(calls < expected.len() / 2, "it took {calls} calls");

    let mut following = pin!(reader().following());
    let so_far = following.by_ref().take(expected.len()).try_collect::<Vec<_>>();
    assert_eq!(plain(bounded("the entries", so_far).await.unwrap()), expected);

    // Both wait at the tail, and lose nothing by being dropped there.
    assert!(following.next().now_or_never().is_none());
    assert!(in_batches.follow_many().now_or_never().is_none());
    let last = append(&client, &[stream], 1).await;
    assert_eq!(plain(bounded("an entry", following.try_next()).await.unwrap()), last);
    assert_eq!(plain(bounded("a batch", in_batches.follow_many()).await.unwrap()), last);

    client.trim_stream(stream, last[0].0).await.unwrap();
    let overtaken = client.read_stream(stream, Some(Offset(0))).try_collect::<Vec<_>>().await;
    assert!(matches!(overtaken, Err(Error::Trimmed { below, .. }) if below == last[0].0));
}

/// The offset and the time of each entry that is kept.
async fn times(client: &Client) -> Vec<(Offset, SystemTime)> {
    let timed = client.read_log(None).map_ok(|entry| (entry.offset, entry.time.unwrap()));
    timed.try_collect().await.unwrap()
}

/// Checks a seek to each time that an entry has, and to just after it.
async fn assert_seeks(client: &Client) {
    let entries = times(client).await;
    assert!(entries.is_sorted_by_key(|(_, time)| time), "{entries:?}");
    let mut instants = Vec::from_iter(entries.iter().map(|(_, time)| *time));
    instants.dedup();
    let around = instants.into_iter().flat_map(|time| [time, time + MICROSECOND]);
    for time in around.chain([SystemTime::UNIX_EPOCH]) {
        let from = client.offset_at(time).await.unwrap();
        let found = read_all(client.read_log(Some(from))).await.into_iter().map(|(at, _)| at);
        let wanted = entries.iter().filter(|(_, at)| *at >= time).map(|(offset, _)| *offset);
        assert_eq!(Vec::from_iter(found), Vec::from_iter(wanted), "{time:?}");
    }
}

async fn a_time_leads_to_the_entries_from_then_on(cluster: &mut LocalCluster, client: Client) {
    assert_eq!(client.offset_at(SystemTime::now()).await, Ok(Offset(0)));
    let dropped = StreamId::named("dropped");
    for count in [1, 70, 1, 9] {
        append(&client, &[], count).await;
        append(&client, &[dropped], count).await;
        leave_hole(&cluster.endpoint(), &[]).await;
    }
    assert_seeks(&client).await;

    client.trim_stream(dropped, client.check().await.unwrap()).await.unwrap();
    client.trim(Offset(40)).await.unwrap();
    assert_seeks(&client).await;
}

#[tokio::test]
async fn times_follow_the_clock_and_rise_through_a_restart() {
    // An epoch's clock starts a little behind, by the time that the epoch took to begin.
    const SLACK: Duration = Duration::from_secs(30);
    let began = SystemTime::now();
    let (mut cluster, client) = start(one_thread()).await;
    client.append("before").await.unwrap();
    let before = times(&client).await;
    cluster.kill_all();
    cluster.start_all().await.unwrap();
    client.append("after").await.unwrap();

    let [first, second] = times(&client).await[..] else { panic!("there are two entries") };
    assert_eq!([first], before[..]);
    assert!(began - SLACK < first.1 && first.1 < second.1 && second.1 < SystemTime::now() + SLACK);
    assert_seeks(&client).await;
}
