//! Messages on a connection, after the handshake.
//!
//! A frame is a little-endian `u32` length, a call id and a message in postcard, and the bodies
//! of the message's entries. A reply repeats its request's id, and may come in any order.

use bytes::{Buf, Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::wire::limits::{MAX_FRAME, MAX_MESSAGE};
use crate::wire::{Reply, Request, UnitOp, pack};

const LENGTH: usize = size_of::<u32>();
/// A frame of this size is given room of its own as soon as its length is known.
const LARGE: usize = 32 << 10;
/// Input with less room than this is moved. A large frame gets twice this for the next one's start.
const LEAST_ROOM: usize = 2 << 10;

/// Pairs a reply with its request, on one connection.
pub type CallId = u64;

/// What a frame holds: a [`Request`] or a [`Reply`], or a message between two clients.
pub trait Message: Serialize + DeserializeOwned {
    /// Bytes in its frame, after the length.
    const MAX_FRAME: usize = MAX_FRAME;
    /// Those of them that are not the bodies of its entries.
    const MAX_MESSAGE: usize = MAX_MESSAGE;

    /// The bodies of the entries that the message carries.
    fn body(&self) -> Option<&Bytes> {
        None
    }

    /// The same, to attach them.
    fn body_mut(&mut self) -> Option<&mut Bytes> {
        None
    }

    /// Bytes that are sent after those, and arrive as one with them.
    fn more_body(&self) -> &[Bytes] {
        &[]
    }
}

impl Message for Request {
    fn body(&self) -> Option<&Bytes> {
        let Self::Unit { op: UnitOp::Write(write), .. } = self else { return None };
        Some(&write.batch.body)
    }

    fn body_mut(&mut self) -> Option<&mut Bytes> {
        let Self::Unit { op: UnitOp::Write(write), .. } = self else { return None };
        Some(&mut write.batch.body)
    }

    fn more_body(&self) -> &[Bytes] {
        let Self::Unit { op: UnitOp::Write(write), .. } = self else { return &[] };
        write.more_body.as_deref().unwrap_or_default()
    }
}

impl Message for Reply {
    fn body(&self) -> Option<&Bytes> {
        match self {
            Self::Entry(entry) => Some(&entry.body),
            Self::Page(page) => Some(&page.batch.body),
            _ => None,
        }
    }

    fn body_mut(&mut self) -> Option<&mut Bytes> {
        match self {
            Self::Entry(entry) => Some(&mut entry.body),
            Self::Page(page) => Some(&mut page.batch.body),
            _ => None,
        }
    }
}

/// The peer broke the protocol, and nothing after this on the connection can be trusted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    /// The length is past [`Message::MAX_FRAME`].
    #[error("a frame of {0} bytes is over the limit")]
    TooLarge(usize),
    /// The bytes are not a message.
    #[error("a frame is malformed: {0}")]
    Malformed(#[from] postcard::Error),
    /// The message ended before its frame did.
    #[error("a frame has bytes after its message")]
    Trailing,
}

/// Adds a frame to `output`.
pub fn encode(id: CallId, message: &impl Message, output: &mut Vec<u8>) {
    encode_head(id, message, pieces(message).map(Bytes::len).sum(), output);
    pieces(message).for_each(|piece| output.extend_from_slice(piece));
}

/// All of a message's body.
pub fn pieces(message: &impl Message) -> impl Iterator<Item = &Bytes> {
    message.body().into_iter().chain(message.more_body())
}

/// Adds a frame whose message has `body` in place of its own, which saves copying it there first.
pub fn encode_with_body(id: CallId, message: &impl Message, body: &[u8], output: &mut Vec<u8>) {
    encode_head(id, message, body.len(), output);
    output.extend_from_slice(body);
}

/// Adds all of a frame but the `body_len` bytes of its message's body, which must be sent next.
pub fn encode_head(id: CallId, message: &impl Message, body_len: usize, output: &mut Vec<u8>) {
    let start = output.len();
    output.extend_from_slice(&[0; LENGTH]);
    pack(&(id, message), output);
    let length = (output.len() - start - LENGTH + body_len) as u32;
    output[start..start + LENGTH].copy_from_slice(&length.to_le_bytes());
}

/// Makes room to receive about `window` bytes, if there is next to none. So a large frame arrives
/// in the room that [`decode`] has made for it, and is not copied.
pub fn make_room(input: &mut BytesMut, window: usize) {
    if input.capacity() - input.len() < LEAST_ROOM {
        input.reserve(window);
    }
}

/// Takes the first frame out of `input`, if all of it has arrived.
#[inline]
pub fn decode<M: Message>(input: &mut BytesMut) -> Result<Option<(CallId, M)>, FrameError> {
    let Some((length, rest)) = input.split_first_chunk() else { return Ok(None) };
    let length = u32::from_le_bytes(*length) as usize;
    if length > M::MAX_FRAME {
        return Err(FrameError::TooLarge(length));
    }
    let Some(frame) = rest.get(..length) else {
        if length >= LARGE {
            input.reserve(length - rest.len() + 2 * LEAST_ROOM);
        }
        return Ok(None);
    };
    let head = &frame[..length.min(M::MAX_MESSAGE)];
    let ((id, mut message), unused) = postcard::take_from_bytes::<(CallId, M)>(head)?;
    let used = head.len() - unused.len();
    input.advance(LENGTH + used);
    match message.body_mut() {
        Some(body) => *body = input.split_to(length - used).freeze(),
        None if used < length => return Err(FrameError::Trailing),
        None => {}
    }
    Ok(Some((id, message)))
}
