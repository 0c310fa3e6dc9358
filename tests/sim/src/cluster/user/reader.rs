//! Reading a stream, or the log, in order.

use milonga_client::{Entry, Error, Reader};
use milonga_protocol::wire::{Offset, StreamId};

use super::User;
use crate::cluster::history::{Answer, Call, ReaderSpec};

/// A [`Reader`] that gives only offsets. The history has the rest.
pub struct UserReader {
    user: User,
    reader: Reader,
    number: usize,
}

impl User {
    /// A reader of a stream, or else of the log.
    pub fn reader(&self, stream: Option<StreamId>, from: Option<Offset>) -> UserReader {
        let reader = match stream {
            Some(stream) => self.client.read_stream(stream, from),
            None => self.client.read_log(from),
        };
        let readers = &mut self.world.history.borrow_mut().readers;
        readers.push(ReaderSpec { stream, from });
        UserReader { user: self.clone(), reader, number: readers.len() - 1 }
    }
}

impl UserReader {
    /// The next entry, or none at the tail.
    pub async fn next(&mut self) -> Result<Option<Offset>, Error> {
        Ok(self.step(async |reader| reader.next().await.map(Vec::from_iter)).await?.pop())
    }

    /// The next entries, or none at the tail.
    pub async fn next_many(&mut self) -> Result<Vec<Offset>, Error> {
        self.step(async |reader| reader.next_many().await).await
    }

    /// The next entry, once there is one.
    pub async fn follow(&mut self) -> Result<Offset, Error> {
        Ok(self.step(async |reader| Ok(vec![reader.follow().await?])).await?[0])
    }

    /// The next entries, once there are some.
    pub async fn follow_many(&mut self) -> Result<Vec<Offset>, Error> {
        let offsets = self.step(async |reader| reader.follow_many().await).await?;
        assert!(!offsets.is_empty(), "a follower is never at the end");
        Ok(offsets)
    }

    /// Every entry up to the tail.
    pub async fn drain(&mut self) -> Result<Vec<Offset>, Error> {
        let mut offsets = Vec::new();
        while let Some(offset) = self.next().await? {
            offsets.push(offset);
        }
        Ok(offsets)
    }

    async fn step(
        &mut self,
        step: impl AsyncFnOnce(&mut Reader) -> Result<Vec<Entry>, Error>,
    ) -> Result<Vec<Offset>, Error> {
        let history = &self.user.world.history;
        let call = history.borrow_mut().begin(self.user.machine, Call::Next(self.number));
        let result = step(&mut self.reader).await;
        let mut history = history.borrow_mut();
        let entries = result.inspect_err(|error| history.end(call, Err(error.clone())))?;
        let record = |entry: &Entry| Answer::Record(entry.offset, history.identify(&entry.payload));
        let mut records = Vec::from_iter(entries.iter().map(record)).into_iter();
        history.end(call, Ok(records.next().unwrap_or(Answer::Done)));
        records.for_each(|record| history.end_again(call, record));
        history.times.extend(entries.iter().map(|entry| (entry.offset, entry.time)));
        Ok(entries.iter().map(|entry| entry.offset).collect())
    }
}
