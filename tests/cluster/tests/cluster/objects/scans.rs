//! Scans by prefix and in reverse, a page at a time.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::stream;
use milonga_client::Bytes;
use milonga_objects::{Error, LogMap, Map, Runtime, Scan, Server, Set};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, duplex, split};
use tokio::net::TcpListener;

use super::{World, assert_fails, in_a_world};

in_a_world!(
    pages_agree_with_a_model,
    a_remote_page_fetches_about_a_page,
    a_page_conflicts_only_over_what_it_returned,
    a_page_that_fails_skips_nothing,
);

/// Reads pages of two until one is empty.
async fn drain<K, T>(
    mut scan: Scan<K>,
    mut page: impl AsyncFnMut(&mut Scan<K>, usize) -> Result<Vec<T>, Error>,
) -> Result<Vec<T>, Error> {
    let mut all = Vec::new();
    loop {
        let (next, was_short) = (page(&mut scan, 2).await?, all.len() % 2 == 1);
        if next.is_empty() {
            return Ok(all);
        }
        assert!(next.len() <= 2 && !was_short);
        all.extend(next);
    }
}

/// A scan, and which keys it should give.
type Case<K> = (Scan<K>, fn(&K) -> bool);

/// Reads each scan in every way and both directions.
async fn agrees<K>(
    [host, afar]: &[Runtime; 2],
    keys: impl IntoIterator<Item = K>,
    cases: &[Case<K>],
) -> Result<(), Error>
where
    K: Serialize + DeserializeOwned + Clone + Debug + Ord,
{
    let (name, model) = (std::any::type_name::<K>(), BTreeSet::from_iter(keys));
    let map: Map<K, ()> = host.open(name).await?;
    let set: Set<K> = host.open(&format!("set of {name}")).await?;
    let log_map: LogMap<K, ()> = host.open(&format!("log map of {name}")).await?;
    let server = host.listen("127.0.0.1:0").await?;
    server.offer(map.handle()).await?;
    let remote: Map<K, ()> = afar.open_remote(name).await?;
    let mut tx = host.begin();
    for key in &model {
        map.put_in(&mut tx, key, &())?;
        set.insert_in(&mut tx, key)?;
        log_map.put_in(&mut tx, key, &())?;
    }
    tx.commit().await?;

    for ((scan, is_wanted), reverse) in cases.iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut keys = Vec::from_iter(model.iter().filter(|key| is_wanted(key)).cloned());
        let scan = || if reverse { scan.clone().rev() } else { scan.clone() };
        if reverse {
            keys.reverse();
        }
        let (entries, case) = (Vec::from_iter(keys.iter().map(|key| (key.clone(), ()))), scan());
        assert_eq!(drain(scan(), async |it, n| set.page(it, n).await).await?, keys, "{case:?}");
        assert_eq!(drain(scan(), async |it, n| log_map.page(it, n).await).await?, keys);
        assert_eq!(set.page_in(&mut host.begin(), &mut scan(), 99).await?, keys);
        assert_eq!(log_map.page_in(&mut host.begin(), &mut scan(), 99).await?, keys);
        for map in [&map, &remote] {
            assert_eq!(drain(scan(), async |it, n| map.page(it, n).await).await?, entries);
            assert_eq!(map.walk(scan()).await?.collect::<Result<Vec<_>, _>>()?, entries);
            // The transaction's own deletion leaves a gap in its first page.
            let (mut tx, rest) = (map.handle().runtime().begin(), entries.get(1..).unwrap_or(&[]));
            if let Some(first) = keys.first() {
                map.delete_in(&mut tx, first)?;
                assert_eq!(map.page(&mut scan().after(first), 99).await?, rest);
            }
            assert_eq!(drain(scan(), async |it, n| map.page_in(&mut tx, it, n).await).await?, rest);
        }
    }
    server.close().await
}

async fn pages_agree_with_a_model(world: &mut World) -> Result<(), Error> {
    let both = &[world.runtime().await, world.runtime().await];
    let words = ["", "a", "a\0", "a\0b", "a/1", "a/2", "a/3", "a0", "b", "é"].map(String::from);
    let of_words: [Case<String>; 6] = [
        (Scan::all(), |_| true),
        (Scan::prefix(""), |_| true),
        (Scan::prefix("a"), |key| key.starts_with('a')),
        (Scan::prefix("a\0"), |key| key.starts_with("a\0")),
        (Scan::prefix("c"), |_| false),
        (Scan::range("a".to_owned()..="a/2".into()), |key| ("a"..="a/2").contains(&&**key)),
    ];
    agrees(both, words.clone(), &of_words).await?;

    let bytes: [&[u8]; 6] = [&[1], &[1, 255], &[1, 255, 255], &[1, 255, 0], &[2], &[255, 255]];
    let of_bytes: [Case<Bytes>; 2] = [
        (Scan::prefix(&Bytes::from_static(&[1, 255])), |key| key.starts_with(&[1, 255])),
        (Scan::prefix(&Bytes::from_static(&[255])), |key| key.starts_with(&[255])),
    ];
    agrees(both, bytes.map(Bytes::from_static), &of_bytes).await?;
    let of_lists: Case<Vec<u8>> = (Scan::prefix(&[1, 255]), |key| key.starts_with(&[1, 255]));
    agrees(both, bytes.map(Vec::from), &[of_lists]).await?;

    let pairs = || words[..4].iter().flat_map(|word| (0..5u8).map(|number| (word.clone(), number)));
    let of_triples: [Case<(String, u8, bool)>; 2] = [
        (Scan::prefix(&("a",)), |key| key.0 == "a"),
        (Scan::prefix(&("a", 3)), |key| key.0 == "a" && key.1 == 3),
    ];
    agrees(both, pairs().map(|(word, number)| (word, number, true)), &of_triples).await?;
    let of_falling: [Case<(String, Reverse<u8>)>; 2] = [
        (Scan::prefix(&("a",)), |key| key.0 == "a"),
        (Scan::range(..("a".into(), Reverse(2))), |key| *key < ("a".into(), Reverse(2))),
    ];
    agrees(both, pairs().map(|(word, number)| (word, Reverse(number))), &of_falling).await?;

    // A key from outside, as in a forged token, does not widen a scan.
    let set: Set<String> =
        both[0].open(&format!("set of {}", std::any::type_name::<String>())).await?;
    assert_eq!(set.page(&mut Scan::prefix("a/").after(""), 1).await?, ["a/1"]);
    assert_eq!(set.page(&mut Scan::prefix("a/").after("z").rev(), 1).await?, ["a/3"]);
    Ok(())
}

/// A server, and how many bytes it has sent.
async fn metered(host: &Runtime) -> (Server, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string().parse().unwrap();
    let sent = Arc::<AtomicUsize>::default();
    let sockets = stream::unfold((listener, sent.clone()), async |(listener, sent)| {
        let (socket, (ours, theirs)) = (listener.accept().await.unwrap().0, duplex(1 << 16));
        let ((mut asked, mut reply), (mut answered, mut ask)) = (socket.into_split(), split(ours));
        tokio::spawn(async move { copy(&mut asked, &mut ask).await });
        let meter = sent.clone();
        tokio::spawn(async move {
            let mut buffer = vec![0; 1 << 16];
            while let count @ 1.. = answered.read(&mut buffer).await? {
                meter.fetch_add(count, SeqCst);
                reply.write_all(&buffer[..count]).await?;
            }
            std::io::Result::Ok(())
        });
        Some((Ok(Box::new(theirs) as _), (listener, sent)))
    });
    (host.serve(address, sockets), sent)
}

async fn a_remote_page_fetches_about_a_page(world: &mut World) -> Result<(), Error> {
    let (host, afar) = (world.runtime().await, world.runtime().await);
    let (map, set): (Map<u32, String>, Set<u32>) = (host.open("m").await?, host.open("s").await?);
    let mut tx = host.begin();
    for key in 0..3000 {
        map.put_in(&mut tx, &key, &"v".repeat(50))?;
        set.insert_in(&mut tx, &key)?;
    }
    tx.commit().await?;
    map.indexed().index("size", |value| [value.len()]).await?;
    let (server, sent) = metered(&host).await;
    server.offer(map.handle()).await?;
    server.offer(set.handle()).await?;

    let mut map = afar.open_remote::<Map<u32, String>>("m").await?.indexed();
    let by_size = map.index("size", |value| [value.len()]).await?;
    let set: Set<u32> = afar.open_remote("s").await?;
    let mut tx = afar.begin();
    assert_eq!(map.scan(7.., 5).await?[4].0, 11);
    assert_eq!(map.page(&mut Scan::all().rev(), 5).await?[4].0, 2995);
    assert_eq!(map.page_in(&mut tx, &mut Scan::all().rev(), 5).await?[4].0, 2995);
    assert_eq!(set.scan_in(&mut tx, .., 5).await?[4], 4);
    assert_eq!(by_size.page(&mut Scan::all().rev(), 5).await?[4].1, 2995);
    assert_eq!(by_size.page_in(&mut tx, &mut Scan::all(), 5).await?[4].1, 4);
    let paged = sent.swap(0, SeqCst);
    assert_eq!(set.len().await?, 3000);
    assert!(paged < 8000 && sent.load(SeqCst) > 2 * 8000, "{paged} and {sent:?}");
    Ok(())
}

async fn a_page_conflicts_only_over_what_it_returned(world: &mut World) -> Result<(), Error> {
    let (host, afar) = (world.runtime().await, world.runtime().await);
    let (hosted, server): (Map<u8, u8>, _) =
        (host.open("m").await?, host.listen("127.0.0.1:0").await?);
    server.offer(hosted.handle()).await?;
    for key in [10, 20, 30, 40] {
        hosted.put(&key, &0).await?;
    }
    for map in [&hosted, &afar.open_remote("m").await?] {
        for (reverse, written, conflicts) in
            [(false, 21, false), (false, 20, true), (false, 5, true)].into_iter().chain([
                (true, 29, false),
                (true, 30, true),
                (true, 45, true),
            ])
        {
            let mut tx = map.handle().runtime().begin();
            let mut scan = if reverse { Scan::all().rev() } else { Scan::all() };
            assert_eq!(map.page_in(&mut tx, &mut scan, 2).await?.len(), 2);
            map.put_in(&mut tx, &25, &0)?;
            map.delete_in(&mut tx, &25)?;
            if written % 10 == 0 {
                hosted.put(&written, &1).await
            } else {
                hosted.delete(&written).await
            }?;
            assert_eq!(tx.commit().await.err(), conflicts.then_some(Error::Conflict), "{written}");
        }
    }
    Ok(())
}

async fn a_page_that_fails_skips_nothing(world: &mut World) -> Result<(), Error> {
    let runtime = world.runtime().await;
    let (map, mut scan): (Map<u8, u8>, _) = (runtime.open("m").await?, Scan::all());
    map.put(&1, &1).await?;
    runtime.open::<Map<u8, String>>("m").await?.put(&2, "text").await?;
    assert_fails!(map.page(&mut scan, 2).await, Error::Decode(_));
    map.put(&2, &2).await?;
    assert_eq!(map.page(&mut scan, 0).await?, []);
    assert_eq!(map.page(&mut scan, 2).await?, [(1, 1), (2, 2)]);
    Ok(())
}
