//! One reply out of the replies of several shards.

use std::collections::BTreeMap;

use milonga_protocol::wire::limits::{MAX_NAMES, PAGE};
use milonga_protocol::wire::{
    Batch, Offset, Page, Reply, ScrubState, Sealed, StreamId, UnitStatus, Usage,
};
use milonga_server::shell::Caller;

use crate::page::{cut, cut_ranges};

/// A request that was given to several shards.
pub(crate) struct Fanout {
    pub(crate) caller: Caller,
    missing: usize,
    reply: Option<Reply>,
    /// These are merged all at once, so that their bodies are copied once.
    pages: Vec<Page>,
}

impl Fanout {
    pub(crate) fn new(caller: Caller, shards: usize) -> Self {
        Self { caller, missing: shards, reply: None, pages: Vec::new() }
    }

    /// Takes one shard's reply. After the last, gives the whole.
    pub(crate) fn add(&mut self, part: Reply) -> Option<Reply> {
        match (part, self.reply.take()) {
            (Reply::Page(page), reply) => {
                self.pages.push(*page);
                self.reply = reply;
            }
            (part, Some(reply)) => self.reply = Some(merge(reply, part)),
            (part, None) => self.reply = Some(part),
        }
        self.missing -= 1;
        let pages = || Reply::Page(Box::new(merge_pages(&self.pages)));
        (self.missing == 0).then(|| self.reply.take().unwrap_or_else(pages))
    }
}

fn merge_pages(pages: &[Page]) -> Page {
    let mut whole = Page { end: Offset(u64::MAX), forgotten: Offset(u64::MAX), ..Page::default() };
    for page in pages {
        whole.gaps.extend_from_slice(&page.gaps);
        whole.omitted.extend_from_slice(&page.omitted);
        whole.clear.extend_from_slice(&page.clear);
        whole.end = whole.end.min(page.end);
        whole.trimmed = whole.trimmed.max(page.trimmed);
        whole.forgotten = whole.forgotten.min(page.forgotten);
        whole.unsure_below = whole.unsure_below.max(page.unsure_below);
    }
    whole.end =
        cut_ranges(&mut whole.gaps, whole.end).min(cut_ranges(&mut whole.omitted, whole.end));
    cut_ranges(&mut whole.clear, Offset::END);
    Page {
        batch: Batch::merge(pages.iter().map(|it| &it.batch), whole.trimmed..whole.end),
        ..whole
    }
}

/// The first `most` streams of two pages. One that is in both gets the `sum`.
fn merge_streams<T>(
    first: Vec<(StreamId, T)>,
    second: Vec<(StreamId, T)>,
    most: usize,
    sum: impl Fn(&mut T, T),
) -> Vec<(StreamId, T)> {
    let mut streams = BTreeMap::from_iter(first);
    for (stream, value) in second {
        match streams.get_mut(&stream) {
            Some(ours) => sum(ours, value),
            None => _ = streams.insert(stream, value),
        }
    }
    streams.into_iter().take(most).collect()
}

fn merge(first: Reply, second: Reply) -> Reply {
    match (first, second) {
        (refused @ Reply::Refused(_), _) | (_, refused @ Reply::Refused(_)) => refused,
        (Reply::Counting, _) | (_, Reply::Counting) => Reply::Counting,
        (Reply::Sealed(Sealed { tail, latest, clock }), Reply::Sealed(other)) => {
            let (tail, latest) = (tail.max(other.tail), latest.max(other.latest));
            Reply::Sealed(Sealed { tail, latest, clock: clock.max(other.clock) })
        }
        (Reply::Listing(mut page), Reply::Listing(other)) => {
            page.entries.extend(other.entries);
            page.end = cut(&mut page.entries, page.end.min(other.end));
            page.trimmed = page.trimmed.max(other.trimmed);
            page.forgotten = page.forgotten.min(other.forgotten);
            Reply::Listing(page)
        }
        (Reply::Gaps(mut page), Reply::Gaps(other)) => {
            page.ranges.extend(other.ranges);
            page.end = cut_ranges(&mut page.ranges, page.end.min(other.end));
            Reply::Gaps(page)
        }
        (Reply::Marks(mut page), Reply::Marks(other)) => {
            let higher = |ours: &mut Offset, mark: Offset| *ours = mark.max(*ours);
            page.streams = merge_streams(page.streams, other.streams, PAGE, higher);
            page.forgotten = page.forgotten.max(other.forgotten);
            page.log = page.log.max(other.log);
            Reply::Marks(page)
        }
        (Reply::Usage(mut page), Reply::Usage(other)) => {
            page.streams = merge_streams(page.streams, other.streams, PAGE, Usage::add);
            page.is_damaged |= other.is_damaged;
            Reply::Usage(page)
        }
        (Reply::Measured(ours), Reply::Measured(other)) => Reply::Measured(ours.and(other)),
        (Reply::Names(names), Reply::Names(other)) => {
            Reply::Names(merge_streams(names, other, MAX_NAMES, |_, _| ()))
        }
        (Reply::Status(mut status), Reply::Status(other)) => {
            for shard in other.units {
                match status.units.iter_mut().find(|unit| unit.id == shard.id) {
                    Some(unit) => add_shard(unit, &shard),
                    None => status.units.push(shard),
                }
            }
            status.units.sort_by(|a, b| a.path.cmp(&b.path));
            Reply::Status(status)
        }
        (reply, _) => reply,
    }
}

/// A unit is as well as its worst shard.
fn add_shard(unit: &mut UnitStatus, shard: &UnitStatus) {
    unit.origin = unit.origin.or(shard.origin);
    unit.epoch = unit.epoch.min(shard.epoch);
    unit.sealed = unit.sealed.max(shard.sealed);
    unit.answered_seal = unit.answered_seal.min(shard.answered_seal);
    unit.doubt = unit.doubt.max(shard.doubt);
    unit.damaged |= shard.damaged;
    unit.unrepairable |= shard.unrepairable;
    unit.failed |= shard.failed;
    unit.stalled = unit.stalled.max(shard.stalled);
    unit.full |= shard.full;
    unit.free_bytes += shard.free_bytes;
    unit.usable_bytes = unit.usable_bytes.min(shard.usable_bytes);
    unit.trimmed = unit.trimmed.min(shard.trimmed);
    unit.tail = unit.tail.max(shard.tail);
    unit.written_bytes += shard.written_bytes;
    unit.moved_bytes += shard.moved_bytes;
    unit.reads += shard.reads;
    unit.capacity_bytes += shard.capacity_bytes;
    unit.corruptions += shard.corruptions;
    unit.streams = unit.streams.max(shard.streams);
    unit.stream_limit = unit.stream_limit.min(shard.stream_limit);
    // Only the first shard keeps any.
    if shard.scrub != ScrubState::default() {
        unit.scrub.clone_from(&shard.scrub);
    }
}
