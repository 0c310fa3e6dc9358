//! Reading and changing the directory, through this runtime's replica of it.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::core::RuntimeCore;
use crate::directory::{Deletion, DirectoryUpdate, Lifecycle, ObjectDirectory, ObjectMetadata};
use crate::error::DIRECTORY_NAME;
use crate::ids::ObjectId;
use crate::limits::MAX_NAME;
use crate::record::Encoded;
use crate::replica::{Replica, ReplicaHandle, ReplicaRole};
use crate::view::ViewType;
use crate::{Class, Error, Object};

impl Replica {
    /// Where an object was deleted, as far as this replica of the directory has played.
    pub(crate) fn deletion_of(&self, id: ObjectId) -> Result<Option<Deletion>, Error> {
        let shared = self.shared()?;
        let played = shared.playback.applied().position.settled_end();
        Ok(self.view(&shared)?.typed::<ObjectDirectory>().object.deletion_of(id, played))
    }
}

impl RuntimeCore {
    pub(crate) fn directory(self: &Arc<Self>) -> Arc<ReplicaHandle> {
        let host = ReplicaRole::Host(ViewType::of::<ObjectDirectory>());
        self.replica(ObjectId::DIRECTORY, DIRECTORY_NAME, host)
    }

    /// Appends a change to the directory, and gives its output.
    pub(crate) fn change_directory(
        self: &Arc<Self>,
        change: DirectoryUpdate,
    ) -> BoxFuture<'static, Result<Option<ObjectMetadata>, Error>> {
        self.change_directory_as(ObjectDirectory::class(&change), change)
    }

    pub(crate) fn change_directory_as(
        self: &Arc<Self>,
        class: Class,
        change: DirectoryUpdate,
    ) -> BoxFuture<'static, Result<Option<ObjectMetadata>, Error>> {
        let (directory, change) = (self.directory(), Encoded::new::<ObjectDirectory>(&change));
        async move {
            let played = directory.update(&Encoded { class, ..change? })?;
            Ok(directory.output::<ObjectDirectory>(played.await?)?.1)
        }
        .boxed()
    }

    /// Reads the directory as it is after this call began.
    pub(crate) async fn look_up<R>(
        self: &Arc<Self>,
        read: impl FnOnce(&ObjectDirectory) -> R,
    ) -> Result<R, Error> {
        let directory = self.directory();
        directory.sync().await?;
        let found = directory.read(|view: &ObjectDirectory| (!view.damaged).then(|| read(view)))?;
        found.ok_or_else(|| Error::Lost(DIRECTORY_NAME.into()))
    }

    /// The object of this name, and whether there has ever been any object.
    pub(crate) async fn find(
        self: &Arc<Self>,
        name: &str,
    ) -> Result<(Option<ObjectMetadata>, bool), Error> {
        if !(1..=MAX_NAME).contains(&name.len()) || name.contains(char::is_control) {
            return Err(Error::InvalidName(name.chars().take(80).collect()));
        }
        if self.closing.is_cancelled() {
            return Err(Error::Closed);
        }
        self.look_up(|all| (all.named(name).cloned(), all.is_founded())).await
    }

    /// Where the object was deleted, if it has been and its verdicts are recorded.
    pub(crate) async fn gone(self: &Arc<Self>, id: ObjectId) -> Result<Option<Deletion>, Error> {
        let directory = self.directory();
        let is_dead = |object: &ObjectMetadata| matches!(object.stage, Lifecycle::Dead(_));
        // Boxed, because the directory is played by the code that calls this.
        let is_gone = id != ObjectId::DIRECTORY
            && Box::pin(self.look_up(|directory| directory.object(id).is_none_or(is_dead))).await?;
        if is_gone { directory.deletion_of(id) } else { Ok(None) }
    }

    /// The object's name, as far as this runtime has heard.
    pub(crate) fn name_of(self: &Arc<Self>, id: ObjectId) -> String {
        let directory = self.directory();
        let name = directory.read(|view: &ObjectDirectory| Some(view.object(id)?.name.clone()));
        name.ok().flatten().unwrap_or_else(|| format!("the object created at offset {}", id.born))
    }
}
