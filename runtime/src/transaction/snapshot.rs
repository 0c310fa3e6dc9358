//! Keeping a transaction's reads true of one moment.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};

use super::{Participant, Transaction};
use crate::ids::Position;
use crate::raw_handle::HandleMode;
use crate::remote::{self, ReadStatus};
use crate::replica::Replica;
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
        let Participant { raw, is_synced, .. } = &mut self.parts[part];
        let (status, result) = if let HandleMode::Hosted(replica) = &raw.mode {
            prepare(replica, is_synced, self.snapshot.unwrap_or_default()).await?;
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
            self.advance(since, status).await?;
        }
        self.parts[part].reads.get_or_insert_default().extend(keys);
        Ok(result)
    }

    /// Moves the snapshot up from `since` to a new read, if all that was read before is unchanged.
    fn advance(&mut self, since: Position, status: ReadStatus) -> BoxFuture<'_, Result<(), Error>> {
        async move {
            let checks = self.parts.iter().map(|part| part.is_unchanged(since, status.frontier));
            if !try_join_all(checks).await?.contains(&false) {
                self.snapshot = Some(status.frontier);
            } else if status.changed {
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
        let Some(keys) = &self.reads else { return Ok(true) };
        let status = if let HandleMode::Hosted(replica) = &self.raw.mode {
            catch_up(replica, until).await?;
            replica.shared()?.status(keys, since)
        } else {
            remote::check(&self.raw, keys, since).await?
        };
        Ok(!status.changed)
    }
}

/// Brings a view up to a position that this runtime knows to be settled.
async fn catch_up(replica: &Replica, position: Position) -> Result<(), Error> {
    if replica.shared()?.frontier() < position { replica.sync().await } else { Ok(()) }
}

/// Brings a view up to the transaction's start, and to its snapshot.
async fn prepare(replica: &Replica, is_synced: &mut bool, snapshot: Position) -> Result<(), Error> {
    if !*is_synced {
        replica.sync().await?;
        *is_synced = true;
    }
    catch_up(replica, snapshot).await
}
