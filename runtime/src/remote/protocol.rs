//! The messages of remote reads, and their bytes.
//!
//! Each end first sends the magic, its oldest and newest version, and its cluster's id. They speak
//! the newest that both know. After that, a frame is a big-endian `u32` length, and a call id and a
//! message in postcard.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use milonga_protocol::transport::Socket;
use milonga_protocol::wire::ClusterId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

use crate::Keys;
use crate::ids::{ObjectId, Position};
use crate::replica::Shared;

const MAGIC: [u8; 8] = *b"tangoRPC";
const VERSION: u8 = 2;
const GREETING: usize = MAGIC.len() + 2 + 16;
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
    /// The version of the object's values.
    pub(crate) values_version: u32,
}

impl Sighting {
    pub(crate) fn of(shared: &Shared, keys: &Keys, since: Position) -> Self {
        let state = &shared.playback.state;
        let changed = state.versions.changed(keys.packed(), since);
        Self {
            frontier: shared.frontier(),
            changed,
            aging: since < state.candidate.0,
            values_version: state.values_version,
        }
    }
}

pub(super) type Frames = Framed<Box<dyn Socket>, LengthDelimitedCodec>;

/// Greets the other end, and gives frames whose contents are at most `limit` bytes.
pub(super) async fn greet(
    mut socket: Box<dyn Socket>,
    cluster: Option<ClusterId>,
    limit: usize,
) -> io::Result<Frames> {
    let cluster = cluster.map_or([0; 16], ClusterId::to_bytes);
    socket.write_all(&[&MAGIC[..], &[VERSION, VERSION], &cluster].concat()).await?;
    socket.flush().await?;
    let mut theirs = [0; GREETING];
    socket.read_exact(&mut theirs).await?;
    agree(theirs, cluster).map_err(io::Error::other)?;
    let mut codec = LengthDelimitedCodec::new();
    codec.set_max_frame_length(limit + ENVELOPE);
    Ok(Framed::new(socket, codec))
}

fn agree(theirs: [u8; GREETING], cluster: [u8; 16]) -> Result<(), &'static str> {
    match theirs.strip_prefix(&MAGIC) {
        Some(&[oldest, newest, ..]) if !(oldest..=newest).contains(&VERSION) => {
            Err("it speaks another version of the protocol")
        }
        Some(rest) if rest.ends_with(&cluster) => Ok(()),
        Some(_) => Err("it belongs to another cluster"),
        None => Err("it does not serve remote reads"),
    }
}

pub(super) fn encode(call: u64, message: &impl Serialize) -> Bytes {
    postcard::to_stdvec(&(call, message)).expect("a vector takes every write").into()
}

pub(super) fn decode<M: DeserializeOwned>(frame: &[u8]) -> io::Result<(u64, M)> {
    postcard::from_bytes(frame).map_err(|_| io::Error::other("it sent a malformed frame"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_release_is_served_while_it_knows_this_version() {
        let greeted = |start: &[u8], cluster| {
            agree([start, &[cluster; 16]].concat().try_into().unwrap(), [7; 16])
        };
        assert_eq!(greeted(b"tangoRPC\x01\x09", 7), Ok(()));
        assert!(greeted(b"tangoRPC\x03\x09", 7).unwrap_err().contains("version"));
        assert!(greeted(b"tangoRPC\x02\x02", 8).unwrap_err().contains("cluster"));
        assert!(greeted(b"GET / HTTP", 7).unwrap_err().contains("remote reads"));
    }
}
