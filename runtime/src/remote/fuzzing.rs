//! The way in for the fuzzer of remote reads.

use bytes::{Bytes, BytesMut};
use milonga_protocol::wire::frame::{self, Message};

use super::protocol::{RemoteRead, RemoteReply};
use super::server::pack;
use crate::ids::Position;
use crate::playback::PlaybackState;
use crate::view::TypedView;
use crate::{Keys, Open, Page};

/// The message of a frame that has these bytes after its length.
fn message<M: Message>(bytes: &[u8]) -> Option<M> {
    let framed = [&(bytes.len() as u32).to_le_bytes(), bytes].concat();
    frame::decode(&mut BytesMut::from(&framed[..])).ok()?.map(|(_, message)| message)
}

/// Loads a view from `reply`, which is a host's or just the view in one. Answers `request` from it.
pub fn read_remotely<T: Open>(reply: &[u8], request: &[u8]) {
    let bytes = match message(reply) {
        Some(RemoteReply(Ok(slice))) => slice.view,
        _ => Bytes::copy_from_slice(reply),
    };
    let mut view = TypedView::<T::Object>::blank();
    if view.load(&mut bytes.into()).is_err() {
        view = TypedView::<T::Object>::blank();
    }
    let (keys, since, page) = match message(request) {
        Some(RemoteRead { keys, since, page, .. }) => (keys, since, page),
        None => (Keys::all(), Position::END, None),
    };
    PlaybackState::default().versions.changed(keys.packed(), since);
    if let Ok(Some(answer)) = pack(&*view.page(&keys, page.unwrap_or(Page::WHOLE))) {
        view.load(&mut answer.into()).expect("what a host sends can be loaded");
    }
}
