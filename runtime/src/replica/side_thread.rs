//! A thread that plays large entries while a single-threaded executor serves their writers.
//!
//! It is not one of tokio's blocking threads, since those may all be waiting for playback.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{OnceLock, mpsc};
use std::thread;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::oneshot;

type Job = Box<dyn FnOnce() + Send>;

/// It starts when it is first asked for, and ends when this is dropped.
#[derive(Default)]
pub(crate) struct SideThread(OnceLock<Option<Jobs>>);

pub(super) struct Jobs(mpsc::Sender<Job>);

impl SideThread {
    /// None if it would add no core to the executor's, or cannot be started.
    pub(super) fn get(&self, executor: &Handle) -> Option<&Jobs> {
        let start = || {
            let has_cores = thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
            if !has_cores || executor.runtime_flavor() != RuntimeFlavor::CurrentThread {
                return None;
            }
            let ((sender, jobs), executor) = (mpsc::channel::<Job>(), executor.clone());
            let work = move || {
                // An observer may spawn tasks, wherever it is called.
                let _context = executor.enter();
                jobs.into_iter().for_each(|job| _ = catch_unwind(AssertUnwindSafe(job)));
            };
            thread::Builder::new().name("playback".into()).spawn(work).ok().map(|_| Jobs(sender))
        };
        self.0.get_or_init(start).as_ref()
    }
}

impl Jobs {
    /// Gives none if the job panics. It runs to its end even if the future is dropped.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let (done, result) = oneshot::channel();
        self.0.send(Box::new(move || drop(done.send(job())))).ok()?;
        result.await.ok()
    }
}
