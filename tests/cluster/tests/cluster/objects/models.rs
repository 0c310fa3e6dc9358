//! Every call of every built-in object, against a model in memory.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};

use fastrand::Rng;
use milonga_objects::{Counter, Error, LogMap, Map, Register, Runtime, Set, Transaction};

use super::{World, in_a_world};

in_a_world!(
    ordered_objects_match_a_btree_map,
    transactions_read_their_own_writes,
    a_register_swaps_and_wakes_its_waiters,
    a_counter_gives_each_addition_its_own_sum,
);

type Model = BTreeMap<i16, u32>;
type Bounds = (Bound<i16>, Bound<i16>);

fn key(rng: &mut Rng) -> i16 {
    rng.i16(-8..8) * 50
}

/// A range, which may be empty or backwards, with a limit and what a scan should give.
fn query(rng: &mut Rng, model: &Model) -> (Bounds, usize, Vec<(i16, u32)>) {
    let mut bound = || {
        let key = key(rng);
        [Bound::Included(key), Bound::Excluded(key), Bound::Unbounded][rng.usize(..3)]
    };
    let (range, limit) = ((bound(), bound()), [0, 1, 2, 5, usize::MAX][rng.usize(..5)]);
    let entries = model.iter().map(|(key, value)| (*key, *value));
    (range, limit, entries.filter(|(key, _)| range.contains(key)).take(limit).collect())
}

fn keys_of(entries: &[(i16, u32)]) -> Vec<i16> {
    entries.iter().map(|(key, _)| *key).collect()
}

/// Three objects that are given the same keys.
struct Trio {
    map: Map<i16, u32>,
    log_map: LogMap<i16, u32>,
    set: Set<i16>,
}

impl Trio {
    async fn open(runtime: &Runtime) -> Result<Self, Error> {
        let (map, log_map) = (runtime.open("map").await?, runtime.open("log map").await?);
        Ok(Self { map, log_map, set: runtime.open("set").await? })
    }

    async fn change(&self, rng: &mut Rng, model: &mut Model) -> Result<(), Error> {
        let key = key(rng);
        let (before, mut after) =
            (model.get(&key).copied(), (rng.u8(..3) > 0).then(|| rng.u32(..)));
        match (rng.u8(..3), after) {
            (0, _) => {
                let expected = if rng.bool() { before } else { rng.bool().then_some(0) };
                let swap = self.map.compare_and_swap(&key, expected.as_ref(), after.as_ref());
                assert_eq!(swap.await?, expected == before);
                after = if expected == before { after } else { before };
            }
            (_, Some(value)) => _ = self.map.put(&key, &value).await?,
            (1, None) => _ = self.map.delete(&key).await?,
            (_, None) => assert_eq!(self.map.remove(&key).await?.is_some(), before.is_some()),
        }
        if let Some(value) = after {
            self.log_map.put(&key, &value).await?;
            assert_eq!(self.set.insert(&key).await?, model.insert(key, value).is_none());
        } else {
            self.log_map.delete(&key).await?;
            assert_eq!(self.set.remove(&key).await?, model.remove(&key).is_some());
        }
        assert_eq!(self.map.get_stale(&key)?, after);
        Ok(())
    }

    async fn check(&self, rng: &mut Rng, model: &Model) -> Result<(), Error> {
        let Self { map, log_map, set } = self;
        let key = key(rng);
        let value = model.get(&key).copied();
        assert_eq!([map.get(&key).await?, log_map.get(&key).await?], [value; 2]);
        assert_eq!(
            [map.contains_key(&key).await?, set.contains(&key).await?],
            [value.is_some(); 2]
        );
        assert_eq!([map.len().await?, log_map.len().await?, set.len().await?], [model.len(); 3]);
        let empty = [map.is_empty().await?, log_map.is_empty().await?, set.is_empty().await?];
        assert_eq!(empty, [model.is_empty(); 3]);

        let (range, limit, entries) = query(rng, model);
        assert_eq!(map.scan(range, limit).await?, entries);
        assert_eq!(log_map.keys(range, limit).await?, keys_of(&entries));
        assert_eq!(set.scan(range, limit).await?, keys_of(&entries));
        if limit == usize::MAX {
            assert_eq!(map.range(range).await?, entries);
            assert_eq!(map.entries(range).await?.collect::<Result<Vec<_>, _>>()?, entries);
        }
        Ok(())
    }

    fn change_in(
        &self,
        tx: &mut Transaction,
        rng: &mut Rng,
        model: &mut Model,
    ) -> Result<(), Error> {
        let (key, value) = (key(rng), rng.u32(..));
        let gone = match rng.u8(..30) {
            0 => self.map.clear_in(tx).map(|()| std::mem::take(model).into_keys().collect())?,
            1..12 => {
                model.remove(&key);
                self.map.delete_in(tx, &key).map(|()| vec![key])?
            }
            _ => {
                model.insert(key, value);
                self.map.put_in(tx, &key, &value)?;
                self.log_map.put_in(tx, &key, &value)?;
                return self.set.insert_in(tx, &key);
            }
        };
        gone.iter()
            .try_for_each(|key| self.log_map.delete_in(tx, key).and(self.set.remove_in(tx, key)))
    }

    async fn check_in(
        &self,
        tx: &mut Transaction,
        rng: &mut Rng,
        model: &Model,
    ) -> Result<(), Error> {
        let Self { map, log_map, set } = self;
        let key = key(rng);
        let value = model.get(&key).copied();
        assert_eq!([map.get_in(tx, &key).await?, log_map.get_in(tx, &key).await?], [value; 2]);
        assert_eq!(set.contains_in(tx, &key).await?, value.is_some());
        assert_eq!([map.len_in(tx).await?, set.len_in(tx).await?], [model.len(); 2]);

        let (range, limit, entries) = query(rng, model);
        assert_eq!(map.scan_in(tx, range, limit).await?, entries, "{range:?}, {limit}");
        assert_eq!(log_map.keys_in(tx, range, limit).await?, keys_of(&entries));
        assert_eq!(set.scan_in(tx, range, limit).await?, keys_of(&entries));
        if limit == usize::MAX {
            assert_eq!(map.range_in(tx, range).await?, entries);
        }
        Ok(())
    }
}

async fn ordered_objects_match_a_btree_map(world: &mut World) -> Result<(), Error> {
    let runtime = world.runtime().await;
    let views = [Trio::open(&runtime).await?, Trio::open(&world.runtime().await).await?];
    let (rng, model) = (&mut Rng::with_seed(1), &mut Model::new());
    for _ in 0..100 {
        views[rng.usize(..2)].check(rng, model).await?;
        views[rng.usize(..2)].change(rng, model).await?;
    }

    let (moment, walk) = (runtime.now().await?, views[0].map.entries(..).await?);
    views[0].map.clear().await?;
    assert_eq!(views[1].map.range(..).await?, []);
    assert_eq!(walk.collect::<Result<Model, _>>()?, *model);
    let past = Trio {
        map: runtime.open_at("map", moment).await?,
        log_map: runtime.open_at("log map", moment).await?,
        set: runtime.open_at("set", moment).await?,
    };
    for _ in 0..20 {
        past.check(rng, model).await?;
    }
    Ok(())
}

async fn transactions_read_their_own_writes(world: &mut World) -> Result<(), Error> {
    let (host, stranger) = (world.runtime().await, world.runtime().await);
    let (hosted, server) = (Trio::open(&host).await?, host.listen("127.0.0.1:0").await?);
    server.offer(hosted.map.handle()).await?;
    server.offer(hosted.log_map.handle()).await?;
    server.offer(hosted.set.handle()).await?;
    let remote = Trio {
        map: stranger.open_remote("map").await?,
        log_map: stranger.open_remote("log map").await?,
        set: stranger.open_remote("set").await?,
    };

    let (rng, mut model) = (&mut Rng::with_seed(2), Model::new());
    for _ in 0..40 {
        let (runtime, trio) = if rng.bool() { (&host, &hosted) } else { (&stranger, &remote) };
        let (mut tx, mut draft) = (runtime.begin(), model.clone());
        for _ in 0..rng.usize(1..8) {
            trio.change_in(&mut tx, rng, &mut draft)?;
            trio.check_in(&mut tx, rng, &draft).await?;
        }
        if rng.u8(..4) > 0 {
            assert!(tx.commit().await?.is_some());
            model = draft;
        }
        hosted.check(rng, &model).await?;
        remote.check(rng, &model).await?;
    }
    Ok(())
}

async fn a_register_swaps_and_wakes_its_waiters(world: &mut World) -> Result<(), Error> {
    let runtime = world.runtime().await;
    let ours: Register<u32> = runtime.open("r").await?;
    let theirs: Register<u32> = world.runtime().await.open("r").await?;
    assert_eq!((ours.get().await?, ours.get_stale()?), (None, None));
    let swaps =
        tokio::try_join!(ours.compare_and_swap(None, &1), theirs.compare_and_swap(None, &1))?;
    assert_ne!(swaps.0, swaps.1);
    assert!(
        !ours.compare_and_swap(Some(&0), &9).await? && ours.compare_and_swap(Some(&1), &2).await?
    );
    assert_eq!((theirs.get().await?, theirs.get_stale()?), (Some(2), Some(2)));

    let count = async {
        ours.set(&3).await?;
        ours.set(&4).await
    };
    assert_eq!(tokio::try_join!(theirs.wait_for(|value| *value > 3), count)?.0, 4);

    let mut tx = runtime.begin();
    assert_eq!(ours.get_in(&mut tx).await?, Some(4));
    ours.set_in(&mut tx, &5)?;
    assert_eq!((ours.get_in(&mut tx).await?, ours.get().await?), (Some(5), Some(4)));
    tx.commit().await?;
    assert_eq!(theirs.get().await?, Some(5));
    Ok(())
}

async fn a_counter_gives_each_addition_its_own_sum(world: &mut World) -> Result<(), Error> {
    let runtime = world.runtime().await;
    let views: [Counter; 2] = [runtime.open("c").await?, world.runtime().await.open("c").await?];
    let additions = (0..1000).map(|number| views[number % 2].add(1));
    let mut sums = futures_util::future::try_join_all(additions).await?;
    sums.sort_unstable();
    assert!(sums.into_iter().eq(1..=1000));
    assert!(runtime.now().await?.0 < 500, "concurrent updates share entries");

    world.runtime().await.open_remote::<Counter>("c").await?.add_blind(-1000).await?;
    assert_eq!((views[0].get().await?, views[0].get_stale()?), (0, 0));

    // Those that only add do not conflict.
    let (mut reader, mut adder) = (runtime.begin(), runtime.begin());
    views[0].add_in(&mut reader, 2)?;
    views[0].add_in(&mut adder, 5)?;
    assert_eq!(views[0].get_in(&mut reader).await?, 2);
    reader.commit().await?;
    adder.commit().await?;
    assert_eq!(views[1].get().await?, 7);
    Ok(())
}
