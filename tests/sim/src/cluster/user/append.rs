//! The ways to append, and to learn what came of one.

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, ready};
use milonga_client::{AppendId, Error, Producer};
use milonga_protocol::wire::{Offset, StreamId};
use tokio::task::spawn_local;

use super::{User, record};
use crate::cluster::Bug;
use crate::cluster::history::{Answer, Call, EntryId, Order, payload};

impl User {
    /// Appends a small entry.
    pub async fn append(&self, streams: &[StreamId]) -> Result<Offset, Error> {
        self.append_sized(streams, 0).await
    }

    /// Appends an entry of at least `len` bytes.
    pub async fn append_sized(&self, streams: &[StreamId], len: usize) -> Result<Offset, Error> {
        let (entry, payload) = self.begin_append(streams, len, Order::Any);
        self.end_append(entry, self.client.multiappend(streams, payload).await)
    }

    /// Appends an entry of at least each of these lengths, in one call.
    pub async fn append_many(
        &self,
        streams: &[StreamId],
        lens: &[usize],
    ) -> Vec<Result<Offset, Error>> {
        let (entries, payloads): (Vec<_>, Vec<_>) =
            lens.iter().map(|len| self.begin_append(streams, *len, Order::Any)).unzip();
        let results = self.client.append_many(streams, payloads).await;
        assert_eq!(results.len(), entries.len(), "each entry has an outcome");
        entries.into_iter().zip(results).map(|(entry, it)| self.end_append(entry, it)).collect()
    }

    /// Appends a small entry to `stream` and `others`, if the last one of `stream` is at `last`.
    pub async fn append_after(
        &self,
        stream: StreamId,
        last: Option<Offset>,
        others: &[StreamId],
    ) -> Result<Offset, Error> {
        let streams = [&[stream], others].concat();
        let (entry, payload) = self.begin_append(&streams, 0, Order::Expects(stream, last));
        let last = last.filter(|_| !self.has(Bug::ConditionMisread));
        let result = match self.has(Bug::ConditionUnchecked) {
            true => self.client.multiappend(&streams, payload).await,
            false => self.client.multiappend_after(stream, last, others, payload).await,
        };
        self.end_append(entry, result)
    }

    /// An ordered producer.
    pub fn producer(&self, streams: &[StreamId]) -> UserProducer {
        let producer = self.client.producer(streams);
        UserProducer { user: self.clone(), producer, streams: streams.into(), order: Order::Any }
    }

    /// Learns what came of any user's append, from the text of its id.
    ///
    /// # Panics
    /// If no append has ended as unknown with that id.
    pub async fn settle(&self, id: AppendId) -> Result<Option<Offset>, Error> {
        let entry = self.world.history.borrow().entry_with(id).expect("an append has the id");
        let id = id.to_string().parse().expect("an id is parsed as it is printed");
        let settle = async {
            if self.has(Bug::SettledUnasked) { Ok(None) } else { self.client.settle(id).await }
        };
        let answer = |offset: &Option<Offset>| offset.map_or(Answer::Done, Answer::Offset);
        record(&self.world, self.machine, Call::Settle(entry), settle, answer).await
    }

    fn begin_append(&self, streams: &[StreamId], len: usize, order: Order) -> (EntryId, Bytes) {
        let call = Call::Append { streams: streams.to_vec(), len, order };
        let entry = self.world.history.borrow_mut().begin(self.machine, call);
        (entry, payload(entry, len))
    }

    fn end_append(&self, entry: EntryId, result: Result<Offset, Error>) -> Result<Offset, Error> {
        self.world.history.borrow_mut().end(entry, result.clone().map(Answer::Offset));
        result
    }
}

/// A [`Producer`] that makes up its own payloads.
pub struct UserProducer {
    user: User,
    producer: Producer,
    streams: Vec<StreamId>,
    /// That of the next entry.
    order: Order,
}

impl UserProducer {
    /// Queues an entry of at least `len` bytes. The history learns its outcome from the receipt.
    pub async fn send(&mut self, len: usize) -> LocalBoxFuture<'static, Result<Offset, Error>> {
        let user = self.user.clone();
        let (entry, payload) = user.begin_append(&self.streams, len, self.order);
        self.order = Order::Follows(entry);
        let receipt = if user.has(Bug::ProducerUnordered) {
            let (client, streams) = (user.client.clone(), self.streams.clone());
            let append = spawn_local(async move { client.multiappend(&streams, payload).await });
            append.map(|ended| ended.expect("an append does not panic")).boxed_local()
        } else {
            match self.producer.send(payload).await {
                Ok(receipt) => receipt.boxed_local(),
                Err(error) => ready(Err(error)).boxed_local(),
            }
        };
        receipt.map(move |result| user.end_append(entry, result)).boxed_local()
    }

    /// Waits until all that was sent has ended, and gives the first failure.
    pub async fn flush(&mut self) -> Result<(), Error> {
        self.producer.flush().await
    }
}
