//! A durable position in a stream.

use std::fmt;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use milonga_runtime::client::{Client, Entry, Error as LogError, Reader, StreamId};
use milonga_runtime::{AnyHandle, AsHandle, Handle, Keys, Offset, Transaction};

use super::positions::{self, Found, PositionUpdate, Step};
use super::{ConsumerReader, PositionsView, StreamError, StreamRef, Streams, list};
use crate::value::Key;

/// A named position in a stream, which any process can go on from.
///
/// The *position* is the last offset that the consumer is done with, so it reads what comes after.
/// It moves on a full log too. It holds nothing back: if a trim overtakes the consumer, its next
/// read fails with [`StreamError::Missed`].
///
/// ```no_run
/// # use milonga_objects::{Counter, Runtime, StreamError, Streams};
/// # async fn example(runtime: Runtime) -> Result<(), StreamError> {
/// let billing = Streams::new(&runtime).consumer("orders", "billing").await?;
/// let billed: Counter = runtime.open("billed").await?;
/// runtime
///     .transact(async |tx| {
///         let orders = billing.take_in(tx, 100).await?;
///         Ok::<_, StreamError>(billed.add_in(tx, orders.len() as i64)?)
///     })
///     .await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Consumer {
    handle: Handle<PositionsView>,
    stream: StreamRef,
    name: String,
    key: Key,
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Consumer").field(&self.stream).field(&self.name).finish()
    }
}

impl AsHandle for Consumer {
    fn as_handle(&self) -> AnyHandle<'_> {
        self.handle.as_handle()
    }
}

/// The position of a consumer that reads from `next`.
pub(super) fn position_before(next: Offset) -> Option<Offset> {
    next.0.checked_sub(1).map(Offset)
}

impl Streams {
    /// A stream's consumer. If there is none of that name, one is created just before the oldest
    /// entry that is kept.
    pub async fn consumer(
        &self,
        stream: impl Into<StreamRef>,
        name: &str,
    ) -> Result<Consumer, StreamError> {
        self.find_or_create(stream.into(), name).await
    }

    /// A stream's consumer, or [`StreamError::NoConsumer`]. This appends nothing.
    pub async fn existing_consumer(
        &self,
        stream: impl Into<StreamRef>,
        name: &str,
    ) -> Result<Consumer, StreamError> {
        self.find(stream.into(), name).await
    }

    fn find<'a>(
        &'a self,
        stream: StreamRef,
        name: &'a str,
    ) -> BoxFuture<'a, Result<Consumer, StreamError>> {
        async move {
            stream.check_is_not_of_objects()?;
            if stream.id == StreamId::NONE {
                return Err(StreamError::Invalid("a consumer needs a stream".into()));
            }
            if !(1..=Self::MAX_NAME).contains(&name.len()) || name.contains(char::is_control) {
                return Err(StreamError::Invalid(format!(
                    "{:?} cannot name a consumer: use 1 to {} bytes, and no control characters",
                    &name[..name.floor_char_boundary(80)],
                    Self::MAX_NAME
                )));
            }
            let Some(handle) = self.positions.existing(&self.runtime).await? else {
                return Err(StreamError::NoConsumer { stream, name: name.into() });
            };
            let consumer = Consumer::new(handle, stream, name);
            consumer.next().await.map(|_| consumer)
        }
        .boxed()
    }

    fn find_or_create<'a>(
        &'a self,
        stream: StreamRef,
        name: &'a str,
    ) -> BoxFuture<'a, Result<Consumer, StreamError>> {
        async move {
            match self.find(stream.clone(), name).await {
                Err(StreamError::NoConsumer { .. }) => {}
                found => return found,
            }
            let stream_name = stream.short_name().unwrap_or_default().into();
            let consumer =
                Consumer::new(self.positions.created(&self.runtime).await?, stream, name);
            let create = Step::Create { next: consumer.trim_mark().await?, stream_name };
            if consumer.handle.update(consumer.update(create)).await? == Found::AtLimit {
                return Err(StreamError::TooManyConsumers);
            }
            self.tell_name(&consumer.stream).await;
            Ok(consumer)
        }
        .boxed()
    }
}

impl Consumer {
    fn new(handle: Handle<PositionsView>, stream: StreamRef, name: &str) -> Self {
        Self { handle, key: positions::key(stream.id, name), stream, name: name.into() }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The last offset that it is done with, or none if it is at the very start of the log.
    pub async fn position(&self) -> Result<Option<Offset>, StreamError> {
        self.next().await.map(position_before)
    }

    /// How many entries its stream has after its position. No entry is read.
    pub async fn lag(&self) -> Result<u64, StreamError> {
        let (next, id) = (self.next().await?, self.stream.id);
        let Some(usage) = self.client().streams(id..=id).await?.pop() else { return Ok(0) };
        Ok(list::lag(self.client(), &usage, next).await?)
    }

    /// A reader of the entries after its position, for a worker that may see some twice.
    pub async fn reader(&self) -> Result<ConsumerReader, StreamError> {
        Ok(ConsumerReader::new(self.clone(), self.next().await?))
    }

    /// Waits until its stream has an entry after its position, or a trim has overtaken it.
    pub async fn readable(&self) -> Result<(), StreamError> {
        match self.read_from(self.next().await?).follow().await {
            Ok(_) | Err(LogError::Trimmed { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Has it read on from an offset, which can be at most the tail, unless it is further already.
    /// That is the way past what it has [missed](StreamError::Missed).
    pub async fn skip_to(&self, next: Offset) -> Result<(), StreamError> {
        self.client().pin(next).await?;
        self.step(Step::Advance(next)).await.map(drop)
    }

    /// Has it read from an offset, which can be at most the tail, or else from the oldest entry that
    /// is kept. If that moves it, a reader that was made before can no longer commit.
    pub async fn reset(&self, from: Option<Offset>) -> Result<(), StreamError> {
        let next = match from {
            Some(from) => self.client().pin(from).await.map(|()| from)?,
            None => self.trim_mark().await?,
        };
        self.step(Step::Seek(next)).await.map(drop)
    }

    /// Deletes it. Its handles fail with [`StreamError::NoConsumer`] until one of its name is made.
    pub async fn delete(&self) -> Result<(), StreamError> {
        self.step(Step::Delete).await.map(drop)
    }

    /// Its position, in a transaction.
    pub async fn position_in(
        &self,
        transaction: &mut Transaction,
    ) -> Result<Option<Offset>, StreamError> {
        self.next_in(transaction).await.map(position_before)
    }

    /// Gives at most `limit` entries after its position, and moves past them if the transaction
    /// commits. Of the workers that take the same entries, only one commits.
    pub async fn take_in(
        &self,
        transaction: &mut Transaction,
        limit: usize,
    ) -> Result<Vec<Entry>, StreamError> {
        self.take(transaction, limit).await
    }

    /// Moves past an entry, which must be of its stream, and all before it, if the transaction commits. Fails with
    /// [`StreamError::Moved`] if it is past that entry already, so that no work is done twice.
    pub async fn advance_in(
        &self,
        transaction: &mut Transaction,
        entry: &Entry,
    ) -> Result<(), StreamError> {
        if self.next_in(transaction).await? > entry.offset {
            return Err(self.moved());
        }
        Ok(transaction.write(&self.handle, self.update(Step::Seek(entry.offset.next())))?)
    }

    fn take<'a>(
        &'a self,
        transaction: &'a mut Transaction,
        limit: usize,
    ) -> BoxFuture<'a, Result<Vec<Entry>, StreamError>> {
        async move {
            let next = self.next_in(transaction).await?;
            let (mut reader, mut entries) = (self.read_from(next), Vec::new());
            while entries.len() < limit {
                match reader.next().await {
                    Ok(Some(entry)) => entries.push(entry),
                    Err(LogError::Trimmed { below, .. }) if entries.is_empty() => {
                        // If another worker has taken them meanwhile, this is only a conflict.
                        self.next().await?;
                        self.next_in(transaction).await?;
                        return Err(StreamError::Missed(next..below));
                    }
                    Err(error) if entries.is_empty() => return Err(error.into()),
                    // The next call starts there, and so meets the failure if it lasts.
                    Ok(None) | Err(_) => break,
                }
            }
            if let Some(last) = entries.last() {
                self.advance_in(transaction, last).await?;
            }
            Ok(entries)
        }
        .boxed()
    }

    /// Moves it from one offset to another, or fails if it is not at the first.
    pub(super) async fn swap(&self, from: Offset, to: Offset) -> Result<(), StreamError> {
        if self.step(Step::Swap(from, to)).await? == from { Ok(()) } else { Err(self.moved()) }
    }

    pub(super) fn read_from(&self, next: Offset) -> Reader {
        self.client().read_stream(self.stream.id, Some(next))
    }

    /// The offset that it reads from.
    async fn next(&self) -> Result<Offset, StreamError> {
        self.handle.read(|view| view.next_of(&self.key)).await?.ok_or_else(|| self.absent())
    }

    async fn next_in(&self, transaction: &mut Transaction) -> Result<Offset, StreamError> {
        let (keys, read) = (Keys::one(&self.key), |view: &PositionsView| view.next_of(&self.key));
        transaction.read(&self.handle, &keys, read).await?.ok_or_else(|| self.absent())
    }

    /// Gives the offset that it read from before.
    fn step(&self, step: Step) -> BoxFuture<'_, Result<Offset, StreamError>> {
        let before = |found| match found? {
            Found::At(next) => Ok(next),
            Found::Nothing | Found::AtLimit => Err(self.absent()),
        };
        self.handle.update(self.update(step)).map(before).boxed()
    }

    /// Its stream's or the log's, whichever is higher.
    async fn trim_mark(&self) -> Result<Offset, LogError> {
        let mut mark = Offset(0);
        loop {
            match self.read_from(mark).next().await {
                Ok(_) | Err(LogError::Corrupt(_)) => return Ok(mark),
                Err(LogError::Trimmed { below, .. }) => mark = below,
                Err(error) => return Err(error),
            }
        }
    }

    fn update(&self, step: Step) -> PositionUpdate {
        PositionUpdate(self.key.clone(), step)
    }

    fn client(&self) -> &Client {
        self.handle.runtime().client()
    }

    fn absent(&self) -> StreamError {
        StreamError::NoConsumer { stream: self.stream.clone(), name: self.name.clone() }
    }

    fn moved(&self) -> StreamError {
        StreamError::Moved(self.name.clone())
    }
}
