//! How keys are stored: bytes whose order is that of the values.
//!
//! The order is what `#[derive(Ord)]` gives. Integers of every width compare by value, strings and
//! bytes by their bytes, and floats by [`f64::total_cmp`]. Tuples, structs and sequences compare
//! field by field, `None` comes before `Some`, and variants come in the order declared. Names are
//! not stored, so fields and variants must keep their order. A map or a hash set cannot be part of
//! a key. The ranges of a type that has some other order follow that, but must read every key.
//!
//! Each value is a tag and a body:
//!
//! | Tag | Value | Body |
//! |---|---|---|
//! | `01` | `()`, `None` | |
//! | `02` | `Some` | the value |
//! | `03`, `04` | `false`, `true` | |
//! | `20` − n | a negative integer | its n low bytes, big-endian |
//! | `20` + n | zero or a positive integer | its n bytes, big-endian |
//! | `31` | a float | 8 bytes, with the sign bit flipped, and every bit if it is negative |
//! | `32`, `33` | a string or `char`, bytes | the bytes, with `FF` after each `00`; then `00` |
//! | `34` | a tuple, struct or sequence | the values, then `00` |
//! | `35` | a variant | its index as an integer, then its value |

mod any;
mod de;
mod order;
mod sample;
mod ser;
mod shape;
#[cfg(test)]
mod tests;

use milonga_runtime::Error;
use milonga_runtime::limits::MAX_DEPTH;
use serde::Serialize;
use serde::de::{DeserializeOwned, Error as _};

pub use self::any::{AnyKey, KeySchema};
pub(crate) use self::order::{ByteOrder, agrees};
pub(crate) use self::sample::KeySamples;
pub(crate) use self::shape::KeyShape;

const END: u8 = 0x00;
const NONE: u8 = 0x01;
const SOME: u8 = 0x02;
const FALSE: u8 = 0x03;
const TRUE: u8 = 0x04;
const ZERO: u8 = 0x20;
const FLOAT: u8 = 0x31;
const STRING: u8 = 0x32;
const BYTES: u8 = 0x33;
const SEQUENCE: u8 = 0x34;
const VARIANT: u8 = 0x35;
/// Follows a zero that is part of a string. It is above every tag, so a longer string sorts later.
const ESCAPE: u8 = 0xFF;
/// Every key starts with a lower byte.
pub(crate) const CEILING: u8 = 0x80;

/// The bytes of a key, which need no allocation at the usual sizes.
pub(crate) type Inline = tinyvec::TinyVec<[u8; 28]>;

/// The bytes of a key. An object of your own can use them for its [`Keys`](crate::Keys).
pub fn encode<K: Serialize + ?Sized>(key: &K) -> Result<Vec<u8>, Error> {
    Ok(to_inline(key)?.to_vec())
}

pub(crate) fn to_inline<K: Serialize + ?Sized>(key: &K) -> Result<Inline, Error> {
    let mut encoder = ser::KeyEncoder { output: Inline::new(), depth: 0 };
    key.serialize(&mut encoder).map_err(|why| Error::Encode(why.to_string()))?;
    Ok(encoder.output)
}

/// The key that has these bytes.
pub fn decode<K: DeserializeOwned>(bytes: &[u8]) -> Result<K, Error> {
    let mut decoder = de::KeyDecoder { input: bytes, depth: 0 };
    let key = K::deserialize(&mut decoder).and_then(|key| match decoder.input {
        [] => Ok(key),
        _ => Err(KeyError::custom("it has more parts")),
    });
    let name = std::any::type_name::<K>();
    key.map_err(|why| Error::Decode(format!("a stored key is not a {name}: {why}")))
}

/// The tuple whose fields' bytes these are, one after another.
pub(crate) fn decode_fields<K: DeserializeOwned>(fields: &[u8]) -> Result<K, Error> {
    decode(&[&[SEQUENCE], fields, &[END]].concat())
}

/// Bytes that are above a value and whatever values follow it, and not above any higher value.
pub(crate) fn past(value: &[u8]) -> Vec<u8> {
    [value, &[ESCAPE]].concat()
}

/// The bytes from which, and below which, lie the keys that start with this one.
pub(crate) fn starting_with(prefix: &[u8]) -> (Vec<u8>, Vec<u8>) {
    match prefix {
        [text @ .., END] if matches!(text, [STRING | BYTES, ..]) => {
            // Any byte can follow in text. The tag is one that can be raised.
            let last = text.iter().rposition(|byte| *byte < u8::MAX).unwrap_or_default();
            (text.into(), [&text[..last], &[text[last] + 1]].concat())
        }
        [fields @ .., END] if matches!(fields, [SEQUENCE, ..]) => (fields.into(), past(fields)),
        _ => (prefix.into(), past(prefix)),
    }
}

/// It is only a message.
type KeyError = serde::de::value::Error;

/// Counts one more level of nesting.
fn deepen(depth: &mut usize) -> Result<(), KeyError> {
    *depth += 1;
    if *depth > MAX_DEPTH {
        return Err(KeyError::custom(format!("a key can nest {MAX_DEPTH} levels")));
    }
    Ok(())
}
