//! Reading an object's updates back from the log, in order.

use std::collections::VecDeque;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use milonga_client::{Error as LogError, Reader};

use crate::ids::Position;
use crate::raw_handle::{HandleMode, RawHandle};
use crate::record::{self, Body, LogRecord};
use crate::{Error, Keys, Object, Place, encoding, remote};

/// The updates that were appended to an object, read ahead. See
/// [`Handle::replay`](crate::Handle::replay).
pub struct Replay<O> {
    updates: UpdateReader,
    object: PhantomData<fn() -> O>,
}

impl<O> fmt::Debug for Replay<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replay").field("handle", &self.updates.raw).finish_non_exhaustive()
    }
}

impl<O: Object> Replay<O> {
    pub(crate) fn new(raw: Arc<RawHandle>, from: Place) -> Self {
        let reader = raw.runtime.client().read_stream(raw.id.slot.records(), Some(from.offset()));
        let updates = UpdateReader { raw, reader, from, ready: VecDeque::new() };
        Self { updates, object: PhantomData }
    }

    /// The next update, or none at the tail, after which the next call looks for more. Its future
    /// can be dropped without missing one.
    pub async fn next(&mut self) -> Result<Option<O::Update>, Error> {
        if self.updates.ready.is_empty() {
            self.updates.refill().await?;
        }
        let update = self.updates.ready.front().map(|it| encoding::decode(it)).transpose()?;
        self.updates.ready.pop_front();
        Ok(update)
    }
}

/// A [`Replay`] without its type.
struct UpdateReader {
    raw: Arc<RawHandle>,
    reader: Reader,
    from: Place,
    ready: VecDeque<Bytes>,
}

impl UpdateReader {
    /// Reads until an update is ready, or to the tail.
    fn refill(&mut self) -> BoxFuture<'_, Result<(), Error>> {
        async move {
            while self.ready.is_empty() {
                match self.reader.next().await {
                    Ok(Some(entry)) => {
                        self.unpack(Position::first_at(entry.offset), &entry.payload)?
                    }
                    Ok(None) => break,
                    Err(LogError::Trimmed { .. }) => {
                        // Its deletion is the better explanation.
                        check_readable(&self.raw).await?;
                        return Err(self.raw.forgotten());
                    }
                    Err(error) => return Err(error.into()),
                }
            }
            Ok(())
        }
        .boxed()
    }

    fn unpack(&mut self, mut position: Position, entry: &Bytes) -> Result<(), Error> {
        for record in record::split_entry(entry).map_err(Error::Decode)?.1 {
            if let Body::Commit(commit) = LogRecord::decode(record).map_err(Error::Decode)?.body {
                let wanted = commit.writes.iter().zip(0..).filter(|(write, index)| {
                    write.object == self.raw.id
                        && (position, *index) >= (self.from.position, self.from.write)
                });
                let updates =
                    wanted.filter_map(|(write, _)| write.update).filter(|it| !it.is_empty());
                self.ready.extend(updates.map(|update| entry.slice_ref(update)));
            }
            position = position.next();
        }
        Ok(())
    }
}

async fn check_readable(raw: &RawHandle) -> Result<(), Error> {
    match &raw.mode {
        HandleMode::Hosted(replica) => replica.sync().await.and_then(|()| replica.check_view()),
        HandleMode::Past(replica) => replica.check_view(),
        HandleMode::Remote(_) => remote::check(raw, &Keys::none(), Position::END).await.map(drop),
    }
}
