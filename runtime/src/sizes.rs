//! What objects take in the log, and giving back what they no longer need.

use std::collections::BTreeMap;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use milonga_client::Offset;
use milonga_protocol::wire::object_streams;

use crate::checkpoint::{self, Ages};
use crate::ids::{ObjectId, Position};
use crate::trim::LOOKUPS_IN_FLIGHT;
use crate::{Error, ObjectInfo, Runtime, delete};

/// An object's updates, checkpoints and history, as [`Runtime::sizes`] gives them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ObjectSize {
    /// The object.
    pub info: ObjectInfo,
    /// Its entries. One that holds a transaction counts for each object that it touches.
    pub entries: u64,
    /// The bytes of their payloads, in one copy.
    pub bytes: u64,
    /// The offset of the first of them.
    pub first: Option<Offset>,
    /// And of the last.
    pub last: Option<Offset>,
    id: ObjectId,
}

/// What an object's present state takes in the log. The rest of its size is history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Coverage {
    /// The bytes of its last checkpoint.
    pub checkpoint: u64,
    /// Those of its records since.
    pub records: u64,
    /// Whether there is more among those than the checkpoint's own record.
    pub has_changed: bool,
}

impl Runtime {
    /// Every object with its size, in the order of their names' bytes. No object is opened.
    pub async fn sizes(&self) -> Result<Vec<ObjectSize>, Error> {
        sizes(self).await
    }

    /// How much of an object a process must read to open it, and so the most that its next
    /// checkpoint takes.
    pub async fn coverage(&self, object: &ObjectSize) -> Result<Coverage, Error> {
        coverage(self, object.id).await
    }

    /// The bytes of the largest last checkpoint of any object. Unlike [`Runtime::sizes`], it waits for
    /// no drive to count, and makes a call for each object.
    pub async fn largest_checkpoint(&self) -> Result<u64, Error> {
        largest_checkpoint(self).await
    }

    /// Drops the history that an object of any kind does not keep, without hosting it. Hosts do this
    /// after each checkpoint, unless a backup is running.
    pub async fn forget(&self, object: &ObjectSize) -> Result<(), Error> {
        forget(self, object.id).await
    }

    /// Frees what is left of deleted objects, and the history of the directory of objects.
    pub async fn sweep(&self) -> Result<(), Error> {
        delete::sweep(self.core()).await?;
        forget(self, ObjectId::DIRECTORY).await
    }

    /// Notes in the log how much time has passed since the last such note, by any process, and gives
    /// the ages of offsets. No wall clock counts, so an offset may be older than it seems, and is
    /// never younger. One that was written since the last note has no age yet.
    pub async fn ages(&self) -> Result<Ages, Error> {
        Box::pin(Ages::record(&self.core().checkpointing, self.now().await?)).await
    }
}

fn sizes(runtime: &Runtime) -> BoxFuture<'_, Result<Vec<ObjectSize>, Error>> {
    async move {
        let unmeasured =
            |id, info| ObjectSize { info, entries: 0, bytes: 0, first: None, last: None, id };
        let objects = runtime.core().look_up(|all| {
            Vec::from_iter(all.live().map(|object| unmeasured(object.id, object.info())))
        });
        let mut objects = objects.await?;
        if objects.is_empty() {
            return Ok(objects);
        }
        let streams = runtime.client().streams(object_streams::ALL).await?;
        let streams = BTreeMap::from_iter(streams.into_iter().map(|stream| (stream.id, stream)));
        for object in &mut objects {
            // What is on the stream of anchors is on that of records too.
            let ([even, odd], records) = (object.id.slot.chunks(), object.id.slot.records());
            for stream in [records, even, odd].iter().filter_map(|id| streams.get(id)) {
                object.entries += stream.entries;
                object.bytes += stream.bytes;
                object.first = Some(object.first.map_or(stream.first, |it| it.min(stream.first)));
                object.last = object.last.max(Some(stream.last));
            }
        }
        Ok(objects)
    }
    .boxed()
}

fn coverage(runtime: &Runtime, id: ObjectId) -> BoxFuture<'_, Result<Coverage, Error>> {
    async move {
        let anchor = checkpoint::last_anchor(runtime.client(), id, Position::END).await?;
        let (from, checkpoint) =
            anchor.as_ref().map_or((id.born, 0), |it| (it.cursor.position.offset, it.size));
        let (entries, records) =
            runtime.client().measure(id.slot.records(), from..Offset::END).await?;
        Ok(Coverage { checkpoint, records, has_changed: entries > u64::from(anchor.is_some()) })
    }
    .boxed()
}

fn largest_checkpoint(runtime: &Runtime) -> BoxFuture<'_, Result<u64, Error>> {
    async move {
        let ids = runtime.core().look_up(|all| Vec::from_iter(all.live().map(|it| it.id))).await?;
        let last = |id| checkpoint::last_anchor(runtime.client(), id, Position::END);
        let anchors = stream::iter(ids).map(last).buffer_unordered(LOOKUPS_IN_FLIGHT);
        anchors.try_fold(0, async |most, it| Ok(it.map_or(most, |it| it.size.max(most)))).await
    }
    .boxed()
}

fn forget(runtime: &Runtime, id: ObjectId) -> BoxFuture<'_, Result<(), Error>> {
    async move {
        let replica = runtime.core().validator(id);
        replica.sync().await?;
        checkpoint::forget(&replica).await
    }
    .boxed()
}
