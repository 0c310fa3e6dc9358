//! Who may ask what.

use std::fmt;

use crate::wire::{Request, SpaceOp, UnitOp};

/// What a connection may do. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rights {
    /// See the state of the cluster and its servers, and nothing of any entry or stream.
    Monitor,
    /// Read, and ask a controller to settle a hole.
    Read,
    /// Append, fill, repair, name or trim a stream, and hold off forgetting.
    Write,
    /// Seal, reconfigure, and trim the whole log.
    Admin,
}

impl fmt::Display for Rights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Monitor => "monitor",
            Self::Read => "read",
            Self::Write => "write",
            Self::Admin => "administer",
        })
    }
}

impl Request {
    /// The rights that it takes. No arm is a wildcard, so that a new request must be given some.
    pub fn needs(&self) -> Rights {
        use UnitOp::*;
        match self {
            Self::Layout { .. } | Self::Status | Self::Reports => Rights::Monitor,
            Self::EpochAge(_) | Self::Clients | Self::Introduce(_) => Rights::Monitor,
            Self::Tail { stream: None, .. } => Rights::Monitor,
            Self::Tail { stream: Some(_), .. } | Self::RequestFill(_) => Rights::Read,
            Self::Space(SpaceOp::Ask) => Rights::Read,
            Self::Space(SpaceOp::Hold(_) | SpaceOp::Reserve { .. }) => Rights::Write,
            Self::Space(SpaceOp::Room(_) | SpaceOp::Need(_)) => Rights::Admin,
            Self::Tokens { .. } => Rights::Write,
            Self::Gossip(_) | Self::Announce(_) | Self::FillRequests(_) => Rights::Admin,
            Self::Attach(_) | Self::Detach(_) => Rights::Admin,
            Self::Unit { op, .. } => match op {
                // The first gap is how far a rebuild has come.
                Gaps(_) => Rights::Monitor,
                Read { .. } | Scan(_) | Verify(_) | Confirm | List { .. } | Marks(_) => {
                    Rights::Read
                }
                Usage(_) | Measure { .. } | Names(_) => Rights::Read,
                Write(_) | Trim { stream: Some(_), .. } | Name(_) => Rights::Write,
                Trim { stream: None, .. } | Seal | Install(_) => Rights::Admin,
                EndDoubt { .. } | Discard(_) | Cover(_) | Audit(_) | Note(_) => Rights::Admin,
                Compact | MarksMissed(_) => Rights::Admin,
            },
        }
    }
}
