//! Each mistake that a program can make has an error that names it, and harms nothing else.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use milonga_objects::limits::{MAX_DEPTH, MAX_NAME, MAX_OBJECTS_IN_COMMIT, MAX_RECORD};
use milonga_objects::{Config, Counter, Error, Handle, Map, Object, Place, Register, Runtime, Set};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{World, assert_fails, in_a_world};

in_a_world!(
    wrong_names_kinds_and_types_are_named,
    a_handle_is_used_only_as_it_was_opened,
    what_is_over_a_limit_is_refused_whole,
    an_update_that_cannot_be_decoded_is_never_skipped,
    an_older_version_writes_no_checkpoint_over_a_newer_one,
    a_panic_ends_only_the_views_of_its_object,
    a_runtime_that_outlives_its_executor_is_closed,
);

/// Builds of one kind of object, which keeps its last update.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Last<T, const VERSION: u32 = 0>(T);

impl<T, const VERSION: u32> Object for Last<T, VERSION>
where
    T: Default + Clone + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    const KIND: &str = "last";
    const VERSION: u32 = VERSION;
    type Update = T;
    type Output = ();

    fn apply(&mut self, update: T, _: Place) {
        self.0 = update;
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Fragile(u32);

impl Object for Fragile {
    const KIND: &str = "fragile";
    type Update = u32;
    type Output = ();

    fn apply(&mut self, divisor: u32, _: Place) {
        self.0 = 100 / divisor;
    }
}

async fn wrong_names_kinds_and_types_are_named(world: &mut World) -> Result<(), Error> {
    let runtime = world.runtime().await;
    for name in ["", "a\nb", &"n".repeat(MAX_NAME + 1)] {
        assert_fails!(runtime.open::<Counter>(name).await, Error::InvalidName(_));
    }
    runtime.open::<Counter>(&"n".repeat(MAX_NAME)).await?;
    assert_fails!(runtime.open_existing::<Counter>("m").await, Error::NotFound(_));

    let map: Map<String, String> = runtime.open("m").await?;
    map.put("k", "v").await?;
    assert_fails!(runtime.open::<Set<String>>("m").await, Error::WrongKind { .. }, "is a map");
    assert_fails!(runtime.open_remote::<Counter>("m").await, Error::WrongKind { .. });
    let values: Map<String, u64> = runtime.open("m").await?;
    assert_fails!(values.get("k").await, Error::Decode(_), "is not a u64");
    assert_eq!(map.get("k").await?.as_deref(), Some("v"));

    let unordered: Set<BTreeMap<u8, u8>> = runtime.open("s").await?;
    assert_fails!(unordered.insert(&BTreeMap::new()).await, Error::Encode(_), "cannot hold a map");

    runtime.open::<Handle<Fragile>>("own").await?;
    world.cli.run("object checkpoint own").await.fails(3, "is a fragile");
    Ok(())
}

async fn a_handle_is_used_only_as_it_was_opened(world: &mut World) -> Result<(), Error> {
    let (runtime, other) = (world.runtime().await, world.runtime().await);
    let counter: Counter = runtime.open("c").await?;
    assert_fails!(counter.add_in(&mut other.begin(), 1), Error::OtherRuntime(_));
    let past: Counter = runtime.open_at("c", runtime.now().await?).await?;
    assert_fails!(past.add_blind(1).await, Error::NotHosted(_));
    assert_fails!(past.get_in(&mut runtime.begin()).await, Error::NotHosted(_));

    let remote: Counter = runtime.open_remote("c").await?;
    runtime.close().await;
    assert_fails!(counter.get().await, Error::Closed);
    assert_fails!(counter.add(1).await, Error::Closed);
    assert_fails!(remote.add_blind(1).await, Error::Closed);
    assert_fails!(runtime.open::<Counter>("c").await, Error::Closed);
    assert_fails!(runtime.list().await, Error::Closed);
    assert_eq!(other.open::<Counter>("c").await?.get().await?, 0);
    Ok(())
}

async fn what_is_over_a_limit_is_refused_whole(world: &mut World) -> Result<(), Error> {
    let runtime = world.runtime().await;
    let map: Map<u8, String> = runtime.open("m").await?;
    assert_fails!(map.put(&0, &"x".repeat(MAX_RECORD)).await, Error::TooLarge(_));
    let (mut tx, half) = (runtime.begin(), "x".repeat(MAX_RECORD / 2));
    map.put_in(&mut tx, &1, &half)?;
    assert_fails!(map.put_in(&mut tx, &2, &half), Error::TooLarge(_));
    assert_fails!(tx.commit().await, Error::TooLarge(_));
    assert!(map.is_empty().await?);

    // What is stored can be read back.
    let nested = |depth| (0..depth).fold(json!(0), |inner, _| json!([inner]));
    let register: Register<Value> = runtime.open("r").await?;
    register.set(&nested(MAX_DEPTH)).await?;
    assert_fails!(register.set(&nested(MAX_DEPTH + 1)).await, Error::Encode(_));
    assert_eq!(register.get().await?, Some(nested(MAX_DEPTH)));

    let open = async |number: usize| runtime.open_remote::<Counter>(&number.to_string()).await;
    let counters = try_join_all((0..=MAX_OBJECTS_IN_COMMIT).map(open)).await?;
    let add_to_all = async |counters: &[Counter]| {
        let mut tx = runtime.begin();
        // The commit must fail even for a caller who overlooks this.
        let _ = counters.iter().try_for_each(|counter| counter.add_in(&mut tx, 1));
        tx.commit().await
    };
    assert_fails!(add_to_all(&counters).await, Error::TooManyObjects);
    add_to_all(&counters[1..]).await?;
    assert_eq!(runtime.open::<Counter>("1").await?.get().await?, 1);
    Ok(())
}

async fn an_update_that_cannot_be_decoded_is_never_skipped(world: &mut World) -> Result<(), Error> {
    let runtime = world.runtime().await;
    let older: Handle<Last<u8>> = runtime.open("x").await?;
    let newer: Handle<Last<u64>> = world.runtime().await.open("x").await?;
    let offset = newer.write(1000).await?;
    newer.write(1).await?;
    let place = format!("offset {offset}");
    assert_fails!(older.read(|_| ()).await, Error::Decode(_), &place);
    assert_fails!(older.update(2).await, Error::Decode(_), &place);
    assert_fails!(runtime.open::<Handle<Last<u8>>>("x").await, Error::Decode(_), &place);
    assert_eq!(runtime.open::<Handle<Last<u64>>>("x").await?.read(|last| last.0).await?, 1);
    Ok(())
}

async fn an_older_version_writes_no_checkpoint_over_a_newer_one(
    world: &mut World,
) -> Result<(), Error> {
    let older: Handle<Last<u8, 0>> = world.runtime().await.open("x").await?;
    let newer: Handle<Last<u8, 1>> = world.runtime().await.open("x").await?;
    older.checkpoint().await?;
    newer.update(1).await?;
    assert_fails!(older.checkpoint().await, Error::Encode(_), "could drop fields");
    newer.checkpoint().await?;
    assert_eq!(older.read(|last| last.0).await?, 1);
    Ok(())
}

async fn a_panic_ends_only_the_views_of_its_object(world: &mut World) -> Result<(), Error> {
    let runtime = world.runtime().await;
    let (fragile, counter): (Handle<Fragile>, Counter) =
        (runtime.open("f").await?, runtime.open("c").await?);
    let (_, mut changes) = fragile.subscribe(|_| ()).await?;
    assert_fails!(fragile.update(0).await, Error::OutcomeUnknown(_), "panicked");
    assert_fails!(fragile.read(|_| ()).await, Error::Panicked(_));
    assert_fails!(changes.next().await, Error::Panicked(_));
    assert_fails!(runtime.open::<Handle<Fragile>>("f").await, Error::Panicked(_));

    // A reader's own panic leaves the view as it was.
    let reader = counter.handle().clone();
    assert!(tokio::spawn(async move { reader.read(|_| panic!("a reader")).await }).await.is_err());
    assert_eq!(counter.add(1).await?, 1);

    runtime.delete("f").await?;
    runtime.open::<Handle<Fragile>>("f").await?.update(5).await?;
    runtime.close().await;
    Ok(())
}

async fn a_runtime_that_outlives_its_executor_is_closed(world: &mut World) -> Result<(), Error> {
    let client = world.runtime().await.client().clone();
    let orphan = std::thread::spawn(move || {
        let executor = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        executor.block_on(async { Runtime::new(client, Config::default()) })
    });
    assert_fails!(orphan.join().unwrap().list().await, Error::Closed);
    Ok(())
}
