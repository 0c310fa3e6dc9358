//! Telling of each update as a view applies it.

use std::fmt;
use std::sync::Arc;

use crate::raw_handle::RawHandle;
use crate::view::ChangeReceiver;
use crate::{Change, Error, Object};

/// Every update of one object, in order, those of committed transactions too.
pub struct Subscription<O: Object> {
    pub(crate) raw: Arc<RawHandle>,
    pub(crate) changes: ChangeReceiver<O>,
}

impl<O: Object> fmt::Debug for Subscription<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("name", &self.raw.name).finish_non_exhaustive()
    }
}

impl<O: Object> Subscription<O> {
    /// Waits for the next change. Its future can be dropped without missing one.
    ///
    /// It never skips: if the reader or the view falls too far behind, it gives what it has and
    /// then [`Error::Lagged`].
    pub async fn next(&mut self) -> Result<Change<O>, Error> {
        self.changes.recv().await.map(|(change, _)| change).ok_or_else(|| self.raw.lagged())
    }
}
