//! Keeping a transaction's reads true of one moment.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};

use super::{Participant, Transaction};
use crate::ids::Position;
use crate::raw_handle::HandleMode;
use crate::remote::{self, ReadStatus};
use crate::{Error, Keys, Object};

impl Transaction {
    /// Reads committed state at the snapshot, which moves up if it must.
    pub(super) async fn observe<O: Object, R>(
        &mut self,
        part: usize,
        keys: &Keys,
        read: impl FnOnce(&O) -> R,
    ) -> Result<R, Error> {
        let since = self.snapshot.unwrap_or(Position::END);
        let Participant { raw, is_synced, fork, reads, .. } = &mut self.parts[part];
        if let Some(view) = fork.as_ref().and_then(|fork| fork.get()?.downcast::<O>()) {
            reads.get_or_insert_default().extend(keys);
            return Ok(read(&view.object));
        }
        let (status, result) = if let HandleMode::Hosted(replica) = &raw.mode {
            if !*is_synced {
                replica.sync_to_read().await?;
                if self.snapshot.is_some() {
                    replica.catch_up(since).await?;
                }
                *is_synced = true;
            }
            let shared = replica.shared()?;
            (shared.status(keys, since), read(&replica.view(&shared)?.typed::<O>().object))
        } else {
            let (status, view) = remote::fetch(raw, keys, since).await?;
            (status, read(&view.typed().object))
        };
        if self.snapshot.is_none() {
            self.snapshot = Some(status.frontier);
        } else if status.changed || status.aging {
            // An idle process starts from an old snapshot, however young its transaction is.
            self.advance(since, status, (part, keys)).await?;
        }
        self.parts[part].reads.get_or_insert_default().extend(keys);
        Ok(result)
    }

    /// Moves the snapshot up from `since` to a new read, if all that was read before is unchanged.
    /// Every view that has been read is then at or past it.
    fn advance<'a>(
        &'a mut self,
        since: Position,
        status: ReadStatus,
        (part, keys): (usize, &'a Keys),
    ) -> BoxFuture<'a, Result<(), Error>> {
        async move {
            let checks = self.parts.iter().map(|part| part.is_unchanged(since, status.frontier));
            let has_forks = self.parts.iter().any(|part| part.fork.is_some());
            if !has_forks && !try_join_all(checks).await?.contains(&false) {
                self.snapshot = Some(status.frontier);
            } else if status.changed {
                self.parts[part].reads.get_or_insert_default().extend(keys);
                return Err(self.abort(Error::Conflict));
            }
            Ok(())
        }
        .boxed()
    }
}

impl Participant {
    /// Whether what was read at `since` is still so at `until`.
    async fn is_unchanged(&self, since: Position, until: Position) -> Result<bool, Error> {
        if let (HandleMode::Hosted(replica), true) =
            (&self.raw.mode, self.is_synced || self.reads.is_some())
        {
            replica.catch_up(until).await?;
        }
        let Some(keys) = &self.reads else { return Ok(true) };
        let status = if let HandleMode::Hosted(replica) = &self.raw.mode {
            replica.shared()?.status(keys, since)
        } else {
            remote::check(&self.raw, keys, since).await?
        };
        Ok(!status.changed)
    }
}
