//! Whatever is acknowledged reads back equal, and can be swapped.

use std::collections::{HashMap, HashSet};

use futures_util::future::try_join_all;
use milonga_objects::{
    Config, Envelope, Error, Handle, History, LogMap, Map, Object, Place, Queue, QueueError,
    Register,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{World, assert_fails, in_a_world};

in_a_world!(
    nested_options_read_back_from_every_object,
    a_value_that_cannot_be_read_is_refused_by_every_write,
    history_stays_until_a_checkpoint_restores,
    a_swap_succeeds_when_given_what_was_just_read,
    an_older_build_can_only_read_once_a_later_version_is_stated,
    an_update_is_refused_though_its_view_has_not_heard_of_the_version,
);

type Limit = Option<Option<u8>>;

/// It keeps every update.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct All<T>(Vec<T>);

impl<T> Object for All<T>
where
    T: Default + Clone + Serialize + DeserializeOwned + Send + Sync + 'static,
{
    const KIND: &str = "all";
    type Update = T;
    type Output = ();

    fn apply(&mut self, update: T, _: Place) {
        self.0.push(update);
    }
}

/// It cannot be decoded while it has no tags.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Article {
    text: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tags: Vec<u8>,
}

impl Object for Article {
    const KIND: &str = "article";
    type Update = (String, Vec<u8>);
    type Output = ();

    fn apply(&mut self, (more, tags): Self::Update, _: Place) {
        self.text += &more;
        self.tags = tags;
    }
}

async fn nested_options_read_back_from_every_object(world: &mut World) -> Result<(), Error> {
    let (runtime, other) = (world.runtime().await, world.runtime().await);
    let map: Map<String, Limit> = runtime.open("m").await?;
    let log_map: LogMap<u8, Limit> = runtime.open("l").await?;
    let register: Register<Limit> = runtime.open("r").await?;
    for limit in [None, Some(Some(1)), Some(None)] {
        map.put("k", &limit).await?;
        log_map.put(&0, &limit).await?;
        register.set(&limit).await?;
        let read = [map.get("k").await?, log_map.get(&0).await?, register.get().await?];
        assert_eq!(read, [Some(limit); 3]);
    }
    assert!(!register.compare_and_swap(Some(&None), &None).await?);
    assert_eq!(world.cli.run("map list m").await.ok(), "k\tnull\n");

    // In one chunk, and then in several.
    let own: Handle<All<(Limit, String)>> = runtime.open("own").await?;
    let server = runtime.listen("127.0.0.1:0").await?;
    server.offer(&own).await?;
    own.keep_history(History::Bytes(0)).await?;
    let mut expected = All::default();
    for size in [0, 600 << 10] {
        expected.0.push((Some(None), "x".repeat(size)));
        let offset = own.write((Some(None), "x".repeat(size))).await?;
        own.checkpoint().await?;
        assert!(world.is_trimmed(offset).await);
        let fresh = world.runtime().await;
        for handle in [own.clone(), fresh.open("own").await?, other.open_remote("own").await?] {
            assert!(handle.read(All::clone).await? == expected);
        }
    }
    server.close().await
}

async fn a_value_that_cannot_be_read_is_refused_by_every_write(
    world: &mut World,
) -> Result<(), Error> {
    let (runtime, bad) = (world.runtime().await, &Article::default());
    let map: Map<u8, Article> = runtime.open("m").await?;
    let log_map: LogMap<u8, Article> = runtime.open("l").await?;
    let register: Register<Article> = runtime.open("r").await?;
    let queue: Queue<Article> = runtime.open("q").await?;
    let own: Handle<All<Article>> = runtime.open("own").await?;
    let tail = runtime.now().await?;
    for result in [
        map.put(&0, bad).await.map(drop),
        map.put_in(&mut runtime.begin(), &0, bad),
        map.ordered()?.put(&0, bad).await,
        map.compare_and_swap(&0, None, Some(bad)).await.map(drop),
        log_map.put(&0, bad).await.map(drop),
        log_map.put_in(&mut runtime.begin(), &0, bad),
        register.set(bad).await.map(drop),
        register.set_in(&mut runtime.begin(), bad),
        register.compare_and_swap(None, bad).await.map(drop),
        own.update(bad.clone()).await,
    ] {
        assert_fails!(result, Error::Encode(_), "missing field `tags`");
    }
    let pushed = queue.push(Envelope::default(), bad).await;
    assert_fails!(pushed, QueueError::Runtime(Error::Encode(_)));
    assert_eq!(runtime.now().await?, tail);
    Ok(())
}

async fn history_stays_until_a_checkpoint_restores(world: &mut World) -> Result<(), Error> {
    let runtime = world.runtime_with(Config::default().checkpoint_after(1 << 40)).await;
    for size in [1, 600 << 10] {
        let article: Handle<Article> = runtime.open(&size.to_string()).await?;
        article.keep_history(History::Bytes(0)).await?;
        article.update(("x".repeat(size), vec![1])).await?;
        article.checkpoint().await?;
        let offset = article.write(("y".into(), vec![])).await?;
        assert_fails!(article.checkpoint().await, Error::Encode(_), "missing field `tags`");
        let opened: Handle<Article> = world.runtime().await.open(article.name()).await?;
        assert!(opened.read(Article::clone).await? == article.read(Article::clone).await?);

        article.update(("z".into(), vec![2])).await?;
        article.checkpoint().await?;
        assert!(world.is_trimmed(offset).await);
    }
    Ok(())
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct OldCart {
    items: HashMap<u8, HashSet<u8>>,
    price: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Cart {
    items: HashMap<u8, HashSet<u8>>,
    price: f64,
    #[serde(default)]
    visits: u32,
}

fn old_cart() -> OldCart {
    OldCart { items: (0..12).map(|n| (n, (0..n).collect())).collect(), price: f64::NAN }
}

async fn a_swap_succeeds_when_given_what_was_just_read(world: &mut World) -> Result<(), Error> {
    let old = world.runtime().await;
    old.open::<Map<u8, OldCart>>("m").await?.put(&0, &old_cart()).await?;
    old.open::<Register<OldCart>>("r").await?.set(&old_cart()).await?;
    let next = |cart: &Option<Cart>| {
        cart.clone().map(|cart| Cart { visits: cart.visits + 1, ..cart }).unwrap()
    };
    let (map, register): (Map<u8, Cart>, Register<Cart>) =
        (old.open("m").await?, old.open("r").await?);
    let (of_map, of_register) = (map.get(&0).await?, register.get().await?);
    for is_current in [true, false] {
        let swapped = map.compare_and_swap(&0, of_map.as_ref(), Some(&next(&of_map))).await?;
        assert_eq!(swapped, is_current);
        let swapped = register.compare_and_swap(of_register.as_ref(), &next(&of_register)).await?;
        assert_eq!(swapped, is_current);
    }

    // Racing processes lose no visit.
    let visit = async |_| {
        let (map, mut done): (Map<u8, Cart>, _) = (world.runtime().await.open("m").await?, 0);
        while done < 10 {
            let cart = map.get(&0).await?;
            done += u32::from(map.compare_and_swap(&0, cart.as_ref(), Some(&next(&cart))).await?);
        }
        Ok::<_, Error>(())
    };
    try_join_all((0..3).map(visit)).await?;
    assert_eq!(map.get(&0).await?.unwrap().visits, 31);
    Ok(())
}

async fn an_older_build_can_only_read_once_a_later_version_is_stated(
    world: &mut World,
) -> Result<(), Error> {
    let (before, afar, after) =
        (world.runtime().await, world.runtime().await, world.runtime().await);
    let old = before.open::<Map<String, OldCart>>("m").await?.with_version(1).await?;
    let remote = afar.open_remote::<Map<String, OldCart>>("m").await?.with_version(1).await?;
    remote.put("k", &old_cart()).await?;
    let server = before.listen("127.0.0.1:0").await?;
    server.offer(old.handle()).await?;

    let new = after.open::<Map<String, Cart>>("m").await?.with_version(2).await?;
    new.put("k", &Cart { visits: 7, ..new.get("k").await?.unwrap() }).await?;
    new.handle().keep_history(History::Bytes(0)).await?;
    old.handle().checkpoint().await?;
    let restored = world.runtime().await.open::<Map<String, OldCart>>("m").await?;
    for map in [&remote, &old, &restored, &restored.with_version(1).await?] {
        let cart = map.get("k").await?.unwrap();
        assert_fails!(map.put("k", &cart).await, Error::Outdated(_), "later version");
        let mut tx = map.handle().runtime().begin();
        assert_fails!(map.put_in(&mut tx, "k", &cart), Error::Outdated(_));
    }
    let cart = old.get("k").await?;
    assert_fails!(
        old.compare_and_swap("k", cart.as_ref(), cart.as_ref()).await,
        Error::Outdated(_)
    );
    assert_fails!(old.ordered()?.put("k", &old_cart()).await, Error::Outdated(_));

    // The commands that write no value of their own still work.
    world.cli.run("map put m k text").await.fails(3, "later version");
    world.cli.run("map put plain k text").await.ok();
    world.cli.run("map move m plain k").await.fails(3, "version 2, and");
    world.cli.run("map put plain k still").await.ok();
    world.cli.run("map move m n k").await.ok();
    let moved: Map<String, Cart> = after.open("n").await?;
    assert_eq!(moved.get("k").await?.unwrap().visits, 7);
    assert_eq!(moved.handle().values_version().await?, 2);
    world.cli.run("map delete n k").await.ok();
    server.close().await
}

async fn an_update_is_refused_though_its_view_has_not_heard_of_the_version(
    world: &mut World,
) -> Result<(), Error> {
    // The old build's executor stands still until it is given something to do.
    let executor = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let endpoint = world.cluster.endpoint();
    let open = async move {
        let client = crate::support::connect(&endpoint).await;
        milonga_objects::Runtime::new(client, Config::default()).open::<Register<u8>>("r").await
    };
    let opened = tokio::task::spawn_blocking(|| (executor.block_on(open), executor));
    let (old, executor) = opened.await.unwrap();
    let new = world.runtime().await.open::<Register<u8>>("r").await?.with_version(1).await?;
    let set = tokio::task::spawn_blocking(move || executor.block_on(old?.set(&1)));
    assert_fails!(set.await.unwrap(), Error::Outdated(_));
    assert_eq!(new.get().await?, None);
    Ok(())
}
