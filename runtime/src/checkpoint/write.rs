//! Writing one checkpoint, while updates go on.

use std::sync::Arc;

use milonga_client::{Client, Offset, StreamId};

use super::anchor::Anchor;
use super::chunks::{load, save};
use super::forget::forget_unfinished;
use super::renew::renew;
use crate::Error;
use crate::encoding::Encoding;
use crate::ids::Position;
use crate::playback::{Cut, Playback, Played, State, Turn, View};
use crate::record::Chore;
use crate::replica::Replica;

/// Roughly what a key's version takes in a checkpoint.
const VERSION_BYTES: u64 = 256;

/// Says whether it won. If not, another host has begun or finished one meanwhile.
pub(super) async fn write(replica: &Replica) -> Result<bool, Error> {
    replica.inspect(|playback| {
        playback
            .view
            .as_deref()
            .map_or(Ok(()), |view| check_version(replica, &playback.state, view))
    })??;
    let Some(turn) = claim(replica).await? else { return Ok(false) };
    if turn.takeovers > 0 {
        forget_unfinished(replica, turn.position).await?;
    }
    renew(replica).await?;
    replica.sync().await?;
    let cut = replica.inspect(Playback::cut)?;
    if cut.state.turn.position != turn.position {
        return Ok(false);
    }
    // A view that starts here never sees the commits below, so it could not give their verdicts.
    replica.pay(|commit, _| commit < cut.cursor.position).await?;

    match store(replica, cut).await {
        Ok(anchor) => Ok(won(replica, replica.chore(Chore::Anchor(anchor))?.await?)?.is_some()),
        // The chunks may be what has filled the log. If they stay, the next claimant trims them.
        Err(error) => forget_unfinished(replica, turn.position).await.and(Err(error)),
    }
}

fn check_version(replica: &Replica, state: &State, view: &dyn View) -> Result<(), Error> {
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
async fn store(replica: &Replica, Cut { cursor, mut state, view }: Cut) -> Result<Anchor, Error> {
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
    let (client, chunks) = (&replica.core.client, replica.id.slot.chunks_of(anchor.number));
    let (state_size, view_size);
    (anchor.state, state_size) =
        save(client, chunks, move |output| Encoding::MessagePack.write(&state, output)).await?;
    (anchor.view, view_size) = store_view(client, chunks, view.into()).await?;
    (anchor.size, anchor.clock) = (state_size + view_size, replica.core.clock());
    Ok(anchor)
}

/// Appends chunks that have been read back, since history goes once they have an anchor.
async fn store_view(
    client: &Client,
    chunks: StreamId,
    view: Arc<dyn View>,
) -> Result<(Vec<Offset>, u64), Error> {
    let attempt = async |encoding| {
        let (saved, compared) = (view.clone(), view.clone());
        let stored = save(client, chunks, move |output| saved.save(encoding, output)).await?;
        // They are trimmed only if another host has taken the turn, and then the anchor loses.
        load(client, &stored.0, move |input| compared.verify(input)).await?;
        Ok(stored)
    };
    match attempt(Encoding::MessagePack).await {
        Err(cause) => attempt(Encoding::fallback(cause, client.format())?).await,
        stored => stored,
    }
}

/// Gives the turn, if it was won and has not been lost again.
async fn claim(replica: &Replica) -> Result<Option<Turn>, Error> {
    let (config, clock) = (&replica.core.config, replica.core.clock());
    let claim = replica.inspect(|playback| {
        let state = &playback.state;
        let (candidate, since) = state.candidate;
        // Few versions cost less than the transactions that a horizon might abort.
        let is_due = state.prunable() as u64 * VERSION_BYTES > config.checkpoint_after
            && u128::from(clock.abs_diff(since)) >= config.transaction_lifetime.as_millis();
        let horizon = if is_due { candidate } else { Position::default() };
        Chore::Claim { after: state.turn.position, clock, horizon }
    })?;
    let offset = won(replica, replica.chore(claim)?.await?)?;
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
