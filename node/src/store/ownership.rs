//! Which offsets are a shard's.

use std::iter;
use std::ops::Range;

use milonga_protocol::wire::{Layout, Offset, Share};

/// Consecutive offsets that go to one shard, so that they can share a write.
const RUN: u64 = 64;

/// One shard of a unit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Owner {
    pub(crate) shard: u32,
    pub(crate) shards: u32,
}

/// The shard that has an offset. Runs are hashed, so that no stripe of a layout can fall in step
/// with them and leave a shard idle. This function is part of the stored format.
pub(crate) fn shard_of(offset: Offset, shards: u32) -> u32 {
    let mut hash = (offset.0 / RUN).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    hash = (hash ^ (hash >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93);
    (((hash >> 32) * u64::from(shards)) >> 32) as u32
}

impl Owner {
    /// This shard's offsets of a chain in `range`, in rising order.
    pub(crate) fn offsets(
        self,
        share: &Share,
        range: Range<Offset>,
    ) -> impl Iterator<Item = Offset> {
        let mut from = range.start;
        iter::from_fn(move || {
            loop {
                let offset = share.first_from(from).filter(|offset| *offset < range.end)?;
                if shard_of(offset, self.shards) == self.shard {
                    from = offset.next();
                    return Some(offset);
                }
                from = Offset((offset.0 / RUN + 1) * RUN);
            }
        })
    }

    /// Rising offsets as ranges, each stretched down over what belongs to other chains and other
    /// shards. So a shard that lacks none of its own offsets has one range, however they are
    /// striped.
    ///
    /// Stretching up would be wrong: a later layout can map the offsets above the tail anew.
    pub(crate) fn stretch(
        self,
        layout: Option<&Layout>,
        offsets: impl Iterator<Item = Offset>,
    ) -> Vec<Range<Offset>> {
        let mut ranges = Vec::<Range<Offset>>::new();
        for offset in offsets {
            let share = layout.and_then(|layout| layout.share_of(offset));
            let start = share.map_or(offset, |share| self.after_previous(&share, offset));
            match ranges.last_mut() {
                Some(last) if last.end >= start => last.end = offset.next(),
                _ => ranges.push(start..offset.next()),
            }
        }
        ranges
    }

    /// One past this shard's last offset of the chain below `to`, or the extent's start.
    fn after_previous(self, share: &Share, mut to: Offset) -> Offset {
        while let Some(offset) = share.last_below(to) {
            if shard_of(offset, self.shards) == self.shard {
                return offset.next();
            }
            to = Offset(offset.0 / RUN * RUN);
        }
        share.range.start
    }
}
