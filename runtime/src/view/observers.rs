//! Running a caller's code at each point of playback.

use std::convert::Infallible;
use std::sync::{Mutex, PoisonError};

use tokio::sync::oneshot;

use crate::{Object, lock};

type Callback<O> = Box<dyn FnMut(&O, &<O as Object>::Output) + Send>;

/// The observers of one view.
#[derive(Default)]
pub(crate) struct Observers<O: Object>(Mutex<Vec<(Callback<O>, oneshot::Sender<Infallible>)>>);

impl<O: Object> Observers<O> {
    /// Adds one, which stays until the receiver is dropped. That fails when the view ends.
    pub(crate) fn add(&self, callback: Callback<O>) -> oneshot::Receiver<Infallible> {
        let (sender, ended) = oneshot::channel();
        lock(&self.0).push((callback, sender));
        ended
    }

    pub(super) fn notify(&mut self, view: &O, output: &O::Output) {
        let all = self.0.get_mut().unwrap_or_else(PoisonError::into_inner);
        all.retain(|(_, ended)| !ended.is_closed());
        all.iter_mut().for_each(|(callback, _)| callback(view, output));
    }
}
