//! Reading offsets one by one, where a page cannot give them.

use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use milonga_protocol::transport::{CallError, Routes};
use milonga_protocol::wire::{Entry, Offset, Refusal, StreamId};
use tokio::time::Instant;

use crate::Error;
use crate::retry::AttemptError;
use crate::settle::settle;

/// Offsets that are read for one page, and how many at once.
pub(super) const MAX_FETCHED: usize = 512;
const IN_FLIGHT: usize = 32;
/// A page ends early once it holds this many bytes.
const PAGE_BYTES: usize = 8 << 20;

/// Offsets in rising order, each with its entry, or none if that was dropped.
pub(super) type Fetched = Vec<(Offset, Option<Entry>)>;

/// Settles the first of `offsets` and as many more as make a page.
///
/// Fails if a trim of `stream`, or of the log, has passed one of them. What is dropped without
/// that was not the reader's: it was junk, or on other streams. It also says whether units may have
/// forgotten such a trim.
pub(super) async fn fetch(
    routes: &Routes,
    stream: Option<StreamId>,
    offsets: Vec<Offset>,
    fill_at: Instant,
) -> Result<(Fetched, bool), AttemptError> {
    let read = |offset| async move { (offset, settle(routes, offset, fill_at).await) };
    let mut reads = stream::iter(offsets).map(read).buffered(IN_FLIGHT);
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
    let (mut asked, mut is_forgotten) = (Vec::new(), false);
    for &(offset, _) in fetched.iter().filter(|(_, entry)| entry.is_none()) {
        let chain = routes.layout.locate(offset);
        if !asked.contains(&chain) {
            asked.push(chain);
            let (below, forgotten) = marks_at(routes, stream, offset).await?;
            is_forgotten |= forgotten > offset;
            if below > offset {
                return Err(Error::Trimmed { below }.into());
            }
        }
    }
    Ok((fetched, is_forgotten))
}

/// The highest mark, of the log or of `stream`, that any unit which serves `offset` has, and
/// the highest that any may have forgotten.
async fn marks_at(
    routes: &Routes,
    stream: Option<StreamId>,
    offset: Offset,
) -> Result<(Offset, Offset), CallError> {
    let units = routes.chain(offset).map_or(&[][..], |chain| chain.units());
    let pages = try_join_all(units.iter().map(|unit| unit.list(offset..offset, stream))).await?;
    let trimmed = pages.iter().map(|page| page.trimmed).fold(routes.layout.start(), Offset::max);
    Ok((trimmed, pages.iter().map(|page| page.forgotten).max().unwrap_or_default()))
}
