//! The way in for `tests/fuzz`, which alone compiles this.

use bytes::Bytes;

use crate::ids::{ObjectId, Position};
use crate::playback::{ObjectSnapshot, Playback, PlaybackState};
pub use crate::remote::fuzzing::read_remotely;
use crate::view::TypedView;
use crate::{Object, Offset, record};

/// Plays each of these as a record of an entry of its own, and then as a whole entry, from a
/// checkpoint whose state is `state` if that is one.
pub fn play<O: Object>(state: &[u8], records: &[&[u8]]) {
    // A checkpoint has it in MessagePack, whose field names would take a fuzzer long to find.
    let state = postcard::from_bytes::<PlaybackState>(state);
    let snapshot = ObjectSnapshot {
        state: state.unwrap_or_default(),
        view: Some(TypedView::<O>::blank()),
        ..ObjectSnapshot::default()
    };
    let mut playback = Playback::new(ObjectId::DIRECTORY, 0, snapshot, Position::END);
    let framed = |bytes: &[u8]| {
        [&record::begin_entry(0, 0), &(bytes.len() as u32).to_le_bytes()[..], bytes].concat()
    };
    let entries = records.iter().map(|it| framed(it)).chain(records.iter().map(|it| it.to_vec()));
    let mut entries = (0..).map(Offset).zip(entries.map(Bytes::from));
    if entries.try_for_each(|(offset, entry)| playback.feed(offset, &entry)).is_ok() {
        playback.snapshot();
    }
}

/// An object whose updates are easy to hit on, so that playback goes on past them.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct ByteSum(u64);

impl Object for ByteSum {
    const KIND: &str = "tally";
    type Update = u8;
    type Output = ();

    fn apply(&mut self, update: u8, _: crate::Place) {
        self.0 += u64::from(update);
    }
}
