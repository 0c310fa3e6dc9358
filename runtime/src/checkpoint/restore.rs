//! Starting playback from a checkpoint.

use milonga_client::Offset;

use super::anchor::{Anchor, last_anchor};
use super::chunks::load;
use crate::ids::{Cursor, ObjectId, Position};
use crate::playback::Cut;
use crate::replica::Replica;
use crate::{Error, encoding};

/// The latest point at or above `floor` that the replica can start from, if any is left.
pub(crate) async fn restore(replica: &Replica, floor: Offset) -> Result<Option<Cut>, Error> {
    let mut overtaken = None;
    loop {
        let Some(anchor) = last_anchor(&replica.core.client, replica.id, replica.stop).await?
        else {
            // A log may have been trimmed before it had any objects. The directory itself tells
            // that from having lost its first records.
            let can_start = replica.id.born >= floor || replica.id == ObjectId::DIRECTORY;
            return Ok(can_start.then(|| Cut {
                cursor: Cursor {
                    position: Position::first_at(replica.id.born.max(floor)),
                    played: 0,
                },
                view: replica.blank.map(|blank| blank()),
                ..Cut::default()
            }));
        };
        if anchor.cursor.position.offset < floor || overtaken == Some(anchor.number) {
            return Ok(None);
        }
        if let Some(cut) = read(replica, &anchor).await? {
            return Ok(Some(cut));
        }
        overtaken = Some(anchor.number);
    }
}

async fn read(replica: &Replica, anchor: &Anchor) -> Result<Option<Cut>, Error> {
    let client = &replica.core.client;
    let state = load(client, &anchor.state, |input| encoding::read(input));
    let view = async {
        let Some(mut view) = replica.blank.map(|blank| blank()) else { return Ok(Some(None)) };
        load(client, &anchor.view, move |input| view.load(input).map(|()| Some(view))).await
    };
    let (state, view) = futures_util::future::try_join(state, view).await?;
    Ok(state.zip(view).map(|(state, view)| Cut { cursor: anchor.cursor, state, view }))
}
