//! When a host writes a checkpoint.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::forget::{forget_checkpoints, forget_records};
use super::write::write;
use crate::Error;
use crate::playback::Playback;
use crate::replica::Replica;

/// A busy object waits this long between checkpoints, and before it forgets the records that one
/// covers, so that the views which lag a little need not start again.
const PAUSE: Duration = Duration::from_secs(1);
/// The pause ends early after this many times the least history that is worth a checkpoint.
const BURST: u64 = 64;
/// A closing view takes this many times less history, which the next would have to play again.
const CLOSING_SHARE: u64 = 16;
/// Another host's claim lasts this long, and as long again as the last checkpoint's bytes would
/// take at a rate that any drive beats.
const CLAIM: Duration = Duration::from_secs(30);
const SLOW_BYTES_PER_MILLI: u64 = 10_000;
/// A view that does not read back is written whole each time, so those attempts grow this far apart.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const MAX_DOUBLINGS: u32 = 4;
/// How often a checkpoint that waits only for time to pass is considered again.
const RECHECK: Duration = Duration::from_millis(100);

#[derive(PartialEq)]
enum Due {
    No,
    Later,
    Now,
}

fn due(replica: &Replica, closing: bool) -> Due {
    let core = &replica.core;
    let decide = |playback: &Playback| {
        let (state, played) = (&playback.state, playback.applied().played);
        let (covered, size) = state.anchor.as_ref().map_or((0, 0), |a| (a.cursor.played, a.size));
        let least = core.config.checkpoint_after / if closing { CLOSING_SHARE } else { 1 };
        // Half its size bounds both the space that an object takes and the time to open it.
        let worthwhile = least.max(size / 2).max(1);
        let can_write = playback.view.as_ref().is_some_and(|view| view.version() >= state.version);
        if !can_write || played.saturating_sub(covered) < worthwhile {
            return Due::No;
        }
        let burst = worthwhile.max(least * BURST);
        let (pause, burst) = match state.turn.holder {
            Some(holder) if holder != core.origin => {
                (CLAIM + Duration::from_millis(size / SLOW_BYTES_PER_MILLI), 2 * burst)
            }
            _ if closing => (Duration::ZERO, 0),
            _ => (PAUSE, burst),
        };
        // A takeover voids the displaced checkpoint, so slow hosts must not go on displacing each other.
        let patience = 1 << state.turn.takeovers.min(MAX_DOUBLINGS);
        let (pause, burst) = (pause * patience, burst.saturating_mul(patience.into()));
        let waited = Duration::from_millis(core.clock().abs_diff(state.turn.clock));
        let is_due = waited >= pause || played.saturating_sub(state.turn.played) >= burst;
        if is_due { Due::Now } else { Due::Later }
    };
    let may_write = replica.is_current() && !core.client.is_read_only();
    if may_write { replica.inspect(decide).unwrap_or(Due::No) } else { Due::No }
}

async fn until_due(replica: &Replica) {
    let mut progress = replica.progress();
    loop {
        match due(replica, false) {
            Due::Now => return,
            Due::Later => sleep(RECHECK).await,
            Due::No => progress.changed().await,
        }
    }
}

/// Writes checkpoints as they fall due, and a last one after `retire` if that is worthwhile.
pub(crate) async fn keep(replica: &Replica, retire: &CancellationToken) {
    let report = |error| tracing::warn!("no checkpoint of {:?}: {error}", replica.name);
    // Whoever wrote the last one may have died before forgetting, and the space may be needed.
    let mut is_tidy = false;
    let mut pause = PAUSE;
    while retire.run_until_cancelled(until_due(replica)).await.is_some() {
        let grace = async {
            tokio::select! {
                biased;
                () = retire.cancelled() => {}
                () = until_due(replica) => {}
                () = sleep(PAUSE) => {}
            }
        };
        let result = async {
            if !is_tidy {
                forget_records(replica, forget_checkpoints(replica).await?).await?;
            }
            write_and_forget(replica, Some(grace.boxed())).await
        };
        let result = result.await;
        is_tidy = result.is_ok();
        pause = match result {
            Err(Error::Encode(_)) => LONGEST_PAUSE.min(pause * 2),
            _ => PAUSE,
        };
        if let Err(error) = result {
            report(error);
            if retire.run_until_cancelled(sleep(pause)).await.is_none() {
                return;
            }
        }
    }
    if due(replica, true) == Due::Now {
        write_and_forget(replica, None).await.map(drop).unwrap_or_else(report);
    }
}

/// Says whether it won. The records that are no longer needed stay until `grace` ends.
fn write_and_forget<'a>(
    replica: &'a Replica,
    grace: Option<BoxFuture<'a, ()>>,
) -> BoxFuture<'a, Result<bool, Error>> {
    async move {
        let won = write(replica).await?;
        if won {
            let below = forget_checkpoints(replica).await?;
            if below.is_some() {
                OptionFuture::from(grace).await;
            }
            forget_records(replica, below).await?;
        }
        Ok(won)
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
