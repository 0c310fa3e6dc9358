//! Reading a stream from a consumer's position.

use milonga_runtime::Offset;
use milonga_runtime::client::{Entry, Error as LogError, Reader};

use super::{Consumer, StreamError};

/// Gives the entries after a [`Consumer`]'s position, which moves only with [`commit`](Self::commit).
/// So after a crash, the next reader gives again what came since the last commit.
///
/// After [`StreamError::Missed`] it goes on from the oldest entry that is kept.
#[derive(Debug)]
pub struct ConsumerReader {
    consumer: Consumer,
    reader: Reader,
    /// The consumer reads from here, as far as this knows.
    committed: Offset,
    /// All below this has been given, or told as missed.
    given: Offset,
}

impl ConsumerReader {
    pub(super) fn new(consumer: Consumer, next: Offset) -> Self {
        Self { reader: consumer.read_from(next), consumer, committed: next, given: next }
    }

    /// The next entry, or none at the tail.
    pub async fn next(&mut self) -> Result<Option<Entry>, StreamError> {
        let entry = self.reader.next().await.map_err(|error| self.failure(error))?;
        self.pass(entry.as_ref());
        Ok(entry)
    }

    /// The next entries, up to a few MiB of them, or none at the tail.
    pub async fn next_many(&mut self) -> Result<Vec<Entry>, StreamError> {
        let entries = self.reader.next_many().await.map_err(|error| self.failure(error))?;
        self.pass(entries.last());
        Ok(entries)
    }

    /// The next entry, waiting for one to be appended if need be.
    pub async fn follow(&mut self) -> Result<Entry, StreamError> {
        let entry = self.reader.follow().await.map_err(|error| self.failure(error))?;
        self.pass(Some(&entry));
        Ok(entry)
    }

    /// The next entries, waiting for at least one.
    pub async fn follow_many(&mut self) -> Result<Vec<Entry>, StreamError> {
        let entries = self.reader.follow_many().await.map_err(|error| self.failure(error))?;
        self.pass(entries.last());
        Ok(entries)
    }

    /// Moves the consumer past all that this has given. If anything else has moved it since this was
    /// made, that fails with [`StreamError::Moved`]. After any failure, make a new reader.
    pub async fn commit(&mut self) -> Result<(), StreamError> {
        if self.given != self.committed {
            self.consumer.swap(self.committed, self.given).await?;
            self.committed = self.given;
        }
        Ok(())
    }

    fn pass(&mut self, entry: Option<&Entry>) {
        self.given = entry.map_or(self.given, |entry| entry.offset.next());
    }

    fn failure(&mut self, error: LogError) -> StreamError {
        let LogError::Trimmed { below, .. } = error else { return error.into() };
        self.reader = self.consumer.read_from(below);
        StreamError::Missed(std::mem::replace(&mut self.given, below)..below)
    }
}
