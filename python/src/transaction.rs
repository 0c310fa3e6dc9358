//! Transactions, and lending Python the attempts that the runtime's own retries make.

use std::mem;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use milonga_objects::{AsHandle, Runtime};
use pyo3::prelude::*;
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::call::Call;
use crate::counter::Counter;
use crate::failure::Failure;
use crate::held::{Held, hold};
use crate::map::Map;
use crate::set::Set;

/// Reads and writes that take effect together or not at all. Give it to each as `tx`.
#[pyclass(frozen, from_py_object, module = "milonga")]
#[derive(Clone)]
pub(crate) struct Transaction(Held<Mutex<Option<Open>>>);

struct Open {
    transaction: milonga_objects::Transaction,
    /// To be cancelled if it commits.
    on_commit: Vec<CancellationToken>,
}

/// An object that a snapshot can have.
#[derive(FromPyObject)]
pub(crate) enum Snapshotted {
    Map(Map),
    Set(Set),
    Counter(Counter),
}

fn ended() -> Failure {
    Failure::new("ClosedError", "the transaction has ended")
}

impl Transaction {
    fn new(transaction: milonga_objects::Transaction) -> Self {
        Self(hold(Mutex::new(Some(Open { transaction, on_commit: Vec::new() }))))
    }

    pub(crate) async fn begin(objects: &Runtime, of: &[Snapshotted]) -> Result<Self, Failure> {
        let handles = of.iter().map(|object| match object {
            Snapshotted::Map(map) => map.object() as &dyn AsHandle,
            Snapshotted::Set(set) => set.object(),
            Snapshotted::Counter(counter) => counter.object(),
        });
        let handles = Vec::from_iter(handles);
        Ok(Self::new(objects.snapshot(&handles).await?))
    }

    async fn open(&self) -> Result<MappedMutexGuard<'_, Open>, Failure> {
        self.0.own_driver()?;
        MutexGuard::try_map(self.0.lock().await, Option::as_mut).map_err(|_| ended())
    }

    /// Waits for any other call in it, as tasks that are gathered may make.
    pub(crate) async fn lock(
        &self,
    ) -> Result<MappedMutexGuard<'_, milonga_objects::Transaction>, Failure> {
        Ok(MappedMutexGuard::map(self.open().await?, |open| &mut open.transaction))
    }

    pub(crate) async fn cancel_on_commit(&self, token: CancellationToken) -> Result<(), Failure> {
        self.open().await.map(|mut open| open.on_commit.push(token))
    }

    async fn end(&self) -> Result<Open, Failure> {
        self.0.lock().await.take().ok_or_else(ended)
    }
}

#[pyfunction]
pub(crate) fn commit(tx: Transaction) -> Call {
    Call::new(tx.0.driver(), async move {
        let Open { transaction, on_commit } = tx.end().await?;
        transaction.try_commit().await??;
        on_commit.iter().for_each(CancellationToken::cancel);
        Ok(())
    })
}

/// Ends it with no commit. A call that is still in it may finish, and changes nothing.
#[pyfunction]
pub(crate) fn abandon(tx: Transaction) -> Result<(), Failure> {
    tx.0.with(|open| drop(open.try_lock().map(|mut open| open.take())))
}

#[pyfunction]
pub(crate) fn has_conflict(tx: Transaction) -> Call {
    Call::new(tx.0.driver(), async move { Ok(tx.lock().await?.conflict().is_some()) })
}

/// [`Runtime::try_transact`], turned inside out: it stands still while Python runs an attempt. So
/// that runs on its caller's thread or task, and can make any other call.
#[pyclass(frozen, module = "milonga._native")]
pub(crate) struct Attempts(Held<Mutex<Option<Transacting>>>);

struct Transacting {
    outcome: BoxFuture<'static, Result<(), Failure>>,
    loans: mpsc::UnboundedReceiver<(Transaction, oneshot::Sender<()>)>,
    /// Dropping it gives the attempt back.
    loan: Option<oneshot::Sender<()>>,
}

impl Attempts {
    pub(crate) fn new(objects: Runtime) -> Self {
        let (lend, loans) = mpsc::unbounded_channel();
        let outcome = async move {
            let on_commit = objects.try_transact(async |attempt| {
                let lent = Transaction::new(mem::replace(attempt, objects.begin()));
                let (loan, given_back) = oneshot::channel();
                let _ = lend.send((lent.clone(), loan));
                let _ = given_back.await;
                let Open { transaction, on_commit } = lent.end().await?;
                *attempt = transaction;
                Ok::<_, Failure>(on_commit)
            });
            on_commit.await??.iter().for_each(CancellationToken::cancel);
            Ok(())
        };
        Self(hold(Mutex::new(Some(Transacting { outcome: outcome.boxed(), loans, loan: None }))))
    }
}

#[pymethods]
impl Attempts {
    /// Ends the last attempt. Gives none if that has committed, and otherwise the next.
    fn next(&self) -> Call {
        Call::on(&self.0, |attempts| async move {
            let mut place = attempts.lock().await;
            // If this call is given up, the rest goes with it.
            let mut transacting = place.take().ok_or_else(ended)?;
            transacting.loan = None;
            tokio::select! {
                biased;
                outcome = &mut transacting.outcome => outcome.map(|()| None),
                Some((attempt, loan)) = transacting.loans.recv() => {
                    *place = Some(Transacting { loan: Some(loan), ..transacting });
                    Ok(Some(attempt))
                }
            }
        })
    }

    /// Gives up any turn at a key now, however long a traceback keeps this.
    fn close(&self) -> Result<(), Failure> {
        self.0.with(|place| drop(place.try_lock().map(|mut place| place.take())))
    }
}
