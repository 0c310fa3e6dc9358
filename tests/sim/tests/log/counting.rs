//! Counting and naming streams, and reading those that units have forgotten.

use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::{join, join_all};
use milonga_client::{Client, Error, Offset, StreamId};
use milonga_node::Geometry;
use milonga_protocol::wire::StreamRange;
use milonga_sim::cluster::{Cluster, Shape, Simulation};
use tokio::time::Instant;

use crate::support::*;

/// Its entries are not in the history.
fn run_with_client(shape: Shape, script: impl AsyncFnOnce(&Cluster, Client) + Copy + 'static) {
    let shape = Shape { rebuild_delay: Duration::ZERO, streams_per_epoch: 4096, ..shape };
    for seed in 0..2 {
        let script = async move |cluster: Cluster| {
            let client = cluster.launch(Client::connect_with).join().await.unwrap();
            script(&cluster, client).await;
        };
        let simulation = Simulation { seed, shape: shape.clone(), bug: None };
        simulation.run(script).unwrap_or_else(|failure| panic!("with seed {seed}: {failure}"));
    }
}

/// The offset and the length of each entry that a reader gives.
async fn read(
    client: &Client,
    stream: StreamId,
    from: Option<Offset>,
) -> Result<Vec<(Offset, u64)>, Error> {
    let entries = client.read_stream(stream, from);
    entries.map_ok(|entry| (entry.offset, entry.payload.len() as u64)).try_collect().await
}

/// Every way to count these streams agrees with reading them.
async fn check_counts(client: &Client, names: &[&str]) {
    let (listed, tail) = (client.streams(..).await.unwrap(), client.check().await.unwrap());
    assert!(listed.is_sorted_by_key(|usage| usage.id));
    for name in names {
        let id = StreamId::named(name);
        let entries = read(client, id, None).await.unwrap();
        let sum =
            |entries: &[(Offset, u64)]| (entries.len() as u64, entries.iter().map(|it| it.1).sum());
        let usage = listed.iter().find(|usage| usage.id == id).unwrap();
        assert_eq!((usage.entries, usage.bytes), sum(&entries), "{name}");
        assert_eq!((usage.first, usage.last), (entries[0].0, entries[entries.len() - 1].0));
        assert_eq!(usage.name.as_deref(), Some(*name));
        assert_eq!(client.streams(id..=id).await.unwrap(), std::slice::from_ref(usage));

        let (from, to) = (entries.len() / 3, entries.len() - 2);
        assert_eq!(
            client.measure(id, entries[from].0..entries[to].0).await,
            Ok(sum(&entries[from..to]))
        );
        assert_eq!(client.last_below(id, entries[to].0).await, Ok(Some(entries[to - 1].0)));
        let (_, below) = sum(&entries[..to]);
        assert_eq!(client.offset_after(id, below).await, Ok(entries[to].0));
        assert_eq!(client.offset_after(id, below - 1).await, Ok(entries[to - 1].0));
        assert_eq!(client.offset_after(id, usage.bytes).await, Ok(tail));
    }
}

#[test]
fn each_entry_counts_once_through_trims_restarts_and_rebuilds() {
    run_with_client(Shape::mirrored(2).with_spare(), async |cluster, client| {
        let names = ["orders", "audit"];
        let ids = client.name_streams(&names).await.unwrap();
        let append = async |count: usize| {
            for number in 0..count {
                let (streams, payload) = (&ids[number % 3..], vec![7; 1 + number % 50]);
                client.multiappend(streams, payload).await.unwrap();
            }
        };
        append(300).await;
        check_counts(&client, &names).await;
        client.trim(Offset(20)).await.unwrap();
        client.trim_stream(ids[0], Offset(100)).await.unwrap();
        client.trim_stream(StreamId::NONE, Offset(270)).await.unwrap();
        check_counts(&client, &names).await;

        reboot(cluster, &cluster.nodes()).await;
        cluster.healed().await;
        check_counts(&client, &names).await;
        let [head, last] = cluster.chain(Offset(100)).try_into().unwrap();
        cluster.kill(&[last]).await;
        eviction(cluster, last).await;
        cluster.healed().await;
        check_counts(&client, &names).await;
        let spare = unit(cluster, cluster.nodes()[4]);
        assert_eq!(cluster.chain(Offset(100)), [head, cluster.nodes()[4]]);
        assert_eq!(spare.names(StreamRange::new(..)).await.unwrap().len(), 2);
        append(30).await;
        check_counts(&client, &names).await;

        let loose = client.streams(StreamId::NONE..=StreamId::NONE).await.unwrap();
        assert_eq!((loose[0].entries, loose[0].first), (20, Offset(272)));
        let log: Vec<_> = client.read_log(None).try_collect().await.unwrap();
        assert_eq!(
            log.len() as u64,
            loose[0].entries + client.measure(ids[1], Offset(0)..Offset::END).await.unwrap().0
        );
        assert_eq!(client.has_entries(StreamId::NONE).await, Ok(true));
        assert_eq!(read(&client, StreamId::NONE, None).await, Err(Error::NoStream));
        assert_eq!(client.multiappend(&[StreamId::NONE], "").await, Err(Error::NoStream));
    });
}

#[test]
fn a_reader_of_a_log_that_forgets_streams_misses_nothing_unawares_and_skips_nothing() {
    let shape = Shape::mirrored(2).with_spare();
    let geometry = Geometry { journal_bytes: 32 << 10, ..shape.geometry };
    run_with_client(Shape { geometry, ..shape }, async |cluster, client| {
        let [old, queue, reborn, gone] = ["old", "queue", "reborn", "gone"].map(StreamId::named);
        let append = async |stream| (client.multiappend(&[stream], "x").await.unwrap(), 1);
        let mut early = Vec::new();
        for stream in [gone, reborn, old, queue, gone, queue] {
            early.push(append(stream).await);
        }
        for stream in [gone, reborn] {
            client.trim_stream(stream, early[5].0).await.unwrap();
        }
        let position = early[3].0.next();
        client.trim_stream(queue, position).await.unwrap();
        for number in 0..2 * cluster.shape().geometry.max_streams() {
            let stream = StreamId::named(number.to_string());
            client.trim_stream(stream, append(stream).await.0.next()).await.unwrap();
        }
        let again = append(reborn).await;

        let check = async || {
            assert_eq!(read(&client, old, Some(Offset(0))).await, Ok(vec![early[2]]));
            assert_eq!(read(&client, queue, Some(position)).await, Ok(vec![early[5]]));
            for (stream, kept) in [(gone, vec![]), (reborn, vec![again])] {
                assert_eq!(read(&client, stream, None).await.as_ref(), Ok(&kept));
                let overtaken = read(&client, stream, Some(Offset(0))).await;
                let Err(Error::Trimmed { below, .. }) = overtaken else { panic!("{overtaken:?}") };
                assert!(below > early[5].0, "the mark itself was kept");
                assert_eq!(read(&client, stream, Some(below)).await, Ok(kept));
            }
            let stale = client.append_after(gone, Some(early[4].0), "x").await;
            assert!(matches!(stale, Err(Error::Trimmed { .. })), "{stale:?}");
            let log: Vec<_> =
                client.read_log(None).map_ok(|it| it.offset).try_collect().await.unwrap();
            assert_eq!(log, [early[2].0, early[5].0, again.0]);
        };
        check().await;
        // A rebuilt unit cannot tell which streams were never forgotten, but its entries can.
        let last = cluster.chain(early[2].0)[1];
        cluster.kill(&[last]).await;
        eviction(cluster, last).await;
        cluster.healed().await;
        let overtaken = read(&client, old, Some(Offset(0))).await;
        assert!(
            matches!(overtaken, Err(Error::Trimmed { below, .. }) if below == early[2].0),
            "{overtaken:?}"
        );
        assert_eq!(read(&client, old, Some(early[2].0)).await, Ok(vec![early[2]]));
        assert!(matches!(read(&client, gone, Some(Offset(0))).await, Err(Error::Trimmed { .. })));
        client.append_after(old, Some(early[2].0), "x").await.unwrap();
        client.append_after(gone, None, "x").await.unwrap();
    });
}

#[test]
fn a_unit_that_was_away_while_streams_were_trimmed_and_forgotten_brings_none_back() {
    let geometry = Geometry { shards: 1, journal_bytes: 32 << 10, ..chain_of(2).geometry };
    run_with_client(Shape { geometry, ..chain_of(2) }, async |cluster, client| {
        let limit = cluster.shape().geometry.max_streams();
        let ids = Vec::from_iter((0..2 * limit).map(|number| StreamId::named(number.to_string())));
        let (early, late) = ids.split_at(limit);
        for id in early {
            client.multiappend(&[*id], "x").await.unwrap();
        }
        let [head, last] = first_chain(cluster);
        cluster.kill(&[last]).await;
        eviction(cluster, last).await;
        // The first is kept, the next are forgotten, and the last still have their marks.
        let tail = client.check().await.unwrap();
        for id in &early[1..] {
            client.trim_stream(*id, tail).await.unwrap();
        }
        for id in &late[..limit / 2] {
            client.multiappend(&[*id], "x").await.unwrap();
        }
        let expected = client.streams(..).await.unwrap();
        assert_eq!(expected.len(), 1 + limit / 2);

        cluster.start(&[last]).await;
        cluster.until("it is back", |layout| !is_evicted(layout, last)).await;
        cluster.healed().await;
        assert_eq!(first_chain(cluster), [head, last]);
        assert_eq!(client.streams(..).await.unwrap(), expected);
        let log: Vec<_> = client.read_log(None).try_collect().await.unwrap();
        assert_eq!(log.len(), expected.len());
    });
}

#[test]
fn at_the_limit_on_streams_a_run_is_sorted_out_in_one_more_round() {
    let geometry = Geometry { shards: 1, journal_bytes: 32 << 10, ..chain_of(2).geometry };
    run_with_client(Shape { geometry, stripe: 64, ..chain_of(2) }, async |cluster, client| {
        let limit = cluster.shape().geometry.max_streams();
        let ids = Vec::from_iter((0..2 * limit).map(|number| StreamId::named(number.to_string())));
        let (known, new) = ids.split_at(limit);
        let append = async |id: &StreamId| client.multiappend(&[*id], "x").await;
        assert!(join_all(known.iter().map(append)).await.iter().all(Result::is_ok));
        let began = Instant::now();
        append(&known[0]).await.unwrap();
        let alone = began.elapsed();

        let began = Instant::now();
        let pairs = known.iter().zip(new).take(32);
        for (known, new) in join_all(pairs.map(|(a, b)| join(append(a), append(b)))).await {
            assert!(known.is_ok() && new == Err(Error::StreamLimit), "{known:?}, {new:?}");
        }
        assert!(began.elapsed() < alone * 12, "{:?} against {alone:?}", began.elapsed());
    });
}
