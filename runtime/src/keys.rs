//! What an update may write and what a transaction has read.

use std::fmt;
use std::ops::{Bound, Range, RangeBounds};

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;
use tinyvec::TinyVec;

use crate::packed::{Pack, Unpack};

/// A set of keys and ranges of keys, within one object.
///
/// Keys are bytes, in lexicographic order. They decide conflicts and nothing else, so an
/// object can give them any meaning.
#[derive(Clone, Default, PartialEq, Eq)]
#[must_use]
pub struct Keys(TinyVec<[u8; 64]>);

/// One member of [`Keys`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Span<'a> {
    /// One key.
    Key(#[serde(with = "serde_bytes")] &'a [u8]),
    /// The keys from the first up to the second, which is left out. None has no end.
    Range(
        #[serde(with = "serde_bytes")] &'a [u8],
        #[serde(borrow, with = "serde_bytes")] Option<&'a [u8]>,
    ),
}

impl Span<'_> {
    pub(crate) const ALL: Self = Self::Range(&[], None);

    /// Whether the key is in this span.
    pub fn contains(self, key: &[u8]) -> bool {
        match self {
            Self::Key(own) => own == key,
            Self::Range(start, end) => start <= key && end.is_none_or(|end| key < end),
        }
    }

    /// Whether some key is in both spans. Neither is empty.
    pub(crate) fn overlaps(self, other: Span<'_>) -> bool {
        self.contains(other.first()) || other.contains(self.first())
    }

    pub(crate) fn first(&self) -> &[u8] {
        let (Self::Key(first) | Self::Range(first, _)) = self;
        first
    }

    fn is_empty(self) -> bool {
        matches!(self, Self::Range(start, Some(end)) if start >= end)
    }

    #[inline]
    fn pack(self, output: &mut impl Pack) {
        output.byte(matches!(self, Self::Range(..)).into());
        output.bytes(self.first());
        if let Self::Range(_, end) = self {
            output.option(end, Pack::bytes);
        }
    }
}

impl Keys {
    /// No key. An update that writes none conflicts with nothing.
    #[inline]
    pub fn none() -> Self {
        Self::default()
    }

    /// Every key.
    pub fn all() -> Self {
        Self::none().with(Span::ALL)
    }

    /// One key.
    #[inline]
    pub fn one(key: impl AsRef<[u8]>) -> Self {
        let mut keys = Self::none();
        Span::Key(key.as_ref()).pack(&mut keys.0);
        keys
    }

    /// The keys in a range.
    pub fn range<K: AsRef<[u8]>>(range: impl RangeBounds<K>) -> Self {
        let successor = |key: &K| [key.as_ref(), &[0]].concat();
        let start = match range.start_bound() {
            Bound::Included(key) => key.as_ref().to_vec(),
            Bound::Excluded(key) => successor(key),
            Bound::Unbounded => Vec::new(),
        };
        let end = match range.end_bound() {
            Bound::Included(key) => Some(successor(key)),
            Bound::Excluded(key) => Some(key.as_ref().to_vec()),
            Bound::Unbounded => None,
        };
        Self::none().with(Span::Range(&start, end.as_deref()))
    }

    /// These keys and those of `span`.
    pub fn with(mut self, span: Span<'_>) -> Self {
        if !span.is_empty() {
            span.pack(&mut self.0);
        }
        self
    }

    /// Adds the keys of `other`.
    #[inline]
    pub fn extend(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }

    /// The members, as they were added. They may overlap.
    pub fn spans(&self) -> impl Iterator<Item = Span<'_>> {
        self.packed()
    }

    #[inline]
    pub(crate) fn packed(&self) -> PackedKeys<'_> {
        PackedKeys(&self.0)
    }

    /// The members that were added while its packed size went from one number to another.
    pub(crate) fn added(&self, sizes: Range<usize>) -> PackedKeys<'_> {
        PackedKeys(&self.0[sizes])
    }

    /// Drops repeated members.
    pub(crate) fn dedup(&mut self) {
        let mut spans: Vec<_> = self.spans().collect();
        spans.sort_unstable();
        spans.dedup();
        *self = spans.into_iter().fold(Self::none(), Self::with);
    }
}

impl FromIterator<Keys> for Keys {
    fn from_iter<I: IntoIterator<Item = Self>>(all: I) -> Self {
        Self(all.into_iter().flat_map(|keys| keys.0).collect())
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.spans()).finish()
    }
}

impl From<PackedKeys<'_>> for Keys {
    fn from(packed: PackedKeys<'_>) -> Self {
        Self(packed.0.into())
    }
}

impl Serialize for Keys {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Keys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = serde_bytes::ByteBuf::deserialize(deserializer)?;
        PackedKeys::checked(&bytes)
            .map(Self::from)
            .ok_or_else(|| D::Error::custom("malformed keys"))
    }
}

/// Well-formed spans, one after another, where they lie in a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PackedKeys<'a>(&'a [u8]);

impl<'a> PackedKeys<'a> {
    #[inline]
    pub(crate) fn checked(bytes: &'a [u8]) -> Option<Self> {
        let mut rest = Self(bytes);
        while !rest.is_empty() {
            rest.next().filter(|span| !span.is_empty())?;
        }
        Some(Self(bytes))
    }

    pub(crate) fn bytes(self) -> &'a [u8] {
        self.0
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn size(self) -> usize {
        self.0.len()
    }

    pub(crate) fn overlaps(mut self, span: Span<'_>) -> bool {
        self.any(|own| own.overlaps(span))
    }
}

impl<'a> Iterator for PackedKeys<'a> {
    type Item = Span<'a>;

    #[inline]
    fn next(&mut self) -> Option<Span<'a>> {
        let mut input = Unpack(self.0);
        let (is_range, first) = (input.flag()?, input.bytes()?);
        let span = match is_range {
            true => Span::Range(first, input.option(Unpack::bytes)?),
            false => Span::Key(first),
        };
        self.0 = input.0;
        Some(span)
    }
}

/// An owned key, which needs no allocation at the usual sizes.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct KeyBytes(SmallVec<[u8; 24]>);

impl From<&[u8]> for KeyBytes {
    fn from(key: &[u8]) -> Self {
        Self(SmallVec::from_slice(key))
    }
}

impl std::borrow::Borrow<[u8]> for KeyBytes {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl std::ops::Deref for KeyBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl Serialize for KeyBytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for KeyBytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Bytes;

        impl serde::de::Visitor<'_> for Bytes {
            type Value = KeyBytes;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a key")
            }

            fn visit_bytes<E>(self, key: &[u8]) -> Result<KeyBytes, E> {
                Ok(key.into())
            }
        }

        deserializer.deserialize_bytes(Bytes)
    }
}
