//! An object that reading does not create.

use std::sync::{Arc, Mutex, PoisonError};

use milonga_runtime::{Error, Handle, History, Object, Runtime};

/// It is looked up for each call, since another process may create or delete it at any time.
#[derive(Clone)]
pub(super) struct Table<O> {
    name: &'static str,
    /// Keeps the view from one call to the next.
    last: Arc<Mutex<Option<Handle<O>>>>,
}

impl<O: Object> Table<O> {
    pub(super) fn named(name: &'static str) -> Self {
        Self { name, last: Arc::default() }
    }

    pub(super) async fn existing(&self, runtime: &Runtime) -> Result<Option<Handle<O>>, Error> {
        let handle = match runtime.open_existing(self.name).await {
            Err(Error::NotFound(_)) => None,
            handle => Some(handle?),
        };
        self.hold(handle.clone());
        Ok(handle)
    }

    /// What `read` makes of the view, or the default if there is no table.
    pub(super) async fn read<R: Default>(
        &self,
        runtime: &Runtime,
        read: impl FnOnce(&O) -> R,
    ) -> Result<R, Error> {
        // Opening has brought the view up to date.
        self.existing(runtime).await?.map_or_else(|| Ok(R::default()), |it| it.read_stale(read))
    }

    pub(super) async fn created(&self, runtime: &Runtime) -> Result<Handle<O>, Error> {
        let handle: Handle<O> = runtime.open(self.name).await?;
        // No user sees this object, so it keeps no past for them to read.
        if handle.history().await? == History::default() {
            handle.keep_history(History::Bytes(0)).await?;
        }
        self.hold(Some(handle.clone()));
        Ok(handle)
    }

    fn hold(&self, handle: Option<Handle<O>>) {
        *self.last.lock().unwrap_or_else(PoisonError::into_inner) = handle;
    }
}
