//! Waking the callers that have their answers.

use std::collections::VecDeque;
use std::task::Waker;

use milonga_protocol::transport::gather;
use tokio::runtime::Handle;

/// The transactions that begin before other tasks get a turn.
const AT_ONCE: usize = 32;
/// This many begin together, since dividing them would only make their entries smaller.
const FEW: usize = 128;

/// They are woken when this is dropped, which is done once no lock is held, since their next step
/// is to take one.
#[derive(Default)]
pub(crate) struct Wakeups(VecDeque<Waker>);

impl Wakeups {
    pub(super) fn extend(&mut self, wakers: impl IntoIterator<Item = Waker>) {
        self.0.extend(wakers);
    }

    /// Wakes a few at a time. The first commits are then on their way while later transactions run,
    /// where they would all wait in the executor's queue for the last.
    pub(crate) fn wake_in_turns(mut self, executor: &Handle) {
        if self.0.len() > FEW {
            executor.spawn(async move {
                while self.0.len() > FEW {
                    self.0.drain(..AT_ONCE).for_each(Waker::wake);
                    gather().await;
                }
            });
        }
    }
}

impl Drop for Wakeups {
    fn drop(&mut self) {
        self.0.drain(..).for_each(Waker::wake);
    }
}
