//! Which offsets are a shard's.

use std::iter;
use std::ops::Range;

use milonga_protocol::wire::{Layout, Offset, Share};

use super::Geometry;

/// One shard of a unit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Owner {
    pub(crate) shard: u32,
    pub(crate) geometry: Geometry,
}

impl Geometry {
    /// The shard that has an offset. Blocks are hashed, so that no stripe of a layout can fall in
    /// step with them and leave a shard idle. This function is part of the stored format.
    pub(crate) fn shard_of(&self, offset: Offset) -> u32 {
        let mut hash = (offset.0 / u64::from(self.block)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        hash = (hash ^ (hash >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
        (((hash >> 32) * u64::from(self.shards)) >> 32) as u32
    }

    /// The offsets around one that are sure to have its shard.
    pub(crate) fn block_of(&self, offset: Offset) -> Range<Offset> {
        let start = Offset(offset.0 - offset.0 % u64::from(self.block));
        if self.shards == 1 {
            Offset(0)..Offset(u64::MAX)
        } else {
            start..start.plus(self.block as usize)
        }
    }
}

impl Owner {
    /// This shard's offsets of a chain in `range`, as rising ranges.
    pub(crate) fn within(
        self,
        share: &Share,
        mut range: Range<Offset>,
    ) -> impl Iterator<Item = Range<Offset>> {
        iter::from_fn(move || {
            loop {
                let next = share.within(range.clone()).next()?;
                range.start = next.end.min(self.geometry.block_of(next.start).end);
                if self.geometry.shard_of(next.start) == self.shard {
                    return Some(next.start..range.start);
                }
            }
        })
    }

    /// Rising ranges, each widened down over what belongs to other chains and other shards. So a
    /// shard that lacks none of its own offsets has one range, however they are striped.
    ///
    /// Widening up would be wrong: a later layout can map the offsets above the tail anew.
    pub(crate) fn widen(
        self,
        layout: Option<&Layout>,
        held: impl Iterator<Item = Range<Offset>>,
    ) -> Vec<Range<Offset>> {
        let mut ranges = Vec::<Range<Offset>>::new();
        for Range { start, end } in held {
            let follows = ranges.last().is_some_and(|last| last.end == start);
            let share = layout.filter(|_| !follows).and_then(|layout| layout.share_of(start));
            let start = share.map_or(start, |share| self.after_previous(&share, start));
            match ranges.last_mut() {
                Some(last) if last.end >= start => last.end = end,
                _ => ranges.push(start..end),
            }
        }
        ranges
    }

    /// One past this shard's last offset of the chain below `to`, or the extent's start.
    fn after_previous(self, share: &Share, mut to: Offset) -> Offset {
        while let Some(offset) = share.last_below(to) {
            if self.geometry.shard_of(offset) == self.shard {
                return offset.next();
            }
            to = self.geometry.block_of(offset).start;
        }
        share.range.start
    }
}
