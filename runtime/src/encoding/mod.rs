//! How users' types are stored: MessagePack, with the names of fields and variants.
//!
//! MessagePack has one nil, so it cannot tell `Some(None)` from `None`. What it would change is
//! stored in the *tagged* encoding, which has a tag for each kind of value in serde's data model.
//! Only a [plain](is_plain) value is stored before it has been read back and found equal.
//!
//! A type's serde code is large. rustc compiles a generic function that is never inlined only in the
//! first crate that needs it, so those that hold such code are marked so.

mod chunks;
mod de;
mod digest;
mod ser;
mod tags;
#[cfg(test)]
mod tests;

use std::any::type_name;
use std::hash::RandomState;
use std::io;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;

pub(crate) use self::chunks::{ChunkReader, ChunkWriter};
use self::digest::{Sequences, digest};
pub use self::ser::is_hash_set;
use self::tags::TAGGED;
use crate::Error;
use crate::limits::{MAX_DEPTH, MAX_VIEW_DEPTH};

/// Room for a small value, and the update that carries it.
pub(crate) const USUAL_SIZE: usize = 192;

#[derive(Clone, Copy)]
pub(crate) enum Encoding {
    MessagePack,
    Tagged,
}

impl Encoding {
    pub(crate) fn write<T: Serialize + ?Sized>(
        self,
        value: &T,
        mut output: impl io::Write,
    ) -> Result<(), Error> {
        match self {
            Self::MessagePack => {
                let mut encoder = rmp_serde::Serializer::new(output).with_struct_map();
                value.serialize(&mut encoder).map_err(unwritable)
            }
            Self::Tagged => ser::write(value, &mut output).map_err(unwritable),
        }
    }

    /// The encoding to try after MessagePack has failed for this cause, if another might help.
    pub(crate) fn fallback(cause: Error) -> Result<Self, Error> {
        match cause {
            Error::Encode(_) => Ok(Self::Tagged),
            _ => Err(cause),
        }
    }
}

/// A vector as a writer, with no call to `memcpy` for a marker or a length.
struct Appender<'a>(&'a mut Vec<u8>);

impl io::Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline(always)]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The MessagePack of a value that is known to read back from it. For any other there is
/// [`encode_checked`].
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::with_capacity(USUAL_SIZE);
    append(value, &mut bytes).map(|()| bytes)
}

/// [`encode`], onto the end of `bytes`.
#[inline(never)]
pub fn append<T: Serialize + ?Sized>(value: &T, bytes: &mut Vec<u8>) -> Result<(), Error> {
    Encoding::MessagePack.write(value, Appender(bytes))
}

/// Bytes from which a `T` that equals `value` can be read back.
pub fn encode_checked<T: Serialize + DeserializeOwned>(
    value: &(impl Serialize + ?Sized),
) -> Result<Vec<u8>, Error> {
    if is_plain::<T, _>(value) {
        return encode(value);
    }
    let mut bytes = Vec::with_capacity(USUAL_SIZE);
    append_checked::<T>(value, &mut bytes).map(|()| bytes)
}

/// [`encode_checked`], onto the end of `bytes`.
#[inline(never)]
pub(crate) fn append_checked<T: Serialize + DeserializeOwned>(
    value: &(impl Serialize + ?Sized),
    bytes: &mut Vec<u8>,
) -> Result<(), Error> {
    // This comes first, because it alone stops at a depth that the stack can take.
    let (original, start) = (Original::new(value, MAX_DEPTH)?, bytes.len());
    let mut attempt = |encoding: Encoding| {
        bytes.truncate(start);
        encoding.write(value, Appender(bytes))?;
        original.compare(decode::<T>(&bytes[start..]))
    };
    attempt(Encoding::MessagePack).or_else(|cause| attempt(Encoding::fallback(cause)?))
}

/// Whether `value` is text, bytes or an integer that always reads back as an equal `T`, in a key too.
#[inline]
pub fn is_plain<T, V: ?Sized>(_value: &V) -> bool {
    macro_rules! any_of {
        ($($given:ty),+) => { [$(typeid::of::<$given>()),+].contains(&typeid::of::<V>()) };
    }
    let stored = typeid::of::<T>();
    (stored == typeid::of::<String>() && any_of!(str, &str))
        || (stored == typeid::of::<Vec<u8>>() && any_of!([u8]))
        || (stored == typeid::of::<V>()
            && any_of!(String, Vec<u8>, Bytes, ByteBuf, bool, u8, u16, u32, u64, i32, i64))
}

/// The value that has these bytes. Fields that `T` lacks are ignored.
#[inline(never)]
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    if let [TAGGED, rest @ ..] = bytes {
        return de::read(&mut &*rest, MAX_DEPTH).map_err(not_a::<T>);
    }
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes);
    // The decoder refuses the level that it is given.
    decoder.set_max_depth(MAX_DEPTH + 1);
    T::deserialize(&mut decoder).map_err(not_a::<T>)
}

/// Reads a view, which is allowed to be deeper than the updates that built it.
#[inline(never)]
pub(crate) fn read<T: DeserializeOwned>(input: &mut ChunkReader) -> Result<T, Error> {
    if input.eat(TAGGED) {
        return de::read(input, MAX_VIEW_DEPTH).map_err(not_a::<T>);
    }
    let mut decoder = rmp_serde::Deserializer::new(input);
    decoder.set_max_depth(MAX_VIEW_DEPTH + 1);
    T::deserialize(&mut decoder).map_err(not_a::<T>)
}

/// Fails unless `copy`, which was decoded from the bytes of `value`, equals it.
pub fn check_copy<T: Serialize>(
    value: &(impl Serialize + ?Sized),
    copy: Result<T, Error>,
) -> Result<(), Error> {
    Original::new(value, MAX_VIEW_DEPTH)?.compare(copy)
}

/// Whether these bytes decode to a value that equals `expected`, though they may not be its bytes.
///
/// Values are equal if they show serde the same, but for the order of maps and hash sets. So floats
/// are compared by their bits, and a NaN equals itself.
pub fn holds<T: Serialize + DeserializeOwned>(bytes: &[u8], expected: &T) -> Result<bool, Error> {
    // A secret key, so that nobody can choose values whose digests collide.
    let key = RandomState::new();
    let of = |value: &T| digest(value, &key, Sequences::Ordered, MAX_VIEW_DEPTH);
    let stored = of(&decode(bytes)?)?;
    if stored == of(expected)? {
        return Ok(true);
    }
    // One that differs from itself would differ for ever, and a caller would retry for ever.
    if of(&decode(bytes)?)? != stored {
        return Err(Error::Encode(format!(
            "a {} cannot be compared, since it differs each time that it is read: it has a default \
             that varies, or a sequence in no fixed order where a HashSet or a BTreeSet would do",
            type_name::<T>()
        )));
    }
    Ok(false)
}

/// A value that copies are compared with.
struct Original<'a, T: ?Sized> {
    value: &'a T,
    digest: u64,
}

impl<'a, T: Serialize + ?Sized> Original<'a, T> {
    const HASHER: foldhash::quality::FixedState = foldhash::quality::FixedState::with_seed(0);

    fn new(value: &'a T, depth: usize) -> Result<Self, Error> {
        Ok(Self { value, digest: digest(value, &Self::HASHER, Sequences::Ordered, depth)? })
    }

    fn compare<C: Serialize>(&self, copy: Result<C, Error>) -> Result<(), Error> {
        let copy = copy.map_err(|why| Error::Encode(format!("it would not read back ({why})")))?;
        let (hasher, depth) = (&Self::HASHER, MAX_VIEW_DEPTH);
        // A type that reorders a sequence as it reads it is a set, whatever its name.
        if digest(&copy, hasher, Sequences::Ordered, depth)? == self.digest
            || digest(&copy, hasher, Sequences::Unordered, depth)?
                == digest(self.value, hasher, Sequences::Unordered, depth)?
        {
            return Ok(());
        }
        Err(Error::Encode(format!("this {} would read back as another value", type_name::<C>())))
    }
}

fn unwritable(error: impl ToString) -> Error {
    Error::Encode(error.to_string())
}

fn not_a<T>(error: impl std::fmt::Display) -> Error {
    undecodable(type_name::<T>(), &error)
}

fn undecodable(wanted: &str, error: &dyn std::fmt::Display) -> Error {
    Error::Decode(format!("what is stored is not a {wanted}: {error}"))
}
