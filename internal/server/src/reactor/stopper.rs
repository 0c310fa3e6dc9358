//! Telling every core to stop, and doing to a server's threads what signals do to a process.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use tokio::sync::Notify;

use crate::reactor::inbox::Doorbell;

#[derive(Clone, Copy, PartialEq, Eq)]
enum RunState {
    Running,
    Paused,
    Killed,
}

/// Stops, pauses or kills a [`Reactor`](super::Reactor), from any thread.
#[derive(Clone)]
pub struct Stopper(Arc<Shared>);

struct Shared {
    is_stopping: AtomicBool,
    /// Whether `state` is `Running`, so that a core takes no lock while it is.
    is_running: AtomicBool,
    state: Mutex<RunState>,
    /// These tell threads, and tasks, that `state` has changed.
    threads: Condvar,
    tasks: Notify,
    doorbells: Vec<Doorbell>,
}

impl Stopper {
    pub(crate) fn new(cores: usize) -> io::Result<Self> {
        Ok(Self(Arc::new(Shared {
            is_stopping: false.into(),
            is_running: true.into(),
            state: Mutex::new(RunState::Running),
            threads: Condvar::new(),
            tasks: Notify::new(),
            doorbells: (0..cores).map(|_| Doorbell::new()).collect::<io::Result<_>>()?,
        })))
    }

    /// Asks every core to finish its work and return.
    pub fn stop(&self) {
        self.0.is_stopping.store(true, SeqCst);
        self.0.doorbells.iter().for_each(Doorbell::ring);
    }

    /// Has every core return with its work unfinished, as SIGKILL would, even if it is paused.
    pub fn kill(&self) {
        self.enter(RunState::Killed);
        self.stop();
    }

    /// Freezes every core, as SIGSTOP would. Nothing that arrives from now on is answered, because
    /// a core looks here between reading a request and sending its reply.
    pub fn pause(&self) {
        self.enter(RunState::Paused);
    }

    /// Lets paused cores go on.
    pub fn resume(&self) {
        self.enter(RunState::Running);
    }

    /// Ends when the server is killed. While that is paused, this blocks the thread that polls it,
    /// and so pauses all of a single-threaded runtime with the cores.
    pub async fn killed(&self) {
        loop {
            let changed = self.0.tasks.notified();
            if !self.may_go_on() {
                return;
            }
            changed.await;
        }
    }

    fn enter(&self, next: RunState) {
        let mut state = self.0.state.lock().unwrap_or_else(PoisonError::into_inner);
        if *state != RunState::Killed {
            *state = next;
            self.0.is_running.store(next == RunState::Running, SeqCst);
            self.0.threads.notify_all();
            self.0.tasks.notify_waiters();
        }
    }

    /// False once the server is killed. It blocks while the server is paused.
    #[inline]
    pub(crate) fn may_go_on(&self) -> bool {
        self.0.is_running.load(SeqCst) || self.wait_out_pause() == RunState::Running
    }

    #[cold]
    fn wait_out_pause(&self) -> RunState {
        let state = self.0.state.lock().unwrap_or_else(PoisonError::into_inner);
        let state = self.0.threads.wait_while(state, |state| *state == RunState::Paused);
        *state.unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.0.is_stopping.load(SeqCst)
    }

    pub(crate) fn doorbell(&self, core: usize) -> &Doorbell {
        &self.0.doorbells[core]
    }
}
