//! What an offset can hold, and what a write carries.

use std::array;
use std::ops::Range;

use crate::cluster::{Epoch, OFFSETS, Offset};

/// The entries that one token was taken for. It stands for their stamp too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Part {
    pub(crate) epoch: u8,
    pub(crate) writer: u8,
    pub(crate) first: u8,
    pub(crate) len: u8,
    /// For a part on the stream, one past the stream's last offset before it, or else the base.
    pub(crate) backpointer: Option<u8>,
}

impl Part {
    pub(crate) fn epoch(self) -> Epoch {
        self.epoch.into()
    }

    pub(crate) fn offsets(self) -> Range<Offset> {
        self.first.into()..(self.first + self.len).into()
    }

    /// The offsets that its backpointer shows to be clear of the stream.
    pub(crate) fn clear(self) -> Range<Offset> {
        self.backpointer.unwrap_or(self.first).into()..self.first.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Value {
    Junk,
    Data(Part),
}

impl Value {
    pub(crate) fn part(self) -> Option<Part> {
        if let Self::Data(part) = self { Some(part) } else { None }
    }

    pub(crate) fn is_on_stream(self) -> bool {
        self.part().is_some_and(|part| part.backpointer.is_some())
    }
}

/// Entries with one stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Batch {
    pub(crate) value: Value,
    has: [bool; OFFSETS],
}

impl Batch {
    pub(crate) fn new(value: Value, has: impl Fn(Offset) -> bool) -> Self {
        Self { value, has: array::from_fn(has) }
    }

    pub(crate) fn one(value: Value, offset: Offset) -> Self {
        Self::new(value, |it| it == offset)
    }

    pub(crate) fn whole(part: Part) -> Self {
        Self::new(Value::Data(part), |offset| part.offsets().contains(&offset))
    }

    pub(crate) fn has(self, offset: Offset) -> bool {
        self.has[offset]
    }

    pub(crate) fn offsets(self) -> impl Iterator<Item = Offset> {
        (0..OFFSETS).filter(move |offset| self.has[*offset])
    }
}
