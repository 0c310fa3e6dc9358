//! Users' keys and values, as views hold them.

use std::fmt;
use std::marker::PhantomData;

use milonga_runtime::{Error, encoding};
use serde::de::{DeserializeOwned, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::key::Inline;

/// Bytes that serde treats as one string of bytes, whatever holds them.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Blob<B>(pub(crate) B);

/// An encoded key.
pub(crate) type Key = Blob<Inline>;

/// An encoded value.
pub(crate) type Value = Blob<Vec<u8>>;

impl Key {
    pub(crate) fn encode<K: Serialize + ?Sized>(key: &K) -> Result<Self, Error> {
        crate::key::to_inline(key).map(Self)
    }

    /// For a key that is to be stored, which must read back equal as a `K`.
    pub(crate) fn checked<K: Serialize + DeserializeOwned>(
        key: &(impl Serialize + ?Sized),
    ) -> Result<Self, Error> {
        let encoded = Self::encode(key)?;
        if !encoding::is_plain::<K, _>(key) {
            encoding::check_copy(key, encoded.decode::<K>())?;
        }
        Ok(encoded)
    }

    pub(crate) fn decode<K: DeserializeOwned>(&self) -> Result<K, Error> {
        crate::key::decode(&self.0)
    }
}

impl Value {
    /// Fails unless it reads back equal as a `V`.
    pub(crate) fn encode<V: Serialize + DeserializeOwned>(
        value: &(impl Serialize + ?Sized),
    ) -> Result<Self, Error> {
        encoding::encode_checked::<V>(value).map(Self)
    }

    pub(crate) fn decode<V: DeserializeOwned>(&self) -> Result<V, Error> {
        encoding::decode(&self.0)
    }

    pub(crate) fn bytes(value: &Option<Self>) -> Option<&[u8]> {
        value.as_ref().map(Self::as_ref)
    }

    pub(crate) fn decode_some<V: DeserializeOwned>(
        value: Option<impl AsRef<[u8]>>,
    ) -> Result<Option<V>, Error> {
        value.map(|value| encoding::decode(value.as_ref())).transpose()
    }
}

impl<B: Holder> From<&[u8]> for Blob<B> {
    fn from(bytes: &[u8]) -> Self {
        Self(B::copy_of(bytes))
    }
}

impl<B: AsRef<[u8]>> AsRef<[u8]> for Blob<B> {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

impl<B: AsRef<[u8]>> Serialize for Blob<B> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.as_ref())
    }
}

/// What a [`Blob`] can be read into, with one copy.
pub trait Holder {
    fn copy_of(bytes: &[u8]) -> Self;
}

impl Holder for Vec<u8> {
    fn copy_of(bytes: &[u8]) -> Self {
        bytes.into()
    }
}

impl Holder for Inline {
    #[inline]
    fn copy_of(bytes: &[u8]) -> Self {
        bytes.into()
    }
}

impl<'de, B: Holder> Deserialize<'de> for Blob<B> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Copier<B>(PhantomData<B>);

        impl<B: Holder> Visitor<'_> for Copier<B> {
            type Value = Blob<B>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("bytes")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Blob<B>, E> {
                Ok(bytes.into())
            }
        }

        deserializer.deserialize_bytes(Copier(PhantomData))
    }
}
