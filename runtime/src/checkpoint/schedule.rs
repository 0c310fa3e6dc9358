//! When a host writes a checkpoint.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use milonga_client::Error as LogError;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::due::{Due, Footprint, due, pause};
use super::forget::{forget, forget_checkpoints, forget_records};
use super::reservation::with_room;
use super::write::write;
use crate::Error;
use crate::playback::Playback;
use crate::replica::Replica;

const RETRY: Duration = Duration::from_secs(1);
/// A view that does not read back is written whole each time, so those attempts grow this far apart.
const LONGEST_RETRY: Duration = Duration::from_secs(300);
/// So do those that find no room, less far.
const LONGEST_RETRY_WHEN_FULL: Duration = Duration::from_secs(8);
/// How often a checkpoint that waits only for time to pass is considered again.
const RECHECK: Duration = Duration::from_millis(100);

async fn until_due(replica: &Replica) {
    let (mut progress, mut space) = (replica.progress(), None);
    loop {
        let due = due(replica, false);
        if due == Due::No {
            space = None;
            progress.changed().await;
            continue;
        }
        let space = space.get_or_insert_with(|| replica.core.space.listen());
        match due {
            Due::Now => return,
            Due::Later => sleep(RECHECK).await,
            Due::No | Due::IfSpaceChanges => tokio::select! {
                biased;
                () = progress.changed() => {}
                _ = space.changed() => {}
            },
        }
    }
}

/// What was last heard of the log's space may be old, if no host has had reason to listen.
async fn is_still_due(replica: &Replica, closing: bool) -> bool {
    replica.core.space.refresh(&replica.core.client).await;
    due(replica, closing) == Due::Now
}

/// Writes checkpoints as they fall due, and a last one after `retire` if that is worthwhile.
pub(crate) async fn keep(replica: &Replica, retire: &CancellationToken) {
    let report = |error| tracing::warn!("no checkpoint of {:?}: {error}", replica.name);
    // Whoever wrote the last one may have died before forgetting, and the space may be needed.
    let mut is_tidy = false;
    let mut retry = RETRY;
    while retire.run_until_cancelled(until_due(replica)).await.is_some() {
        if !is_still_due(replica, false).await {
            continue;
        }
        let grace = async {
            tokio::select! {
                biased;
                () = retire.cancelled() => {}
                () = until_due(replica) => {}
                () = sleep(pause(replica.core.space.last())) => {}
            }
        };
        let result = async {
            if !is_tidy {
                forget(replica).await?;
            }
            write_and_forget(replica, Some(grace.boxed())).await
        };
        let result = result.await;
        is_tidy = result.is_ok();
        retry = match result {
            Err(Error::Encode(_)) => LONGEST_RETRY.min(retry * 2),
            Err(Error::Log(LogError::Full)) => LONGEST_RETRY_WHEN_FULL.min(retry * 2),
            _ => RETRY,
        };
        if let Err(error) = result {
            report(error);
            if retire.run_until_cancelled(sleep(retry)).await.is_none() {
                return;
            }
        }
    }
    if due(replica, true) == Due::Now && is_still_due(replica, true).await {
        write_and_forget(replica, None).await.map(drop).unwrap_or_else(report);
    }
}

/// Says whether it won. The records that are no longer needed stay until `grace` ends.
fn write_and_forget<'a>(
    replica: &'a Replica,
    grace: Option<BoxFuture<'a, ()>>,
) -> BoxFuture<'a, Result<bool, Error>> {
    async move {
        // If another host has the turn while this one waits for room, its claim loses.
        let (after, footprint) =
            replica.inspect(|it| (it.state.turn.position, Footprint::of(it)))?;
        let work = async {
            let won = write(replica, after).await?;
            if won {
                let below = forget_checkpoints(replica).await?;
                if below.is_some() {
                    OptionFuture::from(grace).await;
                }
                forget_records(replica, below).await?;
            }
            Ok(won)
        };
        with_room(&replica.core, footprint.bound(), work.boxed()).await
    }
    .boxed()
}

/// Makes sure that a checkpoint covers every update that was complete before this call.
pub(crate) fn now(replica: &Replica) -> BoxFuture<'_, Result<(), Error>> {
    async move {
        replica.sync().await?;
        let goal = replica.inspect(|playback| playback.applied().position)?;
        let is_covered = |playback: &Playback| {
            playback.state.anchor.as_ref().is_some_and(|anchor| anchor.cursor.position >= goal)
        };
        let began = Instant::now();
        while !write_and_forget(replica, None).await.map_err(Error::harmless)? {
            // To take the turn back at once would void the winner's checkpoint in turn.
            let _ = timeout(began.elapsed() * 4, until_turn_is_free(replica)).await;
            if replica.inspect(is_covered)? {
                break;
            }
        }
        Ok(())
    }
    .boxed()
}

async fn until_turn_is_free(replica: &Replica) {
    let mut progress = replica.progress();
    while replica.inspect(|playback| playback.state.turn.holder.is_some()) == Ok(true) {
        progress.changed().await;
    }
}
