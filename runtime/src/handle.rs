//! The calls on one open object.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use futures_util::FutureExt;
use milonga_client::Offset;

use crate::ids::Position;
use crate::playback::Played;
use crate::raw_handle::{HandleMode, RawHandle};
use crate::record::{CheckpointStep, Commit};
use crate::replica::Replica;
use crate::{
    Error, History, KeyType, Keys, Object, OrderedWriter, Place, Replay, Runtime, Subscription,
    checkpoint, encoding, fetch, remote, values_version,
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

/// A [`Handle`], or a type that wraps one, for the calls that take objects of several types.
pub trait AsHandle: Sync {
    /// The handle. A wrapper calls this on its own.
    fn as_handle(&self) -> AnyHandle<'_>;
}

/// A [`Handle`] without its type.
#[derive(Clone, Copy, Debug)]
pub struct AnyHandle<'a>(pub(crate) &'a Arc<RawHandle>);

impl<O> AsHandle for Handle<O> {
    fn as_handle(&self) -> AnyHandle<'_> {
        AnyHandle(&self.raw)
    }
}

/// An open object. Clones share its view.
///
/// Any future can be dropped: the handle stays usable, and a dropped update has an unknown outcome.
/// The closures that read a view hold up its playback, and must not call back into the runtime.
pub struct Handle<O> {
    pub(crate) raw: Arc<RawHandle>,
    object: PhantomData<fn() -> O>,
}

impl<O> Clone for Handle<O> {
    fn clone(&self) -> Self {
        Self { raw: self.raw.clone(), object: PhantomData }
    }
}

impl<O> fmt::Debug for Handle<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.raw.fmt(f)
    }
}

impl<O: Object> Handle<O> {
    pub(crate) fn new(raw: Arc<RawHandle>) -> Self {
        Self { raw, object: PhantomData }
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        &self.raw.name
    }

    /// The runtime that opened it.
    pub fn runtime(&self) -> &Runtime {
        &self.raw.runtime
    }

    /// The name and the shape of the [`KeyType`] that the object has recorded, as far as this
    /// runtime has heard.
    pub fn recorded_key_type(&self) -> Result<Option<(String, Vec<u8>)>, Error> {
        let keys = self.raw.runtime.known(self.raw.id, |object| object.keys.clone())?.flatten();
        Ok(keys.map(|keys| (keys.name, keys.shape)))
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
        self.raw.room(O::class(&update)).await;
        let (replica, played) = self.raw.play::<O>(update)?;
        replica.output::<O>(played.await?)
    }

    /// Applies an update whose output is not needed, and returns its offset. This works without
    /// hosting the object.
    pub async fn write(&self, update: O::Update) -> Result<Offset, Error> {
        self.raw.room(O::class(&update)).await;
        if let HandleMode::Hosted(_) = self.raw.mode {
            let (replica, played) = self.raw.play::<O>(update)?;
            return Ok(replica.output::<O>(played.await?)?.0);
        }
        // Boxed, so that it does not enlarge the future of a hosted write.
        Box::pin(self.post(update)?).await
    }

    /// Queues an update during this call, and gives a future of its offset, which waits for no view.
    /// It is sent even if that is dropped, or the runtime is then closed, so a `Drop` can use it.
    pub fn post(
        &self,
        update: O::Update,
    ) -> Result<impl Future<Output = Result<Offset, Error>> + Send + use<O>, Error> {
        self.raw.check_writable()?;
        let encoded = self.raw.encode::<O>(&update)?;
        self.raw.append(Commit::of(encoded.write(self.raw.id)))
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
        match &self.raw.mode {
            HandleMode::Hosted(replica) => replica.sync().await.and_then(|()| replica.read(read)),
            HandleMode::Past(replica) => replica.read(read),
            HandleMode::Remote(_) => {
                let (_, view) = remote::fetch(&self.raw, keys, Position::END).await?;
                Ok(read(&view.typed().object))
            }
        }
    }

    /// Reads the view as it is, with no round trip. It may lack other processes' latest updates,
    /// but it never goes back, and has those that this runtime's hosting handles have returned.
    pub fn read_stale<R>(&self, read: impl FnOnce(&O) -> R) -> Result<R, Error> {
        match &self.raw.mode {
            HandleMode::Hosted(replica) | HandleMode::Past(replica) => replica.read(read),
            HandleMode::Remote(_) => Err(self.raw.not_hosted()),
        }
    }

    /// The view's [`Object::flag`], as [`Handle::read_stale`] would give it.
    #[doc(hidden)]
    pub fn flag(&self) -> Option<bool> {
        match &self.raw.mode {
            HandleMode::Hosted(replica) | HandleMode::Past(replica) => Some(replica.gate.flag()),
            HandleMode::Remote(_) => None,
        }
    }

    /// Reads as [`Handle::read`] does, and again after each change, until `check` gives something.
    /// It does not poll, and it may not see a state that lasts only a moment.
    pub async fn wait_for<R>(&self, mut check: impl FnMut(&O) -> Option<R>) -> Result<R, Error> {
        let replica: &Replica = self.raw.hosted()?;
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
        let replica = self.raw.hosted()?;
        replica.sync().await?;
        let shared = replica.shared()?;
        let view = replica.view(&shared)?.typed::<O>();
        let seen = read(&view.object);
        Ok((seen, Subscription { raw: self.raw.clone(), changes: view.subscribers.add() }))
    }

    /// Calls `start` with the view as it is, and then `applied` after every later update, with the
    /// view exactly as that left it and its output. No reader sees an update before `applied` has.
    ///
    /// This is for a server whose replies and notices must keep the order of playback. Both
    /// closures hold playback up, and must not panic or call back into the runtime. `applied` can be
    /// called on any thread. A [`Subscription`] asks less.
    ///
    /// It goes on until the future is dropped or ends. That gives [`Error::Lagged`] if the view has
    /// started again from a checkpoint, and so has passed over some updates.
    pub fn observe<S: FnOnce(&O), F: FnMut(&O, &O::Output) + Send + 'static>(
        &self,
        start: S,
        applied: F,
    ) -> Result<impl Future<Output = Error> + Send + use<O, S, F>, Error> {
        let (raw, replica) = (self.raw.clone(), self.raw.hosted()?);
        let shared = replica.shared()?;
        let view = replica.view(&shared)?.typed::<O>();
        start(&view.object);
        Ok(view.observers.add(Box::new(applied)).map(move |_| raw.lagged()))
    }

    /// A writer whose updates apply in the order sent, without waiting for one another.
    pub fn ordered(&self) -> Result<OrderedWriter<O>, Error> {
        OrderedWriter::new(self.raw.clone())
    }

    /// The update at one of the view's [`places`](Object::places), from the log.
    ///
    /// It fails with [`Error::Forgotten`] if the view has since dropped or renewed the place, and
    /// its history is gone. Read the view again.
    pub async fn recall(&self, place: Place) -> Result<O::Update, Error> {
        let entry = fetch::entry(self.runtime().client(), place.offset(), "update").await?;
        encoding::decode(self.raw.update_in(&entry, place)?)
    }

    /// Reads from the log the update at one of the view's [`places`](Object::places), and all that
    /// follow it, for a view that is only a sparse index of them.
    ///
    /// It also gives those that were not applied: an ordered writer's that were sent again, and
    /// those of transactions that aborted. So an update must say enough to tell which it is.
    pub fn replay(&self, from: Place) -> Replay<O> {
        Replay::new(self.raw.clone(), from)
    }

    /// Writes a checkpoint now, and forgets the history that is not kept. Hosts do this by
    /// themselves as history grows.
    pub async fn checkpoint(&self) -> Result<(), Error> {
        checkpoint::now(self.raw.hosted()?).await
    }

    /// How much history the object keeps.
    pub async fn history(&self) -> Result<History, Error> {
        let replica = self.raw.hosted()?;
        replica.sync().await?;
        replica.inspect(|playback| playback.state.history)
    }

    /// Sets how much history the object keeps. It is stored with the object, for all its hosts.
    pub async fn keep_history(&self, history: History) -> Result<(), Error> {
        let replica = self.raw.hosted()?;
        match replica.checkpoint_step(CheckpointStep::Keep(history))?.await? {
            Played::Void => Err(replica.deleted()),
            _ => Ok(()),
        }
    }

    /// The highest version that any build has [stated](Handle::with_version), or zero.
    pub async fn values_version(&self) -> Result<u32, Error> {
        values_version::newest(&self.raw).await
    }

    /// A handle for a build whose values have this version. Any other handle has version zero.
    ///
    /// From now on a handle with a lower version, in any process, can only read: its writes fail
    /// with [`Error::Outdated`]. So it cannot put a value back without the fields that it lacks.
    pub async fn with_version(&self, version: u32) -> Result<Self, Error> {
        values_version::state(&self.raw, version).await.map(Self::new)
    }
}
