//! Deleting an object that has leases.
//!
//! A holder that is cut off does not hear of the deletion, and a new object of the same name knows
//! nothing of that holder. So the commit that deletes the object also gives its name to an empty
//! placeholder, which stays until every lease that stood then has run out. Any process can wait
//! for that, since the deleted object keeps its history meanwhile.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::sleep;

use crate::core::RuntimeCore;
use crate::directory::{DirectoryUpdate, ObjectDirectory, ObjectMetadata, PLACEHOLDER};
use crate::replica::ReplicaRole;
use crate::{Error, delete, lease_registry};

/// Ends an object, and frees its name once that is safe. Says whether this call did.
pub(crate) async fn retire(core: &Arc<RuntimeCore>, object: ObjectMetadata) -> Result<bool, Error> {
    let ObjectMetadata { id, name, kind, .. } = object;
    if kind == PLACEHOLDER {
        return free_name(core, &name).await.map(|()| true);
    } else if lease_registry::find(&kind).is_none() {
        return delete::retire(core, id).await;
    }
    let reserve =
        DirectoryUpdate::Create { name: name.clone(), kind: PLACEHOLDER.into(), first: false };
    let (offset, successor) = delete::retire_and(core, id, Some(reserve)).await?;
    free_name(core, &name).await.map_err(|error| error.unknown(None))?;
    Ok(successor.is_some_and(|it| it.kind == PLACEHOLDER && it.id.born == offset))
}

/// If a placeholder has the name, waits out the leases that it stands for, and removes it.
pub(crate) fn free_name<'a>(
    core: &'a Arc<RuntimeCore>,
    name: &'a str,
) -> BoxFuture<'a, Result<(), Error>> {
    async move {
        let find = |directory: &ObjectDirectory| {
            let placeholder = directory.named(name).filter(|object| object.kind == PLACEHOLDER)?;
            let deleted =
                directory.objects().filter(|it| it.name == name && directory.is_awaited(it));
            Some((placeholder.id, Vec::from_iter(deleted.cloned())))
        };
        let Some((placeholder, deleted)) = core.look_up(find).await? else { return Ok(()) };
        for object in &deleted {
            let longest = longest_at_deletion(core, object).await?;
            if !longest.is_zero() {
                tracing::warn!(
                    "{name:?} was deleted in use; waiting {longest:?} for its leases to end"
                );
                core.closing.run_until_cancelled(sleep(longest)).await.ok_or(Error::Closed)?;
            }
        }
        delete::retire(core, placeholder).await.map(drop)
    }
    .boxed()
}

async fn longest_at_deletion(
    core: &Arc<RuntimeCore>,
    object: &ObjectMetadata,
) -> Result<Duration, Error> {
    let Some(view_type) = lease_registry::find(&object.kind) else { return Ok(Duration::ZERO) };
    let host = core.replica(object.id, &object.name, ReplicaRole::Host(view_type));
    match host.sync().await.and_then(|()| host.inspect(|playback| playback.longest_lease)) {
        // Another process has waited already.
        Err(Error::Deleted(_)) => Ok(Duration::ZERO),
        // Deletion is the remedy for an object that cannot be played, so it must go ahead.
        Err(Error::Lost(_) | Error::Decode(_) | Error::Panicked(_)) => Ok(Duration::ZERO),
        longest => longest,
    }
}
