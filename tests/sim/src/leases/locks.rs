//! A client's use of the table of locks.

use std::cell::{Cell, RefCell};

use fastrand::Rng;
use futures_util::future::join3;
use milonga_objects::{LockError, LockMode, LockRequest, Locks};
use milonga_runtime::{Error, Runtime};

use super::bug::{Bug, expire_all};
use super::client::{Scene, draw_hold, draw_ttl, left};
use super::history::{Kind, Milestone};
use crate::cluster::SUSPICION;
use crate::objects::clients::repeat;

const TABLE: &str = "locks";
const LOCKS: usize = 2;

struct Locker<'a> {
    scene: &'a Scene,
    runtime: &'a Runtime,
    table: RefCell<Option<Locks>>,
    first_token: Cell<Option<u64>>,
}

/// Takes locks, watches those of others, and now and then deletes the table, until it is dropped.
pub(super) async fn work(scene: &Scene, runtime: &Runtime, mut rng: Rng) {
    let locker = Locker { scene, runtime, table: RefCell::default(), first_token: Cell::default() };
    join3(
        repeat(rng.fork(), SUSPICION / 4, async |rng| locker.hold(rng).await),
        repeat(rng.fork(), SUSPICION / 2, async |_| locker.watch().await),
        repeat(rng.fork(), SUSPICION * 60, async |_| locker.delete().await),
    )
    .await;
}

/// Ends once every lock has been had.
pub(super) async fn take_over(runtime: &Runtime) -> Result<(), LockError> {
    let all = request(&Vec::from_iter((0..LOCKS).map(|lock| (lock, true))));
    runtime.open::<Locks>(TABLE).await?.acquire(all).await?.release().await
}

fn request(locks: &[(usize, bool)]) -> LockRequest {
    let mode = |alone| if alone { LockMode::Exclusive } else { LockMode::Shared };
    let first = LockRequest::new(locks[0].0.to_string(), mode(locks[0].1));
    locks.iter().fold(first, |request, (lock, alone)| request.and(lock.to_string(), mode(*alone)))
}

impl Locker<'_> {
    /// The table that has the name now, as far as this client knows.
    async fn table(&self) -> Result<Locks, Error> {
        let known = self.table.borrow().clone();
        if let Some(table) = known.filter(|table| table.handle().read_stale(|_| ()).is_ok()) {
            return Ok(table);
        }
        let table: Locks = self.runtime.open(TABLE).await?;
        self.table.replace(Some(table.clone()));
        Ok(table)
    }

    async fn hold(&self, rng: &mut Rng) -> Result<(), LockError> {
        let (table, count) = (self.table().await?, rng.usize(1..=2));
        let locks = Vec::from_iter((0..count).map(|_| (rng.usize(..LOCKS), rng.u8(..4) > 0)));
        let request = request(&locks).ttl(draw_ttl(rng));
        let guard = match rng.u8(..4) {
            0 => table.try_acquire(request).await?,
            1 => table.acquire_within(request, SUSPICION).await?,
            _ => Some(table.acquire(request).await?),
        };
        let Some(guard) = guard else { return Ok(()) };
        let kept = self.first_token.get().filter(|_| self.scene.has(Bug::TokenKept));
        self.first_token.set(kept.or(Some(guard.token())));
        let hold = self.scene.grant(Kind::Lock, locks, Some(guard.owner()), self.first_token.get());
        hold.keep(draw_hold(rng), || left(guard.deadline()), guard.lapsed()).await;
        match rng.u8(..4) {
            _ if self.scene.has(Bug::GuardLeaked) => std::mem::forget(guard),
            0 => drop(guard),
            _ => guard.release().await?,
        }
        Ok(())
    }

    async fn watch(&self) -> Result<(), Error> {
        let (table, asked) = (self.table().await?, self.scene.now());
        let owners = Vec::from_iter(table.list().await?.iter().map(|claim| claim.owner));
        self.scene.witness(Kind::Lock, asked, &owners);
        if self.scene.has(Bug::ObserverHurries) {
            expire_all(table.handle()).await?;
        }
        Ok(())
    }

    async fn delete(&self) -> Result<(), Error> {
        let now = self.scene.now();
        let is_held =
            self.scene.history().holdings.iter().any(|it| it.kind == Kind::Lock && now < it.until);
        self.runtime.delete(TABLE).await?;
        if is_held {
            self.scene.history().note(Milestone::DeletionInUse);
        }
        Ok(())
    }
}
