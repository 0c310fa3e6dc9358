//! A page of one stream.
//!
//! The index names the entries that have been written. Above the base, others may have been
//! granted and still be in flight, so there a page is closed under backpointers: from an anchor
//! at its top, every offset that the stream was granted is either settled or below the page.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use milonga_protocol::transport::Routes;
use milonga_protocol::wire::{Backpointers, Offset, StreamId};
use tokio::time::Instant;

use super::fetch::{Fetched, fetch, next_window};
use super::index;
use super::page::{Entry, EntryPage};
use super::pass::Pass;
use crate::append_cache::AppendCache;
use crate::retry::AttemptError;
use crate::slot::open;

/// `check_mark` makes sure that the index is asked, and with it the stream's trim mark.
pub(super) async fn page(
    routes: &Routes,
    pass: &mut Pass,
    stream: StreamId,
    from: Offset,
    check_mark: bool,
) -> Result<EntryPage, AttemptError> {
    let base = routes.layout.base;
    if pass.listed_end <= from {
        let reaches_back = pass.backpointers.horizon().is_none_or(|horizon| horizon <= from);
        (pass.listed, pass.listed_end) = if from >= base && reaches_back && !check_mark {
            // A reader that keeps up needs no index: the anchor names all that is new.
            (Default::default(), pass.tail)
        } else {
            let end = if from < base { base } else { pass.tail };
            let (offsets, end) = index::list(routes, stream, from..end, pass.fill_at).await?;
            (offsets.into(), end)
        };
    }
    pass.listed.drain(..pass.listed.partition_point(|offset| *offset < from));

    let cache = pass.cache.as_deref();
    let mut found =
        Settled { routes, stream, from, fill_at: pass.fill_at, cache, slots: BTreeMap::new() };
    let batch = pass.listed.iter().copied().take(pass.window).collect();
    let fetched = fetch(routes, Some(stream), batch, pass.fill_at, cache).await?;
    let mut end = pass.listed.get(fetched.len()).copied().unwrap_or(pass.listed_end);
    pass.window = next_window(pass.window, &fetched);
    found.add(fetched)?;

    if from >= base {
        let newest = found.entries().next_back().map(|(offset, _)| offset);
        if end == pass.tail {
            found.close(Some(pass.backpointers)).await?;
        } else if let Some(newest) = newest {
            end = newest.next();
            found.close(None).await?;
        } else {
            found.sweep(end).await?;
        }
    }
    let entries = found
        .slots
        .into_iter()
        .filter_map(|(offset, slot)| Some(Entry { offset, payload: slot?.1 }));
    Ok(EntryPage { entries: entries.collect(), end })
}

/// The offsets of a page that have been settled.
struct Settled<'a> {
    routes: &'a Routes,
    stream: StreamId,
    from: Offset,
    fill_at: Instant,
    cache: Option<&'a AppendCache>,
    /// None for an offset that holds no entry of the stream.
    slots: BTreeMap<Offset, Option<(Backpointers, Bytes)>>,
}

impl Settled<'_> {
    fn entries(&self) -> impl DoubleEndedIterator<Item = (Offset, Backpointers)> {
        self.slots.iter().filter_map(|(offset, slot)| Some((*offset, slot.as_ref()?.0)))
    }

    fn add(&mut self, fetched: Fetched) -> Result<(), AttemptError> {
        for (offset, entry) in fetched {
            let opened = entry.map(|entry| open(offset, &entry)).transpose()?;
            let slot = opened.and_then(|(links, payload)| {
                let (_, backpointers) =
                    links.into_iter().find(|(stream, _)| *stream == self.stream)?;
                Some((backpointers, payload))
            });
            self.slots.insert(offset, slot);
        }
        Ok(())
    }

    /// Settles some of those `offsets` that are not yet, and says whether there were any.
    async fn settle_some(&mut self, mut offsets: BTreeSet<Offset>) -> Result<bool, AttemptError> {
        offsets.retain(|offset| *offset >= self.from && !self.slots.contains_key(offset));
        let any = !offsets.is_empty();
        let offsets = Vec::from_iter(offsets);
        self.add(fetch(self.routes, Some(self.stream), offsets, self.fill_at, self.cache).await?)?;
        Ok(any)
    }

    /// Settles all that `anchor` and the entries point to, and what those point to in turn.
    async fn close(&mut self, anchor: Option<Backpointers>) -> Result<(), AttemptError> {
        let lists = loop {
            let lists: Vec<_> = self.entries().map(|(_, list)| list).chain(anchor).collect();
            let targets = lists.iter().flat_map(Backpointers::iter).collect();
            if !self.settle_some(targets).await? {
                break lists;
            }
        };
        // A list that leads only to junk says nothing of what lies below it.
        let is_entry = |offset| self.slots.get(&offset).is_some_and(Option::is_some);
        let dead_ends = lists.iter().filter(|list| !list.iter().any(is_entry));
        match dead_ends.filter_map(Backpointers::horizon).max() {
            Some(horizon) if horizon > self.from => self.sweep(horizon).await,
            _ => Ok(()),
        }
    }

    /// Finds the stream's entries below `end` without backpointers.
    async fn sweep(&mut self, end: Offset) -> Result<(), AttemptError> {
        index::complete(self.routes, self.from..end, self.fill_at).await?;
        let mut from = self.from;
        while from < end {
            let offsets;
            (offsets, from) =
                index::list(self.routes, self.stream, from..end, self.fill_at).await?;
            while self.settle_some(offsets.iter().copied().collect()).await? {}
        }
        Ok(())
    }
}
