//! A page of the whole log.

use milonga_protocol::transport::Routes;
use milonga_protocol::wire::{Offset, Stamp};

use super::fetch::{fetch, next_window};
use super::index;
use super::page::{Entry, EntryPage};
use super::pass::Pass;
use crate::retry::AttemptError;
use crate::slot::open;

pub(super) async fn page(
    routes: &Routes,
    pass: &mut Pass,
    from: Offset,
) -> Result<EntryPage, AttemptError> {
    let offsets = (from.0..pass.tail.0).take(pass.window).map(Offset).collect();
    let fetched = fetch(routes, None, offsets, pass.fill_at, pass.cache.as_deref()).await?;
    let mut end = fetched.last().map_or(pass.tail, |(offset, _)| offset.next());
    if end < pass.tail && fetched.iter().all(|(_, entry)| entry.is_none()) {
        // Stream trims can drop billions of entries in a row.
        end = index::skip_dropped(routes, end..pass.tail).await?;
    }
    pass.window = next_window(pass.window, &fetched);
    let mut entries = Vec::with_capacity(fetched.len());
    for (offset, entry) in fetched {
        if let Some(entry) = entry.filter(|entry| entry.stamp != Stamp::Junk) {
            entries.push(Entry { offset, payload: open(offset, &entry)?.1 });
        }
    }
    Ok(EntryPage { entries, end })
}
