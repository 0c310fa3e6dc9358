//! Reading updates and chunks back from where they are known to be.

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use milonga_client::{self as client, Client, Offset};

use crate::ids::ObjectId;
use crate::record::{self, Body, LogRecord};
use crate::{Error, Place};

/// The entry at an offset, or none if it has been trimmed. An error calls it `what`.
pub(crate) fn entry<'a>(
    client: &'a Client,
    offset: Offset,
    what: &'static str,
) -> BoxFuture<'a, Result<Option<Bytes>, Error>> {
    let take = move |slot: Result<_, client::Error>| match slot? {
        client::Slot::Data(entry) => Ok(Some(entry)),
        client::Slot::Trimmed => Ok(None),
        _ => Err(Error::Decode(format!("offset {offset} holds no {what}"))),
    };
    client.read(offset).map(take).boxed()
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
        let Body::Commit(commit) = LogRecord::decode(record).map_err(Error::Decode)?.body else {
            return Err(absent());
        };
        for place in places {
            let write = commit.writes.get(place.write as usize).filter(|w| w.object == object);
            updates.push(write.and_then(|write| write.update).ok_or_else(absent)?);
        }
    }
    Ok(updates)
}
