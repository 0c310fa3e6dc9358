//! Values into tags, words and bytes, which are either stored or digested.

use std::any::type_name;
use std::io;

use serde::Serialize;
use serde::ser::{self, Error as _};

use super::tags::{
    BYTES, END, F32, F64, FALSE, Fault, I128, MAP, NONE, SEQUENCE, SIGNED, SOME, STRING, TAGGED,
    TRUE, U128, UNIT, UNSIGNED,
};
use crate::limits::MAX_VIEW_DEPTH;

pub(super) type Done = Result<(), Fault>;

/// What a value that has parts is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Collection {
    /// A tuple or a struct.
    Fields,
    Sequence,
    /// A map or a hash set.
    Unordered,
}

/// Whether this collection is a hash set. To serde that is a sequence like any other, so only its
/// name tells that its order means nothing.
pub fn is_hash_set<T: ?Sized>() -> bool {
    type_name::<T>().split('<').next().is_some_and(|name| name.ends_with("HashSet"))
}

/// Takes a value piece by piece.
pub(super) trait Sink {
    fn tag(&mut self, tag: u8) -> Done;
    fn word(&mut self, word: u64) -> Done;
    fn bytes(&mut self, bytes: &[u8]) -> Done;

    /// The name of the type that follows, which is not stored.
    fn name(&mut self, _: &str) {}

    /// Says whether it wants to be told where each item ends, and where the collection does.
    fn begin(&mut self, _: Collection) -> bool {
        false
    }
    fn end_item(&mut self) {}
    fn end(&mut self) {}
}

struct WriteSink<'a>(&'a mut dyn io::Write);

impl Sink for WriteSink<'_> {
    fn tag(&mut self, tag: u8) -> Done {
        self.bytes(&[tag])
    }

    fn word(&mut self, word: u64) -> Done {
        self.bytes(postcard::to_slice(&word, &mut [0; 10]).map_err(Fault::custom)?)
    }

    fn bytes(&mut self, bytes: &[u8]) -> Done {
        self.0.write_all(bytes).map_err(Fault::custom)
    }
}

pub(super) fn write<T: Serialize + ?Sized>(value: &T, output: &mut dyn io::Write) -> Done {
    let mut output = WriteSink(output);
    output.tag(TAGGED)?;
    value.serialize(&mut TaggedEncoder::new(output, MAX_VIEW_DEPTH))
}

pub(super) struct TaggedEncoder<S> {
    pub(super) sink: S,
    /// Levels are counted as MessagePack nests them.
    depth: usize,
    limit: usize,
    /// The `Some`s around the value, which are no level there but do take room on the stack.
    options: usize,
}

impl<S: Sink> TaggedEncoder<S> {
    pub(super) fn new(sink: S, limit: usize) -> Self {
        Self { sink, depth: 0, limit, options: 0 }
    }

    fn number(&mut self, tag: u8, word: u64) -> Done {
        self.sink.tag(tag)?;
        self.sink.word(word)
    }

    fn wide_number(&mut self, tag: u8, bits: u128) -> Done {
        self.number(tag, (bits >> 64) as u64)?;
        self.sink.word(bits as u64)
    }

    fn text(&mut self, tag: u8, bytes: &[u8]) -> Done {
        self.number(tag, bytes.len() as u64)?;
        self.sink.bytes(bytes)
    }

    fn check_depth(&self) -> Done {
        if self.depth.max(self.options) > self.limit {
            return Err(Fault::custom(format_args!("it can nest {} levels", self.limit)));
        }
        Ok(())
    }

    fn open(&mut self, tag: u8) -> Done {
        self.depth += 1;
        self.check_depth()?;
        self.sink.tag(tag)
    }

    fn close(&mut self) -> Done {
        self.depth -= 1;
        self.sink.tag(END)
    }

    /// A variant with a value is a map of one entry.
    fn open_variant(&mut self, name: &str, variant: &str) -> Done {
        self.sink.name(name);
        self.open(MAP)?;
        self.text(STRING, variant.as_bytes())
    }

    fn parts(&mut self, tag: u8, collection: Collection) -> Result<Compound<'_, S>, Fault> {
        self.open(tag)?;
        Ok(Compound { is_itemized: self.sink.begin(collection), encoder: self, is_variant: false })
    }

    fn variant_parts(
        &mut self,
        tag: u8,
        name: &str,
        variant: &str,
    ) -> Result<Compound<'_, S>, Fault> {
        self.open_variant(name, variant)?;
        Ok(Compound { is_variant: true, ..self.parts(tag, Collection::Fields)? })
    }
}

macro_rules! integers {
    ($($unsigned:ident($natural:ty), $signed:ident($whole:ty);)+) => {$(
        fn $unsigned(self, value: $natural) -> Done {
            self.number(UNSIGNED + size_of::<$natural>() as u8, value.into())
        }

        fn $signed(self, value: $whole) -> Done {
            self.number(SIGNED + size_of::<$whole>() as u8, i64::from(value) as u64)
        }
    )+};
}

impl<'a, S: Sink> ser::Serializer for &'a mut TaggedEncoder<S> {
    type Ok = ();
    type Error = Fault;
    type SerializeSeq = Compound<'a, S>;
    type SerializeTuple = Compound<'a, S>;
    type SerializeTupleStruct = Compound<'a, S>;
    type SerializeTupleVariant = Compound<'a, S>;
    type SerializeMap = Compound<'a, S>;
    type SerializeStruct = Compound<'a, S>;
    type SerializeStructVariant = Compound<'a, S>;

    integers! {
        serialize_u8(u8), serialize_i8(i8);
        serialize_u16(u16), serialize_i16(i16);
        serialize_u32(u32), serialize_i32(i32);
        serialize_u64(u64), serialize_i64(i64);
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    fn serialize_bool(self, value: bool) -> Done {
        self.sink.tag(if value { TRUE } else { FALSE })
    }

    fn serialize_u128(self, value: u128) -> Done {
        self.wide_number(U128, value)
    }

    fn serialize_i128(self, value: i128) -> Done {
        self.wide_number(I128, value as u128)
    }

    fn serialize_f32(self, value: f32) -> Done {
        self.number(F32, value.to_bits().into())
    }

    fn serialize_f64(self, value: f64) -> Done {
        self.number(F64, value.to_bits())
    }

    fn serialize_char(self, value: char) -> Done {
        self.sink.name("char");
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, value: &str) -> Done {
        self.text(STRING, value.as_bytes())
    }

    fn serialize_bytes(self, value: &[u8]) -> Done {
        self.text(BYTES, value)
    }

    fn serialize_none(self) -> Done {
        self.sink.tag(NONE)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        self.options += 1;
        self.check_depth()?;
        self.sink.tag(SOME)?;
        value.serialize(&mut *self)?;
        self.options -= 1;
        Ok(())
    }

    fn serialize_unit(self) -> Done {
        self.sink.tag(UNIT)
    }

    fn serialize_unit_struct(self, name: &str) -> Done {
        self.sink.name(name);
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, name: &str, _: u32, variant: &str) -> Done {
        self.sink.name(name);
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &str, value: &T) -> Done {
        self.sink.name(name);
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Done {
        self.open_variant(name, variant)?;
        value.serialize(&mut *self)?;
        self.close()
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Compound<'a, S>, Fault> {
        self.parts(SEQUENCE, Collection::Sequence)
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Done {
        let kind = if is_hash_set::<I>() { Collection::Unordered } else { Collection::Sequence };
        let mut parts = self.parts(SEQUENCE, kind)?;
        items.into_iter().try_for_each(|item| parts.item(&item))?;
        parts.finish()
    }

    fn serialize_tuple(self, _: usize) -> Result<Compound<'a, S>, Fault> {
        self.parts(SEQUENCE, Collection::Fields)
    }

    fn serialize_tuple_struct(self, name: &str, _: usize) -> Result<Compound<'a, S>, Fault> {
        self.sink.name(name);
        self.parts(SEQUENCE, Collection::Fields)
    }

    fn serialize_tuple_variant(
        self,
        name: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Compound<'a, S>, Fault> {
        self.variant_parts(SEQUENCE, name, variant)
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Compound<'a, S>, Fault> {
        self.parts(MAP, Collection::Unordered)
    }

    fn serialize_struct(self, name: &str, _: usize) -> Result<Compound<'a, S>, Fault> {
        self.sink.name(name);
        self.parts(MAP, Collection::Fields)
    }

    fn serialize_struct_variant(
        self,
        name: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Compound<'a, S>, Fault> {
        self.variant_parts(MAP, name, variant)
    }
}

pub(super) struct Compound<'a, S> {
    encoder: &'a mut TaggedEncoder<S>,
    is_itemized: bool,
    is_variant: bool,
}

impl<S: Sink> Compound<'_, S> {
    fn item<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        value.serialize(&mut *self.encoder)?;
        if self.is_itemized {
            self.encoder.sink.end_item();
        }
        Ok(())
    }

    fn finish(self) -> Done {
        if self.is_itemized {
            self.encoder.sink.end();
        }
        self.encoder.close()?;
        if self.is_variant { self.encoder.close() } else { Ok(()) }
    }
}

macro_rules! parts {
    ($($kind:ident::$method:ident($($name:ident)?)),+) => {
        $(impl<S: Sink> ser::$kind for Compound<'_, S> {
            type Ok = ();
            type Error = Fault;

            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Done {
                $(self.encoder.text(STRING, $name.as_bytes())?;)?
                self.item(value)
            }

            fn end(self) -> Done {
                self.finish()
            }
        })+
    };
}

parts! {
    SerializeSeq::serialize_element(),
    SerializeTuple::serialize_element(),
    SerializeTupleStruct::serialize_field(),
    SerializeTupleVariant::serialize_field(),
    SerializeStruct::serialize_field(name),
    SerializeStructVariant::serialize_field(name)
}

impl<S: Sink> ser::SerializeMap for Compound<'_, S> {
    type Ok = ();
    type Error = Fault;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Done {
        key.serialize(&mut *self.encoder)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        self.item(value)
    }

    fn end(self) -> Done {
        self.finish()
    }
}
