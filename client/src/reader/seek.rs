//! Finding a time in the log. Times never fall, so a binary search needs no index.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use milonga_protocol::transport::Routes;
use milonga_protocol::wire::Offset;

use crate::context::CallContext;
use crate::{Error, Reader, tail};

/// The offset that follows the last entry before `time`, or the trim mark if that is higher.
pub(crate) fn offset_at(
    context: &CallContext,
    time: SystemTime,
) -> BoxFuture<'_, Result<Offset, Error>> {
    let check = |routes: Arc<Routes>| async move { tail::check(&routes).await };
    async move {
        // Entries below `low` are earlier or trimmed, and those from `high` on are not.
        let (mut low, mut high) = (Offset(0), context.retries(Duration::ZERO).repeat(check).await?);
        while low < high {
            let middle = Offset(low.0.midpoint(high.0));
            match Reader::new(context.clone(), None, Some(middle)).next().await {
                Ok(Some(entry)) if entry.time < Some(time) => low = entry.offset.next(),
                Ok(_) => high = middle,
                Err(Error::Trimmed { below }) => low = below,
                Err(error) => return Err(error),
            }
        }
        Ok(low)
    }
    .boxed()
}
