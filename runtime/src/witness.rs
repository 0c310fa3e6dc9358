//! Running a caller's code at each point of playback.

use std::convert::Infallible;
use std::sync::{Mutex, PoisonError};

use tokio::sync::oneshot;

use crate::{Error, Handle, Object, lock};

type See<O> = Box<dyn FnMut(&O, &<O as Object>::Output) + Send>;

/// The witnesses of one view. Each learns of the view's end when its sender is dropped.
#[derive(Default)]
pub(crate) struct Witnesses<O: Object>(Mutex<Vec<(See<O>, oneshot::Sender<Infallible>)>>);

impl<O: Object> Witnesses<O> {
    pub(crate) fn show(&mut self, view: &O, output: &O::Output) {
        let all = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        all.retain(|(_, ended)| !ended.is_closed());
        all.iter_mut().for_each(|(see, _)| see(view, output));
    }
}

impl<O: Object> Handle<O> {
    /// Calls `start` with the view as it is, and then `see` after every later update, with its
    /// output and the view exactly as it left it. No reader sees an update before `see` has.
    ///
    /// This is for a server whose replies and notices must keep the order of playback. Both closures
    /// hold playback up, and must not panic or call back into the runtime. A
    /// [`Subscription`](crate::Subscription) asks less.
    ///
    /// It goes on until the future is dropped or ends. That gives [`Error::Lagged`] if the view has
    /// started again from a checkpoint, and so has passed over some updates.
    ///
    /// For `milonga-zookeeper`: this is not part of the stable interface.
    #[doc(hidden)]
    pub fn witness<F: FnMut(&O, &O::Output) + Send + 'static, S: FnOnce(&O)>(
        &self,
        start: S,
        see: F,
    ) -> Result<impl Future<Output = Error> + Send + use<O, F, S>, Error> {
        let (replica, (sender, ended)) = (self.site.hosted()?, oneshot::channel());
        let shared = replica.shared()?;
        let view = replica.view::<O>(&shared)?;
        start(&view.object);
        lock(&view.witnesses.0).push((Box::new(see), sender));
        let handle = self.clone();
        Ok(async move {
            let Err(_) = ended.await;
            handle.read_stale(|_| ()).err().unwrap_or_else(|| Error::Lagged(handle.name().into()))
        })
    }
}
