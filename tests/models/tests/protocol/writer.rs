//! One append, from its token until its caller is told the outcome.

use crate::cluster::{Cluster, Epoch, Offset, UNITS};
use crate::entry::{Batch, Part, Value};
use crate::fill::{Fill, Progress};
use crate::reads::Reads;
use crate::scope::{Append, Bug, Scope};
use crate::stream::Pass;
use crate::unit::{Mode, Slot};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Writer {
    /// It has no token, and knows of this epoch.
    Idle(Epoch),
    /// It reads the stream up to its token.
    Checking(Part, Pass),
    /// In the epoch of its token. So many units have said `Taken`, and those in `held` `Held`.
    Writing { part: Part, taken: usize, held: [bool; UNITS] },
    /// It fills each offset of its part in turn, to learn what has landed.
    Settling { part: Part, fill: Fill, landed: Batch },
    /// These entries have landed, and any others of the part never will.
    Acknowledged(Batch),
    /// The junk for its offset is any filler's work.
    ConditionFailed,
    /// A trim overtook it.
    Unknown(Part),
}

impl Writer {
    /// Makes its next request. None if it has none, or is refused.
    pub(crate) fn step(
        self,
        name: usize,
        scope: &Scope,
        cluster: &mut Cluster,
        reads: &Reads,
    ) -> Option<Self> {
        match self {
            Self::Idle(epoch) => Self::take_token(name, epoch, scope, cluster),
            Self::Checking(part, pass) if pass.is_over() => Some(Self::writing(part)),
            Self::Checking(part, mut pass) => Some(match pass.step(cluster, reads)? {
                true => Self::ConditionFailed,
                false => Self::Checking(part, pass),
            }),
            Self::Writing { part, taken, held } => Self::write(part, taken, held, scope, cluster),
            Self::Settling { part, fill, landed } => Some(match fill.step(scope, cluster)? {
                Progress::Going(fill) => Self::Settling { part, fill, landed },
                Progress::Settled(found) => {
                    let is_own = |offset| found.value == landed.value && found.has(offset);
                    let landed = Batch::new(landed.value, |it| landed.has(it) || is_own(it));
                    Self::settle(part, landed, fill.epoch, fill.offset + 1, cluster)
                }
                Progress::Trimmed => Self::Unknown(part),
                Progress::Failed => Self::settle(part, landed, fill.epoch, fill.offset, cluster),
            }),
            Self::Acknowledged(_) | Self::ConditionFailed | Self::Unknown(_) => None,
        }
    }

    /// Receives each `Held` as soon as it is sent. One that is lost is a retry before the last step.
    pub(crate) fn listen(&mut self, scope: &Scope, cluster: &Cluster) {
        if let Self::Writing { part, taken, held } = self {
            let chain = cluster.chain(part.epoch(), part.first.into());
            for unit in (0..*taken).map(|hop| chain[place(scope, hop, chain.len())]) {
                let slots = &cluster.stores[unit].slots[part.offsets()];
                held[unit] |= slots.iter().all(|slot| *slot == Slot::Held(Value::Data(*part)));
            }
        }
    }

    /// Gives up its attempt for the latest layout. An old token is never written afresh.
    pub(crate) fn retry(self, cluster: &Cluster) -> Option<Self> {
        let epoch = cluster.epoch;
        match self {
            Self::Idle(known) if known < epoch => Some(Self::Idle(epoch)),
            Self::Checking(part, _) if part.epoch() < epoch => Some(Self::Idle(epoch)),
            Self::Writing { part, .. } if part.epoch() < epoch => {
                Some(Self::settle_all(part, epoch, cluster))
            }
            Self::Settling { part, fill, landed } if fill.epoch < epoch => {
                Some(Self::settle(part, landed, epoch, fill.offset, cluster))
            }
            _ => None,
        }
    }

    pub(crate) fn resend(self) -> Option<Self> {
        if let Self::Writing { part, taken: 1.., .. } = self {
            Some(Self::writing(part))
        } else {
            None
        }
    }

    /// Whether an entry with this stamp may yet be, or has been, reported as appended.
    pub(crate) fn owns(self, stamp: Part, offset: Offset) -> bool {
        match self {
            Self::Writing { part, .. } | Self::Settling { part, .. } | Self::Unknown(part) => {
                part == stamp
            }
            Self::Acknowledged(landed) => landed.value == Value::Data(stamp) && landed.has(offset),
            Self::Idle(_) | Self::Checking(..) | Self::ConditionFailed => false,
        }
    }

    fn take_token(name: usize, epoch: Epoch, scope: &Scope, cluster: &mut Cluster) -> Option<Self> {
        let (append, sequencer) = (scope.appends[name], &mut cluster.sequencers[epoch]);
        let (first, len) = (sequencer.tail, if append == Append::Pair { 2 } else { 1 });
        sequencer.tail = Some(first + len).filter(|tail| *tail <= scope.offsets)?;
        let is_on_stream = matches!(append, Append::OnStream | Append::Conditional);
        let part = Part {
            epoch: epoch as u8,
            writer: name as u8,
            first: first as u8,
            len: len as u8,
            backpointer: is_on_stream.then_some(sequencer.backpointer as u8),
        };
        if is_on_stream {
            sequencer.backpointer = sequencer.tail;
        }
        Some(match append == Append::Conditional && !scope.has_bug(Bug::Unchecked) {
            true => Self::Checking(part, Pass::new(epoch, 0, part.clear())),
            false => Self::writing(part),
        })
    }

    fn writing(part: Part) -> Self {
        Self::Writing { part, taken: 0, held: [false; UNITS] }
    }

    fn write(
        part: Part,
        taken: usize,
        held: [bool; UNITS],
        scope: &Scope,
        cluster: &mut Cluster,
    ) -> Option<Self> {
        let (epoch, batch) = (part.epoch(), Batch::whole(part));
        let chain = cluster.chain(epoch, part.first.into());
        if taken == chain.len() {
            return chain.units().all(|unit| held[unit]).then_some(Self::Acknowledged(batch));
        }
        let store = &mut cluster.stores[chain[place(scope, taken, chain.len())]];
        store.take(epoch, if taken == 0 { Mode::Propose } else { Mode::Relay }, batch)?;
        let slots = &store.slots[part.offsets()];
        let own = slots.iter().filter(|slot| slot.stamp() == Some(batch.value)).count();
        let is_damaged = slots.iter().any(|slot| matches!(slot, Slot::Damaged(_)));
        Some(if own == slots.len() || own > 0 && scope.has_bug(Bug::HalfTaken) {
            Self::Writing { part, taken: taken + 1, held }
        } else if taken == 0 && own == 0 && !is_damaged {
            // The head's word is enough for an append to know that it has lost.
            Self::Idle(epoch)
        } else {
            Self::settle_all(part, epoch, cluster)
        })
    }

    fn settle_all(part: Part, epoch: Epoch, cluster: &Cluster) -> Self {
        Self::settle(part, Batch::new(Value::Data(part), |_| false), epoch, 0, cluster)
    }

    /// Goes on to the first offset, of those `from` here, whose outcome it does not know.
    fn settle(part: Part, landed: Batch, epoch: Epoch, from: Offset, cluster: &Cluster) -> Self {
        // A later base is above all that any unit of its layout held when it was sealed.
        let may_have_landed =
            |offset| epoch == part.epoch() || offset < cluster.layouts[epoch].base;
        match part.offsets().find(|it| *it >= from && !landed.has(*it) && may_have_landed(*it)) {
            Some(at) => Self::Settling { part, fill: Fill::new(epoch, at, Mode::Relay), landed },
            None if landed.offsets().next().is_some() => Self::Acknowledged(landed),
            None => Self::Idle(epoch),
        }
    }
}

/// The place in a chain of `len` units that a writer goes to after `hop` others.
fn place(scope: &Scope, hop: usize, len: usize) -> usize {
    if scope.has_bug(Bug::MirrorsOutOfOrder) { (len - hop) % len } else { hop }
}
