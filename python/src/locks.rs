//! Taking and holding locks.

use milonga_objects::{LockError, LockGuard, LockMode, LockRequest, Locks};
use pyo3::prelude::*;

use crate::args::Seconds;
use crate::call::Call;
use crate::failure::Failure;
use crate::held::{Held, hold};
use crate::lease::Lease;
use crate::transaction::Transaction;

/// `(names, shared, label, ttl, longest_hold, timeout)`.
#[derive(FromPyObject)]
pub(crate) struct Request(Vec<String>, bool, String, Seconds, Option<Seconds>, Option<Seconds>);

#[pyclass(frozen, module = "milonga._native")]
pub(crate) struct Lock {
    #[pyo3(get)]
    token: u64,
    guard: Held<Lease<LockGuard>>,
}

impl Lock {
    pub(crate) async fn acquire(locks: Locks, request: Request) -> Result<Self, Failure> {
        let Request(names, shared, label, ttl, longest_hold, timeout) = request;
        let mode = if shared { LockMode::Shared } else { LockMode::Exclusive };
        let (first, others) = names.split_first().ok_or_else(|| Failure::invalid("name a lock"))?;
        let request =
            others.iter().fold(LockRequest::new(first, mode), |it, name| it.and(name, mode));
        let request = request.label(label).ttl(ttl.0);
        let request = longest_hold.into_iter().fold(request, |it, limit| it.longest_hold(limit.0));
        let guard = match timeout {
            None => Some(locks.acquire(request.clone()).await?),
            Some(Seconds(timeout)) if timeout.is_zero() => None,
            Some(Seconds(timeout)) => locks.acquire_within(request.clone(), timeout).await?,
        };
        let guard = match guard {
            Some(guard) => guard,
            // Otherwise a series of short waits might never see a dead holder run out.
            None => (locks.try_acquire(request).await?)
                .ok_or_else(|| Failure::new("TimedOutError", "the lock is busy"))?,
        };
        Ok(Self { token: guard.token(), guard: hold(Lease::new(guard)) })
    }
}

#[pymethods]
impl Lock {
    fn is_held(&self) -> Result<bool, Failure> {
        self.guard.with(|guard| guard.borrow().is_some_and(|guard| guard.deadline().is_some()))
    }

    fn lapsed(&self) -> Call {
        Call::on(&self.guard, |lease| async move {
            if let Some(guard) = lease.borrow() {
                lease.ended.run_until_cancelled(guard.lapsed()).await;
            }
            Ok(())
        })
    }

    fn require(&self, tx: Transaction) -> Call {
        Call::on(&self.guard, |lease| async move {
            let mut tx = tx.lock().await?;
            let Some(guard) = lease.borrow() else {
                tx.abort(milonga_objects::Error::Aborted("the lock has been released".into()));
                return Err(LockError::Lost.into());
            };
            Ok(guard.require_in(&mut tx).await?)
        })
    }

    fn release(&self) -> Call {
        Call::on(&self.guard, |lease| async move {
            match lease.end().await {
                Some(guard) => Ok(guard.release().await?),
                None => Ok(()),
            }
        })
    }
}
