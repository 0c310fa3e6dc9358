//! Keys into values.

use std::borrow::Cow;

use memchr::memchr;
use serde::de::{self, DeserializeSeed, Deserializer, Error as _, Visitor};
use serde::forward_to_deserialize_any;

use super::{
    BYTES, END, ESCAPE, FALSE, FLOAT, KeyError, NONE, SEQUENCE, SOME, STRING, TRUE, VARIANT, ZERO,
    deepen,
};

pub(super) struct KeyDecoder<'a> {
    pub(super) input: &'a [u8],
    pub(super) depth: usize,
}

fn malformed() -> KeyError {
    KeyError::custom("it is malformed")
}

impl<'a> KeyDecoder<'a> {
    #[inline]
    fn take(&mut self, count: usize) -> Result<&'a [u8], KeyError> {
        self.input.split_off(..count).ok_or_else(malformed)
    }

    /// Takes the next byte if it is this one.
    fn eat(&mut self, byte: u8) -> bool {
        self.input.strip_prefix(&[byte]).map(|rest| self.input = rest).is_some()
    }

    /// An integer of `count` bytes, whose higher ones are `fill`.
    fn integer(&mut self, count: u8, fill: u8) -> Result<u128, KeyError> {
        let mut bytes = [fill; 16];
        bytes[16 - usize::from(count)..].copy_from_slice(self.take(count.into())?);
        Ok(u128::from_be_bytes(bytes))
    }

    /// The bytes before the next zero, which is taken too.
    fn run(&mut self) -> Result<&'a [u8], KeyError> {
        let length = memchr(END, self.input).ok_or_else(malformed)?;
        Ok(&self.take(length + 1)?[..length])
    }

    fn text(&mut self) -> Result<Cow<'a, [u8]>, KeyError> {
        let mut text = Cow::from(self.run()?);
        while self.eat(ESCAPE) {
            text.to_mut().push(END);
            text.to_mut().extend_from_slice(self.run()?);
        }
        Ok(text)
    }

    fn nested<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, KeyError>,
    ) -> Result<T, KeyError> {
        deepen(&mut self.depth)?;
        let value = read(self)?;
        self.depth -= 1;
        Ok(value)
    }
}

impl<'de> Deserializer<'de> for &mut KeyDecoder<'_> {
    type Error = KeyError;

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        match self.take(1)?[0] {
            NONE => visitor.visit_unit(),
            SOME => self.nested(|decoder| visitor.visit_some(decoder)),
            tag @ (FALSE | TRUE) => visitor.visit_bool(tag == TRUE),
            tag @ ZERO..=0x30 => {
                let value = self.integer(tag - ZERO, 0)?;
                match u64::try_from(value) {
                    Ok(value) => visitor.visit_u64(value),
                    Err(_) => visitor.visit_u128(value),
                }
            }
            tag @ 0x10..ZERO => {
                let value = self.integer(ZERO - tag, u8::MAX)? as i128;
                match i64::try_from(value) {
                    Ok(value) => visitor.visit_i64(value),
                    Err(_) => visitor.visit_i128(value),
                }
            }
            FLOAT => {
                let bits = self.integer(8, 0)? as u64;
                visitor.visit_f64(f64::from_bits(
                    bits ^ if bits >> 63 == 0 { u64::MAX } else { 1 << 63 },
                ))
            }
            STRING => visitor.visit_str(str::from_utf8(&self.text()?).map_err(|_| malformed())?),
            BYTES => visitor.visit_bytes(&self.text()?),
            SEQUENCE => {
                let value = visitor.visit_seq(&mut *self)?;
                if self.eat(END) { Ok(value) } else { Err(KeyError::custom("it has more fields")) }
            }
            // To a reader with no type for it, a variant is a pair of its index and its value.
            VARIANT => visitor.visit_seq(Pair(self, 2)),
            _ => Err(malformed()),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, KeyError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, KeyError> {
        if self.eat(VARIANT) { visitor.visit_enum(self) } else { self.deserialize_any(visitor) }
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

impl<'de> de::SeqAccess<'de> for &mut KeyDecoder<'_> {
    type Error = KeyError;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, KeyError> {
        match self.input.first() {
            Some(&END) => Ok(None),
            _ => self.nested(|decoder| seed.deserialize(decoder)).map(Some),
        }
    }
}

/// The values of a variant that are still to be read.
struct Pair<'a, 'b>(&'a mut KeyDecoder<'b>, u8);

impl<'de> de::SeqAccess<'de> for Pair<'_, '_> {
    type Error = KeyError;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, KeyError> {
        let Some(left) = self.1.checked_sub(1) else { return Ok(None) };
        self.1 = left;
        self.0.nested(|decoder| seed.deserialize(decoder)).map(Some)
    }
}

impl<'de> de::EnumAccess<'de> for &mut KeyDecoder<'_> {
    type Error = KeyError;
    type Variant = Self;

    fn variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<(T::Value, Self), KeyError> {
        Ok((self.nested(|decoder| seed.deserialize(decoder))?, self))
    }
}

impl<'de> de::VariantAccess<'de> for &mut KeyDecoder<'_> {
    type Error = KeyError;

    fn unit_variant(self) -> Result<(), KeyError> {
        de::Deserialize::deserialize(self)
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, KeyError> {
        self.nested(|decoder| seed.deserialize(decoder))
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, KeyError> {
        self.deserialize_any(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &[&str], visitor: V) -> Result<V::Value, KeyError> {
        self.deserialize_any(visitor)
    }
}
