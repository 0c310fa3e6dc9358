//! A page of the whole log.

use milonga_protocol::transport::View;
use milonga_protocol::wire::{Offset, Stamp};

use super::fetch::{fetch, next_window};
use super::pass::Pass;
use super::{Entry, Page, index};
use crate::client::open;
use crate::retry::Setback;

pub(super) async fn page(view: &View, pass: &mut Pass, from: Offset) -> Result<Page, Setback> {
    let offsets = (from.0..pass.tail.0).take(pass.window).map(Offset).collect();
    let fetched = fetch(view, None, offsets, pass.fill_at, pass.own.as_deref()).await?;
    let mut end = fetched.last().map_or(pass.tail, |(offset, _)| offset.next());
    if end < pass.tail && fetched.iter().all(|(_, entry)| entry.is_none()) {
        // Stream trims can drop billions of entries in a row.
        end = index::skip_dropped(view, end..pass.tail).await?;
    }
    pass.window = next_window(pass.window, &fetched);
    let mut entries = Vec::with_capacity(fetched.len());
    for (offset, entry) in fetched {
        if let Some(entry) = entry.filter(|entry| entry.stamp != Stamp::Junk) {
            entries.push(Entry { offset, payload: open(offset, &entry)?.1 });
        }
    }
    Ok(Page { entries, end })
}
