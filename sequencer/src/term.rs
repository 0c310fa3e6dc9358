//! Which epoch the process is in.

use std::sync::Arc;

use milonga_wire::{Epoch, Layout, ProcessId};

use crate::issuer::Issuer;
use crate::sync::Pointer;

/// This process's part in one epoch.
pub(crate) struct Term {
    pub(crate) epoch: Epoch,
    /// None for a standby.
    pub(crate) issuer: Option<Issuer>,
}

impl Term {
    /// The issuer, if this process is the sequencer of `epoch`.
    pub(crate) fn issuer_of(&self, epoch: Epoch) -> Option<&Issuer> {
        self.issuer.as_ref().filter(|_| epoch == self.epoch)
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
        Self { process, max_streams, current: Pointer::new(Term { epoch: Epoch(0), issuer: None }) }
    }

    pub(crate) fn current(&self) -> Arc<Term> {
        self.current.load()
    }

    pub(crate) fn is_current(&self, term: &Arc<Term>) -> bool {
        self.current.is(term)
    }

    /// Enters the layout's epoch if it is the highest yet, and says whether this call did so.
    pub(crate) fn announce(&self, layout: &Layout) -> bool {
        let chosen = layout.sequencer.as_ref().is_some_and(|named| named.process == self.process);
        loop {
            let current = self.current();
            if layout.epoch <= current.epoch {
                return false;
            }
            let issuer = chosen.then(|| Issuer::new(layout.base, self.max_streams));
            if self.current.replace(&current, Arc::new(Term { epoch: layout.epoch, issuer })) {
                return true;
            }
        }
    }
}
