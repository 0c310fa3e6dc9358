//! A work queue whose groups run in order.

mod backlog;
mod delivery;
mod receipts;
mod settings;
mod status;
mod view;
mod worker;

use std::marker::PhantomData;
use std::time::Duration;

use milonga_runtime::limits::MAX_NAME;
use milonga_runtime::{Error, Handle, OrderedWriter, Transaction};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::backlog::Letter;
pub use self::delivery::Delivery;
pub use self::settings::QueueSettings;
pub use self::status::{MessageInfo, QueueStatus};
use self::view::{Answer, Change, Update, Work};
pub use self::worker::Worker;
use crate::value::Value;
use crate::{Like, ambient, lease};

/// Messages that workers claim and acknowledge. Those of one group run one at a time, in order,
/// across all processes. Other groups, and messages with none, run beside them.
///
/// ```no_run
/// # use std::time::Duration;
/// # use milonga_objects::{Counter, Envelope, Queue, QueueError, Runtime};
/// # async fn example(runtime: Runtime, total: Counter) -> Result<(), QueueError> {
/// let payments: Queue<i64> = runtime.open("payments").await?;
/// payments.push(Envelope::group("account 7").key("invoice 12"), &250).await?;
///
/// let worker = payments.worker(Duration::from_secs(10))?;
/// let delivery = worker.claim().await?;
/// runtime
///     .transact(async |tx| {
///         total.add_in(tx, delivery.body()?)?;
///         delivery.ack_in(tx).await
///     })
///     .await?;
/// # Ok(())
/// # }
/// ```
pub struct Queue<T> {
    handle: Handle<Work>,
    types: PhantomData<fn() -> T>,
}

crate::wrapper!(Queue<T>, Work);

/// Why a call on a [`Queue`] failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum QueueError {
    /// The claim on the message with this id ran out, and the answer was refused.
    #[error("the claim on message {0} ran out, so it is delivered again")]
    Lost(u64),
    /// [`Worker::stop`] was called.
    #[error("the worker has been stopped")]
    Stopped,
    /// No dead letter has this id.
    #[error("message {0} is not a dead letter")]
    NotDead(u64),
    /// A setting, group or key is out of bounds. The field is the cause.
    #[error("{0}")]
    Invalid(String),
    /// The runtime failed.
    #[error(transparent)]
    Runtime(#[from] Error),
}

/// How a message is pushed. The default has no group and no key.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Envelope<'a> {
    group: Option<&'a str>,
    key: Option<&'a str>,
}

impl<'a> Envelope<'a> {
    /// For a message that runs after the earlier ones of its group have finished.
    pub fn group(group: &'a str) -> Self {
        Self { group: Some(group), key: None }
    }

    /// Makes the push idempotent: another with this key adds nothing, and gives the first one's id.
    /// See [`QueueSettings::keys_kept`].
    pub fn key(self, key: &'a str) -> Self {
        Self { key: Some(key), ..self }
    }

    fn seal<T: Serialize + DeserializeOwned>(
        self,
        queue: &Handle<Work>,
        body: &(impl Serialize + ?Sized),
    ) -> Result<Update, QueueError> {
        let mut names = self.group.into_iter().chain(self.key);
        if names.any(|name| !(1..=MAX_NAME).contains(&name.len()) || name.contains('\0')) {
            let fault = format!("a group or a key must have 1 to {MAX_NAME} bytes, and no NUL");
            return Err(QueueError::Invalid(fault));
        }
        let letter = Letter {
            group: self.group.map(Into::into),
            body: Value::encode::<T>(body, queue.runtime())?,
            pushed: ambient::since_1970().as_millis() as u64,
            failures: 0,
            cause: String::new(),
        };
        Ok(Update::placed(queue, Change::Push(letter, self.key.map(Into::into))))
    }
}

fn pushed(answer: Answer) -> u64 {
    answer.message.expect("a push is never refused")
}

impl<T> Queue<T> {
    /// Adds a message, and gives its id. Pushes that are in flight together may land in any order;
    /// see [`Queue::ordered`].
    pub async fn push<B: Serialize + ?Sized>(
        &self,
        envelope: Envelope<'_>,
        body: &B,
    ) -> Result<u64, QueueError>
    where
        T: Like<B> + Serialize + DeserializeOwned,
    {
        Ok(pushed(self.handle.update(envelope.seal::<T>(&self.handle, body)?).await?))
    }

    /// Adds a message in a transaction. It conflicts with nothing, and the queue need not be hosted.
    pub fn push_in<B: Serialize + ?Sized>(
        &self,
        transaction: &mut Transaction,
        envelope: Envelope<'_>,
        body: &B,
    ) -> Result<(), QueueError>
    where
        T: Like<B> + Serialize + DeserializeOwned,
    {
        let push = envelope.seal::<T>(&self.handle, body);
        let push =
            push.inspect_err(|why| _ = transaction.abort(Error::Aborted(why.to_string())))?;
        Ok(transaction.write(&self.handle, push)?)
    }

    /// A writer whose messages keep the order sent, without waiting for one another.
    pub fn ordered(&self) -> Result<QueueWriter<T>, Error> {
        Ok(QueueWriter {
            handle: self.handle.clone(),
            updates: self.handle.ordered()?,
            types: PhantomData,
        })
    }

    /// A worker whose claims outlast it by `ttl`, from 10 ms to a day.
    pub fn worker(&self, ttl: Duration) -> Result<Worker<T>, QueueError> {
        lease::check_ttl(ttl).map_err(QueueError::Invalid)?;
        Ok(Worker::new(self.handle.clone(), ttl))
    }

    /// Gives a dead letter all its attempts again, and returns its id. That is a new one, at the back
    /// of the queue, unless its group has waited for it.
    pub async fn requeue(&self, id: u64) -> Result<u64, QueueError> {
        self.handle
            .update(Update::placed(&self.handle, Change::Requeue(id)))
            .await?
            .message
            .ok_or(QueueError::NotDead(id))
    }

    /// Drops a dead letter, and lets its group go on.
    pub async fn discard(&self, id: u64) -> Result<(), QueueError> {
        let answer = self.handle.update(Update(Change::Discard(id))).await?;
        answer.message.map(drop).ok_or(QueueError::NotDead(id))
    }

    /// Its settings.
    pub async fn settings(&self) -> Result<QueueSettings, Error> {
        self.handle.read(|work| work.settings).await
    }

    /// Changes its settings, for the failures from now on.
    pub async fn configure(&self, settings: QueueSettings) -> Result<(), QueueError> {
        settings.check().map_err(QueueError::Invalid)?;
        Ok(self.handle.write(Update(Change::Configure(settings))).await.map(drop)?)
    }
}

/// Pushes messages once each, in the order of the calls. After a failure it takes no more.
#[derive(Debug)]
pub struct QueueWriter<T> {
    handle: Handle<Work>,
    updates: OrderedWriter<Work>,
    types: PhantomData<fn(T)>,
}

impl<T> QueueWriter<T> {
    /// Queues a message during this call, and gives a future of its id.
    pub fn push<B: Serialize + ?Sized>(
        &mut self,
        envelope: Envelope<'_>,
        body: &B,
    ) -> impl Future<Output = Result<u64, QueueError>> + Send + use<T, B>
    where
        T: Like<B> + Serialize + DeserializeOwned,
    {
        let push =
            envelope.seal::<T>(&self.handle, body).inspect_err(|_| self.updates.refuse_more());
        let answer = push.map(|push| self.updates.send(push));
        async { Ok(pushed(answer?.await?)) }
    }
}
