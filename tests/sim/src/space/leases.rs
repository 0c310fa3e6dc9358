//! The locks and sessions that must go on however full the log is.

use std::time::Duration;

use milonga_objects::namespace::Session;
use milonga_objects::{LockGuard, LockMode, LockRequest, Locks, Namespace};
use milonga_runtime::Runtime;

use super::Failed;
use super::store::NAMESPACE;

/// A lock and a session, which are renewed until this is dropped.
pub struct Leases {
    lock: LockGuard,
    session: Session,
}

impl Leases {
    /// Takes the lock of this name. The session is of the namespace that has a tenant's znodes.
    pub async fn take(runtime: &Runtime, lock: &str, ttl: Duration) -> Result<Self, Failed> {
        let request = LockRequest::new(lock, LockMode::Exclusive).ttl(ttl);
        Ok(Self {
            lock: runtime.open::<Locks>("locks").await?.acquire(request).await?,
            session: runtime.open::<Namespace>(NAMESPACE).await?.session(ttl).await?,
        })
    }

    /// Ends when either can no longer be counted on, and says why.
    async fn lapsed(&self) -> String {
        tokio::select! {
            biased;
            lapse = self.lock.lapsed() => format!("a lock {lapse}"),
            end = self.session.ended() => format!("a session is over: {end:?}"),
        }
    }

    /// Does `work`, unless either lapses first.
    pub async fn outlast<T>(&self, work: impl Future<Output = T>) -> Result<T, String> {
        tokio::select! {
            biased;
            why = self.lapsed() => Err(why),
            done = work => Ok(done),
        }
    }
}
