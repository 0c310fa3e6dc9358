//! Appending again the old updates that a view still refers to.
//!
//! A stream is trimmed as a prefix, so one old value would keep all that came after it. Renewing
//! those that are more than twice the live bytes behind keeps the stream within about twice its
//! live bytes, and copies a value at most once for each as many bytes that users write.

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::record::Commit;
use crate::replica::Replica;
use crate::view::Renewer;
use crate::{Error, Place, fetch};

/// What a renewed update takes in history besides its own bytes, roughly.
const OVERHEAD: u64 = 64;
const ENTRIES_IN_FLIGHT: usize = 32;

pub(super) async fn renew(replica: &Replica) -> Result<(), Error> {
    let slack = replica.core.config.checkpoint_after;
    let found = replica.inspect(|playback| {
        let view = playback.view.as_ref()?;
        let (mut live, mut old) = (0, Vec::new());
        view.places(&mut |place| live += u64::from(place.size) + OVERHEAD);
        let young = playback.applied().played.saturating_sub(2 * live + slack);
        view.places(&mut |place| old.extend((place.played < young).then_some(place)));
        Some((old, view.renewer()))
    })?;
    let Some((mut old, renewer)) = found else { return Ok(()) };
    old.sort_unstable();
    old.dedup();
    let entries: Vec<_> =
        old.chunk_by(|a, b| a.offset() == b.offset()).map(<[_]>::to_vec).collect();
    let renewals = stream::iter(entries).map(|places| renew_entry(replica, renewer, places));
    renewals.buffered(ENTRIES_IN_FLIGHT).try_collect().await
}

async fn renew_entry(replica: &Replica, renewer: Renewer, places: Vec<Place>) -> Result<(), Error> {
    // It is gone only if another host has renewed it.
    let Some(entry) = fetch::entry(&replica.core.client, places[0].offset(), "update").await?
    else {
        return Ok(());
    };
    let mut appends = Vec::new();
    for (update, place) in fetch::updates_in(&entry, replica.id, &places)?.into_iter().zip(&places)
    {
        if let Some(renewed) = renewer(update, *place)? {
            appends.push(replica.core.appender.commit(Commit::of(renewed.write(replica.id)))?);
        }
    }
    try_join_all(appends).await.map(drop)
}
