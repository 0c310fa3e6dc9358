//! What a run exercised. A check proves nothing about what never happened.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use strum::VariantArray;

/// Something that a run can exercise. Each is seen from outside: in a message, a layout or a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
pub enum Milestone {
    /// An append was acknowledged.
    Append,
    /// An append ended as not done.
    AppendNotDone,
    /// An append ended with its outcome unknown.
    AppendUnknown,
    /// A head took a part of several entries.
    Part,
    /// It took one whose entries are on different streams.
    MixedPart,
    /// A unit said that it had taken a part, before it held it.
    Taken,
    /// A producer's entry was acknowledged after another.
    Produced,
    /// A producer gave up an entry, since an earlier one had failed.
    Abandoned,
    /// A conditional append was done.
    ConditionMet,
    /// A conditional append lost.
    ConditionFailed,
    /// An unknown outcome was settled as done.
    SettledDone,
    /// An unknown outcome was settled as not done.
    SettledNotDone,
    /// A time was turned into an offset.
    Seek,
    /// A machine's wall clock was put a year out.
    WrongClock,
    /// A call was dropped, or its client died.
    DroppedCall,
    /// A reader gave a record.
    Record,
    /// A trim was acknowledged.
    Trim,
    /// A trim overtook a reader.
    Overtaken,
    /// A head took junk for a hole.
    Fill,
    /// A layout was agreed.
    Epoch,
    /// A layout named another sequencer process.
    Failover,
    /// A proposal took its slot after its proposer had given up or died.
    LateWin,
    /// A proposal found its slot taken by another.
    LostRace,
    /// A layout stopped appends.
    Halt,
    /// A unit was evicted.
    Eviction,
    /// An evicted unit was told to drop single entries that its chain does not hold.
    Discard,
    /// An evicted unit was taken back.
    Rejoin,
    /// An entry was copied to a unit that lacked it.
    Copy,
    /// A unit's copy of a range became whole, and began to serve.
    Rebuild,
    /// A unit's doubt was ended after a restart.
    Doubt,
    /// A unit called its copy of something corrupt.
    Corruption,
    /// An entry that a unit had called corrupt was written again.
    Repair,
    /// A drive refused a write for want of room.
    FullDrive,
    /// A unit became a member of a running cluster.
    Addition,
    /// A unit left the cluster.
    Removal,
    /// An older copy of a drive was put in its place.
    Rollback,
    /// A layout found a unit at another node or path.
    Move,
    /// Every server was given a new address.
    Renumbering,
    /// A unit gave up its copy to one that spreads the chain further.
    Respread,
    /// A damaged superblock, journal, index or frame was found by an audit.
    Audit,
}

/// How often each [`Milestone`] happened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage(BTreeMap<Milestone, u64>);

impl Coverage {
    /// How often one did.
    pub fn of(&self, milestone: Milestone) -> u64 {
        self.0.get(&milestone).copied().unwrap_or(0)
    }

    pub(super) fn note(&mut self, milestone: Milestone) {
        self.note_many(milestone, 1);
    }

    pub(super) fn note_many(&mut self, milestone: Milestone, count: u64) {
        *self.0.entry(milestone).or_default() += count;
    }
}

impl AddAssign for Coverage {
    fn add_assign(&mut self, other: Self) {
        other.0.into_iter().for_each(|(milestone, count)| self.note_many(milestone, count));
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Milestone::VARIANTS
            .iter()
            .try_for_each(|milestone| writeln!(f, "{:>10}  {milestone:?}", self.of(*milestone)))
    }
}
