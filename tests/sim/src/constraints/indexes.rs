//! A client's use of a map that has a unique index and one with several keys for an entry.

use fastrand::Rng;
use futures_util::future::join3;
use milonga_objects::{Index, IndexedMap, Map, Scan};
use milonga_runtime::{Error, Runtime, Transaction};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::scene::{Bug, Check, Milestone, Scene};
use crate::cluster::seed::pick;
use crate::cluster::{SUSPICION, TICK};
use crate::objects::clients::repeat;

const MAP: &str = "members";
const KEYS: u8 = 6;
/// So few that writers race for them.
const BADGES: u8 = 8;
const TEAMS: u8 = 3;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Member {
    badge: u8,
    teams: Vec<u8>,
}

impl Member {
    fn draw(badge: u8, rng: &mut Rng) -> Self {
        Self { badge, teams: (0..TEAMS).filter(|_| rng.bool()).collect() }
    }
}

/// A badge that only this key ever has, for writers that cannot check.
fn reserved(key: u8) -> u8 {
    BADGES + key
}

/// Leaves entries for the indexes to be built from.
pub(super) async fn found(runtime: &Runtime) -> Result<(), Error> {
    let (map, mut tx): (Map<u8, Member>, _) = (runtime.open(MAP).await?, runtime.begin());
    for key in 0..KEYS {
        map.put_in(&mut tx, &key, &Member { badge: reserved(key), teams: vec![key % TEAMS] })?;
    }
    tx.commit().await.map(drop)
}

struct Members<'a> {
    scene: &'a Scene,
    runtime: &'a Runtime,
    map: IndexedMap<u8, Member>,
    by_badge: Index<u8, u8, Member>,
    by_team: Index<u8, u8, Member>,
}

/// Writes with and without the indexes, and compares them with the map, until it is dropped.
pub(super) async fn work(scene: &Scene, runtime: &Runtime, mut rng: Rng) -> Result<(), Error> {
    let (remote, is_wrong) =
        (runtime.open_remote(MAP).await?, scene.has(Bug::FunctionDiffers) && rng.bool());
    let undeclared =
        repeat(rng.fork(), SUSPICION / 2, async |rng| stray(scene, &remote, rng).await);
    // It declares the indexes again whenever a call fails, as it does once one has been dropped.
    let declared = |rng| {
        repeat(rng, TICK, async |rng| {
            Members::declare(scene, runtime, is_wrong).await?.call_until_failure(rng).await
        })
    };
    join3(undeclared, declared(rng.fork()), declared(rng.fork())).await;
    Ok(())
}

pub(super) async fn audit(scene: &Scene, runtime: &Runtime) -> Result<(), Error> {
    Members::declare(scene, runtime, false).await?.audit().await
}

async fn stray(scene: &Scene, map: &Map<u8, Member>, rng: &mut Rng) -> Result<(), Error> {
    let key = rng.u8(..KEYS);
    let badge = if scene.has(Bug::UniqueUnchecked) { rng.u8(..BADGES) } else { reserved(key) };
    match rng.u8(..4) {
        0 => map.delete(&key).await?,
        _ => map.put(&key, &Member::draw(badge, rng)).await?,
    };
    scene.note(Milestone::UndeclaredWrite);
    Ok(())
}

impl<'a> Members<'a> {
    async fn declare(
        scene: &'a Scene,
        runtime: &'a Runtime,
        is_wrong: bool,
    ) -> Result<Self, Error> {
        let mut map = runtime.open::<Map<u8, Member>>(MAP).await?.indexed();
        let teams: fn(&Member) -> Vec<u8> = match is_wrong {
            true => |member| member.teams.iter().copied().skip(1).collect(),
            false => |member| member.teams.clone(),
        };
        let by_badge = map.unique_index("badge", |member| [member.badge]).await?;
        let by_team = map.index("team", teams).await?;
        Ok(Self { scene, runtime, map, by_badge, by_team })
    }

    async fn call_until_failure(&self, rng: &mut Rng) -> Result<(), Error> {
        loop {
            let outcome = match rng.u8(..100) {
                0 => self.map.drop_index("team").await.map(|()| Milestone::IndexDropped),
                1 => self.map.clear().await.map(|_| Milestone::IndexedWrite),
                2..12 => self.audit().await.map(|()| Milestone::Audit),
                12..50 => self.look_up(rng).await.map(|()| Milestone::Lookup),
                _ => self.write(rng).await.map(|()| Milestone::IndexedWrite),
            };
            match outcome {
                Err(Error::Conflict) => {}
                Err(Error::Duplicate { .. }) => self.scene.note(Milestone::Duplicate),
                milestone => self.scene.note(milestone?),
            }
            sleep(TICK * rng.u32(..8)).await;
        }
    }

    async fn write(&self, rng: &mut Rng) -> Result<(), Error> {
        let mut tx = self.runtime.begin();
        for _ in 0..rng.u8(1..=2) {
            let (key, member) = (rng.u8(..KEYS), Member::draw(rng.u8(..BADGES), rng));
            match rng.u8(..8) {
                0 => self.map.delete_in(&mut tx, &key).await?,
                _ => self.map.put_in(&mut tx, &key, &member).await?,
            }
        }
        if rng.u8(..4) == 0 {
            self.compare(&mut tx, rng).await?;
        }
        sleep(TICK * pick(rng, &[0, 0, 4])).await;
        tx.commit().await.map(drop)
    }

    async fn look_up(&self, rng: &mut Rng) -> Result<(), Error> {
        self.compare(&mut self.runtime.begin(), rng).await
    }

    /// Reads one entry and one team, in either order, with time for a write between them.
    async fn compare(&self, tx: &mut Transaction, rng: &mut Rng) -> Result<(), Error> {
        let (key, team, pause) = (rng.u8(..KEYS), rng.u8(..TEAMS), TICK * pick(rng, &[0, 4, 12]));
        if rng.bool() {
            self.map.get_in(tx, &key).await?;
            sleep(pause).await;
        }
        let found = match self.scene.has(Bug::LookupOutside) {
            true => self.by_team.get_all(&team).await?,
            false => self.by_team.get_all_in(tx, &team).await?,
        };
        sleep(pause).await;
        let member = self.map.get_in(tx, &key).await?.filter(|it| it.teams.contains(&team));
        let is_same = found.iter().find(|it| it.0 == key).map(|it| &it.1) == member.as_ref();
        let why = || format!("team {team} has {found:?}, and its member {key} is {member:?}");
        self.scene.require(Check::Agreement, is_same, why);
        Ok(())
    }

    async fn audit(&self) -> Result<(), Error> {
        let mut tx = self.runtime.snapshot(&[&self.map]).await?;
        let (mut badges, mut teams) = (Vec::new(), Vec::new());
        for (key, member) in self.map.range_in(&mut tx, ..).await? {
            teams.extend(member.teams.iter().map(|team| (*team, key, member.clone())));
            badges.push((member.badge, key, member));
        }
        badges.sort();
        let is_unique = badges.is_sorted_by(|one, next| one.0 < next.0);
        self.scene.require(Check::Unique, is_unique, || format!("the badges are {badges:?}"));
        for (index, mut rows) in [(&self.by_badge, badges), (&self.by_team, teams)] {
            let (mut scan, mut found) = (Scan::all().rev(), Vec::new());
            while let page @ [_, ..] = &index.page_in(&mut tx, &mut scan, 3).await?[..] {
                found.extend_from_slice(page);
            }
            rows.sort_by(|one, next| next.cmp(one));
            let why = || format!("{index:?} has {found:?}, and its map has {rows:?}");
            self.scene.require(Check::Agreement, found == rows, why);
        }
        Ok(())
    }
}
