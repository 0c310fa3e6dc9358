//! A key or a value of any type, and how it is printed.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt::{self, Write};

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Number, Value, json};

use crate::output::Exact;

/// Commands store text and bytes. A program may have stored anything else.
#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub(super) enum Datum {
    Text(String),
    Bytes(#[serde(serialize_with = "as_bytes")] Vec<u8>),
    Other(Value),
}

fn as_bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

/// It has no order of its own, so keys are listed in that of their bytes.
impl PartialOrd for Datum {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

impl From<Vec<u8>> for Datum {
    fn from(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes).map_or_else(|error| Self::Bytes(error.into_bytes()), Self::Text)
    }
}

impl Datum {
    /// Its exact bytes, or else its JSON.
    pub(super) fn bytes(&self) -> Cow<'_, [u8]> {
        match self {
            Self::Text(text) => text.as_bytes().into(),
            Self::Bytes(bytes) => bytes.into(),
            Self::Other(value) => value.to_string().into_bytes().into(),
        }
    }

    /// Its form between tabs.
    pub(super) fn field(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) => field(text),
            Self::Bytes(bytes) => str::from_utf8(bytes).map_or_else(|_| quote(bytes).into(), field),
            Self::Other(value) => value.to_string().into(),
        }
    }

    /// What `--json` prints of a key and its value.
    pub(super) fn describe(self, key: Self) -> Value {
        self.describe_in(json!({ "key": key.into_json() }))
    }

    /// A JSON object's fields, and those of this value.
    pub(super) fn describe_in(self, mut object: Value) -> Value {
        let fields = match self {
            Self::Other(value) => json!({ "json": value }),
            _ => json!(Exact::of(&self.bytes())),
        };
        if let (Value::Object(object), Value::Object(fields)) = (&mut object, fields) {
            object.extend(fields);
        }
        object
    }

    pub(super) fn into_json(self) -> Value {
        match self {
            Self::Text(text) => text.into(),
            Self::Bytes(bytes) => bytes.into(),
            Self::Other(value) => value,
        }
    }
}

/// Text between tabs: quoted and escaped if it could be misread, and otherwise unchanged.
pub(crate) fn field(text: &str) -> Cow<'_, str> {
    let is_plain = !text.starts_with('"') && !text.contains(char::is_control);
    if is_plain { text.into() } else { quote(text.as_bytes()).into() }
}

fn quote(bytes: &[u8]) -> String {
    let mut quoted = String::from('"');
    let escape = |quoted: &mut String, bytes: &[u8]| {
        write!(quoted, "{}", bytes.escape_ascii()).expect("a string takes every write");
    };
    for chunk in bytes.utf8_chunks() {
        for letter in chunk.valid().chars() {
            if letter.is_control() || matches!(letter, '"' | '\\') {
                escape(&mut quoted, letter.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                quoted.push(letter);
            }
        }
        escape(&mut quoted, chunk.invalid());
    }
    quoted + "\""
}

impl<'de> Deserialize<'de> for Datum {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Anything)
    }
}

/// JSON's own visitor refuses bytes, wide integers, and maps whose keys are not strings.
struct Anything;

/// A number that JSON cannot hold becomes a string.
macro_rules! numbers {
    ($($method:ident($kind:ty) => $convert:expr),+ $(,)?) => {
        $(fn $method<E>(self, number: $kind) -> Result<Datum, E> {
            Ok(Datum::Other($convert(number).map_or_else(|| number.to_string().into(), Value::Number)))
        })+
    };
}

impl<'de> Visitor<'de> for Anything {
    type Value = Datum;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    numbers! {
        visit_i64(i64) => |number| Some(Number::from(number)),
        visit_u64(u64) => |number| Some(Number::from(number)),
        visit_i128(i128) => Number::from_i128,
        visit_u128(u128) => Number::from_u128,
        visit_f64(f64) => Number::from_f64,
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Datum, E> {
        Ok(Datum::Other(flag.into()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Datum, E> {
        Ok(Datum::Text(text.into()))
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Datum, E> {
        Ok(Datum::Bytes(bytes.into()))
    }

    fn visit_unit<E>(self) -> Result<Datum, E> {
        Ok(Datum::Other(Value::Null))
    }

    fn visit_none<E: serde::de::Error>(self) -> Result<Datum, E> {
        self.visit_unit()
    }

    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<Datum, D::Error> {
        Datum::deserialize(inner)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<Datum, D::Error> {
        Datum::deserialize(inner)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Datum, A::Error> {
        let mut all = Vec::new();
        while let Some(item) = items.next_element::<Datum>()? {
            all.push(item.into_json());
        }
        Ok(Datum::Other(all.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Datum, A::Error> {
        let mut all = serde_json::Map::new();
        while let Some((name, value)) = fields.next_entry::<Datum, Datum>()? {
            let name = match name.into_json() {
                Value::String(name) => name,
                other => other.to_string(),
            };
            all.insert(name, value.into_json());
        }
        Ok(Datum::Other(all.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_quoted_only_if_it_could_be_misread() {
        let field = |bytes: &[u8]| Datum::from(bytes.to_vec()).field().into_owned();
        for plain in ["", "two words", "é", r"C:\new", r#"{"it's":1}"#] {
            assert_eq!(field(plain.as_bytes()), plain);
        }
        assert_eq!(field("é's\t\\\n".as_bytes()), r#""é's\t\\\n""#);
        assert_eq!(field(br#""a""#), r#""\"a\"""#);
        assert_eq!(field(b"a\xff\0"), r#""a\xff\x00""#);
    }
}
