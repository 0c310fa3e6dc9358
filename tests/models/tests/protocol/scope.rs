//! How much of the protocol one search explores.

use crate::cluster::{Epoch, Offset};

/// The bounds of a search.
#[derive(Clone, Copy)]
pub(crate) struct Scope {
    /// The units of a chain at full strength. With two, the third unit is a spare.
    pub(crate) copies: usize,
    /// How many offsets a sequencer grants.
    pub(crate) offsets: Offset,
    pub(crate) appends: &'static [Append],
    pub(crate) reconfigurations: Epoch,
    pub(crate) crashes: u8,
    pub(crate) features: &'static [Feature],
    pub(crate) bug: Option<Bug>,
}

impl Scope {
    pub(crate) fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    pub(crate) fn has_bug(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }
}

/// What one writer appends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Append {
    /// One entry, on no stream.
    Single,
    /// A part of two entries, on no stream.
    Pair,
    /// An ordered producer's next entry, which follows the part of the writer before it.
    Ordered,
    /// One entry on the stream.
    OnStream,
    /// One entry on the stream, if that has none.
    Conditional,
}

/// What happens only in the scopes that ask for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Feature {
    /// Units are sealed one by one, by controllers that may die or lose the race for the slot.
    RivalSeals,
    /// A request arrives after its writer has moved on to a later epoch.
    Strays,
    /// A writer loses its connections, and begins its part again in the same epoch.
    Resends,
    /// Evicted units are reconciled, and short chains are given another unit.
    Rebuilds,
    /// One copy of one entry is damaged.
    Damage,
    Trims,
    /// Chains are cut short before a full mirror.
    FullDrives,
    StreamReader,
}

/// A rule that is broken on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bug {
    /// A controller asks units for their tails, and does not seal them.
    NoSeal,
    /// It keeps a unit whose tail is not counted in the base.
    KeepUncounted,
    /// It readmits an evicted unit with all that it holds.
    NoDiscard,
    /// It lets an evicted unit keep whatever the chain's last unit holds.
    ReconcileTrustsLast,
    /// It ends a doubt by writing to every unit from the head, and heeds no stamp in the replies.
    RestoreIsBlind,
    /// A unit is not in doubt after a crash.
    NoDoubt,
    /// Recovery keeps the first entry of a part that was taken, and not the second.
    HalfRecovered,
    /// A fill copies only the entry that it was asked about.
    HalfCopied,
    /// A writer goes from the head to the last unit, and then back up the chain.
    MirrorsOutOfOrder,
    /// A writer goes on down the chain once a unit has taken any entry of its part.
    HalfTaken,
    /// An ordered producer sends a part before the one in front of it has landed.
    Pipelined,
    /// A conditional append does not read the stream up to its token.
    Unchecked,
    /// A reader asks only the last unit.
    ReadTrustsLast,
    /// Below the base too, a reader may have the entry before it has the others' gaps.
    EntryBeforeGaps,
    /// A new sequencer's first backpointer clears the offsets below its base.
    ClearBelowBase,
    /// A stream's reader goes on in a new epoch from where the old sequencer's word had put it.
    ClaimOutlivesEpoch,
}
