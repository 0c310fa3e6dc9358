//! The map from offsets to chains of units, for one epoch.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::wire::limits::{MAX_COPIES, MAX_LAYOUT, MAX_PART, MAX_PART_BYTES};
use crate::wire::{Address, ClusterId, Epoch, EpochId, Offset, ProcessId, Timestamp, UnitId};

/// The generation of stored formats that this build writes.
pub const FORMAT: u16 = 2;

/// Who serves what, in one epoch. The papers call it a projection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// The generation of formats that entries may be in. A server refuses one that it does not know.
    pub format: u16,
    /// The cluster that this describes.
    pub cluster: ClusterId,
    /// The first member of its first layout. It tells the cluster from an earlier one of its name.
    pub origin: UnitId,
    /// The epoch in which it holds.
    pub epoch: Epoch,
    /// Why the epoch before ended, for operators.
    pub why: String,
    /// The first offset that this epoch grants. It never falls from one epoch to the next.
    pub base: Offset,
    /// The sequencer of this epoch. A cluster's first layout has none.
    pub sequencer: Option<Sequencer>,
    /// Every sequencer, active or standby.
    pub sequencers: Vec<Address>,
    /// The units in a chain of full strength.
    pub copies: usize,
    /// The fewest units that the operator allows a chain to take appends with.
    pub min_copies: usize,
    /// Why appends are refused, if they are.
    pub halt: Option<Halt>,
    /// Every unit, in a chain or not.
    pub members: Vec<Member>,
    /// In rising order; each ends where the next starts. All below the first is trimmed.
    pub extents: Vec<Extent>,
    /// The losses that an operator has accepted, until the units have recorded them.
    pub write_offs: Vec<WriteOff>,
    /// How many times an operator has accepted a loss. What was copied before one is no longer the
    /// start of this log.
    pub losses: u32,
    /// The time at which this epoch begins. No entry of an earlier one is later.
    #[serde(default)]
    pub time: Timestamp,
    /// What every member takes in one write.
    #[serde(default)]
    pub parts: PartLimits,
    /// The extent whose entries are being copied to where a neighbour would have them.
    #[serde(default)]
    pub merge: Option<Merge>,
    /// The most bytes a second that an operator allows all copies together. Zero pauses them.
    #[serde(default)]
    pub rebuild_rate: Option<u64>,
}

/// Two neighbouring extents that are to become one, by their indexes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Merge {
    /// The one whose entries are copied. It is not the last, and its own chains go on serving it.
    pub from: usize,
    /// The one whose stripe and chains it is to have.
    pub into: usize,
}

/// Where runs are cut, so that each part is one write to one shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartLimits {
    /// No part crosses a multiple of this, which is a power of two.
    pub block: u32,
    /// The most bytes in a part of several entries, with its table.
    pub bytes: u32,
    /// The streams that a shard can know of.
    pub streams: u32,
    /// Those that all the shards of a drive can. One shard may mirror several of another drive.
    pub drive_streams: u32,
}

impl Default for PartLimits {
    /// What any drive of format 1 takes.
    fn default() -> Self {
        Self { block: 64, ..Self::WIDEST }
    }
}

impl PartLimits {
    /// What a drive with one shard takes.
    pub const WIDEST: Self =
        Self { block: 1 << 31, bytes: MAX_PART_BYTES, streams: u32::MAX, drive_streams: u32::MAX };

    /// What both take.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self {
            block: self.block.min(other.block),
            bytes: self.bytes.min(other.bytes),
            streams: self.streams.min(other.streams),
            drive_streams: self.drive_streams.min(other.drive_streams),
        }
    }

    /// The most offsets that a part which starts at `first` can have.
    pub fn part_from(self, first: Offset) -> Range<Offset> {
        first..self.block_end(first).min(first.plus(MAX_PART))
    }

    /// Where the block of an offset ends.
    pub fn block_end(self, offset: Offset) -> Offset {
        Offset(offset.0 | u64::from(self.block - 1)).next()
    }
}

/// Offsets below the base that a unit is to call trimmed wherever it lacks them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WriteOff {
    /// The unit that serves them alone.
    pub unit: UnitId,
    /// The offsets.
    pub offsets: Range<Offset>,
}

/// One run of a sequencer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sequencer {
    /// Where it listens.
    pub address: Address,
    /// The only process that may start the epoch.
    pub process: ProcessId,
}

/// Why no chain can take appends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Halt {
    /// The chains that could be formed have no free space.
    #[error("the log is full; trim it or add drives")]
    Full,
    /// Too few units are alive to form a chain.
    #[error("too few drives are alive to keep every copy; bring a node back or add one")]
    TooFewUnits,
    /// The run of a restore with this number is loading a backup. Until that is whole nothing may
    /// be read or filled either, since its offsets would pass for holes.
    #[error("a backup is being restored; wait, or run `milonga restore` again if it was cut short")]
    Restoring(u32),
}

/// A unit that belongs to the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// The identity on the drive.
    pub id: UnitId,
    /// The node that has the drive.
    pub node: Address,
    /// The node's rack; empty if it has none.
    pub rack: String,
    /// The drive's path on its node, for operators.
    pub path: String,
    /// Whether it is kept out of new chains until another unit is lost.
    pub spare: bool,
    /// Whether the operator wants its ranges moved to other units.
    pub draining: bool,
    /// Whether what it holds can be trusted.
    pub state: MemberState,
}

impl Member {
    /// A unit in good standing, with no rack or path.
    pub fn new(id: UnitId, node: Address) -> Self {
        let (rack, path, spare, draining) = Default::default();
        Self { id, node, rack, path, spare, draining, state: MemberState::Current }
    }
}

/// Whether a unit took part in every seal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemberState {
    /// It holds nothing at or above `base` from an earlier epoch.
    Current,
    /// It missed a seal, and is in no chain.
    Evicted {
        /// The base that was chosen without it. What it holds from here up was never
        /// acknowledged, and must be discarded before it is used again.
        base: Offset,
    },
}

/// A range of offsets, striped over chains.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    /// The first offset.
    pub start: Offset,
    /// Consecutive offsets that go to one chain. Offset `n` is in chain `n / stripe % chains`.
    pub stripe: u32,
    /// A unit can be in several, once ranges have been moved to it.
    pub chains: Vec<Chain>,
}

/// The units that hold copies of the same offsets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chain {
    /// Head first. Writes go in this order, and readers take entries from the last.
    pub units: Vec<UnitId>,
    /// Units that are being given a copy. They get trims, and serve nothing.
    pub joining: Vec<UnitId>,
    /// Units that were evicted from the chain and not yet replaced, the latest last.
    pub lost: Vec<UnitId>,
}

impl Chain {
    /// A chain of these units, head first.
    pub fn new(units: Vec<UnitId>) -> Self {
        Self { units, joining: Vec::new(), lost: Vec::new() }
    }

    /// The units that serve the chain, then those that are joining it.
    pub fn holders(&self) -> impl Iterator<Item = UnitId> {
        self.units.iter().chain(&self.joining).copied()
    }

    /// Whether `unit` is one of its [holders](Chain::holders).
    pub fn is_held_by(&self, unit: UnitId) -> bool {
        self.holders().any(|holder| holder == unit)
    }
}

/// The offsets of one chain in one extent.
#[derive(Clone, Debug)]
pub struct Share<'a> {
    /// The chain.
    pub chain: &'a Chain,
    /// The extent's offsets, of which the chain has every `width`th stripe.
    pub range: Range<Offset>,
    stripe: u64,
    index: u64,
    width: u64,
}

impl Share<'_> {
    /// Whether the offset is the chain's.
    pub fn contains(&self, offset: Offset) -> bool {
        self.range.contains(&offset) && offset.0 / self.stripe % self.width == self.index
    }

    /// The chain's first offset at or above `from`.
    pub fn first_from(&self, from: Offset) -> Option<Offset> {
        let from = from.clamp(self.range.start, self.range.end).0;
        let stripe = from / self.stripe;
        let ahead = (self.index + self.width - stripe % self.width) % self.width;
        let first = if ahead == 0 { from } else { (stripe + ahead) * self.stripe };
        Some(Offset(first)).filter(|first| *first < self.range.end)
    }

    /// The chain's offsets in `range`, as rising ranges.
    pub fn within(&self, mut range: Range<Offset>) -> impl Iterator<Item = Range<Offset>> {
        std::iter::from_fn(move || {
            let first = self.first_from(range.start).filter(|first| *first < range.end)?;
            let edge = match self.width {
                1 => Offset::END,
                _ => Offset((first.0 / self.stripe + 1) * self.stripe),
            };
            range.start = edge.min(range.end).min(self.range.end);
            Some(first..range.start)
        })
    }

    /// The chain's last offset below `to`.
    pub fn last_below(&self, to: Offset) -> Option<Offset> {
        let from = to.min(self.range.end).0.checked_sub(1)?;
        let stripe = from / self.stripe;
        let behind = (stripe % self.width + self.width - self.index) % self.width;
        let last = match behind {
            0 => from,
            _ => (stripe.checked_sub(behind)? + 1) * self.stripe - 1,
        };
        Some(Offset(last)).filter(|last| *last >= self.range.start)
    }

    /// False if it is sure to have no offset of another share of the same range.
    pub fn may_meet(&self, other: &Self) -> bool {
        (self.stripe, self.width) != (other.stripe, other.width) || self.index == other.index
    }

    /// The part of `range` in this extent, if the chain has an offset there.
    pub fn clip(&self, range: &Range<Offset>) -> Option<Range<Offset>> {
        let clipped = range.start.max(self.range.start)..range.end.min(self.range.end);
        self.first_from(clipped.start).filter(|first| *first < clipped.end).map(|_| clipped)
    }
}

/// A layout breaks a rule that its users rely on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid layout: {0}")]
pub struct InvalidLayout(&'static str);

impl Layout {
    /// A cluster's first layout, if all it has is this one unit.
    pub fn of_one(cluster: ClusterId, unit: UnitId, node: Address) -> Self {
        let chains = vec![Chain::new(vec![unit])];
        Self {
            format: FORMAT,
            cluster,
            origin: unit,
            epoch: Epoch(1),
            why: String::new(),
            base: Offset(0),
            sequencer: None,
            sequencers: Vec::new(),
            copies: 1,
            min_copies: 1,
            halt: None,
            members: vec![Member::new(unit, node)],
            extents: vec![Extent { start: Offset(0), stripe: 1, chains }],
            write_offs: Vec::new(),
            losses: 0,
            time: Timestamp(0),
            parts: PartLimits::default(),
            merge: None,
            rebuild_rate: None,
        }
    }

    /// Its epoch, as the sequencer is told it.
    pub fn epoch_id(&self) -> EpochId {
        EpochId::new(self.origin, self.epoch)
    }

    /// The offset below which everything is trimmed and has no chain.
    pub fn start(&self) -> Offset {
        self.extents.first().map_or(self.base, |extent| extent.start)
    }

    /// Whether a backup is being loaded.
    pub fn is_restoring(&self) -> bool {
        matches!(self.halt, Some(Halt::Restoring(_)))
    }

    /// The member with this id.
    pub fn member(&self, id: UnitId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    /// The index of the extent that has `offset`, and of the chain within it.
    pub fn locate(&self, offset: Offset) -> Option<(usize, usize)> {
        let index = self.extents.partition_point(|extent| extent.start <= offset).checked_sub(1)?;
        let extent = &self.extents[index];
        Some((index, (offset.0 / u64::from(extent.stripe) % extent.chains.len() as u64) as usize))
    }

    /// The share that has `offset`.
    pub fn share_of(&self, offset: Offset) -> Option<Share<'_>> {
        self.locate(offset).map(|(extent, chain)| self.share(extent, chain))
    }

    /// Every chain of every extent, in order.
    pub fn shares(&self) -> impl Iterator<Item = Share<'_>> {
        self.extents.iter().enumerate().flat_map(move |(index, extent)| {
            (0..extent.chains.len()).map(move |chain| self.share(index, chain))
        })
    }

    pub(crate) fn share(&self, index: usize, chain: usize) -> Share<'_> {
        let extent = &self.extents[index];
        Share {
            chain: &extent.chains[chain],
            range: extent.start..self.extents.get(index + 1).map_or(Offset::END, |next| next.start),
            stripe: extent.stripe.into(),
            index: chain as u64,
            width: extent.chains.len() as u64,
        }
    }

    /// The shares that the extent which is being merged will have afterwards.
    pub fn merged_shares(&self) -> impl Iterator<Item = Share<'_>> {
        self.merge.into_iter().flat_map(move |Merge { from, into }| {
            let range = self.share(from, 0).range;
            let chains = 0..self.extents[into].chains.len();
            chains.map(move |chain| Share { range: range.clone(), ..self.share(into, chain) })
        })
    }

    /// Whether a merge is to give `unit` each of these offsets.
    pub fn is_merging_to(&self, unit: UnitId, offsets: &Range<Offset>) -> bool {
        self.merged_shares().any(|share| {
            share.chain.units.contains(&unit)
                && share.within(offsets.clone()).next().as_ref() == Some(offsets)
        })
    }

    /// The address of every server.
    pub fn servers(&self) -> BTreeSet<&Address> {
        self.sequencers.iter().chain(self.members.iter().map(|member| &member.node)).collect()
    }

    /// The bytes that it takes in a message.
    pub fn encoded_len(&self) -> usize {
        postcard::experimental::serialized_size(self).unwrap_or(usize::MAX)
    }

    /// Checks what the other methods assume. Call it on any layout from a socket or a file.
    pub fn validate(&self) -> Result<(), InvalidLayout> {
        let require = |holds: bool, rule| if holds { Ok(()) } else { Err(InvalidLayout(rule)) };
        // One of format 1 was stored without the later fields.
        let most = MAX_LAYOUT + if self.format == 1 { 64 } else { 0 };
        require(self.encoded_len() <= most, "it is larger than 256 KiB")?;
        require(self.format > 0, "its format is zero")?;
        require(self.parts.block.is_power_of_two(), "its block is not a power of two")?;
        require((1..=MAX_PART_BYTES).contains(&self.parts.bytes), "its parts are out of range")?;
        require(self.base < Offset::END, "its base is past the last offset")?;
        require((1..=MAX_COPIES).contains(&self.copies), "copies is not from 1 to 16")?;
        require((1..=self.copies).contains(&self.min_copies), "min_copies is out of range")?;
        require(self.extents.is_sorted_by(|a, b| a.start < b.start), "extents are out of order")?;
        require(
            self.extents.last().is_some_and(|last| last.start <= self.base),
            "no extent holds its base",
        )?;
        let count = self.extents.len();
        let is_pair = |it: Merge| it.from < count - 1 && it.from.abs_diff(it.into) == 1;
        require(self.merge.is_none_or(is_pair), "its merge is not of a closed extent's neighbour")?;
        let members: BTreeSet<_> = self.members.iter().map(|member| member.id).collect();
        require(members.len() == self.members.len(), "a unit is listed twice")?;
        for WriteOff { unit, offsets } in &self.write_offs {
            require(members.contains(unit), "a write-off names an unknown unit")?;
            require(offsets.end <= self.base, "a write-off passes the base")?;
        }
        for extent in &self.extents {
            require(extent.stripe > 0 && !extent.chains.is_empty(), "an extent is empty")?;
            for chain in &extent.chains {
                let mut seen = BTreeSet::new();
                require(!chain.units.is_empty(), "a chain has no unit")?;
                require(chain.units.len() <= 2 * MAX_COPIES, "a chain is too long")?;
                for unit in chain.holders() {
                    require(members.contains(&unit), "a chain names an unknown unit")?;
                    require(seen.insert(unit), "a unit is in a chain twice")?;
                }
            }
        }
        Ok(())
    }
}
