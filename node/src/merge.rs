//! One reply out of the replies of several shards.

use std::collections::BTreeMap;

use milonga_protocol::wire::limits::PAGE;
use milonga_protocol::wire::{Reply, ScrubState, UnitStatus};
use milonga_server::shell::Caller;

use crate::page::cut;

/// A request that was given to several shards.
pub(crate) struct Fanout {
    pub(crate) caller: Caller,
    pub(crate) missing: usize,
    pub(crate) reply: Option<Reply>,
}

impl Fanout {
    pub(crate) fn add(&mut self, part: Reply) {
        self.missing -= 1;
        self.reply = Some(match self.reply.take() {
            Some(reply) => merge(reply, part),
            None => part,
        });
    }
}

fn merge(first: Reply, second: Reply) -> Reply {
    match (first, second) {
        (refused @ Reply::Refused(_), _) | (_, refused @ Reply::Refused(_)) => refused,
        (Reply::Sealed { tail }, Reply::Sealed { tail: other }) => {
            Reply::Sealed { tail: tail.max(other) }
        }
        (Reply::Listing(mut page), Reply::Listing(other)) => {
            page.entries.extend(other.entries);
            page.end = cut(&mut page.entries, page.end.min(other.end), |(offset, _)| *offset);
            page.trimmed = page.trimmed.max(other.trimmed);
            Reply::Listing(page)
        }
        (Reply::Gaps(mut page), Reply::Gaps(other)) => {
            page.offsets.extend(other.offsets);
            page.end = cut(&mut page.offsets, page.end.min(other.end), |offset| *offset);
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
