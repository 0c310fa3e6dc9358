//! The part of a handle that does not depend on its object's type, and so is compiled once.

use std::fmt;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::try_join;
use milonga_client::Offset;
use milonga_protocol::wire::Address;
use smallvec::smallvec;

use crate::directory::Deletion;
use crate::ids::ObjectId;
use crate::pipeline::Receipt;
use crate::playback::Played;
use crate::record::{Commit, Encoded};
use crate::replica::{Replica, ReplicaHandle};
use crate::view::ViewType;
use crate::{Class, CommitId, Error, Object, Place, Runtime, fetch};

/// A handle without its type.
pub(crate) struct RawHandle {
    pub(crate) runtime: Runtime,
    pub(crate) id: ObjectId,
    pub(crate) name: String,
    pub(crate) view_type: ViewType,
    pub(crate) mode: HandleMode,
    /// What [`Handle::with_version`](crate::Handle::with_version) stated.
    pub(crate) values_version: u32,
}

pub(crate) enum HandleMode {
    Hosted(Arc<ReplicaHandle>),
    Past(Arc<ReplicaHandle>),
    /// With the offer that last answered.
    Remote(Mutex<Option<Address>>),
}

impl fmt::Debug for RawHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("name", &self.name).finish_non_exhaustive()
    }
}

impl Drop for RawHandle {
    fn drop(&mut self) {
        if let HandleMode::Hosted(replica) = &self.mode {
            self.runtime.core().kept.keep(replica);
        }
    }
}

impl RawHandle {
    pub(crate) fn hosted(&self) -> Result<&Arc<ReplicaHandle>, Error> {
        match &self.mode {
            HandleMode::Hosted(replica) => Ok(replica),
            _ => Err(self.not_hosted()),
        }
    }

    pub(crate) fn not_hosted(&self) -> Error {
        Error::NotHosted(self.name.clone())
    }

    /// Why the view that a subscription or an observer followed has ended.
    pub(crate) fn lagged(&self) -> Error {
        let failure = self.hosted().and_then(|replica| replica.check_view()).err();
        failure.unwrap_or_else(|| Error::Lagged(self.name.clone()))
    }

    pub(crate) fn forgotten(&self) -> Error {
        Error::Forgotten(self.name.clone())
    }

    /// The update at a place, given the entry at its offset if that has not been trimmed.
    pub(crate) fn update_in<'a>(
        &self,
        entry: &'a Option<Bytes>,
        place: Place,
    ) -> Result<&'a [u8], Error> {
        let entry = entry.as_ref().ok_or_else(|| self.forgotten())?;
        Ok(fetch::updates_in(entry, self.id, &[place])?[0])
    }

    /// Waits until there is room for an update of this object alone.
    pub(crate) fn room(&self, class: Class) -> impl Future<Output = ()> {
        self.runtime.core().pipeline.room(move || (class, smallvec![self.id.slot.records()]))
    }

    /// Fails if the object is known to take no writes through this handle.
    #[inline]
    pub(crate) fn check_writable(&self) -> Result<(), Error> {
        match &self.mode {
            HandleMode::Hosted(replica) => replica.check_live(),
            HandleMode::Past(_) => Err(self.not_hosted()),
            HandleMode::Remote(_) => self.check_listed(),
        }
    }

    /// Fails if this runtime's view of the directory has the object as deleted.
    pub(crate) fn check_listed(&self) -> Result<(), Error> {
        self.runtime.directory().deletion_of(self.id)?.map_or(Ok(()), |_| Err(self.deleted()))
    }

    fn deleted(&self) -> Error {
        Error::Deleted(self.name.clone())
    }

    /// Queues a commit that reads nothing and writes only this object, and gives its offset.
    ///
    /// No view tells whether the object is still there, so the directory is brought up to date
    /// while the append is in flight. That takes less time, and concurrent writes share it.
    pub(crate) fn append(
        self: &Arc<Self>,
        commit: Commit<'_>,
    ) -> Result<impl Future<Output = Result<Offset, Error>> + Send + use<>, Error> {
        let (raw, appended) = (self.clone(), self.runtime.core().pipeline.commit(commit)?);
        Ok(async move {
            let directory = raw.runtime.directory();
            let (position, synced) = try_join(appended, directory.sync().map(Ok)).await?;
            let offset = position.offset;
            match synced.and_then(|()| directory.deletion_of(raw.id)) {
                Ok(Some(deletion)) if deletion.voids(offset) => Err(raw.deleted()),
                Ok(None | Some(Deletion::At(_))) => Ok(offset),
                Ok(Some(Deletion::Before(_))) => Err(raw.deleted().unknown(None)),
                Err(error) => Err(error.unknown(Some(CommitId::at(position)))),
            }
        })
    }

    /// Queues a plain update, and gives the replica that will play it.
    pub(crate) fn play<O: Object>(
        &self,
        update: O::Update,
    ) -> Result<(&Replica, Receipt<Played>), Error> {
        self.check_writable()?;
        let replica = self.hosted()?;
        Ok((replica, replica.update(&self.encode::<O>(&update)?)?))
    }

    /// Encodes an update, unless this handle is known to be outdated.
    pub(crate) fn encode<O: Object>(&self, update: &O::Update) -> Result<Encoded, Error> {
        self.check_values_version()?;
        let mut encoded = Encoded::new::<O>(update)?;
        encoded.version.values = self.values_version;
        Ok(encoded)
    }

    /// Fails if the object's values are known to have a later version than this handle's.
    #[inline]
    pub(crate) fn check_values_version(&self) -> Result<(), Error> {
        let newest = match &self.mode {
            HandleMode::Hosted(replica) => replica.gate.values_version(),
            _ => self.known_values_version()?,
        };
        if newest > self.values_version { Err(Error::Outdated(self.name.clone())) } else { Ok(()) }
    }

    /// The version of the object's values, as far as this runtime's directory has heard.
    pub(crate) fn known_values_version(&self) -> Result<u32, Error> {
        Ok(self.runtime.known(self.id, |object| object.values_version)?.unwrap_or(0))
    }
}
