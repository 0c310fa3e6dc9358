//! Which epoch the process is in.

use std::sync::Arc;
use std::time::Instant;

use milonga_protocol::wire::{Epoch, EpochId, Layout, ProcessId, Refusal, UnitId};

use crate::issuer::Issuer;
use crate::sync::Pointer;

/// This process's part in one epoch.
pub(crate) struct Term {
    /// That of the first layout that was announced, and so of every later one.
    pub(crate) origin: Option<UnitId>,
    pub(crate) epoch: Epoch,
    /// None for a standby.
    pub(crate) issuer: Option<Issuer>,
}

impl Term {
    /// The issuer, if this process is the sequencer of `epoch`.
    pub(crate) fn issuer_of(&self, epoch: EpochId) -> Result<&Issuer, Refusal> {
        if self.origin.is_some_and(|origin| EpochId::new(origin, epoch.epoch) != epoch) {
            return Err(Refusal::OtherCluster);
        }
        self.issuer.as_ref().filter(|_| epoch.epoch == self.epoch).ok_or(Refusal::WrongEpoch)
    }
}

/// The term of the highest epoch announced. One swap both ends a term and starts the next, for all
/// cores at once.
pub(crate) struct Terms {
    process: ProcessId,
    max_streams: usize,
    current: Pointer<Term>,
}

impl Terms {
    pub(crate) fn new(process: ProcessId, max_streams: usize) -> Self {
        let standby = Term { origin: None, epoch: Epoch(0), issuer: None };
        Self { process, max_streams, current: Pointer::new(standby) }
    }

    pub(crate) fn current(&self) -> Arc<Term> {
        self.current.load()
    }

    pub(crate) fn is_current(&self, term: &Arc<Term>) -> bool {
        self.current.is(term)
    }

    /// Enters the layout's epoch if it is the highest yet, and says whether this call did so.
    pub(crate) fn announce(&self, layout: &Layout, now: Instant) -> Result<bool, Refusal> {
        let chosen = layout.sequencer.as_ref().is_some_and(|named| named.process == self.process);
        loop {
            let current = self.current();
            if current.origin.is_some_and(|origin| origin != layout.origin) {
                return Err(Refusal::OtherCluster);
            }
            if layout.epoch <= current.epoch {
                return Ok(false);
            }
            let issuer = chosen.then(|| Issuer::new(layout, now, self.max_streams));
            let term = Term { origin: Some(layout.origin), epoch: layout.epoch, issuer };
            if self.current.replace(&current, Arc::new(term)) {
                return Ok(true);
            }
        }
    }
}
