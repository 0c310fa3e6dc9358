//! Who gets a shard's reply.

use milonga_server::shell::Caller;

/// It cannot be copied, so a request is answered once.
pub(crate) enum ReplyTo {
    Caller(Caller),
    /// The core that merges it with the replies of other shards.
    Fanout {
        core: usize,
        key: usize,
        has_waited: bool,
    },
}

impl ReplyTo {
    /// Whether the request came as a long poll.
    pub(crate) fn has_waited(&self) -> bool {
        match self {
            Self::Caller(caller) => caller.has_waited(),
            Self::Fanout { has_waited, .. } => *has_waited,
        }
    }
}
