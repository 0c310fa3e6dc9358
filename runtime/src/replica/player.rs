//! Reads a replica's stream into its playback.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::FutureExt;
use milonga_client::{Error as LogError, Offset, Reader};
use tokio::time::sleep;

use super::{Replica, ReplicaRole};
use crate::ids::Position;
use crate::playback::{ObjectSnapshot, Playback};
use crate::{Error, checkpoint};

/// The pause after a pass has failed. The client has already retried for its whole timeout.
const RETRY: Duration = Duration::from_millis(200);

/// Plays until that is impossible, and says why.
pub(super) async fn play(replica: &Replica, role: ReplicaRole) -> Error {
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
    replica.change(|shared| {
        std::mem::swap(&mut shared.playback, &mut playback);
        Ok(())
    })
}

async fn follow(replica: &Replica) -> Result<Infallible, Error> {
    let from = replica.inspect(Playback::fed)?.offset;
    let mut reader = replica.core.caching.read_stream(replica.id.slot.records(), Some(from));
    // One long poll stays at the sequencer across passes, which cannot be called back.
    let mut readable = None;
    loop {
        let fed = pass(replica, &mut reader).await?;
        if replica.stop < Position::END && !replica.inspect(Playback::is_blocked)? {
            // The view is complete, but its opener may have asked only after this pass began.
            replica.waiters.demand(fed).await;
            continue;
        }
        readable.take_if(|readable: &mut _| FutureExt::now_or_never(readable).is_some());
        tokio::select! {
            biased;
            () = replica.waiters.demand(fed) => {}
            () = readable.get_or_insert_with(|| Box::pin(reader.readable())) => readable = None,
        }
    }
}

/// Reads up to a tail that is checked now, and says how far that was.
async fn pass(replica: &Replica, reader: &mut Reader) -> Result<Position, Error> {
    replica.waiters.begin_pass();
    let through = replica.core.settled();
    let mut is_complete = false;
    while !is_complete && let Some(entry) = reader.next().await? {
        replica.core.settle(entry.offset.next());
        replica.change(|shared| {
            let playback = &mut shared.playback;
            playback.feed(entry.offset, &entry.payload)?;
            is_complete = playback.fed() >= replica.stop && !playback.is_blocked();
            Ok(())
        })?;
        if replica.stop == Position::END {
            replica.commits.room().await;
        }
        tokio::task::coop::consume_budget().await;
    }
    let mut fed = Position::default();
    replica.change(|shared| {
        fed = shared.playback.fed();
        (shared.through, shared.trouble) = (Some(through.max(fed)), None);
        replica.waiters.end_pass(fed);
        Ok(())
    })?;
    Ok(fed)
}
