//! Settling one offset: its head's part, or else junk, goes to every unit.

use crate::cluster::{Cluster, Epoch, Offset};
use crate::entry::{Batch, Value};
use crate::scope::{Bug, Scope};
use crate::unit::{Mode, Slot};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fill {
    pub(crate) epoch: Epoch,
    pub(crate) offset: Offset,
    /// How the later units are written.
    mode: Mode,
    /// The place of the first unit whose copy is not damaged, which acts as the head.
    head: usize,
    /// What that holds, and how many units have it so far.
    found: Option<(Batch, usize)>,
}

pub(crate) enum Progress {
    Going(Fill),
    Settled(Batch),
    Trimmed,
    /// It met a different entry, or only damaged ones.
    Failed,
}

impl Fill {
    pub(crate) fn new(epoch: Epoch, offset: Offset, mode: Mode) -> Self {
        Self { epoch, offset, mode, head: 0, found: None }
    }

    /// Makes its next request. None if that is refused.
    pub(crate) fn step(self, scope: &Scope, cluster: &mut Cluster) -> Option<Progress> {
        let Self { epoch, offset, head, .. } = self;
        let chain = cluster.chain(epoch, offset);
        // The damaged units in front of the acting head come last.
        let done = self.found.map_or(0, |(_, done)| done);
        let place = (head + done) % chain.len();
        let store = &mut cluster.stores[chain[place]];
        let (mode, sent) = match self.found {
            None => (Mode::Propose, Batch::one(Value::Junk, offset)),
            Some((batch, _)) => (if place < head { Mode::Repair } else { self.mode }, batch),
        };
        store.write(epoch, mode, sent)?;
        let batch = match (store.slots[offset], self.found) {
            (Slot::Trimmed, _) => return Some(Progress::Trimmed),
            (Slot::Damaged(_), None) if head + 1 < chain.len() => {
                return Some(Progress::Going(Self { head: head + 1, ..self }));
            }
            (Slot::Held(value), None) if scope.has_bug(Bug::HalfCopied) => {
                Batch::one(value, offset)
            }
            (Slot::Held(_), None) => store.read(offset)?,
            (_, Some(_)) if !store.differs(sent) => sent,
            _ => return Some(Progress::Failed),
        };
        Some(match done + 1 == chain.len() {
            true => Progress::Settled(batch),
            false => Progress::Going(Self { found: Some((batch, done + 1)), ..self }),
        })
    }
}
