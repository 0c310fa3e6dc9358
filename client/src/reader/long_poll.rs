//! Waiting at the sequencer for something to read.

use std::time::Duration;

use milonga_protocol::wire::{Epoch, Offset, StreamId};
use tokio::time::{Instant, sleep_until};

use crate::context::CallContext;

/// How long one request waits at the sequencer.
pub(super) const FOLLOW_WAIT: Duration = Duration::from_secs(5);
/// The least time between two requests, for a sequencer that has too many waiting already. It
/// doubles, so that thousands of idle followers do not keep it busy.
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(1);

/// Ends once `epoch` has granted an offset at or above `from`, is over, or cannot be asked.
pub(super) async fn wait(
    context: CallContext,
    stream: Option<StreamId>,
    epoch: Epoch,
    from: Offset,
) {
    let mut retry = FIRST_RETRY;
    loop {
        let routes = context.routes();
        let Some(sequencer) = routes.sequencer.as_ref().filter(|_| routes.layout.epoch == epoch)
        else {
            return;
        };
        let again = Instant::now() + retry;
        retry = LAST_RETRY.min(2 * retry);
        let Ok((tail, last)) =
            sequencer.tail(routes.layout.epoch_id(), stream, from, FOLLOW_WAIT.into()).await
        else {
            return;
        };
        let end = if stream.is_some() { last.map(Offset::next) } else { Some(tail) };
        if end.is_some_and(|end| end > from) {
            return;
        }
        sleep_until(again).await;
    }
}
