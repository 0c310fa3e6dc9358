//! One object's playback in this process, and the task that drives it.
//!
//! No code holds one replica's lock while it takes another's.

mod calls;
mod clerk;
mod player;
mod registry;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, RwLock, RwLockReadGuard};

use futures_util::future::try_join_all;
use milonga_client::Offset;
use milonga_protocol::transport::answer;
use milonga_protocol::wire::Streams;
use smallvec::smallvec;

pub(crate) use self::calls::Calls;
pub(crate) use self::registry::{Registry, ReplicaHandle, Role};
use crate::appender::Notice;
use crate::core::Core;
use crate::ids::{ObjectId, Position};
use crate::playback::{Blank, Decision, Owed, Playback, Played, Typed};
use crate::record::{Body, Chore, Commit, Encoded, Record, Verdict};
use crate::signal::{Changes, Signal};
use crate::{Error, Object};

pub(crate) struct Replica {
    pub(crate) core: Arc<Core>,
    pub(crate) id: ObjectId,
    pub(crate) name: String,
    /// None if it keeps no view.
    pub(crate) blank: Option<Blank>,
    /// It applies no record from here on.
    pub(crate) stop: Position,
    /// How many servers offer it to remote readers.
    offers: AtomicUsize,
    shared: RwLock<Shared>,
    calls: Arc<Calls>,
    progress: Signal,
}

pub(crate) struct Shared {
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

impl Shared {
    /// The view is the object as it stood just before this, which is at most one past a settled
    /// offset.
    pub(crate) fn frontier(&self) -> Position {
        let applied = self.playback.applied().position;
        if self.playback.is_blocked() {
            applied
        } else {
            self.through.unwrap_or_default().max(applied)
        }
    }
}

impl Replica {
    /// Fails if playback has ended.
    pub(crate) fn shared(&self) -> Result<RwLockReadGuard<'_, Shared>, Error> {
        let shared = self.shared.read().map_err(|_| self.panicked())?;
        shared.ended.clone().map_or(Ok(shared), Err)
    }

    pub(crate) fn inspect<R>(&self, look: impl FnOnce(&Playback) -> R) -> Result<R, Error> {
        Ok(look(&self.shared()?.playback))
    }

    pub(crate) fn view<'a, O: Object>(&self, shared: &'a Shared) -> Result<&'a Typed<O>, Error> {
        let view = shared.playback.view.as_deref().ok_or_else(|| self.deleted())?;
        Ok(view.typed().expect("a handle has the type that its replica was opened with"))
    }

    /// Reads the view as it is.
    pub(crate) fn read<O: Object, R>(&self, read: impl FnOnce(&O) -> R) -> Result<R, Error> {
        Ok(read(&self.view::<O>(&*self.shared()?)?.object))
    }

    /// Tells of each change to the replica.
    pub(crate) fn progress(&self) -> Changes<'_> {
        self.progress.subscribe()
    }

    /// Whether the last pass reached the tail.
    pub(crate) fn is_current(&self) -> bool {
        self.shared().is_ok_and(|shared| shared.through.is_some() && shared.trouble.is_none())
    }

    pub(crate) fn deleted(&self) -> Error {
        Error::Deleted(self.name.clone())
    }

    /// Fails if playback has ended, or has come to the object's deletion.
    pub(crate) fn check_live(&self) -> Result<(), Error> {
        if self.inspect(|playback| playback.state.deleted)? { Err(self.deleted()) } else { Ok(()) }
    }

    pub(crate) fn is_deleted(&self) -> bool {
        matches!(self.check_live().err().or_else(|| self.calls.ended()), Some(Error::Deleted(_)))
    }

    fn panicked(&self) -> Error {
        Error::Panicked(self.name.clone())
    }

    /// Ends once every record that was complete before this call has been applied.
    pub(crate) async fn sync(&self) -> Result<(), Error> {
        self.calls.round()?.applied.wait().await.clone()
    }

    /// Queues a record now, and gives what playback makes of it.
    fn call(
        &self,
        streams: &Streams,
        body: Body<'_>,
    ) -> Result<impl Future<Output = Result<Played, Error>> + use<>, Error> {
        let ticket = self.core.ticket();
        let record = Record { ticket: Some(ticket), body }.encode()?;
        let played = self.calls.expect(ticket)?;
        self.core.appender.submit(streams, &record, Notice::Ticket(self.calls.clone(), ticket));
        Ok(async { answer(played).await.unwrap_or_else(|_| Err(Error::Closed.unknown())) })
    }

    pub(crate) fn commit(
        &self,
        commit: Commit<'_>,
    ) -> Result<impl Future<Output = Result<Played, Error>> + use<>, Error> {
        self.call(&commit.streams(), Body::Commit(commit))
    }

    pub(crate) fn chore(
        &self,
        chore: Chore,
    ) -> Result<impl Future<Output = Result<Played, Error>> + use<>, Error> {
        let slot = self.id.slot;
        let streams = match chore {
            Chore::Claim { .. } | Chore::Anchor(_) => smallvec![slot.anchors(), slot.records()],
            Chore::Keep(_) => smallvec![slot.records()],
        };
        self.call(&streams, Body::Chore(self.id, chore))
    }

    /// Appends an update, and gives its offset and its output.
    pub(crate) fn update<O: Object>(
        &self,
        update: &O::Update,
    ) -> impl Future<Output = Result<(Offset, O::Output), Error>> + use<'_, O> {
        self.submit::<O>(Encoded::new::<O>(update, &self.core.client))
    }

    /// [`Replica::update`], for one that has been encoded.
    pub(crate) fn submit<O: Object>(
        &self,
        update: Result<Encoded, Error>,
    ) -> impl Future<Output = Result<(Offset, O::Output), Error>> + use<'_, O> {
        let played = update.and_then(|update| self.commit(Commit::of(update.write(self.id))));
        async { self.output::<O>(played?.await?) }
    }

    /// The offset and the output of a plain update.
    pub(crate) fn output<O: Object>(&self, played: Played) -> Result<(Offset, O::Output), Error> {
        if let Played::Outdated = played {
            return Err(Error::Outdated(self.name.clone()));
        }
        let Played::Applied(offset, Some(output)) = played else { return Err(self.deleted()) };
        Ok((offset, *output.downcast().expect("the view is of the handle's type")))
    }

    /// Appends the chosen ones of the verdicts that are owed.
    pub(crate) async fn pay(&self, choose: impl Fn(Position, &Owed) -> bool) -> Result<(), Error> {
        let appends = self.inspect(|playback| {
            let chosen = playback.owed().iter().filter(|(commit, owed)| choose(**commit, owed));
            let append = |(&commit, owed): (_, &Owed)| {
                let verdict = Verdict { commit, object: Some(self.id), holds: owed.holds };
                let appended = self.core.appender.append(&owed.streams, &verdict.encode());
                async move { appended.await.map(|_| commit) }
            };
            chosen.map(append).collect::<Vec<_>>()
        })?;
        let paid = try_join_all(appends).await.map_err(Error::harmless)?;
        self.change(|shared| {
            paid.into_iter().for_each(|commit| shared.playback.paid(commit));
            Ok(())
        })
    }

    /// Changes the replica, and tells all whom that concerns. An error ends playback.
    fn change(&self, change: impl FnOnce(&mut Shared) -> Result<(), Error>) -> Result<(), Error> {
        let mut shared = self.shared.write().map_err(|_| self.panicked())?;
        shared.ended.clone().map_or(Ok(()), Err)?;
        let given = shared.playback.verdicts_given();
        let result = change(&mut shared);
        shared.ended = result.clone().err();
        let Shared { playback, overdue, .. } = &mut *shared;
        let (decisions, overdue) = (playback.take_decisions(), *overdue);
        let (replies, applied) = (std::mem::take(&mut playback.replies), playback.applied());
        let has_given = playback.verdicts_given() != given;
        drop(shared);

        for Decision { verdict, streams, ticket } in decisions {
            // On one stream, the verdict that led to the decision is all that anyone needs.
            let is_ours = ticket.is_some_and(|ticket| self.calls.has(ticket));
            let is_due = is_ours || verdict.commit < overdue;
            if streams.len() > 1 && is_due && !self.core.client.is_read_only() {
                self.core.appender.submit(&streams, &verdict.encode(), Notice::Nobody);
            }
        }
        let reached = if result.is_ok() { applied.position } else { Position::default() };
        self.calls.played(replies, reached);
        if has_given {
            self.core.verdicts.raise();
        }
        self.progress.raise();
        result
    }

    /// Ends playback for good, if it has not ended already.
    fn end(&self, error: Error) {
        let _ = self.change(|_| Err(error));
        let ended = self.shared().err().unwrap_or(Error::Closed);
        // Dropping the view ends its subscriptions.
        let view = self.shared.write().unwrap_or_else(|e| e.into_inner()).playback.view.take();
        drop(view);
        self.calls.end(&ended);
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
