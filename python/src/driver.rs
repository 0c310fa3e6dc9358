//! The process's tokio runtime, and which thread runs it.
//!
//! Handing a call to another thread, and its result back, would cost a good part of an append. So a
//! caller that blocks runs the runtime itself, with its sockets and tasks. A *standby* thread runs
//! it the rest of the time: for `asyncio`, and for renewals and playback while Python computes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;
use std::{iter, mem, process, thread};

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCFunction};
use tokio::runtime::{Builder, EnterGuard, Runtime};
use tokio::sync::Notify;

use crate::lock;

/// The standby takes over once no caller has blocked for this long, or at most twice as long. Calls
/// that follow each other sooner never wake it.
const LINGER: Duration = Duration::from_millis(1);

/// That of the first process to connect. Those of its descendants follow it, so that finding one
/// takes no lock which a fork could leave locked.
static FIRST: OnceLock<&Driver> = OnceLock::new();

/// It is never dropped, since its thread needs nothing of Python's and ends with the process.
pub(crate) struct Driver {
    pid: u32,
    is_known_inherited: AtomicBool,
    runtime: Runtime,
    turns: Mutex<Turns>,
    standby_wanted: Condvar,
    caller_came: Notify,
    next: OnceLock<&'static Driver>,
}

#[derive(Default)]
struct Turns {
    /// The callers that block now, and how many have ceased to.
    callers: usize,
    departures: u64,
    is_standby_driving: bool,
    /// Whether the standby waits for a departure with no timer, as it does through a long call.
    is_standby_asleep: bool,
}

impl Driver {
    /// This process's, or an ancestor's if this one has not connected.
    pub(crate) fn latest() -> Option<&'static Self> {
        iter::successors(FIRST.get(), |driver| driver.next.get()).last().copied()
    }

    /// This process's, which is started if need be. The GIL keeps two threads from doing that.
    pub(crate) fn start(py: Python<'_>) -> PyResult<&'static Self> {
        let place = match Self::latest() {
            Some(driver) if !driver.is_inherited() => return Ok(driver),
            Some(inherited) => &inherited.next,
            None => &FIRST,
        };
        let driver: &Self = Box::leak(Box::new(Self {
            pid: process::id(),
            is_known_inherited: AtomicBool::new(false),
            runtime: Builder::new_current_thread().enable_all().build()?,
            turns: Mutex::default(),
            standby_wanted: Condvar::new(),
            caller_came: Notify::new(),
            next: OnceLock::new(),
        }));
        thread::Builder::new().name("milonga".into()).spawn(|| driver.stand_by())?;
        place.get_or_init(|| driver);
        let in_child = PyCFunction::new_closure(py, None, None, move |_, _| {
            driver.is_known_inherited.store(true, Relaxed);
        })?;
        let hooks = [("after_in_child", in_child)].into_py_dict(py)?;
        py.import("os")?.call_method("register_at_fork", (), Some(&hooks))?;
        Ok(driver)
    }

    /// Whether it came through a fork, without its threads and with its parent's sockets.
    pub(crate) fn is_inherited(&self) -> bool {
        self.pid != process::id()
    }

    /// The same with no system call, for a step that takes less time than one. It misses a fork that
    /// Python was not told of.
    pub(crate) fn is_known_inherited(&self) -> bool {
        self.is_known_inherited.load(Relaxed)
    }

    /// Lets this thread spawn tasks and make timers.
    pub(crate) fn enter(&self) -> EnterGuard<'_> {
        self.runtime.enter()
    }

    /// Runs the runtime until the future ends. Of several callers, tokio has one run it for all.
    pub(crate) fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let _caller = Caller::arrive(self);
        self.runtime.block_on(future)
    }

    /// Has the runtime run at once, for a caller that waits in some other way.
    pub(crate) fn keep_running(&self) {
        let mut turns = lock(&self.turns);
        if turns.callers == 0 && !mem::replace(&mut turns.is_standby_driving, true) {
            self.standby_wanted.notify_one();
        }
    }

    fn stand_by(&self) {
        loop {
            self.wait_for_turn();
            self.runtime.block_on(self.caller_came.notified());
        }
    }

    fn wait_for_turn(&self) {
        let mut turns = lock(&self.turns);
        while !turns.is_standby_driving {
            let departures = turns.departures;
            let lingered = self.standby_wanted.wait_timeout(turns, LINGER);
            turns = lingered.unwrap_or_else(PoisonError::into_inner).0;
            if turns.departures != departures {
                continue;
            }
            if turns.callers == 0 {
                turns.is_standby_driving = true;
            } else {
                turns.is_standby_asleep = true;
                let slept = self.standby_wanted.wait_while(turns, |it| it.is_standby_asleep);
                turns = slept.unwrap_or_else(PoisonError::into_inner);
            }
        }
    }
}

/// A thread that blocks on a call.
struct Caller<'a>(&'a Driver);

impl<'a> Caller<'a> {
    fn arrive(driver: &'a Driver) -> Self {
        let mut turns = lock(&driver.turns);
        turns.callers += 1;
        if mem::take(&mut turns.is_standby_driving) {
            driver.caller_came.notify_one();
        }
        Self(driver)
    }
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        let mut turns = lock(&self.0.turns);
        turns.callers -= 1;
        turns.departures += 1;
        if mem::take(&mut turns.is_standby_asleep) {
            self.0.standby_wanted.notify_one();
        }
    }
}
