//! Refusing the writes of a build whose values are older than an object's.
//!
//! Each write names its handle's version, and playback keeps the highest. A view has therefore seen
//! a version before any value of it, and so a build that has read a newer value cannot put it back.
//! Handles that have no view learn the version from the directory, which is told first.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::directory::DirectoryUpdate;
use crate::raw_handle::{HandleMode, RawHandle};
use crate::record::{Commit, Encoded, Version};
use crate::{Class, Error, Keys, lock};

/// The highest version that had been stated when this call began.
pub(crate) fn newest(raw: &RawHandle) -> BoxFuture<'_, Result<u32, Error>> {
    raw.runtime
        .core()
        .look_up(|_| ())
        .map(|synced| synced.and_then(|()| raw.known_values_version()))
        .boxed()
}

/// A handle like this one, whose values have `version`.
pub(crate) fn state(
    raw: &Arc<RawHandle>,
    version: u32,
) -> BoxFuture<'_, Result<Arc<RawHandle>, Error>> {
    async move {
        let mode = match &raw.mode {
            HandleMode::Hosted(replica) => HandleMode::Hosted(replica.clone()),
            HandleMode::Past(_) => return Ok(raw.clone()),
            HandleMode::Remote(offer) => HandleMode::Remote(lock(offer).clone().into()),
        };
        if newest(raw).await? < version && !raw.runtime.client().is_read_only() {
            raise(raw, version).await?;
        }
        let (runtime, name) = (raw.runtime.clone(), raw.name.clone());
        Ok(Arc::new(RawHandle { runtime, name, mode, values_version: version, ..**raw }))
    }
    .boxed()
}

async fn raise(raw: &RawHandle, values: u32) -> Result<(), Error> {
    let core = raw.runtime.core();
    core.change_directory(DirectoryUpdate::RaiseValues(raw.id, values)).await?;
    let version = Version { object: 0, values };
    let nothing = Encoded { keys: Keys::none(), version, class: Class::Frees, bytes: Vec::new() };
    let appended = core.pipeline.commit(Commit::of(nothing.write(raw.id)))?;
    appended.await.map(drop)
}
