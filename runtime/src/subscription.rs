//! Telling of each update as a view applies it.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::limits::MAX_SUBSCRIPTION_BACKLOG;
use crate::{Error, Handle, Object, Place, lock};

/// An update that has been applied.
#[non_exhaustive]
pub struct Change<O: Object> {
    /// Where it is in the object's history.
    pub place: Place,
    /// The update.
    pub update: O::Update,
    /// What [`Object::apply`] made of it.
    pub output: O::Output,
}

/// A change, with its share of the subscriber's backlog.
type Queued<O> = (Change<O>, OwnedSemaphorePermit);

/// Every update of one object, in order, those of committed transactions too.
pub struct Subscription<O: Object> {
    handle: Handle<O>,
    changes: mpsc::UnboundedReceiver<Queued<O>>,
}

impl<O: Object> fmt::Debug for Subscription<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("name", &self.handle.name()).finish_non_exhaustive()
    }
}

impl<O: Object> Subscription<O> {
    /// Waits for the next change. Its future can be dropped without missing one.
    ///
    /// It never skips: if the reader or the view falls too far behind, it gives what it has and
    /// then [`Error::Lagged`].
    pub async fn next(&mut self) -> Result<Change<O>, Error> {
        if let Some((change, _)) = self.changes.recv().await {
            return Ok(change);
        }
        self.handle.read_stale(|_| ())?;
        Err(Error::Lagged(self.handle.name().into()))
    }
}

struct Subscriber<O: Object> {
    changes: mpsc::UnboundedSender<Queued<O>>,
    room: Arc<Semaphore>,
}

/// The subscriptions to one view. They end with it.
#[derive(Default)]
pub(crate) struct Subscribers<O: Object>(Mutex<Vec<Subscriber<O>>>);

impl<O: Object> Subscribers<O> {
    pub(crate) fn add(&self, handle: Handle<O>) -> Subscription<O> {
        let (sender, changes) = mpsc::unbounded_channel();
        let room = Arc::new(Semaphore::new(MAX_SUBSCRIPTION_BACKLOG));
        let mut all = lock(&self.0);
        if all.len() == all.capacity() {
            all.retain(|subscriber| !subscriber.changes.is_closed());
        }
        all.push(Subscriber { changes: sender, room });
        Subscription { handle, changes }
    }

    fn all(&mut self) -> &mut Vec<Subscriber<O>> {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn any(&mut self) -> bool {
        !self.all().is_empty()
    }

    pub(crate) fn publish(&mut self, place: Place, update: &O::Update, output: &O::Output) {
        let cost = place.size + size_of::<Queued<O>>() as u32;
        self.all().retain(|subscriber| {
            subscriber.room.clone().try_acquire_many_owned(cost).is_ok_and(|share| {
                let change = Change { place, update: update.clone(), output: output.clone() };
                subscriber.changes.send((change, share)).is_ok()
            })
        });
    }
}
