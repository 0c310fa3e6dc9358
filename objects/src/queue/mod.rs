//! A work queue whose groups run in order.

mod backlog;
mod delivery;
mod idempotency;
mod settings;
mod status;
mod view;
mod worker;

use std::marker::PhantomData;
use std::time::Duration;

use futures_util::future::BoxFuture;
use milonga_runtime::limits::MAX_NAME;
use milonga_runtime::{Error, Handle, OrderedWriter, Transaction};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::backlog::StoredMessage;
pub use self::delivery::Delivery;
pub use self::settings::QueueSettings;
pub use self::status::{MessageInfo, QueueStatus};
use self::view::{QueueOp, QueueOutput, QueueUpdate, QueueView};
pub use self::worker::Worker;
use crate::value::Value;
use crate::{Like, environment, lease};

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
    handle: Handle<QueueView>,
    types: PhantomData<fn() -> T>,
}

crate::wrapper!(Queue<T>, QueueView);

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

    fn into_push<T: Serialize + DeserializeOwned>(
        self,
        body: &(impl Serialize + ?Sized),
    ) -> Result<QueueUpdate, QueueError> {
        let mut names = self.group.into_iter().chain(self.key);
        if names.any(|name| !(1..=MAX_NAME).contains(&name.len()) || name.contains('\0')) {
            let fault = format!("a group or a key must have 1 to {MAX_NAME} bytes, and no NUL");
            return Err(QueueError::Invalid(fault));
        }
        let message = StoredMessage {
            group: self.group.map(Into::into),
            body: Value::encode::<T>(body)?,
            pushed: environment::since_1970().as_millis() as u64,
            failures: 0,
            cause: String::new(),
        };
        Ok(QueueUpdate::placed(QueueOp::Push(message, self.key.map(Into::into))))
    }
}

/// Applies an update, and gives the message that it was about, unless there was none.
fn submit(
    queue: &Handle<QueueView>,
    update: QueueUpdate,
) -> BoxFuture<'_, Result<Option<u64>, Error>> {
    Box::pin(async { Ok(queue.update(update).await?.message) })
}

fn pushed(output: QueueOutput) -> u64 {
    output.message.expect("a push is never refused")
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
        Ok(pushed(self.handle.update(envelope.into_push::<T>(body)?).await?))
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
        let push = envelope.into_push::<T>(body);
        let push =
            push.inspect_err(|why| _ = transaction.abort(Error::Aborted(why.to_string())))?;
        Ok(transaction.write(&self.handle, push)?)
    }

    /// A writer whose messages keep the order sent, without waiting for one another.
    pub fn ordered(&self) -> Result<QueueWriter<T>, Error> {
        Ok(QueueWriter { updates: self.handle.ordered()?, types: PhantomData })
    }

    /// A worker whose claims outlast it by `ttl`, from 10 ms to a day.
    pub fn worker(&self, ttl: Duration) -> Result<Worker<T>, QueueError> {
        lease::check_ttl(ttl).map_err(QueueError::Invalid)?;
        Ok(Worker::new(self.handle.clone(), ttl))
    }

    /// Gives a dead letter all its attempts again, and returns its id. That is a new one, at the back
    /// of the queue, unless its group has waited for it.
    pub async fn requeue(&self, id: u64) -> Result<u64, QueueError> {
        let requeue = QueueUpdate::placed(QueueOp::Requeue(id));
        submit(&self.handle, requeue).await?.ok_or(QueueError::NotDead(id))
    }

    /// Drops a dead letter, and lets its group go on.
    pub async fn discard(&self, id: u64) -> Result<(), QueueError> {
        let discarded = submit(&self.handle, QueueUpdate(QueueOp::Discard(id))).await?;
        discarded.map(drop).ok_or(QueueError::NotDead(id))
    }

    /// Its settings.
    pub async fn settings(&self) -> Result<QueueSettings, Error> {
        self.handle.read(|view| view.settings).await
    }

    /// Changes its settings, for the failures from now on.
    pub async fn configure(&self, settings: QueueSettings) -> Result<(), QueueError> {
        settings.check().map_err(QueueError::Invalid)?;
        Ok(self.handle.write(QueueUpdate(QueueOp::Configure(settings))).await.map(drop)?)
    }
}

/// Pushes messages once each, in the order of the calls. After a failure it takes no more.
#[derive(Debug)]
pub struct QueueWriter<T> {
    updates: OrderedWriter<QueueView>,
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
        let push = envelope.into_push::<T>(body).inspect_err(|_| self.updates.refuse_more());
        let output = push.map(|push| self.updates.send(push));
        async { Ok(pushed(output?.await?)) }
    }
}
