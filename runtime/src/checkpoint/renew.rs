//! Appending again the old updates that a view still refers to.
//!
//! A stream is trimmed as a prefix, so one old value would keep all that came after it. Renewing
//! those that are more than twice the live bytes behind keeps the stream within about twice its
//! live bytes, and copies a value at most once for each as many bytes that users write. A full log
//! allows a quarter more than the live bytes, whatever that costs in copies.

use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use milonga_client::{Class, Fullness, Space};

use crate::record::{Commit, ObjectWrite};
use crate::replica::Replica;
use crate::view::Renewer;
use crate::{Error, Place, fetch};

/// What a renewed update takes in history besides its own bytes, roughly.
const OVERHEAD: u64 = 64;
const ENTRIES_IN_FLIGHT: usize = 32;

pub(super) async fn renew(replica: &Replica) -> Result<(), Error> {
    let (core, owed) = (&replica.core, replica.renewals_owed.swap(0, Relaxed));
    let is_tight = owed > 0 || core.space.last().fullness >= Fullness::Full;
    let found = replica.inspect(|playback| {
        let view = playback.view.as_ref()?;
        let (mut live, mut old) = (0, Vec::new());
        view.places(&mut |place| live += cost(&place));
        let slack = if is_tight { live / 4 } else { live + core.config.checkpoint_after };
        let young = playback.applied().played.saturating_sub(live + slack);
        view.places(&mut |place| old.extend((place.played < young).then_some(place)));
        Some((old, live, view.renewer()))
    })?;
    let Some((mut old, live, renewer)) = found.filter(|(old, ..)| !old.is_empty()) else {
        return Ok(());
    };
    old.sort_unstable();
    old.dedup();
    let affordable = affordable(&old, core.client.space().await?);
    let has_more = is_tight || affordable < old.len();
    old.truncate(affordable);
    // However many steps it takes, no more than the live bytes are copied.
    let owed = if owed > 0 { owed } else { live }.saturating_sub(old.iter().map(cost).sum());
    let entries: Vec<_> =
        old.chunk_by(|a, b| a.offset() == b.offset()).map(<[_]>::to_vec).collect();
    let renewals = stream::iter(entries).map(|places| renew_entry(replica, renewer, places));
    let renewed = renewals.buffered(ENTRIES_IN_FLIGHT).try_fold(0, async |sum, it| Ok(sum + it));
    if renewed.await? > 0 && has_more {
        replica.renewals_owed.store(owed, Relaxed);
    }
    Ok(())
}

fn cost(place: &Place) -> u64 {
    place.size() + OVERHEAD
}

/// How many of the oldest fit in a quarter of the log's room. The trim that follows gives it back,
/// so a full log is worked through in steps.
fn affordable(old: &[Place], space: Space) -> usize {
    let mut room = if space.capacity == 0 { u64::MAX } else { space.free / 4 };
    let fits = |place: &&Place| room.checked_sub(cost(place)).map(|left| room = left).is_some();
    old.iter().take_while(fits).count()
}

/// Gives how many it renewed.
async fn renew_entry(
    replica: &Replica,
    renewer: Renewer,
    places: Vec<Place>,
) -> Result<usize, Error> {
    // It is gone only if another host has renewed it.
    let Some(entry) = fetch::entry(&replica.core.client, places[0].offset(), "update").await?
    else {
        return Ok(0);
    };
    let mut appends = Vec::new();
    for (update, place) in fetch::updates_in(&entry, replica.id, &places)?.into_iter().zip(&places)
    {
        if let Some(renewed) = renewer(update, *place)? {
            let write = ObjectWrite { class: Class::Checkpoint, ..renewed.write(replica.id) };
            appends.push(replica.core.pipeline.commit(Commit::of(write))?);
        }
    }
    try_join_all(appends).await.map(|it| it.len())
}
