//! Who gets a shard's reply.

use milonga_server::shell::Caller;

/// It cannot be copied, so a request is answered once.
pub(crate) enum ReplyTo {
    Caller(Caller),
    /// The core that merges it with the replies of other shards.
    Fanout {
        core: usize,
        key: usize,
    },
}
