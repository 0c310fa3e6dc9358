//! Reading an update back from its place in the log.

use bytes::Bytes;
use milonga_client::{Client, Offset, Slot};

use crate::ids::ObjectId;
use crate::record::{self, Body, Record};
use crate::{Error, Place};

/// The entry at the offset of a place, or none if it has been forgotten.
pub(crate) async fn fetch_entry(client: &Client, offset: Offset) -> Result<Option<Bytes>, Error> {
    match client.read(offset).await? {
        Slot::Data(entry) => Ok(Some(entry)),
        Slot::Trimmed => Ok(None),
        _ => Err(Error::Decode(format!("offset {offset} holds no update"))),
    }
}

/// The object's updates at these places, which are all in `entry`, in rising order.
pub(crate) fn updates_in<'a>(
    entry: &'a [u8],
    object: ObjectId,
    places: &[Place],
) -> Result<Vec<&'a [u8]>, Error> {
    let records = record::split_entry(entry).map_err(Error::Decode)?.1;
    let mut updates = Vec::with_capacity(places.len());
    for places in places.chunk_by(|a, b| a.position == b.position) {
        let absent = || Error::Decode(format!("offset {} lacks the update", places[0].offset()));
        let record = records.get(places[0].position.index as usize).ok_or_else(absent)?;
        let Body::Commit(commit) = Record::decode(record).map_err(Error::Decode)?.body else {
            return Err(absent());
        };
        for place in places {
            let write = commit.writes.get(place.write as usize).filter(|w| w.object == object);
            updates.push(write.and_then(|write| write.update).ok_or_else(absent)?);
        }
    }
    Ok(updates)
}
