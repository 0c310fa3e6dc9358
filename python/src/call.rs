//! A call that Python can block on, or poll from an event loop.

use std::sync::Mutex;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokio::time::timeout;

use crate::args::Seconds;
use crate::driver::Driver;
use crate::failure::Failure;
use crate::held::{Held, Owned};
use crate::lock;
use crate::wakeups::Wakeups;

/// How often a caller that blocks lets Python run its signal handlers.
const SIGNAL_PERIOD: Duration = Duration::from_millis(50);

/// A result, which becomes Python's once its caller has the GIL.
type Output = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;
type Work = BoxFuture<'static, Result<Output, Failure>>;

/// A call that does nothing until it is waited for or polled.
#[pyclass(frozen, generic, module = "milonga._native")]
pub(crate) struct Call(Mutex<Option<Owned<Work>>>);

impl Call {
    pub(crate) fn new<R: for<'py> IntoPyObject<'py> + Send + 'static>(
        driver: &'static Driver,
        future: impl Future<Output = Result<R, Failure>> + Send + 'static,
    ) -> Self {
        let output = |result: R| Box::new(|py: Python<'_>| result.into_py_any(py)) as Output;
        Self::of(driver, future.map_ok(output).boxed())
    }

    /// A call of something that Python holds.
    pub(crate) fn on<T, R, F>(held: &Held<T>, call: impl FnOnce(Held<T>) -> F) -> Self
    where
        R: for<'py> IntoPyObject<'py> + Send + 'static,
        F: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        Self::new(held.driver(), call(held.clone()))
    }

    fn of(driver: &'static Driver, work: Work) -> Self {
        Self(Mutex::new(Some(Owned::new(driver, work))))
    }

    fn take(&self) -> PyResult<Owned<Work>> {
        lock(&self.0).take().ok_or_else(|| PyRuntimeError::new_err("the call has ended"))
    }
}

fn poll(work: &mut Owned<Work>, waker: &Waker) -> Result<Poll<Output>, Failure> {
    let _entered = work.own_driver()?.enter();
    Ok(work.poll_unpin(&mut Context::from_waker(waker))?)
}

#[pymethods]
impl Call {
    /// Blocks until it ends, without the GIL, or gives it up if a signal's handler raises.
    pub(crate) fn wait(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let mut work = self.take()?;
        // A call that need not wait must leave the runtime to the standby, or a loop of such calls
        // would keep it from running.
        if let Poll::Ready(output) = poll(&mut work, Waker::noop())? {
            return output(py);
        }
        let mut driver = work.driver();
        loop {
            let spell = async { timeout(SIGNAL_PERIOD, &mut *work).await };
            if let Ok(output) = py.detach(|| driver.block_on(spell)) {
                return output?(py);
            }
            py.check_signals()?;
            // A handler may have forked.
            driver = work.own_driver()?;
        }
    }

    /// Gives its result in a tuple, or else none, and later puts `ticket` among the `wakeups`.
    fn poll(
        &self,
        py: Python<'_>,
        wakeups: &Wakeups,
        ticket: u64,
    ) -> PyResult<Option<(Py<PyAny>,)>> {
        let mut work = self.take()?;
        let polled = poll(&mut work, &wakeups.waker(ticket))?;
        work.driver().keep_running();
        match polled {
            Poll::Ready(output) => Ok(Some((output(py)?,))),
            Poll::Pending => {
                *lock(&self.0) = Some(work);
                Ok(None)
            }
        }
    }

    /// The same call, which is given up after so long.
    fn within(&self, limit: Option<Seconds>) -> PyResult<Self> {
        let mut work = self.take()?;
        let Some(Seconds(limit)) = limit else { return Ok(Self(Mutex::new(Some(work)))) };
        let late = move |_| Failure::new("TimedOutError", format!("nothing came in {limit:?}"));
        let driver = work.driver();
        Ok(Self::of(driver, async move { timeout(limit, &mut *work).await.map_err(late)? }.boxed()))
    }

    /// Gives it up, unless it has ended.
    fn cancel(&self) {
        lock(&self.0).take();
    }
}
