//! What the clients of a run were told.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// The queue's groups are numbered below this.
pub(super) const GROUPS: usize = 3;

/// What a lease is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// One on locks.
    Lock,
    /// One on a message, and so on its group.
    Claim,
    /// A session that owns the leader's ephemeral node.
    Session,
}

impl Kind {
    /// Every one.
    pub const ALL: [Self; 3] = [Self::Lock, Self::Claim, Self::Session];
}

/// Something that a run can exercise. A check proves nothing about what never happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Milestone {
    /// A lease was granted.
    Grant(Kind),
    /// Its holder was told to stop.
    Lapse(Kind),
    /// Its holder's process died.
    Death(Kind),
    /// A message was delivered again.
    Redelivery,
    /// The table of locks was deleted while a holder counted on it.
    DeletionInUse,
    /// The clients' machines were suspended.
    Suspend,
}

impl Milestone {
    /// Those that a run should reach.
    pub fn wanted() -> impl Iterator<Item = Self> {
        let of_kind = |kind| [Self::Grant(kind), Self::Lapse(kind), Self::Death(kind)];
        let others = [Self::Redelivery, Self::DeletionInUse, Self::Suspend];
        Kind::ALL.into_iter().flat_map(of_kind).chain(others)
    }
}

/// One lease, as its holder knew it. Times are since the run began.
#[derive(Clone, Debug)]
pub(super) struct Holding {
    pub(super) kind: Kind,
    /// The numbers of the locks or the group, each with whether it is held alone.
    pub(super) resources: Vec<(usize, bool)>,
    /// The owner of a lock, or the id of a session.
    pub(super) id: Option<u64>,
    /// What must rise from one holder to the next.
    pub(super) token: Option<u64>,
    pub(super) from: Duration,
    /// When the holder began to give it up, or else its last deadline.
    pub(super) until: Duration,
    /// When anyone first knew that it had ended.
    pub(super) ended: Option<Duration>,
}

/// One group of the queue. Its messages are numbered from 0, and each is pushed after the last.
#[derive(Default)]
pub(super) struct Group {
    /// How many pushes have been confirmed.
    pub(super) pushed: u32,
    /// How many acknowledgements have.
    pub(super) acknowledged: u32,
    /// Each message that was delivered, in order, with `acknowledged` as it was then.
    pub(super) deliveries: Vec<(u32, u32)>,
}

#[derive(Default)]
pub(super) struct History {
    /// In the order granted.
    pub(super) holdings: Vec<Holding>,
    pub(super) groups: [Group; GROUPS],
    /// What could not be done after the faults.
    pub(super) hangs: BTreeSet<&'static str>,
    pub(super) milestones: BTreeMap<Milestone, u64>,
}

impl History {
    pub(super) fn note(&mut self, milestone: Milestone) {
        *self.milestones.entry(milestone).or_default() += 1;
    }
}
