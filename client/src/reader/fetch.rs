//! Reading many offsets at once.

use futures_util::{StreamExt, stream};
use milonga_protocol::transport::Routes;
use milonga_protocol::wire::{Entry, Offset, Refusal, StreamId};
use tokio::time::{Instant, timeout_at};

use super::index;
use crate::Error;
use crate::append_cache::AppendCache;
use crate::retry::AttemptError;
use crate::settle::settle;

pub(super) const FIRST_WINDOW: usize = 16;
const MAX_WINDOW: usize = 512;
/// A page ends early once it holds this many bytes.
const PAGE_BYTES: usize = 8 << 20;

/// Offsets in rising order, each with its entry, or none if that was dropped.
pub(super) type Fetched = Vec<(Offset, Option<Entry>)>;

/// Settles the first of `offsets` and as many more as make a page.
///
/// Fails if a trim of `stream`, or of the log, has passed one of them. What is dropped without
/// that was not the reader's: it was junk, or on other streams.
pub(super) async fn fetch(
    routes: &Routes,
    stream: Option<StreamId>,
    offsets: Vec<Offset>,
    fill_at: Instant,
    cache: Option<&AppendCache>,
) -> Result<Fetched, AttemptError> {
    let read = |offset| async move {
        if let Some(cache) = cache
            && let Ok(Some(entry)) = timeout_at(fill_at, cache.get(offset)).await
        {
            return (offset, Ok(Some(entry)));
        }
        (offset, settle(routes, offset, fill_at).await)
    };
    let mut reads = stream::iter(offsets).map(read).buffered(MAX_WINDOW);
    let (mut fetched, mut bytes) = (Fetched::new(), 0);
    while bytes < PAGE_BYTES
        && let Some((offset, entry)) = reads.next().await
    {
        let entry = match entry {
            // What comes before a lost entry is still delivered.
            Err(error) if error.is(&Refusal::Corrupt) && !fetched.is_empty() => {
                break;
            }
            entry => entry.map_err(|error| AttemptError::reading(offset, error))?,
        };
        bytes += entry.as_ref().map_or(0, |entry| entry.body.len());
        fetched.push((offset, entry));
    }
    // A trim in progress has reached some chains and not others, so each is asked once.
    let mut asked = Vec::new();
    for &(offset, _) in fetched.iter().filter(|(_, entry)| entry.is_none()) {
        let chain = routes.layout.locate(offset);
        if !asked.contains(&chain) {
            asked.push(chain);
            let below = index::mark_at(routes, stream, offset).await?;
            if below > offset {
                return Err(Error::Trimmed { below }.into());
            }
        }
    }
    Ok(fetched)
}

/// How many entries to ask for next, given the last page.
pub(super) fn next_window(window: usize, fetched: &Fetched) -> usize {
    let sizes =
        fetched.iter().filter_map(|(_, entry)| entry.as_ref()).map(|entry| entry.body.len());
    (PAGE_BYTES / sizes.fold(1, usize::max)).clamp(1, MAX_WINDOW).min(window * 4)
}
