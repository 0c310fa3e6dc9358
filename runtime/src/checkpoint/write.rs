//! Writing one checkpoint, while updates go on.

use smallvec::smallvec;

use super::anchor::Anchor;
use super::chunks::save;
use super::renew::renew;
use crate::ids::Position;
use crate::playback::{Cut, Played};
use crate::record::{Body, Chore};
use crate::replica::Replica;
use crate::{Error, encoding};

/// Roughly what a key's version takes in a checkpoint.
const VERSION_BYTES: u64 = 256;

/// Says whether it won. If not, another host has begun or finished one meanwhile.
pub(super) async fn write(replica: &Replica) -> Result<bool, Error> {
    if !claim(replica).await? {
        return Ok(false);
    }
    renew(replica).await?;
    replica.sync().await?;
    let Cut { cursor, mut state, view } = replica.inspect(|playback| playback.cut())?;
    let view = view.ok_or_else(|| replica.deleted())?;
    if state.version > view.version() {
        return Err(Error::Encode(format!(
            "version {} of its type has written {:?}, and a checkpoint by version {} could drop fields",
            state.version,
            replica.name,
            view.version()
        )));
    }
    state.version = view.version();

    // A view that starts here never sees the commits below, so it could not give their verdicts.
    replica.pay(|commit, _| commit < cursor.position).await?;

    let last = state.anchor.as_ref();
    let mut anchor = Anchor {
        number: last.map_or(0, |last| last.number) + 1,
        cursor,
        keep_from: view
            .oldest_place()
            .map_or(cursor.position.offset, |oldest| oldest.min(cursor.position.offset)),
        version: state.version,
        clock: replica.core.clock(),
        size: 0,
        earlier_size: last.map_or(0, |last| last.earlier_size + last.size),
        state: Vec::new(),
        view: Vec::new(),
    };
    let (client, slot) = (&replica.core.client, replica.id.slot);
    let (state_size, view_size);
    (anchor.state, state_size) =
        save(client, slot.chunks(), move |output| encoding::write(&state, output)).await?;
    (anchor.view, view_size) = save(client, slot.chunks(), move |output| view.save(output)).await?;
    (anchor.size, anchor.clock) = (state_size + view_size, replica.core.clock());

    let body = Body::Chore(replica.id, Chore::Anchor(anchor));
    won(replica, replica.call(&smallvec![slot.anchors(), slot.records()], body)?.await?)
}

async fn claim(replica: &Replica) -> Result<bool, Error> {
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
    won(replica, replica.chore(claim)?.await?)
}

fn won(replica: &Replica, played: Played) -> Result<bool, Error> {
    match played {
        Played::Applied(..) => Ok(true),
        Played::Rejected => Ok(false),
        Played::Void => Err(replica.deleted()),
    }
}
