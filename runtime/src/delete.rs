//! Deleting an object, in steps that any process can finish.

use std::sync::Arc;

use futures_util::future::try_join_all;
use milonga_client::Offset;

use crate::core::Core;
use crate::directory::{Change, Directory, Stage, Tenant};
use crate::ids::ObjectId;
use crate::record::{Commit, Encoded, Write};
use crate::{Error, Keys, lender};

/// Takes away the name and ends the object, atomically. Says whether this call did.
pub(crate) async fn retire(core: &Arc<Core>, id: ObjectId) -> Result<bool, Error> {
    Ok(retire_and(core, id, None).await?.1.is_some())
}

/// The same, with another change in that commit. Gives its offset, and the last change's output.
pub(crate) async fn retire_and(
    core: &Arc<Core>,
    id: ObjectId,
    then: Option<Change>,
) -> Result<(Offset, Option<Tenant>), Error> {
    let (change, all) =
        (Encoded::new::<Directory>(&Change::Retire(id), &core.client)?, Keys::all());
    let then =
        then.as_ref().map(|then| Encoded::new::<Directory>(then, &core.client)).transpose()?;
    let directory = core.directory();
    let played = {
        let mut commit = Commit::of(change.write(ObjectId::DIRECTORY));
        commit.writes.push(Write {
            object: id,
            keys: all.packed(),
            version: Default::default(),
            update: None,
        });
        commit.writes.extend(then.as_ref().map(|then| then.write(ObjectId::DIRECTORY)));
        directory.commit(commit)?
    };
    directory.output::<Directory>(played.await?)
}

/// Frees the space and the slot of every deleted object that still has them.
pub(crate) async fn sweep(core: &Arc<Core>) -> Result<(), Error> {
    let deleted = |directory: &Directory| -> Vec<_> {
        let is_due = |it: &&Tenant| it.stage != Stage::Live && !lender::is_awaited(directory, it);
        directory.tenants().filter(is_due).map(|tenant| tenant.id).collect()
    };
    for id in core.look_up(deleted).await? {
        free(core, id).await?;
    }
    Ok(())
}

async fn free(core: &Arc<Core>, id: ObjectId) -> Result<(), Error> {
    let directory = core.directory();
    loop {
        match directory.read(|view: &Directory| view.tenant(id).map(|tenant| tenant.stage))? {
            None | Some(Stage::Live) => return Ok(()),
            Some(Stage::Dying) => {
                record_verdicts(core, id).await?;
                directory.update::<Directory>(&Change::Bury(id)).await?;
            }
            Some(Stage::Dead(end)) => {
                let [even, odd] = id.slot.chunks();
                let streams = [id.slot.anchors(), even, odd, id.slot.records()];
                try_join_all(streams.map(|stream| core.client.trim_any_stream(stream, end)))
                    .await?;
                directory.update::<Directory>(&Change::Release(id)).await?;
            }
        }
    }
}

/// Others may still need to know what became of the commits that read the object.
async fn record_verdicts(core: &Arc<Core>, id: ObjectId) -> Result<(), Error> {
    let judge = core.judge(id);
    match judge.sync().await {
        Ok(()) => judge.pay(|_, _| true).await,
        // Another process got there first, or there is nothing left to judge by.
        Err(Error::Deleted(_)) => Ok(()),
        Err(Error::Lost(name)) if name == judge.name => Ok(()),
        Err(error) => Err(error),
    }
}
