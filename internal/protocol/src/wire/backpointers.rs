//! A stream's last offsets.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::wire::Offset;
use crate::wire::limits::BACKPOINTERS;

/// The last offsets granted to a stream, newest first.
///
/// Fewer than [`BACKPOINTERS`] means that the epoch has no others: the rest are below its base.
///
/// Each is an offset plus one, or zero for none. In a message they are one string of little-endian
/// words: a sequencer sends millions a second, and as varints they took a quarter of its time.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Backpointers([u64; BACKPOINTERS]);

const WORD: usize = size_of::<u64>();

fn offset(word: u64) -> Option<Offset> {
    word.checked_sub(1).map(Offset)
}

impl Backpointers {
    /// Records a newer offset, and forgets the oldest if there is no room.
    #[inline]
    pub fn push(&mut self, offset: Offset) {
        let older = self.0;
        self.0 = std::array::from_fn(|at| if at == 0 { offset.next().0 } else { older[at - 1] });
    }

    /// The offsets, newest first.
    pub fn iter(&self) -> impl Iterator<Item = Offset> + use<> {
        self.0.into_iter().filter_map(offset)
    }

    /// The newest offset.
    pub fn newest(&self) -> Option<Offset> {
        offset(self.0[0])
    }

    /// The offset below which this epoch may have granted others, if there is one.
    pub fn horizon(&self) -> Option<Offset> {
        offset(self.0[BACKPOINTERS - 1])
    }

    /// How far each is below `from`, with zero for none.
    pub(crate) fn distances(&self, from: Offset) -> [u64; BACKPOINTERS] {
        self.0.map(|word| offset(word).map_or(0, |at| from.0.saturating_sub(at.0)))
    }
}

impl std::fmt::Debug for Backpointers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl Serialize for Backpointers {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0.map(u64::to_le_bytes).as_flattened())
    }
}

impl<'de> Deserialize<'de> for Backpointers {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = <&[u8]>::deserialize(deserializer)?;
        let bytes: &[u8; BACKPOINTERS * WORD] = bytes.try_into().map_err(D::Error::custom)?;
        Ok(Self(std::array::from_fn(|at| u64::from_le_bytes(bytes.as_chunks().0[at]))))
    }
}
