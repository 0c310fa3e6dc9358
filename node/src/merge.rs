//! One reply out of the replies of several shards.

use std::collections::BTreeMap;

use milonga_protocol::wire::limits::PAGE;
use milonga_protocol::wire::{Batch, Offset, Page, Reply, ScrubState, Sealed, UnitStatus};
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
    let mut whole = Page { end: Offset(u64::MAX), ..Page::default() };
    for page in pages {
        whole.gaps.extend_from_slice(&page.gaps);
        whole.omitted.extend_from_slice(&page.omitted);
        whole.clear.extend_from_slice(&page.clear);
        whole.end = whole.end.min(page.end);
        whole.trimmed = whole.trimmed.max(page.trimmed);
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

fn merge(first: Reply, second: Reply) -> Reply {
    match (first, second) {
        (refused @ Reply::Refused(_), _) | (_, refused @ Reply::Refused(_)) => refused,
        (Reply::Sealed(Sealed { tail, latest, clock }), Reply::Sealed(other)) => {
            let (tail, latest) = (tail.max(other.tail), latest.max(other.latest));
            Reply::Sealed(Sealed { tail, latest, clock: clock.max(other.clock) })
        }
        (Reply::Listing(mut page), Reply::Listing(other)) => {
            page.entries.extend(other.entries);
            page.end = cut(&mut page.entries, page.end.min(other.end));
            page.trimmed = page.trimmed.max(other.trimmed);
            Reply::Listing(page)
        }
        (Reply::Gaps(mut page), Reply::Gaps(other)) => {
            page.ranges.extend(other.ranges);
            page.end = cut_ranges(&mut page.ranges, page.end.min(other.end));
            Reply::Gaps(page)
        }
        (Reply::Marks(mut page), Reply::Marks(other)) => {
            let mut marks = BTreeMap::from_iter(page.streams);
            for (stream, mark) in other.streams {
                marks.entry(stream).and_modify(|ours| *ours = mark.max(*ours)).or_insert(mark);
            }
            page.streams = marks.into_iter().take(PAGE).collect();
            page.log = page.log.max(other.log);
            Reply::Marks(page)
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
    unit.least_free_percent = unit.least_free_percent.min(shard.least_free_percent);
    unit.trimmed = unit.trimmed.min(shard.trimmed);
    unit.tail = unit.tail.max(shard.tail);
    unit.written_bytes += shard.written_bytes;
    unit.moved_bytes += shard.moved_bytes;
    unit.reads += shard.reads;
    unit.capacity_bytes += shard.capacity_bytes;
    unit.corruptions += shard.corruptions;
    // Only the first shard keeps any.
    if shard.scrub != ScrubState::default() {
        unit.scrub.clone_from(&shard.scrub);
    }
}
