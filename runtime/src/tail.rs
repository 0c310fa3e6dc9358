//! A tail that no failover can take back.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use milonga_client::{Client, Error as LogError, Offset};

use crate::Error;

/// An offset that is above every append so far, and at or below every later one. A bare tail is not
/// the second: a new epoch grants again the offsets that were never written.
pub(crate) fn pinned_tail(client: &Client) -> BoxFuture<'_, Result<Offset, Error>> {
    async move {
        loop {
            let tail = client.check().await?;
            match client.pin(tail).await {
                // A reconfiguration took back some offsets that were never written.
                Err(LogError::BeyondTail { .. }) => {}
                result => return Ok(result.map(|()| tail)?),
            }
        }
    }
    .boxed()
}
