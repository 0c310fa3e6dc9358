//! Values into keys.

use memchr::memchr;
use milonga_runtime::encoding::is_hash_set;
use serde::Serialize;
use serde::ser::{self, Error as _, Impossible};

use super::{
    BYTES, END, ESCAPE, FALSE, FLOAT, Inline, KeyError, NONE, SEQUENCE, SOME, STRING, TRUE,
    VARIANT, ZERO, deepen,
};

pub(super) struct KeyEncoder {
    pub(super) output: Inline,
    pub(super) depth: usize,
}

type Done = Result<(), KeyError>;

impl KeyEncoder {
    fn tag(&mut self, tag: u8) -> Done {
        self.output.push(tag);
        Ok(())
    }

    /// The low bytes of an integer, after the tag that says how many there are.
    fn integer(&mut self, tag: u8, bits: u128) -> Done {
        self.output.push(tag);
        self.output.extend_from_slice(&bits.to_be_bytes()[16 - usize::from(tag.abs_diff(ZERO))..]);
        Ok(())
    }

    fn text(&mut self, tag: u8, mut bytes: &[u8]) -> Done {
        self.output.push(tag);
        while let Some(zero) = memchr(END, bytes) {
            self.output.extend_from_slice(&bytes[..=zero]);
            self.output.push(ESCAPE);
            bytes = &bytes[zero + 1..];
        }
        self.output.extend_from_slice(bytes);
        self.tag(END)
    }

    fn nested<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        deepen(&mut self.depth)?;
        value.serialize(&mut *self)?;
        self.depth -= 1;
        Ok(())
    }

    fn variant(&mut self, index: u32) -> Result<&mut Self, KeyError> {
        self.output.push(VARIANT);
        index.serialize(&mut *self).map(|()| self)
    }

    fn sequence(&mut self) -> Result<&mut Self, KeyError> {
        self.tag(SEQUENCE).map(|()| self)
    }
}

macro_rules! widen {
    ($wide:ident: $($method:ident($narrow:ty)),+) => {
        $(fn $method(self, value: $narrow) -> Done {
            self.$wide(value.into())
        })+
    };
}

impl ser::Serializer for &mut KeyEncoder {
    type Ok = ();
    type Error = KeyError;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;
    type SerializeMap = Impossible<(), KeyError>;

    widen!(serialize_u128: serialize_u8(u8), serialize_u16(u16), serialize_u32(u32), serialize_u64(u64));
    widen!(serialize_i128: serialize_i8(i8), serialize_i16(i16), serialize_i32(i32), serialize_i64(i64));
    widen!(serialize_f64: serialize_f32(f32));

    fn is_human_readable(&self) -> bool {
        false
    }

    fn serialize_bool(self, value: bool) -> Done {
        self.tag(if value { TRUE } else { FALSE })
    }

    fn serialize_u128(self, value: u128) -> Done {
        self.integer(ZERO + 16 - (value.leading_zeros() / 8) as u8, value)
    }

    fn serialize_i128(self, value: i128) -> Done {
        match u128::try_from(value) {
            Ok(value) => self.serialize_u128(value),
            Err(_) => {
                self.integer(ZERO - 16 + (value.leading_ones() / 8).min(15) as u8, value as u128)
            }
        }
    }

    fn serialize_f64(self, value: f64) -> Done {
        let flips = if value.is_sign_negative() { u64::MAX } else { 1 << 63 };
        self.output.push(FLOAT);
        self.output.extend_from_slice(&(value.to_bits() ^ flips).to_be_bytes());
        Ok(())
    }

    fn serialize_char(self, value: char) -> Done {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, value: &str) -> Done {
        self.text(STRING, value.as_bytes())
    }

    fn serialize_bytes(self, value: &[u8]) -> Done {
        self.text(BYTES, value)
    }

    fn serialize_none(self) -> Done {
        self.tag(NONE)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        self.output.push(SOME);
        self.nested(value)
    }

    fn serialize_unit(self) -> Done {
        self.tag(NONE)
    }

    fn serialize_unit_struct(self, _: &str) -> Done {
        self.tag(NONE)
    }

    fn serialize_unit_variant(self, _: &str, index: u32, _: &str) -> Done {
        self.variant(index)?.tag(NONE)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Done {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        index: u32,
        _: &str,
        value: &T,
    ) -> Done {
        self.variant(index)?.nested(value)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Self, KeyError> {
        self.sequence()
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Done {
        if is_hash_set::<I>() {
            return Err(KeyError::custom("a key cannot hold a hash set, which has no fixed order"));
        }
        self.tag(SEQUENCE)?;
        items.into_iter().try_for_each(|item| self.nested(&item))?;
        self.tag(END)
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, KeyError> {
        self.sequence()
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Self, KeyError> {
        self.sequence()
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Self, KeyError> {
        self.sequence()
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        index: u32,
        _: &str,
        _: usize,
    ) -> Result<Self, KeyError> {
        self.variant(index)?.sequence()
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        index: u32,
        _: &str,
        _: usize,
    ) -> Result<Self, KeyError> {
        self.variant(index)?.sequence()
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self::SerializeMap, KeyError> {
        Err(KeyError::custom(
            "a key cannot hold a map or a flattened struct, which has no fixed order",
        ))
    }
}

macro_rules! sequence {
    ($($kind:ident::$method:ident($($name:ty)?) $($skip:ident)?),+) => {
        $(impl ser::$kind for &mut KeyEncoder {
            type Ok = ();
            type Error = KeyError;

            fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Done {
                self.nested(value)
            }

            $(fn $skip(&mut self, name: &'static str) -> Done {
                let why = format!("a key's fields go by position, so {name:?} cannot be skipped");
                Err(KeyError::custom(why))
            })?

            fn end(self) -> Done {
                self.tag(END)
            }
        })+
    };
}

sequence! {
    SerializeSeq::serialize_element(),
    SerializeTuple::serialize_element(),
    SerializeTupleStruct::serialize_field(),
    SerializeTupleVariant::serialize_field(),
    SerializeStruct::serialize_field(&'static str) skip_field,
    SerializeStructVariant::serialize_field(&'static str) skip_field
}
