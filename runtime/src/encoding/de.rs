//! The tagged encoding into values.
//!
//! What is generic here is compiled for every field of every stored type, so it does the least.

use std::io::Read;

use serde::de::value::MapAccessDeserializer;
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, Error as _, IntoDeserializer,
    Unexpected, Visitor,
};
use serde::forward_to_deserialize_any;

use super::tags::{
    BYTES, END, F32, F64, FALSE, Fault, I128, MAP, NONE, SEQUENCE, SIGNED, SOME, STRING, TRUE,
    U128, UNIT, UNSIGNED,
};

pub(super) fn read<T: DeserializeOwned>(input: &mut dyn Read, depth: usize) -> Result<T, Fault> {
    // A value may have as many `Some`s around it as levels.
    T::deserialize(&mut TaggedDecoder { input, peeked: None, room: 2 * depth })
}

struct TaggedDecoder<'a> {
    input: &'a mut dyn Read,
    peeked: Option<u8>,
    /// How much deeper it may go.
    room: usize,
}

/// A value with no parts, or the start of one that has some.
enum TaggedToken {
    Unit,
    None,
    Some,
    Bool(bool),
    String(String),
    Bytes(Vec<u8>),
    Sequence,
    Map,
    F32(f32),
    F64(f64),
    Unsigned(u64),
    Signed(i64),
    /// An integer of 128 bits.
    Wide,
}

fn malformed() -> Fault {
    Fault::custom("it is malformed")
}

impl TaggedDecoder<'_> {
    fn byte(&mut self) -> Result<u8, Fault> {
        let mut byte = [0];
        match self.peeked.take() {
            Some(peeked) => Ok(peeked),
            None => self.input.read_exact(&mut byte).map(|()| byte[0]).map_err(Fault::custom),
        }
    }

    /// Takes the next tag if it is this one.
    fn eat(&mut self, tag: u8) -> Result<bool, Fault> {
        Ok(self.peek()? == tag && self.peeked.take().is_some())
    }

    fn peek(&mut self) -> Result<u8, Fault> {
        let tag = self.byte()?;
        Ok(*self.peeked.insert(tag))
    }

    fn word(&mut self) -> Result<u64, Fault> {
        let (word, _) = postcard::from_io((&mut *self.input, &mut [])).map_err(|_| malformed())?;
        Ok(word)
    }

    fn wide_word(&mut self) -> Result<u128, Fault> {
        Ok(u128::from(self.word()?) << 64 | u128::from(self.word()?))
    }

    fn bytes(&mut self) -> Result<Vec<u8>, Fault> {
        // The length is not trusted for an allocation.
        let (length, mut bytes) = (self.word()?, Vec::new());
        (&mut *self.input).take(length).read_to_end(&mut bytes).map_err(Fault::custom)?;
        if bytes.len() as u64 == length { Ok(bytes) } else { Err(malformed()) }
    }

    fn string(&mut self) -> Result<String, Fault> {
        String::from_utf8(self.bytes()?).map_err(|_| malformed())
    }

    fn token(&mut self) -> Result<TaggedToken, Fault> {
        Ok(match self.byte()? {
            UNIT => TaggedToken::Unit,
            NONE => TaggedToken::None,
            SOME => self.enter().map(|()| TaggedToken::Some)?,
            tag @ (FALSE | TRUE) => TaggedToken::Bool(tag == TRUE),
            STRING => TaggedToken::String(self.string()?),
            BYTES => TaggedToken::Bytes(self.bytes()?),
            SEQUENCE => self.enter().map(|()| TaggedToken::Sequence)?,
            MAP => self.enter().map(|()| TaggedToken::Map)?,
            F32 => TaggedToken::F32(f32::from_bits(self.word()? as u32)),
            F64 => TaggedToken::F64(f64::from_bits(self.word()?)),
            U128 | I128 => TaggedToken::Wide,
            tag if tag & 0xF0 == UNSIGNED => TaggedToken::Unsigned(self.word()?),
            tag if tag & 0xF0 == SIGNED => TaggedToken::Signed(self.word()? as i64),
            _ => return Err(malformed()),
        })
    }

    fn enter(&mut self) -> Result<(), Fault> {
        self.room = self.room.checked_sub(1).ok_or_else(|| Fault::custom("it nests too deeply"))?;
        Ok(())
    }

    /// Leaves a sequence or a map.
    fn leave(&mut self) -> Result<(), Fault> {
        self.room += 1;
        if self.eat(END)? { Ok(()) } else { Err(Fault::custom("it has more parts")) }
    }

    /// Visits the contents of a `Some` that has been entered.
    fn visit_some<'de, V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value, Fault> {
        let value = visitor.visit_some(&mut *self);
        self.room += 1;
        value
    }

    /// Visits any value but an integer of 128 bits, which serde takes much code to refuse.
    fn visit_narrow<'de, V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value, Fault> {
        let value = match self.token()? {
            TaggedToken::Sequence => visitor.visit_seq(&mut *self),
            TaggedToken::Map => visitor.visit_map(&mut *self),
            TaggedToken::Unit => return visitor.visit_unit(),
            TaggedToken::None => return visitor.visit_none(),
            TaggedToken::Some => return self.visit_some(visitor),
            TaggedToken::Bool(flag) => return visitor.visit_bool(flag),
            TaggedToken::String(string) => return visitor.visit_string(string),
            TaggedToken::Bytes(bytes) => return visitor.visit_byte_buf(bytes),
            TaggedToken::F32(number) => return visitor.visit_f32(number),
            TaggedToken::F64(number) => return visitor.visit_f64(number),
            TaggedToken::Unsigned(number) => return visitor.visit_u64(number),
            TaggedToken::Signed(number) => return visitor.visit_i64(number),
            TaggedToken::Wide => {
                return Err(Fault::invalid_type(Unexpected::Other("128-bit integer"), &visitor));
            }
        }?;
        self.leave().map(|()| value)
    }
}

/// The methods for kinds of value that no number is.
macro_rules! forward_to_visit_narrow {
    ($($method:ident($($hint:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $(_: $hint,)* visitor: V) -> Result<V::Value, Fault> {
            self.visit_narrow(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut TaggedDecoder<'_> {
    type Error = Fault;

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if self.eat(U128)? {
            visitor.visit_u128(self.wide_word()?)
        } else if self.eat(I128)? {
            visitor.visit_i128(self.wide_word()? as i128)
        } else {
            self.visit_narrow(visitor)
        }
    }

    /// As in MessagePack, a field that has become an option reads what was stored before.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.peek()? {
            UNIT | NONE | SOME => self.visit_narrow(visitor),
            _ => self.enter().and_then(|()| self.visit_some(visitor)),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        if self.eat(STRING)? {
            visitor.visit_enum(self.string()?.into_deserializer())
        } else if self.eat(MAP)? {
            self.enter()?;
            let value = visitor.visit_enum(MapAccessDeserializer::new(&mut *self))?;
            self.leave().map(|()| value)
        } else {
            self.visit_narrow(visitor)
        }
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char unit unit_struct ignored_any
    }

    forward_to_visit_narrow! {
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_seq() deserialize_tuple(usize) deserialize_tuple_struct(&str, usize)
        deserialize_map() deserialize_struct(&str, &[&str]) deserialize_identifier()
    }
}

impl<'de> de::SeqAccess<'de> for TaggedDecoder<'_> {
    type Error = Fault;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Fault> {
        if self.peek()? == END { Ok(None) } else { seed.deserialize(self).map(Some) }
    }
}

impl<'de> de::MapAccess<'de> for TaggedDecoder<'_> {
    type Error = Fault;

    fn next_key_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Fault> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, Fault> {
        seed.deserialize(self)
    }
}
