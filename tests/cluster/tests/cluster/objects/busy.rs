//! Many callers on a single-threaded executor, whose large entries another thread plays.

use std::cell::Cell;
use std::sync::{Arc, Mutex};
use std::thread;

use futures_util::future::{join_all, try_join_all};
use milonga_objects::{Error, Handle, Map, Object, Place};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::{World, assert_fails};

/// The number of updates so far.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Tally(u32);

impl Object for Tally {
    const KIND: &str = "tally";
    type Update = (bool, String);
    type Output = u32;

    fn apply(&mut self, (is_sound, _): Self::Update, _: Place) -> u32 {
        assert!(is_sound, "a bug of the object's");
        self.0 += 1;
        self.0
    }
}

#[tokio::test]
async fn writers_get_their_outputs_and_errors_from_the_thread_that_plays() -> Result<(), Error> {
    let world = World::start().await;
    let runtime = world.runtime().await;
    let (tally, other): (Handle<Tally>, Handle<Tally>) =
        (runtime.open("tally").await?, runtime.open("other").await?);
    let threads = Arc::new(Mutex::new(Vec::new()));
    let note = {
        let threads = threads.clone();
        move |_: &Tally, _: &u32| threads.lock().unwrap().push(thread::current().id())
    };
    let _observer = tally.observe(|_| (), note)?;
    let large = |is_sound| (is_sound, "x".repeat(40 << 10));
    let write = async |tally: &Handle<Tally>, from| {
        let mut outputs = try_join_all((0..100).map(|_| tally.update(large(true)))).await?;
        outputs.sort_unstable();
        assert_eq!(outputs, Vec::from_iter(from..from + 100));
        Ok::<_, Error>(())
    };
    let is_aside = || threads.lock().unwrap().last() != Some(&thread::current().id());

    write(&tally, 1).await?;
    assert_eq!(is_aside(), thread::available_parallelism().unwrap().get() > 1);
    assert_eq!(tally.read(|tally| tally.0).await?, 100);
    assert_eq!(tally.update(large(true)).await?, 101);
    assert!(!is_aside(), "a view that is being read stays with its readers");

    write(&tally, 102).await?;
    assert_fails!(tally.update(large(false)).await, Error::OutcomeUnknown(_), "panicked");
    assert_fails!(tally.update(large(true)).await, Error::Panicked(_));
    write(&other, 1).await
}

#[tokio::test]
async fn every_writer_is_answered_truly_when_its_object_or_its_runtime_goes() -> Result<(), Error> {
    let world = World::start().await;
    let other = world.runtime().await;
    for name in ["deleted", "closed"] {
        let runtime = world.runtime().await;
        let tally: Handle<Tally> = runtime.open(name).await?;
        let (is_busy, done) = (Notify::new(), Cell::new(0));
        let write = async |_| loop {
            match tally.update((true, "x".repeat(40 << 10))).await {
                Ok(100) => is_busy.notify_one(),
                Ok(_) => {}
                Err(error) => return error,
            }
            done.set(done.get() + 1);
        };
        let end = async {
            is_busy.notified().await;
            match name {
                "deleted" => other.delete(name).await.unwrap(),
                _ => runtime.close().await,
            }
        };
        let (errors, ()) = tokio::join!(join_all((0..20).map(write)), end);
        let unknown = errors.iter().filter(|it| matches!(it, Error::OutcomeUnknown(_))).count();
        let refused = errors.iter().filter(|it| matches!(it, Error::Deleted(_) | Error::Closed));
        assert_eq!(unknown + refused.count(), 20, "{errors:?}");
        if name == "closed" {
            let applied = other.open::<Handle<Tally>>(name).await?.read(|it| it.0 as usize).await?;
            assert!((done.get()..=done.get() + unknown).contains(&applied));
        }
    }
    Ok(())
}

#[tokio::test]
async fn every_transaction_of_a_crowd_begins_though_others_are_never_polled() -> Result<(), Error> {
    let world = World::start().await;
    let runtime = world.runtime().await;
    let map: Map<u32, u32> = runtime.open("m").await?;
    let set = async |key: u32| {
        let mut tx = runtime.begin();
        assert_eq!(map.get_in(&mut tx, &key).await?, None);
        map.put_in(&mut tx, &key, &key)?;
        tx.commit().await
    };
    let mut parked = Box::pin(join_all((1000..1200).map(set)));
    assert!(futures_util::poll!(&mut parked).is_pending());
    try_join_all((0..1000).map(set)).await?;
    assert_eq!(map.len().await?, 1000);
    parked.await.into_iter().try_for_each(|commit| commit.map(drop))
}
