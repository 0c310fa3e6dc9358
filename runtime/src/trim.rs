//! Trimming the whole log, beneath its objects.

use std::collections::HashSet;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use milonga_client::{Error as LogError, Offset};
use milonga_protocol::wire::object_streams;

use crate::directory::{Lifecycle, ObjectDirectory, ObjectMetadata};
use crate::error::DIRECTORY_NAME;
use crate::ids::{ObjectId, Position};
use crate::replica::ReplicaRole;
use crate::{Endangered, Error, Runtime, checkpoint, delete, internal};

/// How many objects' anchors are read at once.
pub(crate) const LOOKUPS_IN_FLIGHT: usize = 64;

impl Runtime {
    /// Drops every entry of the log below an offset, or fails with [`Error::Endangered`] if that
    /// would drop the present state of an object. With TLS, this takes an admin's certificate.
    ///
    /// A checkpoint raises what an object needs. The directory of objects gets one here if it must,
    /// and is itself named if the log is too full for that.
    pub async fn trim(&self, below: Offset) -> Result<(), Error> {
        let objects = self.check_trim(below).await?;
        if !objects.is_empty() {
            return Err(Error::Endangered { below, objects });
        }
        Ok(self.client().trim_destroying_objects(below).await?)
    }

    /// [`Runtime::trim`], which destroys the objects that are in the way, and no others, and names
    /// them. If it names the directory of objects, which it does when that cannot be read or
    /// spared, any object may be gone.
    pub async fn trim_destroying_objects(&self, below: Offset) -> Result<Vec<Endangered>, Error> {
        let objects = match self.check_trim(below).await {
            Err(Error::TrimUnchecked { .. }) => {
                vec![Endangered { name: DIRECTORY_NAME.into(), needs: Offset(0) }]
            }
            result => result?,
        };
        self.client().trim_destroying_objects(below).await?;
        Ok(objects)
    }

    /// Does all that [`Runtime::trim`] does but the trim, and names the objects that are in its
    /// way, the one that needs the lowest offset first.
    ///
    /// From then on, [`Client::trim`](milonga_client::Client::trim) in any process takes the offset
    /// that was found safe.
    pub async fn prepare_trim(&self, below: Offset) -> Result<Vec<Endangered>, Error> {
        self.mark_safe_trim(below).await
    }

    fn mark_safe_trim(&self, below: Offset) -> BoxFuture<'_, Result<Vec<Endangered>, Error>> {
        async move {
            let client = self.client();
            let pinned = match client.pin(below).await {
                Err(LogError::BeyondTail { .. }) => self.now().await?.min(below),
                result => result.map(|()| below)?,
            };
            let objects = self.endangered(below, pinned).await?;
            let safe = objects.first().map_or(pinned, |first| first.needs.min(pinned));
            if !client.is_read_only() && self.core().look_up(ObjectDirectory::is_founded).await? {
                match client.trim_stream_unchecked(object_streams::CLEARED, safe).await {
                    // A trim is the cure for this, and `Runtime::trim` needs no mark.
                    Err(LogError::StreamLimit) => {}
                    result => result.map_err(|error| Error::from(error).harmless())?,
                }
            }
            Ok(objects)
        }
        .boxed()
    }

    fn check_trim(&self, below: Offset) -> BoxFuture<'_, Result<Vec<Endangered>, Error>> {
        async move {
            self.client().require_admin()?;
            self.client().pin(below).await?;
            self.endangered(below, below).await.map_err(|error| match error {
                // Unlike an outage, these may last until the log is trimmed.
                Error::Lost(_)
                | Error::Decode(_)
                | Error::Log(
                    LogError::Corrupt(_)
                    | LogError::Full
                    | LogError::StreamLimit
                    | LogError::TooFewUnits,
                ) => Error::TrimUnchecked { below, cause: error.to_string() },
                _ => error,
            })
        }
        .boxed()
    }

    /// The objects that need something below `below`. No object can yet be created below `pinned`.
    async fn endangered(&self, below: Offset, pinned: Offset) -> Result<Vec<Endangered>, Error> {
        let directory = self.spare_directory(pinned).await?;
        // In this order, an object that is deleted meanwhile is either named or swept.
        let needed = |all: &ObjectDirectory| {
            let is_needed =
                |it: &&ObjectMetadata| it.stage == Lifecycle::Live || all.is_awaited(it);
            Vec::from_iter(all.objects().filter(is_needed).cloned())
        };
        let objects = self.core().look_up(needed).await?;
        delete::sweep(self.core()).await.map_err(Error::harmless)?;
        let needs = |object| self.needs(object, pinned);
        let objects = stream::iter(objects).map(needs).buffered(LOOKUPS_IN_FLIGHT);
        let mut objects: Vec<_> = objects.try_collect().await.map_err(Error::harmless)?;
        objects.extend(directory);
        objects.retain(|object| object.needs < below);
        objects.sort_unstable_by(|a, b| (a.needs, &a.name).cmp(&(b.needs, &b.name)));
        // One that is being deleted shares its name with a placeholder.
        let mut named = HashSet::new();
        objects.retain(|object| named.insert(object.name.clone()));
        Ok(objects)
    }

    /// What an object needs. One of the log's own first gets a checkpoint, if it is in the way.
    async fn needs(&self, object: ObjectMetadata, below: Offset) -> Result<Endangered, Error> {
        let ObjectMetadata { id, name, kind, stage, .. } = object;
        let mut view_type = internal::find(&kind).filter(|_| stage == Lifecycle::Live);
        // Another host's checkpoint can win the race, and begin too early.
        loop {
            let needs = self.checkpoint_start(id).await?.unwrap_or(id.born);
            let Some(host) = view_type.filter(|_| needs < below).map(ReplicaRole::Host) else {
                return Ok(Endangered { name, needs });
            };
            let replica = self.core().replica(id, &name, host);
            match checkpoint::now(&replica).await {
                Err(Error::Log(LogError::Full) | Error::Lost(_) | Error::Deleted(_)) => {
                    view_type = None
                }
                result => result?,
            }
        }
    }

    /// The first offset that an object's last checkpoint needs.
    async fn checkpoint_start(&self, id: ObjectId) -> Result<Option<Offset>, Error> {
        let anchor = checkpoint::last_anchor(self.client(), id, Position::END).await?;
        Ok(anchor.map(|last| last.keep_from.min(last.first_chunk())))
    }

    /// Checkpoints the directory if a trim would drop what it needs, and names it if that fails for
    /// want of space. A trim is the cure for a full log, so one that is safe must append nothing.
    async fn spare_directory(&self, below: Offset) -> Result<Option<Endangered>, Error> {
        if !self.core().look_up(ObjectDirectory::is_founded).await? {
            return Ok(None);
        }
        // Another host's checkpoint can win the race, and begin too early.
        loop {
            let mut records = self.client().read_stream(ObjectId::DIRECTORY.slot.records(), None);
            let first = records.next().await?.map(|first| first.offset);
            let needs = self.checkpoint_start(ObjectId::DIRECTORY).await?.or(first);
            let needs = needs.ok_or_else(|| Error::Lost(DIRECTORY_NAME.into()))?;
            if needs >= below {
                return Ok(None);
            }
            match checkpoint::now(self.directory()).await {
                Err(Error::Log(LogError::Full)) => {
                    return Ok(Some(Endangered { name: DIRECTORY_NAME.into(), needs }));
                }
                result => result?,
            }
        }
    }
}
