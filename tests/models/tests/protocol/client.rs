//! Appends and fills, one request at a time.

use crate::cluster::{Cluster, Epoch, OFFSETS, Offset, Value};

/// An entry on its way down a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Descent {
    epoch: Epoch,
    offset: Offset,
    /// What is proposed to the head, and from then on what the head holds.
    value: Value,
    hop: usize,
}

impl Descent {
    pub(crate) fn fill(epoch: Epoch, offset: Offset) -> Self {
        Self { epoch, offset, value: Value::Junk, hop: 0 }
    }

    pub(crate) fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Writes to the next unit, and says whether that was the last. None if it is refused.
    pub(crate) fn step(&mut self, cluster: &mut Cluster) -> Option<bool> {
        let chain = cluster.layouts[self.epoch].chains[self.offset];
        let unit = chain.units().nth(self.hop)?;
        let held = cluster.stores[unit].write(self.epoch, self.offset, self.value)?;
        if self.hop > 0 && held != self.value {
            return None;
        }
        (self.value, self.hop) = (held, self.hop + 1);
        Some(unit == chain.last())
    }
}

/// One append, as the client's `Append` makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Writer {
    /// It has no token, and knows of this epoch.
    Idle(Epoch),
    /// It writes `own` in the epoch of its token, or fills in a later one to learn what landed.
    Busy {
        own: Value,
        descent: Descent,
    },
    Acknowledged {
        offset: Offset,
        own: Value,
    },
}

impl Writer {
    /// Makes its next request. None if it has none, or is refused.
    pub(crate) fn step(self, name: u8, cluster: &mut Cluster) -> Option<Self> {
        match self {
            Self::Idle(epoch) => {
                let offset = Some(cluster.tokens[epoch]).filter(|offset| *offset < OFFSETS)?;
                cluster.tokens[epoch] += 1;
                let own = Value::Data { epoch: epoch as u8, writer: name };
                Some(Self::Busy { own, descent: Descent { epoch, offset, value: own, hop: 0 } })
            }
            Self::Busy { own, mut descent } => {
                let is_append = descent.hop == 0 && descent.value == own;
                let is_settled = descent.step(cluster)?;
                Some(match (descent.value == own, is_settled) {
                    (true, true) => Self::Acknowledged { offset: descent.offset, own },
                    // The head's word is enough for an append to know that it has lost.
                    (false, _) if is_append || is_settled => Self::Idle(descent.epoch),
                    _ => Self::Busy { own, descent },
                })
            }
            Self::Acknowledged { .. } => None,
        }
    }

    /// Gives up its attempt for the latest layout. An old token is never written afresh.
    pub(crate) fn retry(self, cluster: &Cluster) -> Option<Self> {
        let epoch = cluster.epoch();
        match self {
            Self::Idle(known) if known < epoch => Some(Self::Idle(epoch)),
            Self::Busy { own, descent } if descent.epoch < epoch => {
                Some(match descent.offset >= cluster.layout().base {
                    true => Self::Idle(epoch),
                    false => Self::Busy { own, descent: Descent::fill(epoch, descent.offset) },
                })
            }
            _ => None,
        }
    }

    /// The request that it is about to make, which may still arrive after it has given up.
    pub(crate) fn request(self) -> Option<Descent> {
        if let Self::Busy { descent, .. } = self { Some(descent) } else { None }
    }
}
