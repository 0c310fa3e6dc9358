//! Queueing each update for those who have subscribed to a view.

use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::limits::MAX_SUBSCRIPTION_BACKLOG;
use crate::{Object, Place, lock};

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

pub(crate) type ChangeReceiver<O> = mpsc::UnboundedReceiver<Queued<O>>;

struct Subscriber<O: Object> {
    changes: mpsc::UnboundedSender<Queued<O>>,
    room: Arc<Semaphore>,
}

/// The subscriptions to one view. They end with it.
#[derive(Default)]
pub(crate) struct Subscribers<O: Object>(Mutex<Vec<Subscriber<O>>>);

impl<O: Object> Subscribers<O> {
    pub(crate) fn add(&self) -> ChangeReceiver<O> {
        let (sender, changes) = mpsc::unbounded_channel();
        let room = Arc::new(Semaphore::new(MAX_SUBSCRIPTION_BACKLOG));
        let mut all = lock(&self.0);
        if all.len() == all.capacity() {
            all.retain(|subscriber| !subscriber.changes.is_closed());
        }
        all.push(Subscriber { changes: sender, room });
        changes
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
