//! Deleting an object, in steps that any process can finish.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};
use milonga_client::Offset;

use crate::core::RuntimeCore;
use crate::directory::{DirectoryUpdate, Lifecycle, ObjectDirectory, ObjectMetadata};
use crate::ids::ObjectId;
use crate::record::{Commit, Encoded, ObjectWrite};
use crate::{Class, Error, Keys};

/// Takes away the name and ends the object, atomically. Says whether this call did.
pub(crate) async fn retire(core: &Arc<RuntimeCore>, id: ObjectId) -> Result<bool, Error> {
    Ok(retire_and(core, id, None).await?.1.is_some())
}

/// The same, with another change in that commit. Gives its offset, and the last change's output.
pub(crate) fn retire_and(
    core: &Arc<RuntimeCore>,
    id: ObjectId,
    then: Option<DirectoryUpdate>,
) -> BoxFuture<'_, Result<(Offset, Option<ObjectMetadata>), Error>> {
    async move {
        let (change, all) =
            (Encoded::new::<ObjectDirectory>(&DirectoryUpdate::Retire(id))?, Keys::all());
        let then = then.as_ref().map(Encoded::new::<ObjectDirectory>).transpose()?;
        let directory = core.directory();
        let played = {
            let mut commit = Commit::of(change.write(ObjectId::DIRECTORY));
            commit.writes.push(ObjectWrite {
                object: id,
                keys: all.packed(),
                version: Default::default(),
                update: None,
                class: Class::Checkpoint,
            });
            commit.writes.extend(then.as_ref().map(|then| then.write(ObjectId::DIRECTORY)));
            directory.commit(commit)?
        };
        directory.output::<ObjectDirectory>(played.await?)
    }
    .boxed()
}

/// Frees the space and the slot of every deleted object that still has them.
pub(crate) fn sweep(core: &Arc<RuntimeCore>) -> BoxFuture<'_, Result<(), Error>> {
    async move {
        let deleted = |directory: &ObjectDirectory| -> Vec<_> {
            let is_due =
                |it: &&ObjectMetadata| it.stage != Lifecycle::Live && !directory.is_awaited(it);
            directory.objects().filter(is_due).map(|object| object.id).collect()
        };
        for id in core.look_up(deleted).await? {
            free(core, id).await?;
        }
        Ok(())
    }
    .boxed()
}

/// [`sweep`], for a call that is done whether or not that succeeds.
pub(crate) async fn sweep_or_warn(core: &Arc<RuntimeCore>) {
    if let Err(error) = sweep(core).await {
        tracing::warn!("the space of deleted objects is left for the next deletion: {error}");
    }
}

async fn free(core: &Arc<RuntimeCore>, id: ObjectId) -> Result<(), Error> {
    let directory = core.directory();
    loop {
        match directory.read(|view: &ObjectDirectory| view.object(id).map(|object| object.stage))? {
            None | Some(Lifecycle::Live) => return Ok(()),
            Some(Lifecycle::Dying) => {
                record_verdicts(core, id).await?;
                core.change_directory(DirectoryUpdate::Bury(id)).await?;
            }
            Some(Lifecycle::Dead(end)) => {
                let [even, odd] = id.slot.chunks();
                let streams = [id.slot.anchors(), even, odd, id.slot.records()];
                try_join_all(streams.map(|stream| core.client.trim_stream_unchecked(stream, end)))
                    .await?;
                core.change_directory(DirectoryUpdate::Release(id)).await?;
            }
        }
    }
}

/// Others may still need to know what became of the commits that read the object.
async fn record_verdicts(core: &Arc<RuntimeCore>, id: ObjectId) -> Result<(), Error> {
    let validator = core.validator(id);
    match validator.sync().await {
        Ok(()) => validator.record_verdicts(&|_, _| true).await,
        // Another process got there first, or there is nothing left to validate by.
        Err(Error::Deleted(_)) => Ok(()),
        Err(Error::Lost(name)) if name == validator.name => Ok(()),
        Err(error) => Err(error),
    }
}
