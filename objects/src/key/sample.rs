//! Learning about a type of key by making values of it.
//!
//! A type tells what it is made of as it deserializes itself, so it is given made-up parts. They are
//! the same in every run.

use std::any::type_name;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Deserializer, Error as _, IntoDeserializer, Visitor,
};
use serde::forward_to_deserialize_any;

use super::KeyError;
use super::shape::{KeyPart, KeyShape};

const ATTEMPTS: usize = 128;
const NEIGHBOURS: usize = 4096;
/// It ends a recursive type.
const DEEPEST: usize = 8;
const INTEGERS: [i128; 10] = [0, 1, 2, 3, 9, 10, 100, 256, -1, -2];
const FLOATS: [f32; 5] = [-2.0, -0.5, 0.0, 0.5, 10.0];
const LETTERS: [char; 8] = ['a', 'b', 'A', 'B', '1', '2', '/', '-'];

pub(crate) struct KeySamples<K> {
    pub(crate) shape: KeyShape,
    pub(crate) samples: Vec<K>,
    /// Whether the samples stand for the whole type.
    pub(crate) is_thorough: bool,
}

impl<K: DeserializeOwned> KeySamples<K> {
    pub(crate) fn new() -> Self {
        Self::make(0)
    }

    /// Also has samples that differ from another in one part alone. A later field's order shows
    /// only where the earlier ones are equal, and two made-up UUIDs never are.
    pub(crate) fn with_neighbours() -> Self {
        Self::make(NEIGHBOURS)
    }

    fn make(neighbours: usize) -> Self {
        let mut sampler = Sampler {
            random: fastrand::Rng::with_seed(0),
            choices: Vec::new(),
            chosen: 0,
            shape: KeyShape::default(),
            path: Vec::new(),
            is_thorough: true,
        };
        let (mut samples, mut recipes) = (Vec::new(), Vec::new());
        // A type may take it for granted that it reads only what it wrote, and panic.
        let ended = catch_unwind(AssertUnwindSafe(|| {
            for _ in 0..ATTEMPTS {
                if let Some(sample) = sampler.follow(Vec::new()) {
                    samples.push(sample);
                    recipes.push(mem::take(&mut sampler.choices));
                }
            }
            let changes = recipes.iter().flat_map(|it| (0..it.len()).map(move |at| (it, at)));
            for (recipe, at) in changes.take(neighbours) {
                let mut choices = recipe.clone();
                choices[at] += 1;
                samples.extend(sampler.follow::<K>(choices));
            }
        }));
        let is_thorough = ended.is_ok() && sampler.is_thorough && recipes.len() >= ATTEMPTS / 4;
        Self { shape: sampler.shape, samples, is_thorough }
    }
}

struct Sampler {
    random: fastrand::Rng,
    /// What decides the value that is being made, and how many of them it has used.
    choices: Vec<usize>,
    chosen: usize,
    shape: KeyShape,
    path: Vec<u32>,
    is_thorough: bool,
}

impl Sampler {
    /// Makes a value from these choices, and from random ones when they run out.
    fn follow<K: DeserializeOwned>(&mut self, choices: Vec<usize>) -> Option<K> {
        (self.choices, self.chosen) = (choices, 0);
        K::deserialize(self).ok()
    }

    fn note(&mut self, part: KeyPart) {
        self.shape.note(&self.path, part);
    }

    fn below(&mut self, count: usize) -> usize {
        if self.chosen == self.choices.len() {
            self.choices.push(self.random.usize(..count));
        }
        self.chosen += 1;
        self.choices[self.chosen - 1] % count
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn inside<T>(
        &mut self,
        step: u32,
        make: impl FnOnce(&mut Self) -> Result<T, KeyError>,
    ) -> Result<T, KeyError> {
        if self.path.len() == DEEPEST {
            return Err(KeyError::custom("it is too deep"));
        }
        self.path.push(step);
        let made = make(self);
        self.path.pop();
        made
    }

    fn fields<'de, V: Visitor<'de>>(
        &mut self,
        most: usize,
        visitor: V,
    ) -> Result<V::Value, KeyError> {
        self.note(KeyPart::Tuple);
        // A struct's count includes the aliases of its fields, so what it takes is counted.
        let mut items = SampleItems { sampler: self, left: most, next: 0, stride: 1 };
        let (made, count) = (visitor.visit_seq(&mut items)?, items.next);
        self.shape.note(&[&self.path[..], &[count]].concat(), KeyPart::End);
        Ok(made)
    }
}

macro_rules! integers {
    ($($method:ident, $visit:ident: $kind:ty;)+) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
            self.note(KeyPart::Integer { is_signed: <$kind>::MIN != 0, bits: <$kind>::BITS });
            let extreme = self.pick(&[<$kind>::MIN, <$kind>::MAX]);
            visitor.$visit(self.pick(&INTEGERS).try_into().unwrap_or(extreme))
        }
    )+};
}

impl<'de> Deserializer<'de> for &mut Sampler {
    type Error = KeyError;

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, KeyError> {
        self.is_thorough = false;
        Err(KeyError::custom("it does not say what it takes"))
    }

    forward_to_deserialize_any!(map identifier ignored_any);

    integers! {
        deserialize_u8, visit_u8: u8;
        deserialize_u16, visit_u16: u16;
        deserialize_u32, visit_u32: u32;
        deserialize_u64, visit_u64: u64;
        deserialize_u128, visit_u128: u128;
        deserialize_i8, visit_i8: i8;
        deserialize_i16, visit_i16: i16;
        deserialize_i32, visit_i32: i32;
        deserialize_i64, visit_i64: i64;
        deserialize_i128, visit_i128: i128;
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        self.note(KeyPart::Bool);
        visitor.visit_bool(self.pick(&[false, true]))
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        self.note(KeyPart::F32);
        visitor.visit_f32(self.pick(&FLOATS))
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        self.note(KeyPart::F64);
        visitor.visit_f64(self.pick(&FLOATS).into())
    }

    fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        self.note(KeyPart::Char);
        visitor.visit_char(self.pick(&LETTERS))
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        let length = self.below(4);
        let made = visitor.visit_string((0..length).map(|_| self.pick(&LETTERS)).collect());
        let is_parsed = made.is_err() && type_name::<V::Value>() != type_name::<String>();
        self.note(if is_parsed { KeyPart::Parsed } else { KeyPart::Text });
        self.is_thorough &= !is_parsed;
        made
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        self.deserialize_str(visitor)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        self.note(KeyPart::Bytes);
        // A UUID takes only 16.
        let length = self.pick(&[1, 2, 16, 16, 16]);
        visitor.visit_byte_buf((0..length).map(|_| self.pick(&[0, 1, 0xFF])).collect())
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        self.note(KeyPart::Option);
        match self.below(4) {
            0 => visitor.visit_none(),
            _ => self.inside(0, |sampler| visitor.visit_some(sampler)),
        }
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        self.note(KeyPart::Unit);
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, KeyError> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, KeyError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        self.note(KeyPart::Sequence);
        visitor.visit_seq(SampleItems { left: self.below(3), sampler: self, next: 0, stride: 0 })
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, KeyError> {
        self.fields(len, visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, KeyError> {
        self.fields(len, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        names: &[&str],
        visitor: V,
    ) -> Result<V::Value, KeyError> {
        self.fields(names.len(), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &[&str],
        visitor: V,
    ) -> Result<V::Value, KeyError> {
        // That is how a type asks for any key.
        if variants.is_empty() {
            return self.deserialize_any(visitor);
        }
        self.note(KeyPart::Enum);
        let index = self.below(variants.len()) as u32;
        self.inside(index, |sampler| visitor.visit_enum(Variant(sampler, index)))
    }
}

struct SampleItems<'a> {
    sampler: &'a mut Sampler,
    left: usize,
    /// The step to the next item. Those of a sequence all have the same.
    next: u32,
    stride: u32,
}

impl<'de> de::SeqAccess<'de> for SampleItems<'_> {
    type Error = KeyError;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, KeyError> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        let item = self.sampler.inside(self.next, |sampler| seed.deserialize(sampler))?;
        (self.left, self.next) = (left, self.next + self.stride);
        Ok(Some(item))
    }
}

struct Variant<'a>(&'a mut Sampler, u32);

impl<'de> de::EnumAccess<'de> for Variant<'_> {
    type Error = KeyError;
    type Variant = Self;

    fn variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<(T::Value, Self), KeyError> {
        Ok((seed.deserialize(IntoDeserializer::<KeyError>::into_deserializer(self.1))?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_> {
    type Error = KeyError;

    fn unit_variant(self) -> Result<(), KeyError> {
        self.0.note(KeyPart::Unit);
        Ok(())
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, KeyError> {
        seed.deserialize(self.0)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, KeyError> {
        self.0.fields(len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        names: &[&str],
        visitor: V,
    ) -> Result<V::Value, KeyError> {
        self.0.fields(names.len(), visitor)
    }
}
