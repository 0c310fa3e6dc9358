//! Starting playback from a checkpoint.

use milonga_client::Offset;

use super::anchor::{Anchors, last_anchor};
use super::chunks::load;
use crate::ids::{ObjectId, PlaybackCursor, Position};
use crate::playback::ObjectSnapshot;
use crate::record::Anchor;
use crate::replica::Replica;
use crate::{Error, encoding};

/// The last point from `floor` to `latest` that the replica can start from, if any is left.
pub(crate) async fn restore(
    replica: &Replica,
    floor: Offset,
    latest: Position,
) -> Result<Option<ObjectSnapshot>, Error> {
    let mut overtaken = None;
    loop {
        let Some(anchor) = last_anchor(&replica.core.client, replica.id, latest).await? else {
            // A log may have been trimmed before it had any objects. The directory itself tells
            // that from having lost its first records.
            let can_start = replica.id.born >= floor || replica.id == ObjectId::DIRECTORY;
            return Ok(can_start.then(|| ObjectSnapshot {
                cursor: PlaybackCursor {
                    position: Position::first_at(replica.id.born.max(floor)),
                    played: 0,
                },
                view: replica.view_type.map(|it| (it.blank)()),
                ..ObjectSnapshot::default()
            }));
        };
        if anchor.cursor.position.offset < floor || overtaken == Some(anchor.number) {
            return Ok(None);
        }
        if let Some(snapshot) = read(replica, &anchor).await? {
            return Ok(Some(snapshot));
        }
        overtaken = Some(anchor.number);
    }
}

/// The first checkpoint after `position`, if nothing was written between the two.
pub(crate) async fn restore_unchanged(
    replica: &Replica,
    floor: Offset,
    position: Position,
) -> Result<Option<ObjectSnapshot>, Error> {
    let mut anchors = Anchors::new(&replica.core.client, replica.id);
    while let Some((_, anchor)) = anchors.next().await? {
        if anchor.cursor.position > position && anchor.cursor.position.offset >= floor {
            let Some(snapshot) = read(replica, &anchor).await? else { continue };
            return Ok(
                Some(snapshot).filter(|it| it.state.last_write.is_some_and(|last| last < position))
            );
        }
    }
    Ok(None)
}

async fn read(replica: &Replica, anchor: &Anchor) -> Result<Option<ObjectSnapshot>, Error> {
    let core = &replica.core;
    let state = load(core, &anchor.state, None, encoding::read);
    let view = async {
        let Some(mut view) = replica.view_type.map(|it| (it.blank)()) else {
            return Ok(Some(None));
        };
        load(core, &anchor.view, None, move |input| view.load(input).map(|()| Some(view))).await
    };
    let (state, view) = futures_util::future::try_join(state, view).await?;
    Ok(state.zip(view).map(|(state, view)| ObjectSnapshot { cursor: anchor.cursor, state, view }))
}
