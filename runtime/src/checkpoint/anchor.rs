//! Finding the records that complete checkpoints.

use std::collections::VecDeque;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use milonga_client::{Client, Error as LogError, Offset, Reader};

use crate::Error;
use crate::ids::{ObjectId, Position};
use crate::record::{self, Anchor, Body, CheckpointStep, LogRecord};

/// The winning anchors of one object, oldest first.
pub(super) struct Anchors<'a> {
    client: &'a Client,
    id: ObjectId,
    reader: Reader,
    /// The claims up to this have been displaced or completed.
    spent: Position,
    ready: VecDeque<(Offset, Anchor)>,
}

impl<'a> Anchors<'a> {
    pub(super) fn new(client: &'a Client, id: ObjectId) -> Self {
        let reader = client.read_stream(id.slot.anchors(), Some(id.born));
        Self { client, id, reader, spent: Position::default(), ready: VecDeque::new() }
    }

    /// The next anchor and its offset. It skips those that a trim takes away meanwhile.
    pub(super) async fn next(&mut self) -> Result<Option<(Offset, Anchor)>, Error> {
        loop {
            if let Some(found) = self.ready.pop_front() {
                return Ok(Some(found));
            }
            match self.reader.next().await {
                Ok(Some(entry)) => self.take(entry.offset, &entry.payload)?,
                Ok(None) => return Ok(None),
                // A new reader, for a new tail: the anchor at the mark may be above the old one.
                Err(LogError::Trimmed { below, .. }) => {
                    self.reader = self.client.read_stream(self.id.slot.anchors(), Some(below));
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// It agrees with playback from any winner on, and the stream is trimmed only up to a winner.
    fn take(&mut self, offset: Offset, entry: &[u8]) -> Result<(), Error> {
        let malformed = |why| Error::Decode(format!("offset {offset}: {why}"));
        for bytes in record::split_entry(entry).map_err(malformed)?.1 {
            match LogRecord::decode(bytes).map_err(malformed)?.body {
                Body::Checkpoint(id, _) if id != self.id => {}
                Body::Checkpoint(_, CheckpointStep::Claim { after, .. }) => {
                    self.spent = self.spent.max(after)
                }
                Body::Checkpoint(_, CheckpointStep::Anchor(anchor))
                    if anchor.claim > self.spent =>
                {
                    self.spent = anchor.claim;
                    self.ready.push_back((offset, anchor));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// The last checkpoint that covers no record at or after `stop`.
pub(crate) fn last_anchor(
    client: &Client,
    id: ObjectId,
    stop: Position,
) -> BoxFuture<'_, Result<Option<Anchor>, Error>> {
    async move {
        let (mut anchors, mut last) = (Anchors::new(client, id), None);
        while let Some((_, anchor)) =
            anchors.next().await?.filter(|(_, a)| a.cursor.position <= stop)
        {
            last = Some(anchor);
        }
        Ok(last)
    }
    .boxed()
}
