//! The tagged encoding into values.

use std::io::Read;

use serde::de::value::MapAccessDeserializer;
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, Error as _, IntoDeserializer, Visitor,
};
use serde::forward_to_deserialize_any;

use super::{
    BYTES, END, F32, F64, FALSE, Fault, I128, MAP, NONE, SEQUENCE, SIGNED, SOME, STRING, TRUE,
    U128, UNIT, UNSIGNED,
};

pub(super) fn read<T: DeserializeOwned>(input: &mut dyn Read, depth: usize) -> Result<T, Fault> {
    // A value may have as many `Some`s around it as levels.
    T::deserialize(&mut Decoder { input, peeked: None, room: 2 * depth })
}

struct Decoder<'a> {
    input: &'a mut dyn Read,
    peeked: Option<u8>,
    /// How much deeper it may go.
    room: usize,
}

fn malformed() -> Fault {
    Fault::custom("it is malformed")
}

impl Decoder<'_> {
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

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Fault>) -> Result<T, Fault> {
        self.room = self.room.checked_sub(1).ok_or_else(|| Fault::custom("it nests too deeply"))?;
        let value = read(self)?;
        self.room += 1;
        Ok(value)
    }

    fn parts<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Fault>) -> Result<T, Fault> {
        let value = self.nested(read)?;
        if self.eat(END)? { Ok(value) } else { Err(Fault::custom("it has more parts")) }
    }
}

impl<'de> Deserializer<'de> for &mut Decoder<'_> {
    type Error = Fault;

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.byte()? {
            UNIT => visitor.visit_unit(),
            NONE => visitor.visit_none(),
            SOME => self.nested(|decoder| visitor.visit_some(decoder)),
            tag @ (FALSE | TRUE) => visitor.visit_bool(tag == TRUE),
            STRING => visitor.visit_string(self.string()?),
            BYTES => visitor.visit_byte_buf(self.bytes()?),
            SEQUENCE => self.parts(|decoder| visitor.visit_seq(decoder)),
            MAP => self.parts(|decoder| visitor.visit_map(decoder)),
            F32 => visitor.visit_f32(f32::from_bits(self.word()? as u32)),
            F64 => visitor.visit_f64(f64::from_bits(self.word()?)),
            U128 => visitor.visit_u128(self.wide_word()?),
            I128 => visitor.visit_i128(self.wide_word()? as i128),
            tag if tag & 0xF0 == UNSIGNED => visitor.visit_u64(self.word()?),
            tag if tag & 0xF0 == SIGNED => visitor.visit_i64(self.word()? as i64),
            _ => Err(malformed()),
        }
    }

    /// As in MessagePack, a field that has become an option reads what was stored before.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.peek()? {
            UNIT | NONE | SOME => self.deserialize_any(visitor),
            _ => self.nested(|decoder| visitor.visit_some(decoder)),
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
            self.parts(|decoder| visitor.visit_enum(MapAccessDeserializer::new(decoder)))
        } else {
            self.deserialize_any(visitor)
        }
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

impl<'de> de::SeqAccess<'de> for Decoder<'_> {
    type Error = Fault;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Fault> {
        if self.peek()? == END { Ok(None) } else { seed.deserialize(self).map(Some) }
    }
}

impl<'de> de::MapAccess<'de> for Decoder<'_> {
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
