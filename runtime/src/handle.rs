//! The calls on one open object.

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::try_join;
use milonga_client::Offset;
use milonga_protocol::wire::Address;

use crate::directory::Deletion;
use crate::ids::{ObjectId, Position};
use crate::playback::Played;
use crate::record::{Chore, Commit, Encoded};
use crate::replica::{Replica, ReplicaHandle};
use crate::{
    Error, History, KeyType, Keys, Object, OrderedWriter, Place, Replay, Runtime, Subscription,
    checkpoint, encoding, recall, remote,
};

/// What [`Runtime::open`] and its kin can return: a [`Handle`], or a type that wraps one to give
/// an object methods of its own.
pub trait Open: Sized {
    /// The object beneath.
    type Object: Object;

    /// Wraps a handle.
    fn from_handle(handle: Handle<Self::Object>) -> Self;

    /// The type of its keys, for a wrapper whose view holds them as bytes. An object that has keys
    /// of another type is then not opened.
    fn key_type() -> Option<KeyType<Self::Object>> {
        None
    }
}

impl<O: Object> Open for Handle<O> {
    type Object = O;

    fn from_handle(handle: Self) -> Self {
        handle
    }
}

/// A handle without its type.
pub(crate) struct Site {
    pub(crate) runtime: Runtime,
    pub(crate) id: ObjectId,
    pub(crate) name: String,
    pub(crate) access: Access,
    /// What [`Handle::with_version`] stated.
    pub(crate) values_version: u32,
}

pub(crate) enum Access {
    Hosted(Arc<ReplicaHandle>),
    Past(Arc<ReplicaHandle>),
    /// With the offer that last answered.
    Remote(Mutex<Option<Address>>),
}

impl Site {
    pub(crate) fn hosted(&self) -> Result<&Arc<ReplicaHandle>, Error> {
        match &self.access {
            Access::Hosted(replica) => Ok(replica),
            _ => Err(self.not_hosted()),
        }
    }

    pub(crate) fn not_hosted(&self) -> Error {
        Error::NotHosted(self.name.clone())
    }

    /// Fails if the object is known to take no writes through this handle.
    pub(crate) fn check_writable(&self) -> Result<(), Error> {
        match &self.access {
            Access::Hosted(replica) => replica.check_live(),
            Access::Past(_) => Err(self.not_hosted()),
            Access::Remote(_) => self.check_listed(),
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
        let (site, appended) = (self.clone(), self.runtime.core().appender.commit(commit)?);
        Ok(async move {
            let directory = site.runtime.directory();
            let (offset, synced) = try_join(appended, directory.sync().map(Ok)).await?;
            match synced.and_then(|()| directory.deletion_of(site.id)) {
                Ok(Some(deletion)) if deletion.voids(offset) => Err(site.deleted()),
                Ok(None | Some(Deletion::At(_))) => Ok(offset),
                Ok(Some(Deletion::Before(_))) => Err(site.deleted().unknown()),
                Err(error) => Err(error.unknown()),
            }
        })
    }

    /// Encodes an update, unless this handle is known to be outdated.
    pub(crate) fn encode<O: Object>(&self, update: &O::Update) -> Result<Encoded, Error> {
        self.check_values_version()?;
        let mut encoded = Encoded::new::<O>(update, self.runtime.client())?;
        encoded.version.values = self.values_version;
        Ok(encoded)
    }
}

/// An open object. Clones share its view.
///
/// Any future can be dropped: the handle stays usable, and a dropped update has an unknown outcome.
/// The closures that read a view hold up its playback, and must not call back into the runtime.
pub struct Handle<O> {
    pub(crate) site: Arc<Site>,
    object: PhantomData<fn() -> O>,
}

impl<O> Clone for Handle<O> {
    fn clone(&self) -> Self {
        Self { site: self.site.clone(), object: PhantomData }
    }
}

impl<O> fmt::Debug for Handle<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("name", &self.site.name).finish_non_exhaustive()
    }
}

impl<O: Object> Handle<O> {
    pub(crate) fn new(site: Site) -> Self {
        Self { site: Arc::new(site), object: PhantomData }
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        &self.site.name
    }

    /// The runtime that opened it.
    pub fn runtime(&self) -> &Runtime {
        &self.site.runtime
    }

    /// Applies an update, and returns what [`Object::apply`] made of it. It never conflicts.
    ///
    /// Updates that are in flight together may apply in any order; see [`Handle::ordered`].
    pub async fn update(&self, update: O::Update) -> Result<O::Output, Error> {
        Ok(self.update_with_offset(update).await?.1)
    }

    /// [`Handle::update`], which also gives the offset of the entry that holds the update.
    pub async fn update_with_offset(
        &self,
        update: O::Update,
    ) -> Result<(Offset, O::Output), Error> {
        self.site.check_writable()?;
        self.site.hosted()?.submit::<O>(self.site.encode::<O>(&update)).await
    }

    /// Applies an update whose output is not needed, and returns its offset. This works without
    /// hosting the object.
    pub async fn write(&self, update: O::Update) -> Result<Offset, Error> {
        if let Access::Hosted(_) = self.site.access {
            return Ok(self.update_with_offset(update).await?.0);
        }
        self.post(update)?.await
    }

    /// Queues an update during this call, and gives a future of its offset, which waits for no view.
    /// It is sent even if that is dropped, or the runtime is then closed, so a `Drop` can use it.
    pub fn post(
        &self,
        update: O::Update,
    ) -> Result<impl Future<Output = Result<Offset, Error>> + Send + use<O>, Error> {
        self.site.check_writable()?;
        let encoded = self.site.encode::<O>(&update)?;
        self.site.append(Commit::of(encoded.write(self.site.id)))
    }

    /// Reads the view once it has every update that was complete before this call, in any process.
    ///
    /// Concurrent readers share one check of the log's tail.
    pub async fn read<R>(&self, read: impl FnOnce(&O) -> R) -> Result<R, Error> {
        self.read_keys(&Keys::all(), read).await
    }

    /// [`Handle::read`], for a closure that looks only at `keys`. A remote handle fetches only
    /// those.
    pub async fn read_keys<R>(&self, keys: &Keys, read: impl FnOnce(&O) -> R) -> Result<R, Error> {
        match &self.site.access {
            Access::Hosted(replica) => replica.sync().await.and_then(|()| replica.read(read)),
            Access::Past(replica) => replica.read(read),
            Access::Remote(_) => {
                let fetch = Box::pin(remote::fetch::<O>(&self.site, keys, Position::END));
                Ok(read(&fetch.await?.1))
            }
        }
    }

    /// Reads the view as it is, with no round trip. It may lack other processes' latest updates,
    /// but it never goes back, and has those that this runtime's hosting handles have returned.
    pub fn read_stale<R>(&self, read: impl FnOnce(&O) -> R) -> Result<R, Error> {
        match &self.site.access {
            Access::Hosted(replica) | Access::Past(replica) => replica.read(read),
            Access::Remote(_) => Err(self.site.not_hosted()),
        }
    }

    /// Reads as [`Handle::read`] does, and again after each change, until `check` gives something.
    /// It does not poll, and it may not see a state that lasts only a moment.
    pub async fn wait_for<R>(&self, mut check: impl FnMut(&O) -> Option<R>) -> Result<R, Error> {
        let replica: &Replica = self.site.hosted()?;
        replica.sync().await?;
        let mut progress = replica.progress();
        loop {
            if let Some(found) = replica.read(&mut check)? {
                return Ok(found);
            }
            progress.changed().await;
        }
    }

    /// Reads as [`Handle::read`] does, and subscribes to exactly the updates after that read.
    pub async fn subscribe<R>(
        &self,
        read: impl FnOnce(&O) -> R,
    ) -> Result<(R, Subscription<O>), Error> {
        let replica = self.site.hosted()?;
        replica.sync().await?;
        let shared = replica.shared()?;
        let view = replica.view::<O>(&shared)?;
        Ok((read(&view.object), view.subscribers.add(self.clone())))
    }

    /// A writer whose updates apply in the order sent, without waiting for one another.
    pub fn ordered(&self) -> Result<OrderedWriter<O>, Error> {
        Ok(OrderedWriter::new(self.site.clone(), self.site.hosted()?.clone()))
    }

    /// The update at one of the view's [`places`](Object::places), from the log.
    ///
    /// It fails with [`Error::Forgotten`] if the view has since dropped or renewed the place, and
    /// its history is gone. Read the view again.
    pub async fn recall(&self, place: Place) -> Result<O::Update, Error> {
        let entry = recall::fetch_entry(self.runtime().client(), place.offset()).await?;
        let entry = entry.ok_or_else(|| Error::Forgotten(self.name().into()))?;
        encoding::decode(recall::updates_in(&entry, self.site.id, &[place])?[0])
    }

    /// Reads from the log the update at one of the view's [`places`](Object::places), and all that
    /// follow it, for a view that is only a sparse index of them.
    ///
    /// It also gives those that were not applied: an ordered writer's that were sent again, and
    /// those of transactions that aborted. So an update must say enough to tell which it is.
    pub fn replay(&self, from: Place) -> Replay<O> {
        Replay::new(self.clone(), from)
    }

    /// Writes a checkpoint now, and forgets the history that is not kept. Hosts do this by
    /// themselves as history grows.
    pub async fn checkpoint(&self) -> Result<(), Error> {
        Box::pin(checkpoint::now(self.site.hosted()?)).await
    }

    /// How much history the object keeps.
    pub async fn history(&self) -> Result<History, Error> {
        let replica = self.site.hosted()?;
        replica.sync().await?;
        replica.inspect(|playback| playback.state.history)
    }

    /// Sets how much history the object keeps. It is stored with the object, for all its hosts.
    pub async fn keep_history(&self, history: History) -> Result<(), Error> {
        let replica = self.site.hosted()?;
        match replica.chore(Chore::Keep(history))?.await? {
            Played::Void => Err(replica.deleted()),
            _ => Ok(()),
        }
    }
}
