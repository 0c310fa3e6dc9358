//! Keys keep the order and the type that the application gave them.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt::Debug;
use std::ops::{Bound, RangeBounds};
use std::path::PathBuf;

use fastrand::Rng;
use milonga_objects::{Error, LogMap, Map, MapChange, Runtime, Set};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{World, assert_fails, in_a_world};

in_a_world!(
    ranges_follow_the_order_of_the_keys_type,
    a_transaction_conflicts_with_a_key_that_only_its_type_puts_in_the_range,
    another_type_of_key_is_refused,
);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Priority {
    High = 3,
    Low = 1,
    Medium = 2,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Derived(i8, String);

/// It is stored as text, as times are, in which 10 comes before 9.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
struct Second(u8);

impl From<Second> for String {
    fn from(Second(number): Second) -> Self {
        format!("{number}s")
    }
}

impl TryFrom<String> for Second {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.strip_suffix('s').and_then(|it| it.parse().ok()).map(Self).ok_or("it is no time")
    }
}

/// Compares every way to read a range with a `BTreeSet`, as the keys grow from one.
async fn agrees_with_a_model<K>(
    [host, afar]: &[Runtime; 2],
    mut make: impl FnMut(&mut Rng) -> K,
) -> Result<(), Error>
where
    K: Serialize + DeserializeOwned + Clone + Debug + Ord,
{
    let name = std::any::type_name::<K>();
    let map: Map<K, ()> = host.open(name).await?;
    let set: Set<K> = host.open(&format!("set of {name}")).await?;
    let log_map: LogMap<K, ()> = host.open(&format!("log map of {name}")).await?;
    let server = host.listen("127.0.0.1:0").await?;
    server.offer(map.handle()).await?;
    let remote: Map<K, ()> = afar.open_remote(name).await?;
    let keys = |entries: Vec<(K, ())>| Vec::from_iter(entries.into_iter().map(|(key, ())| key));

    let (mut rng, mut model) = (Rng::with_seed(1), BTreeSet::new());
    for round in 0..12 {
        let range = [(); 2].map(|()| match rng.u8(..5) {
            0 => Bound::Unbounded,
            1 | 2 => Bound::Included(make(&mut rng)),
            _ => Bound::Excluded(make(&mut rng)),
        });
        let range = || (range[0].clone(), range[1].clone());
        let within = |keys: &BTreeSet<K>| {
            Vec::from_iter(keys.iter().filter(|key| range().contains(key)).cloned())
        };
        let (before, mut changes) = map.subscribe(range()).await?;
        assert_eq!(keys(before), within(&model), "{name}");

        let (mut tx, added) =
            (host.begin(), BTreeSet::from_iter((0..=round).map(|_| make(&mut rng))));
        for key in &added {
            map.put_in(&mut tx, key, &())?;
            set.insert_in(&mut tx, key)?;
            log_map.put_in(&mut tx, key, &())?;
        }
        model.extend(added.iter().cloned());
        let all = within(&model);
        let first = &all[..all.len().min(2)];
        assert_eq!(keys(map.range_in(&mut tx, range()).await?), all, "{name}");
        assert_eq!(set.scan_in(&mut tx, range(), 2).await?, first, "{name}");
        tx.commit().await?;

        assert_eq!(keys(map.range(range()).await?), all, "{name}");
        assert_eq!(keys(map.entries(range()).await?.collect::<Result<_, _>>()?), all, "{name}");
        assert_eq!(keys(remote.scan(range(), 2).await?), first, "{name}");
        assert_eq!(keys(remote.range_in(&mut afar.begin(), range()).await?), all, "{name}");
        assert_eq!(set.scan(range(), 2).await?, first, "{name}");
        assert_eq!(log_map.keys(range(), 2).await?, first, "{name}");
        for key in within(&added) {
            assert_eq!(changes.next().await?.1, MapChange::Put(key, ()), "{name}");
        }
    }
    server.close().await
}

async fn ranges_follow_the_order_of_the_keys_type(world: &mut World) -> Result<(), Error> {
    let both = &[world.runtime().await, world.runtime().await];
    let priority =
        |rng: &mut Rng| rng.choice([Priority::Low, Priority::Medium, Priority::High]).unwrap();
    let text = |rng: &mut Rng| String::from_iter((0..3).map(|_| ["a", "-", "/b"][rng.usize(..3)]));
    agrees_with_a_model(both, |rng| Reverse(rng.u8(..50))).await?;
    agrees_with_a_model(both, |rng| (rng.bool(), priority(rng))).await?;
    agrees_with_a_model(both, |rng| ([rng.u8(..2); 16], Reverse(rng.u8(..50)))).await?;
    agrees_with_a_model(both, |rng| Second(rng.u8(..30))).await?;
    agrees_with_a_model(both, |rng| PathBuf::from(text(rng))).await?;
    agrees_with_a_model(both, |rng| Derived(rng.i8(-2..2), text(rng))).await
}

async fn a_transaction_conflicts_with_a_key_that_only_its_type_puts_in_the_range(
    world: &mut World,
) -> Result<(), Error> {
    let runtime = world.runtime().await;
    let (map, mut tx): (Map<Second, u8>, _) = (runtime.open("m").await?, runtime.begin());
    assert_eq!(map.range_in(&mut tx, Second(9)..).await?, []);
    map.put_in(&mut tx, &Second(0), &0)?;
    map.put(&Second(10), &0).await?;
    assert_fails!(tx.commit().await, Error::Conflict);
    Ok(())
}

async fn another_type_of_key_is_refused(world: &mut World) -> Result<(), Error> {
    let (cli, runtime, other) = (&world.cli, world.runtime().await, world.runtime().await);
    // It has no key yet to tell by.
    let owner: Map<u32, u8> = runtime.open("m").await?;
    type Wrong = Map<String, u8>;
    assert_fails!(other.open::<Wrong>("m").await, Error::WrongKeyType { .. }, "the type u32");
    assert_fails!(other.open_existing::<Wrong>("m").await, Error::WrongKeyType { .. });
    assert_fails!(other.open_remote::<Wrong>("m").await, Error::WrongKeyType { .. });
    assert_fails!(
        other.open_at::<Wrong>("m", other.now().await?).await,
        Error::WrongKeyType { .. }
    );
    assert_fails!(other.open::<Map<i32, u8>>("m").await, Error::WrongKeyType { .. });
    runtime.open_remote::<Set<u8>>("s").await?;
    assert_fails!(other.open::<Set<(u8,)>>("s").await, Error::WrongKeyType { .. });
    runtime.open::<LogMap<u8, u8>>("l").await?;
    assert_fails!(other.open::<LogMap<char, u8>>("l").await, Error::WrongKeyType { .. });

    other.open::<Map<u64, u8>>("m").await?.put(&7, &70).await?;
    cli.run("map put text 7 v").await.ok();
    for command in ["put m 8 v", "get m 7", "delete m 7", "move m text 7", "move text m 7"] {
        cli.run(&format!("map {command}")).await.fails(3, "have the type u32");
    }
    assert_eq!(cli.run("map list m").await.ok(), "7\t70\n");
    assert_eq!(owner.range(..).await?, [(7, 70)]);

    assert_fails!(other.change_key_type::<Wrong>("m").await, Error::WrongKeyType { .. });
    other.change_key_type::<Map<i32, u8>>("m").await?;
    // The record outlasts a checkpoint of the directory.
    runtime.prepare_trim(runtime.now().await?).await?;
    let later = world.runtime().await;
    assert_fails!(later.open::<Map<u32, u8>>("m").await, Error::WrongKeyType { .. }, "i32");
    later.delete("m").await?;
    later.open::<Wrong>("m").await.map(drop)
}
