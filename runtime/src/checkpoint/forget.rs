//! Dropping the history that an object no longer keeps.

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};
use milonga_client::{Client, Fullness, Offset};

use super::ages::Ages;
use super::anchor::Anchors;
use crate::directory::ObjectDirectory;
use crate::ids::Position;
use crate::record::{Anchor, History};
use crate::replica::Replica;
use crate::tail::pinned_tail;
use crate::{Error, lease_registry};

/// A [`History`], as it applies now.
#[derive(Clone, Copy)]
enum Kept {
    Bytes(u64),
    /// What a checkpoint covers, unless its anchor is below this offset.
    From(Offset),
}

impl Kept {
    async fn now(history: History, client: &Client, played: Offset) -> Result<Self, Error> {
        Ok(match history {
            History::Bytes(limit) => Self::Bytes(limit),
            History::For(span) => Self::From(Ages::record(client, played).await?.older_than(span)),
            History::All => Self::From(Offset(0)),
        })
    }

    /// Whether it has the stretch from `start`, or from the object's birth, up to the anchor at
    /// `end`.
    fn has(self, start: Option<&Anchor>, end: Offset, last: &Anchor) -> bool {
        let bytes_before =
            |anchor: &Anchor| anchor.cursor.played.saturating_add(anchor.earlier_size);
        match self {
            Self::Bytes(limit) => {
                bytes_before(last).saturating_sub(start.map_or(0, bytes_before)) <= limit
            }
            Self::From(offset) => end >= offset,
        }
    }
}

/// Whether an object must do without its history. Renewals never end, so the history of an object
/// with leases would take any reserve.
pub(super) fn gives_way(replica: &Replica, history: History, fullness: Fullness) -> bool {
    let has_leases = |all: &ObjectDirectory| {
        all.object(replica.id).is_some_and(|it| lease_registry::find(&it.kind).is_some())
    };
    (fullness >= Fullness::Full && history == History::default())
        || (fullness == Fullness::Critical && replica.core.directory().read(has_leases) == Ok(true))
}

/// Drops all the history that is not kept. Any replica can, with a view or without.
pub(crate) async fn forget(replica: &Replica) -> Result<(), Error> {
    forget_records(replica, forget_checkpoints(replica).await?).await
}

/// Drops the checkpoints that are not kept, and gives the offset that records can be trimmed to.
///
/// While a backup runs it drops none. The next checkpoint catches up, or the keeper does.
pub(super) fn forget_checkpoints(
    replica: &Replica,
) -> BoxFuture<'_, Result<Option<Offset>, Error>> {
    async move {
        let found = replica.inspect(|playback| {
            let state = Some(&playback.state).filter(|state| !state.deleted)?;
            Some((state.history, state.anchor.clone()?, playback.applied().position.offset))
        })?;
        let Some((history, last, played)) = found else { return Ok(None) };
        let (client, slot) = (&replica.core.client, replica.id.slot);
        let kept = match gives_way(replica, history, client.space().await?.fullness) {
            true => Kept::Bytes(0),
            false => Kept::now(history, &replica.core.checkpointing, played).await?,
        };
        let mut anchors = Anchors::new(client, replica.id);
        let mut oldest: Option<(Offset, Anchor)> = None;
        // Past what has been played, the object may be deleted and its streams another's.
        while let Some((offset, next)) = anchors.next().await?
            && offset <= played
            && next.number <= last.number
            && !kept.has(oldest.as_ref().map(|(_, anchor)| anchor), offset, &last)
        {
            oldest = Some((offset, next));
        }
        let Some((offset, oldest)) = oldest else { return Ok(None) };
        if client.is_history_held().await? {
            return Ok(None);
        }
        // Anchors first, so that one which can be found can be loaded.
        client.trim_stream_unchecked(slot.anchors(), offset).await?;
        try_join_all(
            slot.chunks().map(|chunks| client.trim_stream_unchecked(chunks, oldest.first_chunk())),
        )
        .await?;
        Ok(Some(oldest.keep_from))
    }
    .boxed()
}

/// Drops the chunks that no anchor lists, for the holder of `claim`, who must need none of them.
///
/// A stream is trimmed as a prefix, so they stay while an older checkpoint is kept below them.
pub(super) fn forget_unfinished(
    replica: &Replica,
    claim: Position,
) -> BoxFuture<'_, Result<(), Error>> {
    async move {
        let client = &replica.core.client;
        // A claim that playback does not show next has all its chunks above this.
        let tail = pinned_tail(client).await?;
        replica.sync().await?;
        let last = replica.inspect(|playback| {
            let state = &playback.state;
            let has_turn = state.turn.position == claim && !state.deleted;
            has_turn.then(|| state.anchor.as_ref().map_or(0, |last| last.number))
        })?;
        let Some(last) = last else { return Ok(()) };
        if Anchors::new(client, replica.id).next().await?.is_none_or(|(_, it)| it.number >= last)
            // To a backup they are only worth the round that their trim costs it.
            && client.space().await.map(|it| !it.is_held || it.fullness >= Fullness::Full)?
        {
            client.trim_stream_unchecked(replica.id.slot.chunks_of(last + 1), tail).await?;
        }
        Ok(())
    }
    .boxed()
}

pub(super) async fn forget_records(replica: &Replica, below: Option<Offset>) -> Result<(), Error> {
    let Some(below) = below else { return Ok(()) };
    Ok(replica.core.client.trim_stream_unchecked(replica.id.slot.records(), below).await?)
}
