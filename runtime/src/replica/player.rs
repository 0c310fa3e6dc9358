//! Reads a replica's stream into its playback.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use milonga_client::{Entry, Error as LogError, Offset, Reader};
use tokio::time::{sleep, timeout};

use super::{Replica, ReplicaRole, ReplicaState};
use crate::ids::Position;
use crate::pipeline::Wakeups;
use crate::playback::{ObjectSnapshot, Playback};
use crate::{Error, checkpoint, record};

/// The pause after a pass has failed. The client has already retried for its whole timeout.
const RETRY: Duration = Duration::from_millis(200);
/// After this many of its own entries in a row, a runtime expects the next to be its own too. It
/// then waits a moment for that, before it asks the sequencer to tell it of others'.
const OWN_RUN: u32 = 8;
const OWN_WAIT: Duration = Duration::from_millis(1);
/// An entry of this size takes longer to play than to hand to another thread and back.
const LARGE_ENTRY: usize = 16 << 10;
/// After this many entries with no reader, none is expected. One would only stand at the view's
/// lock while that thread had it, and then find the view in another core's cache.
const UNREAD_RUN: u32 = 16;

/// How many of the latest entries were this runtime's, and were played with no reader in between.
#[derive(Default)]
struct Streaks {
    own: u32,
    unread: u32,
}

/// Plays until that is impossible, and says why.
pub(super) async fn play(replica: &Arc<Replica>, role: ReplicaRole) -> Error {
    // The lowest offset to start again from, while that is needed.
    let mut restart = (!matches!(role, ReplicaRole::Listener)).then_some(Offset(0));
    loop {
        let Err(error) = async {
            if let Some(floor) = restart {
                start(replica, role, floor).await?;
                restart = None;
            }
            follow(replica).await
        }
        .await;
        match error {
            Error::Log(LogError::Trimmed { below, .. }) => restart = Some(below),
            Error::Log(_) | Error::OutcomeUnknown(_) => {
                let error = error.harmless();
                replica.waiters.fail(&error);
                let _ = replica.change(|shared| {
                    shared.trouble = Some(error);
                    Ok(())
                });
                sleep(RETRY).await;
            }
            _ => return error,
        }
    }
}

async fn start(replica: &Replica, role: ReplicaRole, floor: Offset) -> Result<(), Error> {
    // A feed that starts again must pass over nothing, and repeat nothing.
    let commits_from = match role {
        ReplicaRole::Feed { from, .. } => Some(replica.inspect(|playback| {
            playback.taps.commits_from.map_or(from, |from| from.max(playback.applied().position))
        })?),
        _ => None,
    };
    let latest = commits_from.unwrap_or(replica.stop);
    let snapshot = if let ReplicaRole::Listener = role {
        let mut snapshot = ObjectSnapshot::default();
        snapshot.cursor.position = Position::first_at(floor);
        snapshot
    } else if let Some(snapshot) = checkpoint::restore(replica, floor, latest).await? {
        snapshot
    } else if let Some(from) = commits_from
        && let Some(snapshot) = checkpoint::restore_unchanged(replica, floor, from).await?
    {
        snapshot
    } else if let Some(deletion) = replica.core.gone(replica.id).await? {
        replica.waiters.end_at(deletion, &replica.deleted()).await;
        return Err(replica.deleted());
    } else {
        let is_past = latest < Position::END;
        return Err(if is_past { Error::Forgotten } else { Error::Lost }(replica.name.clone()));
    };
    let position = snapshot.cursor.position;
    replica.core.settle(position.settled_end());
    replica.waiters.skip_to(position);
    let mut playback = Playback::new(replica.id, replica.core.origin, snapshot, replica.stop);
    playback.taps.commits_from = commits_from;
    playback.taps.values_version = replica.gate.values_version.clone();
    replica.change(|shared| {
        std::mem::swap(&mut shared.playback, &mut playback);
        Ok(())
    })
}

async fn follow(replica: &Arc<Replica>) -> Result<Infallible, Error> {
    let from = replica.inspect(Playback::fed)?.offset;
    let mut reader = replica.core.caching.read_stream(replica.id.slot.records(), Some(from));
    // One long poll stays at the sequencer across passes, which cannot be called back.
    let (mut readable, mut streaks) = (None, Streaks::default());
    loop {
        let fed = pass(replica, &mut reader, &mut streaks).await?;
        if replica.stop < Position::END && !replica.inspect(Playback::is_blocked)? {
            // The view is complete, but its opener may have asked only after this pass began.
            replica.waiters.demand(fed).await;
            continue;
        }
        readable.take_if(|readable: &mut _| FutureExt::now_or_never(readable).is_some());
        if readable.is_none()
            && streaks.own >= OWN_RUN
            && timeout(OWN_WAIT, replica.waiters.demand(fed)).await.is_ok()
        {
            continue;
        }
        tokio::select! {
            biased;
            () = replica.waiters.demand(fed) => {}
            () = readable.get_or_insert_with(|| Box::pin(reader.readable())) => readable = None,
        }
    }
}

/// Reads up to a tail that is checked now, and says how far that was. If calls wait only for their
/// own records, it reads up to the last of those.
async fn pass(
    replica: &Arc<Replica>,
    reader: &mut Reader,
    streaks: &mut Streaks,
) -> Result<Position, Error> {
    let mut through = replica.shared()?.through;
    let awaited = through.and(replica.waiters.last_awaited());
    if !awaited.is_some_and(|offset| reader.stop_after_own(offset)) {
        replica.waiters.begin_pass();
        through = Some(replica.core.settled());
    }
    let mut is_complete = false;
    while !is_complete && let Some(entry) = reader.next().await? {
        replica.core.settle(entry.offset.next());
        let is_own = record::is_from(&entry.payload, replica.core.origin);
        streaks.own = if is_own { streaks.own.saturating_add(1) } else { 0 };
        streaks.unread =
            if replica.gate.take_reader() { 0 } else { streaks.unread.saturating_add(1) };
        let is_only_written = is_own && streaks.unread >= UNREAD_RUN;
        is_complete = match is_only_written && entry.payload.len() >= LARGE_ENTRY {
            true => feed_aside(replica, entry).await?,
            false => feed(replica, &entry).0?,
        };
        if replica.stop == Position::END {
            replica.commits.room().await;
        }
        tokio::task::coop::consume_budget().await;
    }
    let mut fed = Position::default();
    replica.change(|shared| {
        fed = shared.playback.fed();
        (shared.through, shared.trouble) = (through.max(Some(fed)), None);
        replica.waiters.end_pass(fed);
        Ok(())
    })?;
    Ok(fed)
}

/// [`feed`], while the executor goes on. Callers are woken here, where that costs no system call.
async fn feed_aside(replica: &Arc<Replica>, entry: Entry) -> Result<bool, Error> {
    let core = &replica.core;
    let thread = (!core.is_simulated()).then(|| core.side_thread.get(&core.executor)).flatten();
    let Some(thread) = thread else { return feed(replica, &entry).0 };
    let played = replica.clone();
    thread.run(move || feed(&played, &entry)).await.ok_or_else(|| replica.panicked())?.0
}

/// Plays an entry, and says whether the replica then has all that it is for.
fn feed(replica: &Replica, entry: &Entry) -> (Result<bool, Error>, Wakeups) {
    let (mut is_complete, mut wakeups) = (false, Wakeups::default());
    let feed = |ReplicaState { playback, .. }: &mut ReplicaState| {
        playback.feed(entry.offset, &entry.payload)?;
        is_complete = playback.fed() >= replica.stop && !playback.is_blocked();
        Ok(())
    };
    (replica.change_and_wake_later(feed, &mut wakeups).map(|()| is_complete), wakeups)
}
