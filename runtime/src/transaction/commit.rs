//! Appending a transaction, and learning its outcome.

use std::sync::Arc;

use milonga_client::Offset;

use super::{Part, Transaction};
use crate::handle::Access;
use crate::playback::Played;
use crate::record::{Commit, Read};
use crate::replica::{ReplicaHandle, Role};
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
    pub async fn commit(mut self) -> Result<Option<Offset>, Error> {
        self.doom.take().map_or(Ok(()), Err)?;
        if self.written().next().is_none() {
            return Ok(None);
        }
        let lead = self.prepare()?;
        if lead.is_none() && self.written().count() == 1 {
            let only = self.written().next().expect("there is one");
            let appended = only.site.append(self.record())?;
            return appended.await.map(Some);
        }
        // Only a read makes a commit depend on an object. Without one, the other writes would be
        // applied even if it is deleted, so that must be known before they are sent.
        if self.written().any(|part| part.reads.is_none()) {
            self.runtime.directory().sync().await?;
            self.written().try_for_each(|part| part.site.check_listed())?;
        }
        let Some(lead) = lead else {
            let appended = self.runtime.core().appender.commit(self.record())?;
            return appended.await.map(Some);
        };
        let played = lead.commit(self.record())?;
        match played.await? {
            Played::Applied(offset, _) => Ok(Some(offset)),
            Played::Rejected | Played::Void | Played::Outdated => Err(self.cause_of_abort()),
        }
    }

    fn written(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(|part| !part.pending.updates.is_empty())
    }

    /// A deletion is the better explanation, since no retry can help.
    fn cause_of_abort(&self) -> Error {
        let mut errors = self.written().filter_map(|part| part.site.check_writable().err());
        errors.find(|error| matches!(error, Error::Deleted(_))).unwrap_or(Error::Conflict)
    }

    /// Gives the replica that will tell the outcome, or none if there is nothing to decide.
    fn prepare(&mut self) -> Result<Option<Arc<ReplicaHandle>>, Error> {
        let mut lead = None;
        for part in &mut self.parts {
            if !part.pending.updates.is_empty() {
                part.site.check_writable()?;
                // Where it costs no round trip, a write to a deleted object aborts the rest.
                if self.snapshot.is_some() && matches!(part.site.access, Access::Hosted(_)) {
                    part.reads.get_or_insert_with(Keys::none);
                }
            }
            let Some(reads) = &mut part.reads else { continue };
            if reads.packed().size() > DEDUP_ABOVE {
                reads.dedup();
            }
            if let (None, Access::Hosted(replica)) = (&lead, &part.site.access) {
                lead = Some(replica.clone());
            }
        }
        Ok(lead.or_else(|| {
            let site = &self.parts.iter().find(|part| part.reads.is_some())?.site;
            Some(self.runtime.core().replica(site.id, &site.name, Role::Listener))
        }))
    }

    fn record(&self) -> Commit<'_> {
        let mut commit =
            Commit { snapshot: self.snapshot.unwrap_or_default(), ..Commit::default() };
        for part in &self.parts {
            let (object, remote) = (part.site.id, matches!(part.site.access, Access::Remote(_)));
            commit.reads.extend(part.reads.as_ref().map(|keys| Read {
                object,
                remote,
                keys: keys.packed(),
            }));
            commit.writes.extend(part.pending.updates.iter().map(|update| update.write(object)));
        }
        commit
    }
}
