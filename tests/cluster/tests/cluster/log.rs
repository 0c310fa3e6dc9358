//! The client's calls.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use milonga_client::{Bytes, Client, Error, MAX_PAYLOAD, MAX_STREAMS, Offset, Slot, StreamId};
use milonga_local::LocalCluster;

use crate::support::{bounded, leave_hole, noise, on_every_shape, read_all};

on_every_shape!(
    every_size_up_to_the_limit_reads_back,
    one_entry_is_on_all_its_streams,
    concurrent_appends_land_once_and_followers_see_them,
    a_hole_is_filled_with_junk_for_good,
    a_trim_drops_a_prefix_of_the_log_or_of_a_stream,
);

async fn every_size_up_to_the_limit_reads_back(_: &mut LocalCluster, client: Client) {
    for size in [0, 1, 511, 4095, 4096, 4097, 65_537, 1 << 20, MAX_PAYLOAD - 1, MAX_PAYLOAD] {
        let payload = noise(size as u64, size);
        let offset = client.append(payload.clone()).await.unwrap();
        assert!(client.read(offset).await.unwrap() == Slot::Data(payload), "{size} bytes");
    }
    let tail = client.check().await.unwrap();
    let too_large = client.append(vec![0; MAX_PAYLOAD + 1]).await;
    assert_eq!(too_large, Err(Error::TooLarge(MAX_PAYLOAD + 1)));
    assert_eq!(client.check().await, Ok(tail));
    assert_eq!(client.read(tail).await, Ok(Slot::Unwritten));
}

async fn one_entry_is_on_all_its_streams(_: &mut LocalCluster, client: Client) {
    let streams: Vec<_> = (0..=MAX_STREAMS).map(|n| StreamId::named(n.to_string())).collect();
    let mut entries = Vec::new();
    for count in [256, MAX_STREAMS] {
        let payload = noise(count as u64, 100);
        let offset = client.multiappend(&streams[..count], payload.clone()).await.unwrap();
        entries.push((count, (offset, payload)));
    }
    let too_many = client.multiappend(&streams, "").await;
    assert_eq!(too_many, Err(Error::TooManyStreams(MAX_STREAMS + 1)));

    for (number, stream) in streams.iter().enumerate() {
        let on_it = entries.iter().filter(|(count, _)| number < *count);
        let expected: Vec<_> = on_it.map(|(_, entry)| entry.clone()).collect();
        assert_eq!(read_all(client.read_stream(*stream, None)).await, expected, "{number}");
    }

    let largest = noise(0, MAX_PAYLOAD);
    let offset = client.multiappend(&streams[..MAX_STREAMS], largest.clone()).await.unwrap();
    assert!(client.read(offset).await.unwrap() == Slot::Data(largest));
}

async fn concurrent_appends_land_once_and_followers_see_them(
    cluster: &mut LocalCluster,
    client: Client,
) {
    const WRITERS: usize = 32;
    const EACH: usize = 40;
    let stream_of = |writer: usize| StreamId::named(["even", "odd"][writer % 2]);
    let follow = |mut reader: milonga_client::Reader, count| {
        tokio::spawn(async move {
            let mut seen = Vec::new();
            while seen.len() < count {
                let record = bounded("an entry", reader.follow()).await.unwrap();
                seen.push((record.offset, record.payload));
            }
            seen
        })
    };
    let of_log = follow(client.read_log(None), WRITERS * EACH);
    let of_even = follow(client.read_stream(stream_of(0), None), WRITERS * EACH / 2);

    let clients = [client.clone(), crate::support::connect(&cluster.endpoint()).await];
    let write = |writer: usize| {
        let client = clients[writer / 2 % 2].clone();
        tokio::spawn(async move {
            let mut written = Vec::new();
            for number in 0..EACH {
                let payload = Bytes::from(format!("{writer} {number}"));
                let offset = client.multiappend(&[stream_of(writer)], payload.clone()).await;
                written.push((offset.unwrap(), payload));
            }
            written
        })
    };
    let written = try_join_all((0..WRITERS).map(write)).await.unwrap();
    assert!(written.iter().all(|own| own.is_sorted_by_key(|(offset, _)| offset)));

    let in_log_order = |step| -> Vec<_> {
        let entries = written.iter().step_by(step).flatten().cloned();
        entries.collect::<BTreeMap<_, _>>().into_iter().collect()
    };
    assert_eq!(of_log.await.unwrap(), in_log_order(1));
    assert_eq!(of_even.await.unwrap(), in_log_order(2));
    assert_eq!(read_all(client.read_log(None)).await, in_log_order(1));
    assert_eq!(read_all(client.read_stream(stream_of(0), None)).await, in_log_order(2));
}

async fn a_hole_is_filled_with_junk_for_good(cluster: &mut LocalCluster, client: Client) {
    let (endpoint, stream) = (cluster.endpoint(), StreamId::named("stream"));
    let before = client.multiappend(&[stream], "before").await.unwrap();
    let for_fill = leave_hole(&endpoint, &[]).await;
    let for_reader = leave_hole(&endpoint, &[stream]).await;
    let after = client.multiappend(&[stream], "after").await.unwrap();

    assert_eq!(client.read(for_fill).await, Ok(Slot::Unwritten));
    assert_eq!(client.fill(for_fill).await, Ok(Slot::Junk));
    assert_eq!(client.fill(before).await, Ok(Slot::Data("before".into())));
    assert!(matches!(client.fill(after.next()).await, Err(Error::BeyondTail { .. })));

    let expected = [(before, "before".into()), (after, "after".into())];
    assert_eq!(read_all(client.read_stream(stream, None)).await, expected);
    for hole in [for_fill, for_reader] {
        assert_eq!(client.read(hole).await, Ok(Slot::Junk));
    }
}

async fn a_trim_drops_a_prefix_of_the_log_or_of_a_stream(_: &mut LocalCluster, client: Client) {
    let [short, long] = ["short", "long"].map(StreamId::named);
    let mut entries = Vec::new();
    for payload in (0..30).map(|seed| noise(seed, 10)) {
        entries.push((client.multiappend(&[short, long], payload.clone()).await.unwrap(), payload));
    }
    let at = |index: usize| entries[index].0;

    client.trim_stream(short, at(20)).await.unwrap();
    assert_eq!(read_all(client.read_stream(short, None)).await, entries[20..]);
    assert_eq!(read_all(client.read_stream(long, None)).await, entries);

    // With a mark, a read from the start would be overtaken.
    let misspelt = StreamId::named("shrot");
    client.trim_stream(misspelt, at(20)).await.unwrap();
    assert_eq!(client.read_stream(misspelt, Some(Offset(0))).next().await, Ok(None));

    client.trim(at(10)).await.unwrap();
    assert_eq!(client.read(at(9)).await, Ok(Slot::Trimmed));
    assert_eq!(read_all(client.read_log(None)).await, entries[10..]);
    assert_eq!(read_all(client.read_stream(long, None)).await, entries[10..]);
    let overtaken = client.read_log(Some(Offset(0))).next().await;
    assert!(matches!(overtaken, Err(Error::Trimmed { below, .. }) if below == at(10)));
    assert!(matches!(client.trim(Offset(1000)).await, Err(Error::BeyondTail { .. })));
}
