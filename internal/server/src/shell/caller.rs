//! Who is owed a reply.

use std::time::Instant;

use milonga_protocol::wire::frame::CallId;

use crate::reactor::ConnectionId;
use crate::shell::meter::RequestKind;

/// The right, and the duty, to answer one request. It can be sent to another core.
#[derive(Debug)]
#[must_use = "every request must be answered"]
pub struct Caller {
    pub(crate) core: usize,
    pub(crate) connection: ConnectionId,
    pub(crate) id: CallId,
    pub(crate) allowance: usize,
    /// Zero for a request that is counted as waiting.
    pub(crate) charge: usize,
    pub(crate) kind: RequestKind,
    /// The offsets that the request asks for.
    pub(crate) tokens: u32,
    pub(crate) since: Instant,
}

impl Caller {
    /// The bytes set aside for an entry or a layout in the reply. For more, see
    /// [`Context::defer`](super::Context::defer).
    pub fn allowance(&self) -> usize {
        self.allowance
    }

    /// Whether the request came as a long poll.
    pub fn has_waited(&self) -> bool {
        self.kind == RequestKind::Wait
    }
}
