//! Appending in order, without waiting for each entry.

use std::fmt;

use bytes::Bytes;
use milonga_protocol::wire::{Rights, StreamId};

use super::{Appender, Order, Receipt, StreamSet};
use crate::Error;
use crate::context::CallContext;

/// Appends entries once each, in the order in which they are sent. See
/// [`Client::producer`](crate::Client::producer).
///
/// When an entry fails, the producer stops: those after it fail too, with [`Error::Abandoned`] or
/// the same error, so that none lands after a gap. What was sent is appended even if the producer
/// is dropped, as long as the tokio runtime runs.
pub struct Producer {
    appender: Appender,
    /// Or why nothing can be sent.
    streams: Result<StreamSet, Error>,
    last: Option<Receipt>,
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("last", &self.last).finish_non_exhaustive()
    }
}

impl Producer {
    pub(crate) fn new(context: CallContext, streams: &[StreamId]) -> Self {
        let streams = context.require(Rights::Write).and_then(|()| StreamSet::new(streams));
        Self { appender: Appender::new(context, Order::Given), streams, last: None }
    }

    /// Queues an entry. It waits only while 16 MiB of earlier ones have not ended. If it fails, or
    /// its future is dropped, the entry is not queued.
    pub async fn send(&mut self, payload: impl Into<Bytes>) -> Result<Receipt, Error> {
        let streams = self.streams.as_ref().map_err(Clone::clone)?;
        let receipt = self.appender.send(streams, payload.into()).await?;
        Ok(self.last.insert(receipt).clone())
    }

    /// Waits until every entry that was queued has ended. Gives the error of the first that failed.
    pub async fn flush(&mut self) -> Result<(), Error> {
        let Some(last) = &mut self.last else { return Ok(()) };
        let last = last.await;
        self.appender.failure().map_or(last.map(drop), Err)
    }
}
