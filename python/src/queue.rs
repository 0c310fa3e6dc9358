//! A queue, its workers and their deliveries.

use std::pin::pin;
use std::time::{Duration, SystemTime};

use milonga_objects::{Envelope, Error, MessageInfo, QueueError};
use pyo3::prelude::*;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::args::Seconds;
use crate::call::Call;
use crate::failure::Failure;
use crate::held::{Held, hold};
use crate::lease::Lease;
use crate::transaction::Transaction;
use crate::value::Value;

type Object = milonga_objects::Queue<Value>;

#[pyclass(frozen, module = "milonga._native")]
pub(crate) struct Queue(Held<Object>);

impl Queue {
    pub(crate) fn new(queue: Object) -> Self {
        Self(hold(queue))
    }
}

fn describe(
    message: MessageInfo,
    body: Value,
) -> (u64, Option<String>, Value, SystemTime, u32, String) {
    (message.id, message.group, body, message.pushed, message.failures, message.cause)
}

#[pymethods]
impl Queue {
    fn push(
        &self,
        body: Value,
        group: Option<String>,
        key: Option<String>,
        tx: Option<Transaction>,
    ) -> Call {
        Call::on(&self.0, |queue| async move {
            let envelope = group.as_deref().map(Envelope::group).unwrap_or_default();
            let envelope = key.as_deref().into_iter().fold(envelope, Envelope::key);
            Ok(match tx {
                Some(tx) => {
                    queue.push_in(&mut *tx.lock().await?, envelope, &body).map(|()| None)?
                }
                None => Some(queue.push(envelope, &body).await?),
            })
        })
    }

    fn worker(&self, ttl: Seconds) -> Result<Worker, Failure> {
        self.0.with(|queue| {
            let (worker, stopped) = (queue.worker(ttl.0)?, CancellationToken::new());
            Ok(Worker(hold(Working { queue: queue.clone(), ttl: ttl.0, worker, stopped })))
        })?
    }

    fn status(&self) -> Call {
        Call::on(&self.0, |queue| async move {
            let it = queue.status().await?;
            Ok((it.depth, it.ready, it.claimed, it.retrying, it.dead))
        })
    }

    fn dead_letters(&self, first: u64, limit: Option<usize>) -> Call {
        Call::on(&self.0, |queue| async move {
            let dead = queue.dead_letters(first, limit.unwrap_or(usize::MAX)).await?;
            let dead = dead.into_iter().map(|(message, body)| Ok(describe(message, body?)));
            Ok(dead.collect::<Result<Vec<_>, Error>>()?)
        })
    }

    fn requeue(&self, id: u64) -> Call {
        Call::on(&self.0, |queue| async move { Ok(queue.requeue(id).await?) })
    }

    fn discard(&self, id: u64) -> Call {
        Call::on(&self.0, |queue| async move { Ok(queue.discard(id).await?) })
    }

    fn configure(
        &self,
        attempts: Option<u32>,
        backoff: Option<Seconds>,
        longest_backoff: Option<Seconds>,
        wait_for_dead: Option<bool>,
        keys_kept: Option<u64>,
    ) -> Call {
        Call::on(&self.0, |queue| async move {
            let mut it = queue.settings().await?;
            it.attempts = attempts.unwrap_or(it.attempts);
            it.backoff = backoff.map_or(it.backoff, |given| given.0);
            it.longest_backoff = longest_backoff.map_or(it.longest_backoff, |given| given.0);
            it.waits_for_dead = wait_for_dead.unwrap_or(it.waits_for_dead);
            it.keys_kept = keys_kept.unwrap_or(it.keys_kept);
            Ok(queue.configure(it).await?)
        })
    }
}

#[pyclass(frozen, module = "milonga._native")]
pub(crate) struct Worker(Held<Working>);

struct Working {
    queue: Object,
    ttl: Duration,
    worker: milonga_objects::Worker<Value>,
    stopped: CancellationToken,
}

type Claimed = Result<Option<milonga_objects::Delivery<Value>>, QueueError>;

async fn claim(worker: &milonga_objects::Worker<Value>, until_empty: bool) -> Claimed {
    if until_empty {
        return Ok(worker.claim_until_drained().await?);
    }
    match worker.claim().await {
        Err(QueueError::Stopped) => Ok(None),
        claimed => claimed.map(Some),
    }
}

impl Working {
    /// Dropping a claim could cost a message an attempt. So this one has a worker of its own, which
    /// is stopped.
    async fn claim_within(&self, limit: Duration, until_empty: bool) -> Claimed {
        let worker = self.queue.worker(self.ttl)?;
        let mut claim = pin!(claim(&worker, until_empty));
        if let Some(Ok(claimed)) =
            self.stopped.run_until_cancelled(timeout(limit, &mut claim)).await
        {
            return claimed;
        }
        worker.stop();
        claim.await
    }
}

#[pymethods]
impl Worker {
    fn claim(&self, limit: Option<Seconds>, until_empty: bool) -> Call {
        Call::on(&self.0, |working| async move {
            let delivery = match limit {
                Some(Seconds(limit)) => working.claim_within(limit, until_empty).await?,
                None => claim(&working.worker, until_empty).await?,
            };
            Ok(delivery.map(Delivery::new))
        })
    }

    fn stop(&self) -> Result<(), Failure> {
        self.0.with(|working| {
            working.worker.stop();
            working.stopped.cancel();
        })
    }
}

#[pyclass(frozen, module = "milonga._native")]
pub(crate) struct Delivery {
    #[pyo3(get)]
    id: u64,
    #[pyo3(get)]
    group: Option<String>,
    #[pyo3(get)]
    attempt: u32,
    body: Result<Value, Error>,
    claim: Held<Lease<milonga_objects::Delivery<Value>>>,
}

fn answered() -> Failure {
    Failure::new("ClosedError", "the delivery has been answered already")
}

impl Delivery {
    fn new(it: milonga_objects::Delivery<Value>) -> Self {
        let (id, group, attempt, body) =
            (it.id(), it.group().map(Into::into), it.attempt(), it.body());
        Self { id, group, attempt, body, claim: hold(Lease::new(it)) }
    }
}

#[pymethods]
impl Delivery {
    fn body(&self) -> Result<Value, Failure> {
        Ok(self.body.clone()?)
    }

    fn is_held(&self) -> Result<bool, Failure> {
        self.claim.with(|claim| claim.borrow().is_some_and(|it| it.deadline().is_some()))
    }

    fn is_answered(&self) -> Result<bool, Failure> {
        self.claim.with(|claim| claim.ended.is_cancelled())
    }

    fn ack(&self, tx: Option<Transaction>) -> Call {
        Call::on(&self.claim, |claim| async move {
            let Some(tx) = tx else {
                return Ok(claim.end().await.ok_or_else(answered)?.ack().await?);
            };
            let delivery = claim.borrow().ok_or_else(answered)?;
            delivery.ack_in(&mut *tx.lock().await?).await?;
            tx.cancel_on_commit(claim.ended.clone()).await
        })
    }

    fn fail(&self, cause: String) -> Call {
        Call::on(&self.claim, |claim| async move {
            Ok(claim.end().await.ok_or_else(answered)?.fail(cause).await?)
        })
    }

    fn put_back(&self) -> Call {
        Call::on(&self.claim, |claim| async move {
            Ok(claim.end().await.ok_or_else(answered)?.put_back().await?)
        })
    }
}
