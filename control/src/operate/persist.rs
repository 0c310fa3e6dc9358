//! Trying again for as long as a failover takes, which an operator's command must outlast.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use milonga_protocol::wire::Layout;
use tokio::time::{Instant, sleep};

use crate::{LayoutStore, StoreError, Tails};

pub(super) const PERSISTENCE: Duration = Duration::from_secs(10);
pub(super) const POLL: Duration = Duration::from_millis(100);

/// The time that is left for attempts.
pub(super) struct RetryBudget(Instant);

impl RetryBudget {
    pub(super) fn begin() -> Self {
        Self(Instant::now() + PERSISTENCE)
    }

    /// Waits until the next attempt is due, or fails with `error` if there is none.
    pub(super) async fn after<E>(&self, error: E) -> Result<(), E> {
        if Instant::now() >= self.0 {
            return Err(error);
        }
        sleep(POLL).await;
        Ok(())
    }
}

/// A store whose proposals outlast a stall, which would leave the command's outcome unknown. Other
/// calls fail at once.
pub(super) struct PersistentStore<S>(pub(super) S);

impl<S: Deref<Target: LayoutStore> + Send + Sync> LayoutStore for PersistentStore<S> {
    fn propose<'a>(&'a self, layout: &'a Layout) -> BoxFuture<'a, Result<Arc<Layout>, StoreError>> {
        Box::pin(async {
            let retries = RetryBudget::begin();
            loop {
                match self.0.propose(layout).await {
                    Err(error @ StoreError::Unavailable(_)) => retries.after(error).await?,
                    answer => return answer,
                }
            }
        })
    }

    fn latest(&self) -> BoxFuture<'_, Result<Option<Arc<Layout>>, StoreError>> {
        self.0.latest()
    }

    fn probe(&self) -> BoxFuture<'_, Result<(), StoreError>> {
        self.0.probe()
    }

    fn examine(&self) -> BoxFuture<'_, Result<Option<(String, SystemTime)>, StoreError>> {
        self.0.examine()
    }

    fn tails(&self) -> BoxFuture<'_, Result<Tails, StoreError>> {
        self.0.tails()
    }

    fn save_tails<'a>(&'a self, tails: &'a Tails) -> BoxFuture<'a, Result<(), StoreError>> {
        self.0.save_tails(tails)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::layout;

    struct SilentUntil(Instant);

    impl LayoutStore for SilentUntil {
        fn latest(&self) -> BoxFuture<'_, Result<Option<Arc<Layout>>, StoreError>> {
            Box::pin(async { Ok(None) })
        }

        fn propose<'a>(&'a self, it: &'a Layout) -> BoxFuture<'a, Result<Arc<Layout>, StoreError>> {
            let answer = (Instant::now() >= self.0).then(|| Arc::new(it.clone()));
            Box::pin(async { answer.ok_or(StoreError::Unavailable("silent".into())) })
        }

        fn probe(&self) -> BoxFuture<'_, Result<(), StoreError>> {
            unreachable!()
        }

        fn tails(&self) -> BoxFuture<'_, Result<Tails, StoreError>> {
            unreachable!()
        }

        fn save_tails<'a>(&'a self, _: &'a Tails) -> BoxFuture<'a, Result<(), StoreError>> {
            unreachable!()
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_proposal_outlasts_a_stall_of_the_store_and_not_an_outage() {
        for (silence, is_stored) in [(PERSISTENCE / 2, true), (PERSISTENCE * 2, false)] {
            let store = SilentUntil(Instant::now() + silence);
            assert_eq!(PersistentStore(&store).propose(&layout("a1 b2")).await.is_ok(), is_stored);
        }
    }
}
