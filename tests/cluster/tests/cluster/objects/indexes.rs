//! Secondary indexes on a map.

use std::cmp::Reverse;
use std::pin::{Pin, pin};

use futures_util::future::join_all;
use milonga_objects::{Counter, Error, Index, IndexedMap, Map, MapChange, Runtime, Scan};
use serde::{Deserialize, Serialize};

use super::{World, assert_fails, in_a_world};

in_a_world!(
    every_kind_of_write_keeps_the_indexes,
    a_duplicate_is_refused_and_writes_nothing,
    a_lookup_conflicts_only_with_what_changes_its_answer,
    a_writer_that_lacks_an_index_does_not_leave_it_stale,
    an_index_is_built_beside_writers,
    an_index_that_cannot_be_built_leaves_nothing,
);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct User {
    email: String,
    teams: Vec<u8>,
}

fn user(email: &str, teams: &[u8]) -> User {
    User { email: email.into(), teams: teams.into() }
}

struct Users {
    map: IndexedMap<u32, User>,
    by_email: Index<String, u32, User>,
    by_team: Index<u8, u32, User>,
}

impl Users {
    async fn declare(map: Map<u32, User>) -> Result<Self, Error> {
        let mut map = map.indexed();
        let by_email = map.unique_index("email", |user| [user.email.clone()]).await?;
        let by_team = map.index("team", |user| user.teams.clone()).await?;
        Ok(Self { map, by_email, by_team })
    }

    async fn open(runtime: &Runtime, name: &str) -> Result<Self, Error> {
        Self::declare(runtime.open(name).await?).await
    }

    /// Checks both indexes against the entries, and gives each team with a member.
    async fn rows(&self) -> Result<Vec<(u8, u32)>, Error> {
        let (mut emails, mut teams) = (Vec::new(), Vec::new());
        for (id, user) in self.map.range(..).await? {
            emails.push((user.email.clone(), id, user.clone()));
            teams.extend(user.teams.iter().map(|team| (*team, id, user.clone())));
        }
        emails.sort_by_key(|row| (row.0.clone(), row.1));
        teams.sort_by_key(|row| (row.0, row.1));
        teams.dedup();
        assert_eq!(self.by_email.page(&mut Scan::all(), usize::MAX).await?, emails);
        assert_eq!(self.by_team.page(&mut Scan::all(), usize::MAX).await?, teams);
        Ok(teams.into_iter().map(|(team, id, _)| (team, id)).collect())
    }
}

fn ids<I>(page: Vec<(I, u32, User)>) -> Vec<u32> {
    page.into_iter().map(|(_, id, _)| id).collect()
}

async fn every_kind_of_write_keeps_the_indexes(world: &mut World) -> Result<(), Error> {
    let (runtime, afar) = (world.runtime().await, world.runtime().await);
    let (users, former) = (Users::open(&runtime, "u").await?, Users::open(&runtime, "f").await?);
    let server = runtime.listen("127.0.0.1:0").await?;
    server.offer(users.map.handle()).await?;
    let remote = Users::declare(afar.open_remote("u").await?).await?;
    let mut feed = users.map.feed(runtime.now().await?, Scan::all())?;

    let (ana, bob) = (user("ana", &[1, 2, 2]), user("ana\0", &[2]));
    users.map.put(&1, &ana).await?;
    // Its future can be sent to another thread.
    let (sent, value) = (remote.map.clone(), bob.clone());
    tokio::spawn(async move { sent.put(&2, &value).await }).await.unwrap()?;
    users.map.put(&3, &user("cy", &[])).await?;
    assert_eq!(feed.next().await?.changes, [MapChange::Put(1, ana.clone())]);
    for users in [&users, &remote] {
        assert_eq!(users.rows().await?, [(1, 1), (2, 1), (2, 2)]);
        assert_eq!(users.by_email.get("ana").await?, Some((1, ana.clone())));
        assert_eq!(users.by_email.get("an").await?, None);
        assert_eq!(users.by_team.get_all(&2).await?, [(1, ana.clone()), (2, bob.clone())]);
        assert_fails!(users.by_team.get(&2).await, Error::Duplicate { .. });
        assert_eq!(ids(users.by_email.page(&mut Scan::prefix("an").rev(), 9).await?), [2, 1]);
        assert_eq!(ids(users.by_team.page(&mut Scan::range(..2), 9).await?), [1]);
        assert_eq!(ids(users.by_team.page(&mut Scan::all().after_entry(&2, &1), 9).await?), [2]);
        let mut scan = Scan::range(2..=2);
        for expected in [&[1][..], &[2], &[]] {
            assert_eq!(ids(users.by_team.page(&mut scan, 1).await?), expected);
        }
    }

    let before = runtime.now().await?;
    assert!(!users.map.compare_and_swap(&1, Some(&bob), None).await?);
    assert!(users.map.compare_and_swap(&1, Some(&ana), Some(&user("ana", &[3]))).await?);
    assert!(users.map.remove(&3).await?.is_some() && users.map.remove(&3).await?.is_none());
    assert_eq!(users.rows().await?, [(2, 2), (3, 1)]);
    assert!(runtime.transact(async |tx| users.map.move_in(tx, &2, &former.map).await).await?);
    assert_eq!((users.rows().await?, former.rows().await?), (vec![(3, 1)], vec![(2, 2)]));
    let past = Users::declare(runtime.open_at("u", before).await?).await?;
    assert_eq!(past.rows().await?, [(1, 1), (2, 1), (2, 2)]);

    users.map.handle().checkpoint().await?;
    let restored = Users::open(&world.runtime().await, "u").await?;
    restored.map.put(&1, &user("al", &[4])).await?;
    assert_eq!(restored.rows().await?, [(4, 1)]);
    users.map.clear().await?;
    users.map.put(&5, &user("al", &[5])).await?;
    assert_eq!(restored.rows().await?, [(5, 5)]);

    users.map.drop_index("email").await?;
    assert_fails!(restored.by_email.get("al").await, Error::Index { .. }, "has been dropped");
    restored.map.put(&6, &user("al", &[])).await?;
    assert_eq!(remote.map.indexes().await?, ["team"]);
    runtime.delete("u").await?;
    assert_fails!(users.by_team.get(&5).await, Error::Deleted(_));
    assert!(runtime.open::<Map<u32, User>>("u").await?.indexes().await?.is_empty());
    Ok(())
}

async fn a_duplicate_is_refused_and_writes_nothing(world: &mut World) -> Result<(), Error> {
    let runtime = world.runtime().await;
    let both = [Users::open(&runtime, "u").await?, Users::open(&world.runtime().await, "u").await?];
    let race = async |id: u32| both[id as usize % 2].map.put(&id, &user("ana", &[1])).await;
    let (outcomes, [users, _]) = (join_all((0..8).map(race)).await, &both);
    let winner = outcomes.iter().position(Result::is_ok).unwrap() as u32;
    for (outcome, _) in outcomes.into_iter().zip(0..).filter(|(_, id)| *id != winner) {
        let words = r#""ana" is not unique in the index "email" of "u""#;
        assert_fails!(outcome, Error::Duplicate { .. }, words);
    }

    let (count, mut tx): (Counter, _) = (runtime.open("c").await?, runtime.begin());
    count.add_in(&mut tx, 1)?;
    users.map.put_in(&mut tx, &10, &user("bob", &[])).await?;
    assert_fails!(users.map.put_in(&mut tx, &11, &user("bob", &[])).await, Error::Duplicate { .. });
    assert_fails!(tx.commit().await, Error::Duplicate { .. });
    assert_eq!((count.get().await?, users.map.len().await?), (0, 1));

    // An entry keeps its own key, and a transaction can hand that on.
    users.map.put(&winner, &user("ana", &[2])).await?;
    let mut tx = runtime.begin();
    users.map.delete_in(&mut tx, &winner).await?;
    users.map.put_in(&mut tx, &20, &user("ana", &[3])).await?;
    assert_eq!(users.by_email.get_in(&mut tx, "ana").await?, Some((20, user("ana", &[3]))));
    assert_eq!(users.by_team.get_all_in(&mut tx, &2).await?, []);
    tx.commit().await?;
    assert_eq!(users.rows().await?, [(3, 20)]);
    Ok(())
}

async fn a_lookup_conflicts_only_with_what_changes_its_answer(
    world: &mut World,
) -> Result<(), Error> {
    let runtime = world.runtime().await;
    let (users, out): (_, Counter) = (Users::open(&runtime, "u").await?, runtime.open("c").await?);
    users.map.drop_index("email").await?;
    let remote: Map<u32, User> = world.runtime().await.open_remote("u").await?;
    let conflicts = async |write: Pin<&mut dyn Future<Output = Result<_, Error>>>| {
        users.map.clear().await?;
        for (id, team) in [(1, 5), (2, 5), (3, 7)] {
            users.map.put(&id, &user("", &[team])).await?;
        }
        let mut tx = runtime.begin();
        assert_eq!(ids(users.by_team.page_in(&mut tx, &mut Scan::range(5..), 1).await?), [1]);
        users.map.range_in(&mut tx, 100..).await?;
        out.add_in(&mut tx, 1)?;
        write.await?;
        Ok::<_, Error>(tx.commit().await.err() == Some(Error::Conflict))
    };
    let (map, plain) = (&users.map, &*users.map);
    assert!(!conflicts(pin!(map.put(&2, &user("x", &[5, 4, 6])))).await?);
    assert!(!conflicts(pin!(map.delete(&3))).await?);
    assert!(conflicts(pin!(map.put(&0, &user("", &[5])))).await?);
    assert!(conflicts(pin!(map.put(&1, &user("x", &[5])))).await?);
    assert!(conflicts(pin!(map.put(&1, &user("", &[9])))).await?);
    assert!(conflicts(pin!(map.delete(&1))).await?);
    assert!(conflicts(pin!(plain.delete(&1))).await?);
    assert!(conflicts(pin!(remote.put(&0, &user("", &[5])))).await?);
    assert!(conflicts(pin!(plain.indexed().put(&0, &user("", &[5])))).await?);
    Ok(())
}

async fn a_writer_that_lacks_an_index_does_not_leave_it_stale(
    world: &mut World,
) -> Result<(), Error> {
    let (cli, runtime) = (&world.cli, world.runtime().await);
    let plain: Map<String, String> = runtime.open("m").await?;
    let remote: Map<String, String> = world.runtime().await.open_remote("m").await?;
    let mut map = plain.indexed();
    let by_size = map.index("size", |value| [value.len()]).await?;
    let keys = async |size| {
        let entries = by_size.get_all(&size).await?;
        Ok::<_, Error>(String::from_iter(entries.into_iter().map(|(key, _)| key)))
    };
    for key in ["a", "b", "c"] {
        map.put(key, "x").await?;
    }
    cli.run("map put m a yy").await.ok();
    cli.run("map delete m b").await.ok();
    remote.put("d", "zz").await?;
    plain.ordered()?.put("e", "y").await?;
    assert!(plain.compare_and_swap("c", Some(&"x".into()), Some(&"www".into())).await?);
    assert_eq!([keys(1).await?, keys(2).await?, keys(3).await?], ["e", "ad", "c"]);

    // The lookups have stored what they worked out, so one that has no function finds it all.
    plain.delete("none").await?;
    let blind = plain.indexed().index("size", |_| None::<usize>).await?;
    assert_eq!(blind.get_all(&2).await?.len(), 2);

    let by_value = map.unique_index("value", |value| [value.clone()]).await?;
    let words = "only a program that declares it";
    cli.run("map put m f yy").await.fails(3, words);
    cli.run("map put other f yy").await.ok();
    cli.run("map move other m f").await.fails(3, words);
    assert_fails!(plain.put("f", "yy").await, Error::Index { .. }, words);
    assert_fails!(plain.put_in(&mut runtime.begin(), "f", "yy"), Error::Index { .. });
    assert_fails!(plain.indexed().put("f", "yy").await, Error::Index { .. }, words);
    cli.run("map delete m e").await.ok();
    assert_eq!(cli.run("map list m").await.ok(), "a\tyy\nc\twww\nd\tzz\n");

    // A handle with no view cannot know. Its write is kept, and the duplicate shows.
    remote.put("f", "v").await?;
    assert_fails!(map.put("g", "v").await, Error::Duplicate { .. });
    remote.put("g", "v").await?;
    assert_fails!(by_value.get("v").await, Error::Duplicate { .. });
    map.delete("f").await?;
    assert_eq!(by_value.get("v").await?, Some(("g".into(), "v".into())));
    Ok(())
}

async fn an_index_is_built_beside_writers(world: &mut World) -> Result<(), Error> {
    const ENTRIES: u32 = 5000;
    let runtime = world.runtime().await;
    let writer: Map<u32, u32> = world.runtime().await.open("m").await?;
    let mut tx = writer.handle().runtime().begin();
    (0..ENTRIES).try_for_each(|key| writer.put_in(&mut tx, &key, &(key % 7)))?;
    tx.commit().await?;

    let write = async {
        let mut rng = fastrand::Rng::with_seed(0);
        loop {
            let mut tx = writer.handle().runtime().begin();
            for _ in 0..40 {
                writer.put_in(&mut tx, &rng.u32(..ENTRIES), &rng.u32(..7))?;
                writer.delete_in(&mut tx, &rng.u32(..ENTRIES))?;
            }
            tx.commit().await?;
        }
    };
    let build = async |runtime: &Runtime| {
        runtime.open::<Map<u32, u32>>("m").await?.indexed().index("value", |it| [*it]).await
    };
    let rival = world.runtime().await;
    let index = tokio::select! {
        built = async { tokio::try_join!(build(&runtime), build(&rival)) } => built?.0,
        failed = write => return failed,
    };
    let map: Map<u32, u32> = runtime.open("m").await?;
    let mut tx = runtime.snapshot(&[&map]).await?;
    let entries = map.range_in(&mut tx, ..).await?;
    let mut rows = Vec::from_iter(entries.into_iter().map(|(key, value)| (value, key, value)));
    rows.sort_unstable();
    assert!(rows.len() < ENTRIES as usize);
    assert!(index.page_in(&mut tx, &mut Scan::all(), usize::MAX).await? == rows);
    Ok(())
}

async fn an_index_that_cannot_be_built_leaves_nothing(world: &mut World) -> Result<(), Error> {
    let runtime = world.runtime().await;
    let plain: Map<u32, u8> = runtime.open("m").await?;
    let (mut map, text): (_, Map<u32, String>) = (plain.indexed(), runtime.open("m").await?);
    plain.put(&1, &7).await?;
    plain.put(&2, &7).await?;
    assert_fails!(map.unique_index("i", |it| [*it]).await, Error::Duplicate { .. }, "7 is not");
    text.put(&2, "seven").await?;
    assert_fails!(map.index("i", |it| [*it]).await, Error::Decode(_), "the entry 2");
    assert_fails!(map.index("a\0", |it| [*it]).await, Error::Index { .. }, "needs a name");
    assert!(plain.indexes().await?.is_empty());

    plain.put(&2, &8).await?;
    let index = map.index("i", |it| [*it]).await?;
    assert_fails!(map.unique_index("i", |it| [*it]).await, Error::Index { .. }, "is not unique");
    assert_fails!(map.index("i", |it| [it.to_string()]).await, Error::Index { .. }, "another type");
    text.put(&3, "nine").await?;
    assert_fails!(index.get(&9).await, Error::Decode(_), "the entry 3");
    map.put(&3, &9).await?;
    assert_eq!(index.get(&9).await?, Some((3, 9)));

    let falling = map.index("falling", |it| [Reverse(*it)]).await?;
    assert_eq!(falling.get(&Reverse(7)).await?, Some((1, 7)));
    assert_fails!(falling.page(&mut Scan::all(), 1).await, Error::Index { .. }, "another order");
    Ok(())
}
