//! The messages of remote reads, and their bytes.
//!
//! Each end first sends the magic, a version byte and its cluster's id. After that, a frame is a
//! big-endian `u32` length, and a call id and a message in postcard.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use milonga_transport::Socket;
use milonga_wire::ClusterId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use crate::Keys;
use crate::ids::{ObjectId, Position};
use crate::replica::Shared;

const MAGIC: [u8; 8] = *b"tangoRPC";
const VERSION: u8 = 1;
/// How long the other end has to greet, or to answer.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);
/// Room in a frame for what surrounds the keys or the view.
const ENVELOPE: usize = 1024;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Question {
    pub(super) object: ObjectId,
    pub(super) keys: Keys,
    pub(super) since: Position,
    pub(super) wants_view: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Answer {
    pub(super) sighting: Sighting,
    /// The encoded slice, if it was wanted.
    pub(super) view: Bytes,
}

/// An answer, or why there is none.
pub(super) type Reply = Result<Answer, String>;

/// What a view says of some keys.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Sighting {
    /// The view has every record before this.
    pub(crate) frontier: Position,
    /// Whether any of those wrote the keys, at or after the position asked about.
    pub(crate) changed: bool,
    /// Whether the object's next horizon will be above that position.
    pub(crate) aging: bool,
}

impl Sighting {
    pub(crate) fn of(shared: &Shared, keys: &Keys, since: Position) -> Self {
        let state = &shared.playback.state;
        let changed = state.versions.changed(keys.packed(), since);
        Self { frontier: shared.frontier(), changed, aging: since < state.candidate.0 }
    }
}

pub(super) type Frames = Framed<Box<dyn Socket>, LengthDelimitedCodec>;

/// Greets the other end, and gives frames whose contents are at most `limit` bytes.
pub(super) async fn greet(
    mut socket: Box<dyn Socket>,
    cluster: Option<ClusterId>,
    limit: usize,
) -> io::Result<Frames> {
    let ours = [&MAGIC[..], &[VERSION], &cluster.map_or([0; 16], ClusterId::to_bytes)].concat();
    let mut theirs = vec![0; ours.len()];
    socket.write_all(&ours).await?;
    socket.flush().await?;
    socket.read_exact(&mut theirs).await?;
    match ours.iter().zip(&theirs).position(|(a, b)| a != b) {
        None => {}
        Some(..8) => return Err(io::Error::other("it does not serve remote reads")),
        Some(8) => return Err(io::Error::other("it speaks another version of the protocol")),
        Some(_) => return Err(io::Error::other("it belongs to another cluster")),
    }
    let mut codec = LengthDelimitedCodec::new();
    codec.set_max_frame_length(limit + ENVELOPE);
    Ok(Framed::new(socket, codec))
}

pub(super) fn encode(call: u64, message: &impl Serialize) -> Bytes {
    postcard::to_stdvec(&(call, message)).expect("a vector takes every write").into()
}

pub(super) fn decode<M: DeserializeOwned>(frame: &[u8]) -> io::Result<(u64, M)> {
    postcard::from_bytes(frame).map_err(|_| io::Error::other("it sent a malformed frame"))
}
