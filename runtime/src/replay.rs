//! Reading an object's updates back from the log, in order.

use std::collections::VecDeque;
use std::fmt;

use bytes::Bytes;
use milonga_client::{Error as LogError, Reader};

use crate::ids::Position;
use crate::record::{self, Body, Record};
use crate::{Error, Handle, Object, Place, encoding};

/// The updates that were appended to an object, read ahead. See [`Handle::replay`].
pub struct Replay<O> {
    handle: Handle<O>,
    reader: Reader,
    from: Place,
    ready: VecDeque<Bytes>,
}

impl<O> fmt::Debug for Replay<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replay").field("handle", &self.handle).finish_non_exhaustive()
    }
}

impl<O: Object> Replay<O> {
    pub(crate) fn new(handle: Handle<O>, from: Place) -> Self {
        let stream = handle.site.id.slot.records();
        let reader = handle.runtime().client().read_stream(stream, Some(from.offset()));
        Self { handle, reader, from, ready: VecDeque::new() }
    }

    /// The next update, or none at the tail, after which the next call looks for more. Its future
    /// can be dropped without missing one.
    pub async fn next(&mut self) -> Result<Option<O::Update>, Error> {
        loop {
            if let Some(update) = self.ready.front() {
                let update = encoding::decode(update)?;
                self.ready.pop_front();
                return Ok(Some(update));
            }
            match self.reader.next().await {
                Ok(Some(entry)) => self.unpack(Position::first_at(entry.offset), &entry.payload)?,
                Ok(None) => return Ok(None),
                Err(LogError::Trimmed { .. }) => {
                    // Its deletion is the better explanation.
                    self.handle.read_keys(&crate::Keys::none(), |_| ()).await?;
                    return Err(Error::Forgotten(self.handle.name().into()));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn unpack(&mut self, mut position: Position, entry: &Bytes) -> Result<(), Error> {
        for record in record::split_entry(entry).map_err(Error::Decode)?.1 {
            if let Body::Commit(commit) = Record::decode(record).map_err(Error::Decode)?.body {
                let wanted = commit.writes.iter().zip(0..).filter(|(write, index)| {
                    write.object == self.handle.site.id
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
