//! A controller on a thread of its own, beside a sequencer's cores.

use std::convert::Infallible;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::thread::{self, JoinHandle};

use tokio::sync::oneshot;

use super::Controller;

/// A controller that is running.
pub struct ControllerThread {
    stop: oneshot::Sender<Infallible>,
    thread: JoinHandle<thread::Result<()>>,
}

impl Controller {
    /// Runs it until [`ControllerThread::stop`]. `on_end` is called however it ends, a panic
    /// included: a sequencer that served on without it would look well, and handle no failure.
    pub fn spawn(self, on_end: impl FnOnce() + Send + 'static) -> io::Result<ControllerThread> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("controller".into()).spawn(move || {
            let ran = panic::catch_unwind(AssertUnwindSafe(|| {
                runtime.block_on(self.run(async { drop(stopped.await) }));
            }));
            on_end();
            // Dropping it would wait for a store whose disk has hung.
            runtime.shutdown_background();
            ran
        })?;
        Ok(ControllerThread { stop, thread })
    }
}

impl ControllerThread {
    /// Waits for it to save what it knows. Fails if it has panicked.
    pub fn stop(self) -> thread::Result<()> {
        drop(self.stop);
        self.thread.join()?
    }
}
