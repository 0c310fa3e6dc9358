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
/// the same error, so that none lands after a gap. The exception is one that fails with
/// [`Error::Corrupt`], since its only copy was lost: those just after it may have landed. What was
/// sent is appended even if the producer is dropped, as long as the tokio runtime runs.
pub struct Producer {
    appender: Appender,
    /// Or why nothing can be sent.
    streams: Result<StreamSet, Error>,
    last: Option<Receipt>,
    /// Why an entry was not queued.
    refusal: Option<Error>,
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("last", &self.last).finish_non_exhaustive()
    }
}

impl Producer {
    pub(crate) fn new(context: CallContext, streams: &[StreamId]) -> Self {
        let streams = context.require(Rights::Write).and_then(|()| StreamSet::new(streams));
        Self { appender: Appender::new(context, Order::Given), streams, last: None, refusal: None }
    }

    /// Queues an entry. It waits only while 16 MiB of earlier ones have not ended, and queues
    /// nothing if its future is dropped. An entry that is refused here stops the producer too.
    pub async fn send(&mut self, payload: impl Into<Bytes>) -> Result<Receipt, Error> {
        let sent = match &self.streams {
            _ if self.refusal.is_some() => return Err(Error::Abandoned),
            Ok(streams) => self.appender.send(streams, payload.into()).await,
            Err(error) => Err(error.clone()),
        };
        let receipt = sent.inspect_err(|error| self.refusal = Some(error.clone()))?;
        Ok(self.last.insert(receipt).clone())
    }

    /// Waits until every entry that was queued has ended. Gives the error of the first that failed
    /// or was refused.
    pub async fn flush(&mut self) -> Result<(), Error> {
        if let Some(last) = &mut self.last {
            last.await.map_err(|error| self.appender.failure().unwrap_or(error))?;
        }
        let failure = self.appender.failure().or_else(|| self.refusal.clone());
        failure.map_or(Ok(()), Err)
    }
}
