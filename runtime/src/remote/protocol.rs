//! The messages of remote reads. They travel in the frames of Milonga's protocol, after its
//! greeting, so any change to them raises its version.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use milonga_client::net::PeerNetwork;
use milonga_protocol::transport::{Dialer, Rpc};
use milonga_protocol::wire::frame::Message;
use milonga_protocol::wire::handshake;
use serde::{Deserialize, Serialize};

use crate::ids::{ObjectId, Position};
use crate::limits::{MAX_RECORD, MAX_REMOTE_READ};
use crate::{Keys, Page};

/// How long the other end has to greet, or to answer.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);
/// Room in a frame for what surrounds the keys or the view.
const ENVELOPE: usize = 1024;

/// What either end greets with.
pub(super) fn dialer(network: PeerNetwork) -> Dialer {
    let dialer = Dialer::new(handshake::ConnectionRole::Peer, Some(network.cluster()));
    // Each call has its own limit, and an older one must not take the younger ones with it.
    Dialer { network: Arc::new(network), patience: 2 * PATIENCE, ..dialer }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RemoteRead {
    pub(super) object: ObjectId,
    pub(super) keys: Keys,
    pub(super) since: Position,
    /// How much of the keys' view is wanted, if any.
    pub(super) page: Option<Page>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct RemoteSlice {
    pub(super) status: ReadStatus,
    /// The encoded slice, if it was wanted.
    pub(super) view: Bytes,
}

/// An answer, or why there is none.
#[derive(Serialize, Deserialize)]
pub(super) struct RemoteReply(pub(super) Result<RemoteSlice, String>);

/// What a view says of some keys.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ReadStatus {
    /// The view has every record before this.
    pub(crate) frontier: Position,
    /// Whether any of those wrote the keys, at or after the position asked about.
    pub(crate) changed: bool,
    /// Whether the object's next horizon will be above that position.
    pub(crate) aging: bool,
    /// The version of the object's values.
    pub(crate) values_version: u32,
}

impl Message for RemoteRead {
    const MAX_FRAME: usize = MAX_RECORD + ENVELOPE;
    const MAX_MESSAGE: usize = Self::MAX_FRAME;
}

impl Message for RemoteReply {
    const MAX_FRAME: usize = MAX_REMOTE_READ + ENVELOPE;
    const MAX_MESSAGE: usize = Self::MAX_FRAME;
}

impl Rpc for RemoteRead {
    type Reply = RemoteReply;
}
