//! Writing one checkpoint, while updates go on.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use milonga_client::{Error as LogError, Offset, StreamId};
use tokio::task::spawn_blocking;

use super::chunks::{load, save};
use super::forget::forget_unfinished;
use super::pace::Pace;
use super::renew::renew;
use crate::Error;
use crate::core::RuntimeCore;
use crate::directory::ObjectDirectory;
use crate::encoding::Encoding;
use crate::ids::{ObjectId, Position};
use crate::playback::{CheckpointTurn, ObjectSnapshot, Playback, PlaybackState, Played};
use crate::record::{Anchor, CheckpointStep};
use crate::replica::Replica;
use crate::view::DynView;

/// Roughly what a key's version takes in a checkpoint.
const VERSION_BYTES: u64 = 256;

/// Says whether it won. If not, another host has had the turn since `after`.
pub(super) async fn write(replica: &Replica, after: Position) -> Result<bool, Error> {
    replica.inspect(|playback| {
        playback
            .view
            .as_deref()
            .map_or(Ok(()), |view| check_version(replica, &playback.state, view))
    })??;
    if replica.id == ObjectId::DIRECTORY && !has_its_start(replica).await? {
        replica.sync().await?;
        let has_moved_on = replica.inspect(|playback| playback.state.turn.position != after)?;
        return if has_moved_on { Ok(false) } else { Err(Error::Lost(replica.name.clone())) };
    }
    let Some(turn) = claim(replica, after).await? else { return Ok(false) };
    if turn.takeovers > 0 {
        forget_unfinished(replica, turn.position).await?;
    }
    renew(replica).await?;
    replica.sync().await?;
    let snapshot = replica.inspect(Playback::snapshot)?;
    if snapshot.state.turn.position != turn.position {
        return Ok(false);
    }
    // A view that starts here never sees the commits below, so it could not give their verdicts.
    replica.record_verdicts(&|commit, _| commit < snapshot.cursor.position).await?;

    match store(replica, snapshot).await {
        Ok(anchor) => {
            Ok(won(replica, replica.checkpoint_step(CheckpointStep::Anchor(anchor))?.await?)?
                .is_some())
        }
        // The chunks may be what has filled the log. If they stay, the next claimant trims them.
        Err(error) => forget_unfinished(replica, turn.position).await.and(Err(error)),
    }
}

/// Whether the log still has what a view of the directory stands on. A forced trim lets another
/// directory begin on the same streams, and a view that was caught up does not notice.
async fn has_its_start(directory: &Replica) -> Result<bool, Error> {
    let kept = directory.inspect(|it| it.state.anchor.as_ref().map(|anchor| anchor.keep_from))?;
    let start = kept.or(directory.read(|view: &ObjectDirectory| view.founded_at)?);
    match directory.core.client.read_stream(directory.id.slot.records(), start).next().await {
        Err(LogError::Trimmed { .. }) => Ok(false),
        first => Ok(first.map(|_| true)?),
    }
}

fn check_version(
    replica: &Replica,
    state: &PlaybackState,
    view: &dyn DynView,
) -> Result<(), Error> {
    if state.version <= view.version() {
        return Ok(());
    }
    Err(Error::Encode(format!(
        "version {} of its type has written {:?}, and a checkpoint by version {} could drop fields",
        state.version,
        replica.name,
        view.version()
    )))
}

/// Appends the chunks, and gives their anchor.
async fn store(
    replica: &Replica,
    ObjectSnapshot { cursor, mut state, view }: ObjectSnapshot,
) -> Result<Anchor, Error> {
    let view = view.ok_or_else(|| replica.deleted())?;
    check_version(replica, &state, &*view)?;
    state.version = view.version();

    let last = state.anchor.as_ref();
    let mut anchor = Anchor {
        number: last.map_or(0, |last| last.number) + 1,
        claim: state.turn.position,
        cursor,
        keep_from: view
            .oldest_place()
            .map_or(cursor.position.offset, |oldest| oldest.min(cursor.position.offset)),
        version: state.version,
        clock: 0,
        size: 0,
        earlier_size: last.map_or(0, |last| last.earlier_size + last.size),
        state: Vec::new(),
        view: Vec::new(),
    };
    let (core, chunks) = (&*replica.core, replica.id.slot.chunks_of(anchor.number));
    let pace = &Pace::new(replica, cursor.played);
    let (state_size, view_size);
    (anchor.state, state_size) = save(
        core,
        chunks,
        pace,
        Box::new(move |output| Encoding::MessagePack.write(&state, output)),
    )
    .await?;
    (anchor.view, view_size) = store_view(core, chunks, pace, view.into()).await?;
    (anchor.size, anchor.clock) = (state_size + view_size, replica.core.clock());
    Ok(anchor)
}

/// Appends chunks that have been read back, since history goes once they have an anchor.
async fn store_view(
    core: &RuntimeCore,
    chunks: StreamId,
    pace: &Pace<'_>,
    view: Arc<dyn DynView>,
) -> Result<(Vec<Offset>, u64), Error> {
    let stored = match store_as(core, chunks, pace, view.clone(), Encoding::MessagePack).await {
        Err(cause) => {
            store_as(core, chunks, pace, view.clone(), Encoding::fallback(cause)?).await?
        }
        Ok(stored) => stored,
    };
    if stored.0.len() > 1 && !core.is_simulated() {
        // Freeing all that updates have copied meanwhile would hold playback up.
        let _ = spawn_blocking(move || drop(view)).await;
    }
    Ok(stored)
}

fn store_as<'a>(
    core: &'a RuntimeCore,
    chunks: StreamId,
    pace: &'a Pace<'_>,
    view: Arc<dyn DynView>,
    encoding: Encoding,
) -> BoxFuture<'a, Result<(Vec<Offset>, u64), Error>> {
    async move {
        let saved = view.clone();
        let stored =
            save(core, chunks, pace, Box::new(move |output| saved.save(encoding, output))).await?;
        // They are trimmed only if another host has taken the turn, and then the anchor loses.
        load(core, &stored.0, Some(pace), move |input| view.verify(input)).await?;
        Ok(stored)
    }
    .boxed()
}

/// Gives the turn, if it was won and has not been lost again.
async fn claim(replica: &Replica, after: Position) -> Result<Option<CheckpointTurn>, Error> {
    let (config, clock) = (&replica.core.config, replica.core.clock());
    let claim = replica.inspect(|playback| {
        let state = &playback.state;
        let (candidate, since) = state.candidate;
        // Few versions cost less than the transactions that a horizon might abort.
        let is_due = state.prunable() as u64 * VERSION_BYTES > config.checkpoint_after
            && u128::from(clock.abs_diff(since)) >= config.transaction_lifetime.as_millis();
        let horizon = if is_due { candidate } else { Position::default() };
        CheckpointStep::Claim { after, clock, horizon }
    })?;
    let offset = won(replica, replica.checkpoint_step(claim)?.await?)?;
    let turn = replica.inspect(|playback| playback.state.turn)?;
    Ok((offset == Some(turn.position.offset)).then_some(turn))
}

fn won(replica: &Replica, played: Played) -> Result<Option<Offset>, Error> {
    match played {
        Played::Applied(offset, _) => Ok(Some(offset)),
        Played::Rejected | Played::Outdated => Ok(None),
        Played::Void => Err(replica.deleted()),
    }
}
