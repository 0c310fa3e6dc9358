//! Appending a transaction, and learning its outcome.

use std::sync::Arc;

use milonga_client::Offset;

use super::{Conflict, Participant, Transaction};
use crate::playback::Played;
use crate::raw_handle::HandleMode;
use crate::record::{Commit, ObjectRead};
use crate::replica::{ReplicaHandle, ReplicaRole};
use crate::{Error, Keys};

/// A read set of more bytes than this is worth clearing of repeats.
const DEDUP_ABOVE: usize = 1024;

impl Transaction {
    /// Makes the writes take effect, or fails with [`Error::Conflict`] if something that was read
    /// has changed. Returns the offset of the commit, or none if there were no writes.
    ///
    /// A transaction that only reads appends nothing. One that only writes cannot conflict, and
    /// returns as soon as it is durable. If an object that it writes has been deleted, it fails with
    /// [`Error::Deleted`], and writes to none.
    #[expect(clippy::manual_async_fn, reason = "that future would hold the transaction twice")]
    pub fn commit(mut self) -> impl Future<Output = Result<Option<Offset>, Error>> + Send {
        async move { self.finish().await }
    }

    /// [`Transaction::commit`], which says what a conflict was over.
    pub async fn try_commit(mut self) -> Result<Result<Option<Offset>, Conflict>, Error> {
        self.finish_or_explain().await
    }

    pub(super) async fn finish_or_explain(
        &mut self,
    ) -> Result<Result<Option<Offset>, Conflict>, Error> {
        if let Some(conflict) = self.conflict() {
            return Ok(Err(conflict));
        }
        match self.finish().await {
            Err(Error::Conflict) => self.find_conflict().map(Err).ok_or(Error::Conflict),
            outcome => outcome.map(Ok),
        }
    }

    async fn finish(&mut self) -> Result<Option<Offset>, Error> {
        self.failure.take().map_or(Ok(()), |failure| Err(*failure))?;
        if self.written().next().is_none() {
            return Ok(None);
        }
        self.runtime.core().pipeline.room(|| self.record().lane()).await;
        let lead = self.prepare()?;
        if lead.is_none() && self.written().count() == 1 {
            let only = self.written().next().expect("there is one");
            let appended = Box::pin(only.raw.append(self.record())?);
            return appended.await.map(Some);
        }
        // Only a read makes a commit depend on an object. Without one, the other writes would be
        // applied even if it is deleted, so that must be known before they are sent.
        if self.written().any(|part| part.reads.is_none()) {
            self.runtime.directory().sync().await?;
            self.written().try_for_each(|part| part.raw.check_listed())?;
        }
        let Some(lead) = lead else {
            let appended = self.runtime.core().pipeline.commit(self.record())?;
            return Ok(Some(appended.await?.offset));
        };
        let played = lead.commit(self.record())?;
        // Freed now, their memory serves the next caller while it is still in the cache.
        self.parts.iter_mut().for_each(|part| part.pending.release());
        match played.await? {
            Played::Applied(offset, _) => Ok(Some(offset)),
            Played::Rejected | Played::Void | Played::Outdated => Err(self.cause_of_abort()),
        }
    }

    fn written(&self) -> impl Iterator<Item = &Participant> {
        self.parts.iter().filter(|part| part.pending.count > 0)
    }

    /// A deletion is the better explanation, since no retry can help.
    fn cause_of_abort(&self) -> Error {
        let mut errors = self.written().filter_map(|part| part.raw.check_writable().err());
        errors.find(|error| matches!(error, Error::Deleted(_))).unwrap_or(Error::Conflict)
    }

    /// Gives the replica that will tell the outcome, or none if there is nothing to decide.
    fn prepare(&mut self) -> Result<Option<Arc<ReplicaHandle>>, Error> {
        let mut lead = None;
        for part in &mut self.parts {
            if part.pending.count > 0 {
                part.raw.check_writable()?;
                // Where it costs no round trip, a write to a deleted object aborts the rest.
                if self.snapshot.is_some() && matches!(part.raw.mode, HandleMode::Hosted(_)) {
                    part.reads.get_or_insert_with(Keys::none);
                }
            }
            let Some(reads) = &mut part.reads else { continue };
            if reads.packed().size() > DEDUP_ABOVE {
                reads.dedup();
            }
            if let (None, HandleMode::Hosted(replica)) = (&lead, &part.raw.mode) {
                lead = Some(replica.clone());
            }
        }
        Ok(lead.or_else(|| {
            let raw = &self.parts.iter().find(|part| part.reads.is_some())?.raw;
            Some(self.runtime.core().replica(raw.id, &raw.name, ReplicaRole::Listener))
        }))
    }

    fn record(&self) -> Commit<'_> {
        let mut commit =
            Commit { snapshot: self.snapshot.unwrap_or_default(), ..Commit::default() };
        for part in &self.parts {
            let (object, remote) = (part.raw.id, matches!(part.raw.mode, HandleMode::Remote(_)));
            if let Some(keys) = &part.reads {
                commit.reads.push(ObjectRead { object, remote, keys: keys.packed() });
            }
            part.pending.writes(object).for_each(|write| commit.writes.push(write));
        }
        commit
    }
}
