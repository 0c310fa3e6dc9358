//! One object's playback in this process, and the task that drives it.
//!
//! No code holds one replica's lock while it takes another's.

mod commits;
mod gate;
mod kept;
mod player;
mod registry;
mod side_thread;
mod verdicts;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, RwLock, RwLockReadGuard, RwLockWriteGuard};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};
use milonga_client::{Class, Error as LogError, Offset};
use smallvec::smallvec;

use self::commits::CommitQueue;
use self::gate::Gate;
pub(crate) use self::kept::KeptViews;
pub(crate) use self::registry::{Registry, ReplicaHandle, ReplicaRole};
pub(crate) use self::side_thread::SideThread;
use crate::core::RuntimeCore;
use crate::ids::{ObjectId, Position};
use crate::pipeline::{Handling, PlaybackWaiters, Receipt, Wakeups};
use crate::playback::{Decision, Fork, OwedVerdict, Playback, Played};
use crate::record::{Body, CheckpointStep, Commit, CommitVerdict, Encoded};
use crate::remote::ReadStatus;
use crate::signal::{Changes, Signal};
use crate::view::{DynView, ViewType};
use crate::{Error, Keys, Object};

pub(crate) struct Replica {
    pub(crate) core: Arc<RuntimeCore>,
    pub(crate) id: ObjectId,
    pub(crate) name: String,
    /// None if it keeps no view.
    pub(crate) view_type: Option<ViewType>,
    /// It applies no record from here on.
    pub(crate) stop: Position,
    /// How many servers offer it to remote readers.
    offers: AtomicUsize,
    /// What it has applied, if it is a [feed](ReplicaRole::Feed).
    pub(crate) commits: CommitQueue,
    /// The bytes of the last checkpoint and of the records since. It can be read under any lock.
    size: AtomicU64,
    /// The bytes of old updates that it may yet renew, by further checkpoints, to free the rest.
    pub(crate) renewals_owed: AtomicU64,
    pub(crate) gate: Gate,
    shared: RwLock<ReplicaState>,
    waiters: Arc<PlaybackWaiters>,
    progress: Signal,
}

pub(crate) struct ReplicaState {
    pub(crate) playback: Playback,
    /// Every record before this has been read. None until the first pass has ended.
    through: Option<Position>,
    /// The commits before this have waited longer than the decision timeout.
    overdue: Position,
    /// Why the last pass failed.
    trouble: Option<Error>,
    /// Why playback has ended for good.
    ended: Option<Error>,
}

impl ReplicaState {
    /// The view is the object as it stood just before this, which is at most one past a settled
    /// offset.
    #[inline]
    pub(crate) fn frontier(&self) -> Position {
        let applied = self.playback.applied().position;
        if self.playback.is_blocked() {
            applied
        } else {
            self.through.unwrap_or_default().max(applied)
        }
    }

    /// What the view says of `keys`, to a reader whose snapshot is at `since`.
    #[inline]
    pub(crate) fn status(&self, keys: &Keys, since: Position) -> ReadStatus {
        let state = &self.playback.state;
        ReadStatus {
            frontier: self.frontier(),
            changed: state.versions.changed(keys.packed(), since),
            aging: since < state.candidate.0,
            values_version: state.values_version,
        }
    }
}

impl Replica {
    /// Fails if playback has ended.
    #[inline]
    pub(crate) fn shared(&self) -> Result<RwLockReadGuard<'_, ReplicaState>, Error> {
        match self.shared.read() {
            Ok(shared) if shared.ended.is_none() => Ok(shared),
            ended => Err(self.cause_of_end(ended.ok().as_deref())),
        }
    }

    #[cold]
    fn cause_of_end(&self, shared: Option<&ReplicaState>) -> Error {
        shared.and_then(|shared| shared.ended.clone()).unwrap_or_else(|| self.panicked())
    }

    pub(crate) fn inspect<R>(&self, look: impl FnOnce(&Playback) -> R) -> Result<R, Error> {
        Ok(look(&self.shared()?.playback))
    }

    #[inline]
    pub(crate) fn view<'a>(&self, shared: &'a ReplicaState) -> Result<&'a dyn DynView, Error> {
        self.gate.note_reader();
        shared.playback.view.as_deref().ok_or_else(|| self.deleted())
    }

    /// Fails unless the view can be read.
    pub(crate) fn check_view(&self) -> Result<(), Error> {
        self.view(&*self.shared()?).map(drop)
    }

    /// Reads the view as it is.
    pub(crate) fn read<O: Object, R>(&self, read: impl FnOnce(&O) -> R) -> Result<R, Error> {
        Ok(read(&self.view(&*self.shared()?)?.typed().object))
    }

    /// Tells of each change to the replica.
    pub(crate) fn progress(&self) -> Changes<'_> {
        self.progress.subscribe()
    }

    /// Whether the last pass reached the tail.
    pub(crate) fn is_current(&self) -> bool {
        self.shared().is_ok_and(|shared| shared.through.is_some() && shared.trouble.is_none())
    }

    /// Fails if the last pass did, for a cause that waiting for the cluster will not mend.
    pub(crate) fn check_readable(&self) -> Result<(), Error> {
        // The lock must be gone before it is taken again, since playback may wait in between.
        let trouble = self.shared()?.trouble.clone();
        match trouble {
            None | Some(Error::Log(LogError::Unavailable(_))) => self.check_live(),
            Some(trouble) => Err(trouble),
        }
    }

    pub(crate) fn deleted(&self) -> Error {
        Error::Deleted(self.name.clone())
    }

    /// Fails if playback has ended, or has come to the object's deletion.
    #[inline]
    pub(crate) fn check_live(&self) -> Result<(), Error> {
        if self.gate.is_live() { Ok(()) } else { self.shared().and(Err(self.deleted())) }
    }

    pub(crate) fn is_deleted(&self) -> bool {
        matches!(self.check_live().err().or_else(|| self.waiters.ended()), Some(Error::Deleted(_)))
    }

    fn panicked(&self) -> Error {
        Error::Panicked(self.name.clone())
    }

    /// Ends once every record that was complete before this call has been applied.
    pub(crate) async fn sync(&self) -> Result<(), Error> {
        self.waiters.round()?.applied.wait().await.clone()
    }

    /// The same for a transaction. If many commits abort, it also waits for those of this runtime
    /// that are in flight, since they would make much of what it reads stale.
    pub(crate) async fn sync_to_read(&self) -> Result<(), Error> {
        match self.gate.is_contended() {
            true => self.waiters.round()?.calm.wait().await.clone(),
            false => self.waiters.turn()?.await,
        }
    }

    /// Promises a copy of the view at a settled position, unless playback is past that.
    pub(crate) fn fork_at(&self, position: Position) -> Result<Option<Fork>, Error> {
        let mut fork = None;
        self.change(|shared| {
            fork = shared.playback.fork_at(position);
            Ok(())
        })?;
        Ok(fork)
    }

    /// Keeps those promises, unless playback has started again from a checkpoint.
    pub(crate) async fn make_forks(&self, position: Position) -> Result<(), Error> {
        self.catch_up(position).await?;
        self.change(|shared| {
            shared.playback.make_forks(position);
            Ok(())
        })
    }

    /// Brings the view up to a position that this runtime knows to be settled.
    pub(crate) async fn catch_up(&self, position: Position) -> Result<(), Error> {
        if self.shared()?.frontier() < position { self.sync().await } else { Ok(()) }
    }

    /// Queues a commit now, and gives what playback makes of it.
    #[inline]
    pub(crate) fn commit(&self, commit: Commit<'_>) -> Result<Receipt<Played>, Error> {
        let handling = match commit.order {
            Some(_) => Handling::Ordered,
            None if !commit.reads.is_empty() && self.gate.is_contended() => Handling::Contended,
            None => Handling::Plain,
        };
        self.core.pipeline.play(&commit.lane(), &Body::Commit(commit), handling, &self.waiters)
    }

    pub(crate) fn checkpoint_step(&self, step: CheckpointStep) -> Result<Receipt<Played>, Error> {
        let slot = self.id.slot;
        let streams = match step {
            CheckpointStep::Claim { .. } | CheckpointStep::Anchor(_) => {
                smallvec![slot.anchors(), slot.records()]
            }
            CheckpointStep::Keep(_) => smallvec![slot.records()],
        };
        let (lane, body) = ((Class::Checkpoint, streams), Body::Checkpoint(self.id, step));
        self.core.pipeline.play(&lane, &body, Handling::Plain, &self.waiters)
    }

    /// [`Replica::commit`], for a plain update.
    pub(crate) fn update(&self, update: &Encoded) -> Result<Receipt<Played>, Error> {
        self.commit(Commit::of(update.write(self.id)))
    }

    /// The offset and the output of a plain update.
    pub(crate) fn output<O: Object>(&self, played: Played) -> Result<(Offset, O::Output), Error> {
        if let Played::Outdated = played {
            return Err(Error::Outdated(self.name.clone()));
        }
        let Played::Applied(offset, Some(output)) = played else { return Err(self.deleted()) };
        Ok((offset, output.typed()))
    }

    /// Appends the chosen ones of the verdicts that are owed.
    pub(crate) fn record_verdicts<'a>(
        &'a self,
        choose: &'a (dyn Fn(Position, &OwedVerdict) -> bool + Sync),
    ) -> BoxFuture<'a, Result<(), Error>> {
        async move {
            let appends = self.inspect(|playback| {
                let chosen = playback.owed().iter().filter(|(commit, owed)| choose(**commit, owed));
                let append = |(&commit, owed): (_, &OwedVerdict)| {
                    let verdict =
                        CommitVerdict { commit, object: Some(self.id), holds: owed.holds };
                    // No checkpoint and no deletion can do without it.
                    let lane = (Class::Checkpoint, owed.streams.clone());
                    let appended = self.core.pipeline.append(&lane, Body::Verdict(verdict));
                    async move { appended?.await.map(|_| commit) }
                };
                chosen.map(append).collect::<Vec<_>>()
            })?;
            let recorded = try_join_all(appends).await.map_err(Error::harmless)?;
            self.change(|shared| {
                recorded.into_iter().for_each(|commit| shared.playback.recorded(commit));
                Ok(())
            })
        }
        .boxed()
    }

    /// Changes the replica, and tells all whom that concerns. An error ends playback.
    fn change(
        &self,
        change: impl FnOnce(&mut ReplicaState) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.change_and_wake_later(change, &mut Wakeups::default())
    }

    /// The same, but the callers whose records it plays are left in `wakeups`.
    fn change_and_wake_later(
        &self,
        change: impl FnOnce(&mut ReplicaState) -> Result<(), Error>,
        wakeups: &mut Wakeups,
    ) -> Result<(), Error> {
        let mut shared = self.shared.write().map_err(|_| self.panicked())?;
        shared.ended.clone().map_or(Ok(()), Err)?;
        let given = shared.playback.verdicts_given();
        let result = change(&mut shared);
        self.publish(shared, given, result, wakeups)
    }

    /// The rest of a change, before which playback had given this many verdicts.
    fn publish(
        &self,
        mut shared: RwLockWriteGuard<'_, ReplicaState>,
        given: u64,
        result: Result<(), Error>,
        wakeups: &mut Wakeups,
    ) -> Result<(), Error> {
        shared.ended = result.clone().err();
        if result.is_ok() {
            self.gate.follow(&shared.playback)
        } else {
            self.gate.end()
        }
        let ReplicaState { playback, overdue, .. } = &mut *shared;
        let (decisions, overdue) = (playback.take_decisions(), *overdue);
        let (replies, applied) = (std::mem::take(&mut playback.replies), playback.applied());
        let has_given = playback.verdicts_given() != given;
        playback.taps.commits.drain(..).for_each(|commit| self.commits.push(commit));
        let (size, covered) =
            playback.state.anchor.as_ref().map_or((0, 0), |it| (it.size, it.cursor.played));
        self.size.store(size + applied.played.saturating_sub(covered), Ordering::Relaxed);
        drop(shared);

        for Decision { verdict, streams, ticket } in decisions {
            // On one stream, the verdict that led to the decision is all that anyone needs.
            let is_ours = ticket.is_some_and(|ticket| self.waiters.has(ticket));
            let is_due = is_ours || verdict.commit < overdue;
            if streams.len() > 1 && is_due && !self.core.client.is_read_only() {
                // If this is lost, the verdicts are recorded when they are overdue.
                _ = self
                    .core
                    .pipeline
                    .append(&(Class::Checkpoint, streams), Body::Verdict(verdict));
            }
        }
        let reached = if result.is_ok() { applied.position } else { Position::default() };
        self.waiters.played(replies, reached, wakeups).wake_in_turns(&self.core.executor);
        if has_given {
            self.core.verdicts.raise();
        }
        self.progress.raise();
        result
    }

    /// Ends playback for good, if it has not ended already.
    fn end(&self, error: Error) {
        let _ = self.change(|_| Err(error));
        // No change is made after a panic.
        self.gate.end();
        let ended = self.shared().err().unwrap_or(Error::Closed);
        // Dropping the view ends its subscriptions.
        let view = self.shared.write().unwrap_or_else(|e| e.into_inner()).playback.view.take();
        drop(view);
        self.waiters.end(&ended);
        self.progress.raise();
    }

    /// Counts a server that offers the replica, or stops counting it.
    pub(crate) fn set_offered(&self, offered: bool) {
        match offered {
            true => self.offers.fetch_add(1, Ordering::Relaxed),
            false => self.offers.fetch_sub(1, Ordering::Relaxed),
        };
    }
}
