//! Keeping a transaction's reads true of one moment.

use futures_util::future::try_join_all;

use super::{Part, Transaction};
use crate::handle::Access;
use crate::ids::Position;
use crate::remote::{self, Sighting};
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
        let Part { site, is_synced, .. } = &mut self.parts[part];
        let (sighting, result) = if let Access::Hosted(replica) = &site.access {
            if !*is_synced {
                replica.sync().await?;
                *is_synced = true;
            }
            catch_up(replica, self.snapshot.unwrap_or_default()).await?;
            let shared = replica.shared()?;
            (Sighting::of(&shared, keys, since), read(&replica.view::<O>(&shared)?.object))
        } else {
            let (sighting, view) = Box::pin(remote::fetch::<O>(site, keys, since)).await?;
            (sighting, read(&view))
        };
        if self.snapshot.is_none() {
            self.snapshot = Some(sighting.frontier);
        } else if sighting.changed || sighting.aging {
            // An idle process starts from an old snapshot, however young its transaction is.
            let checks = self.parts.iter().map(|part| part.is_unchanged(since, sighting.frontier));
            if !try_join_all(checks).await?.contains(&false) {
                self.snapshot = Some(sighting.frontier);
            } else if sighting.changed {
                return Err(self.abort(Error::Conflict));
            }
        }
        self.parts[part].reads.get_or_insert_default().extend(keys);
        Ok(result)
    }
}

impl Part {
    /// Whether what was read at `since` is still so at `until`.
    async fn is_unchanged(&self, since: Position, until: Position) -> Result<bool, Error> {
        let Some(keys) = &self.reads else { return Ok(true) };
        let sighting = if let Access::Hosted(replica) = &self.site.access {
            catch_up(replica, until).await?;
            Sighting::of(&*replica.shared()?, keys, since)
        } else {
            Box::pin(remote::sight(&self.site, keys, since)).await?
        };
        Ok(!sighting.changed)
    }
}

/// Brings a view up to a position that this runtime knows to be settled.
async fn catch_up(replica: &Replica, position: Position) -> Result<(), Error> {
    if replica.shared()?.frontier() < position { replica.sync().await } else { Ok(()) }
}
