//! A lock's guard or a delivery, which several calls can borrow until one takes it to end it.

use tokio::sync::{RwLock, RwLockReadGuard};
use tokio_util::sync::CancellationToken;

pub(crate) struct Lease<T> {
    holder: RwLock<Option<T>>,
    pub(crate) ended: CancellationToken,
}

impl<T> Lease<T> {
    pub(crate) fn new(holder: T) -> Self {
        Self { holder: RwLock::new(Some(holder)), ended: CancellationToken::new() }
    }

    /// None once it is being ended. A borrower that may wait for long must also wait for that.
    pub(crate) fn borrow(&self) -> Option<RwLockReadGuard<'_, T>> {
        let holder = self.holder.try_read().ok().filter(|_| !self.ended.is_cancelled())?;
        RwLockReadGuard::try_map(holder, Option::as_ref).ok()
    }

    /// Only the first caller gets it.
    pub(crate) async fn end(&self) -> Option<T> {
        let has_ended = self.ended.is_cancelled();
        self.ended.cancel();
        self.holder.write().await.take().filter(|_| !has_ended)
    }
}
