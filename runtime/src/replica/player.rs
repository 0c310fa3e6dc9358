//! Reads a replica's stream into its playback.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::FutureExt;
use milonga_client::{Error as LogError, Offset, Reader};
use tokio::time::sleep;

use super::{Replica, Role};
use crate::ids::Position;
use crate::playback::{Cut, Playback};
use crate::{Error, checkpoint};

/// The pause after a pass has failed. The client has already retried for its whole timeout.
const RETRY: Duration = Duration::from_millis(200);

/// Plays until that is impossible, and says why.
pub(super) async fn play(replica: &Replica, role: Role) -> Error {
    // The lowest offset to start again from, while that is needed.
    let mut restart = (!matches!(role, Role::Listener)).then_some(Offset(0));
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
                replica.calls.fail(&error);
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

async fn start(replica: &Replica, role: Role, floor: Offset) -> Result<(), Error> {
    let cut = if let Role::Listener = role {
        let mut cut = Cut::default();
        cut.cursor.position = Position::first_at(floor);
        cut
    } else if let Some(cut) = checkpoint::restore(replica, floor).await? {
        cut
    } else if let Some(deletion) = replica.core.gone(replica.id).await? {
        replica.calls.end_at(deletion, &replica.deleted()).await;
        return Err(replica.deleted());
    } else {
        let is_past = matches!(role, Role::Past(..));
        return Err(if is_past { Error::Forgotten } else { Error::Lost }(replica.name.clone()));
    };
    let position = cut.cursor.position;
    replica.core.settle(position.settled_end());
    replica.calls.skip_to(position);
    let mut playback = Playback::new(replica.id, replica.core.origin, cut, replica.stop);
    replica.change(|shared| {
        std::mem::swap(&mut shared.playback, &mut playback);
        Ok(())
    })
}

async fn follow(replica: &Replica) -> Result<Infallible, Error> {
    let from = replica.inspect(Playback::fed)?.offset;
    let mut reader = replica.core.remembering.read_stream(replica.id.slot.records(), Some(from));
    // One request for news stays at the sequencer across passes, which cannot be called back.
    let mut news = None;
    loop {
        let fed = pass(replica, &mut reader).await?;
        if replica.stop < Position::END && !replica.inspect(Playback::is_blocked)? {
            // The view is complete, but its opener may have asked only after this pass began.
            replica.calls.demand(fed).await;
            continue;
        }
        news.take_if(|news: &mut _| FutureExt::now_or_never(news).is_some());
        tokio::select! {
            biased;
            () = replica.calls.demand(fed) => {}
            () = news.get_or_insert_with(|| Box::pin(reader.news())) => news = None,
        }
    }
}

/// Reads up to a tail that is checked now, and says how far that was.
async fn pass(replica: &Replica, reader: &mut Reader) -> Result<Position, Error> {
    replica.calls.begin_pass();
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
        tokio::task::coop::consume_budget().await;
    }
    let mut fed = Position::default();
    replica.change(|shared| {
        fed = shared.playback.fed();
        (shared.through, shared.trouble) = (Some(through.max(fed)), None);
        replica.calls.end_pass(fed);
        Ok(())
    })?;
    Ok(fed)
}
