//! Waking the callers that have their answers.

use std::collections::VecDeque;
use std::task::Waker;

use milonga_protocol::transport::gather;
use tokio::runtime::Handle;

/// The transactions that begin before other tasks get a turn.
const AT_ONCE: usize = 32;
/// This many begin together, since dividing them would only make their entries smaller.
const FEW: usize = 128;

/// They are woken when this is dropped. That is best done with no lock held, since their next step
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::task::Wake;

    use super::*;

    #[derive(Default)]
    struct Count(AtomicUsize);

    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    #[tokio::test]
    async fn a_few_are_woken_at_once_and_many_in_turns() {
        for (count, at_once) in [(FEW, FEW), (1000, 0)] {
            let woken = Arc::new(Count::default());
            Wakeups(vec![Waker::from(woken.clone()); count].into())
                .wake_in_turns(&Handle::current());
            let mut seen = woken.0.load(Relaxed);
            assert_eq!(seen, at_once);
            while seen < count {
                gather().await;
                let before = std::mem::replace(&mut seen, woken.0.load(Relaxed));
                assert!(seen - before <= FEW + AT_ONCE);
            }
        }
    }
}
