//! Keys for a program that has no Rust type for them, such as one in another language.

use std::cmp::Ordering;
use std::fmt;

use milonga_runtime::{Error, Handle, Object};
use serde::de::{
    Deserialize, DeserializeOwned, Deserializer, EnumAccess, SeqAccess, VariantAccess, Visitor,
};
use serde::{Serialize, Serializer};

use super::shape::{KeyPart, KeyShape};
use super::{decode, to_inline};

/// A key of any type, in the order of its bytes. An object that is opened with it neither checks
/// nor records a type, so make each key with that object's [`KeySchema`].
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(transparent)]
pub struct AnyKey(Node);

impl AnyKey {
    /// The key as a `K`. To a type that takes anything, a variant is a pair of its index and value.
    pub fn decode<K: DeserializeOwned>(&self) -> Result<K, Error> {
        decode(&to_inline(self)?)
    }
}

impl PartialOrd for AnyKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(to_inline(self).ok()?.cmp(&to_inline(other).ok()?))
    }
}

/// The type that an object has recorded for its keys. The default takes any key as it is.
///
/// It is given plain data: a tuple for a struct, the value itself for `Some`, and for a variant the
/// pair of its index and its value.
#[derive(Default)]
pub struct KeySchema {
    type_name: String,
    shape: KeyShape,
}

impl KeySchema {
    /// That of an object, if its runtime has heard of one.
    pub fn of<O: Object>(object: &Handle<O>) -> Result<Option<Self>, Error> {
        let Some((type_name, shape)) = object.recorded_key_type()? else { return Ok(None) };
        let shape = postcard::from_bytes(&shape)
            .map_err(|why| Error::Decode(format!("the record of the type {type_name}: {why}")))?;
        Ok(Some(Self { type_name, shape }))
    }

    /// The key of that type that this data stands for, or [`Error::Encode`] if there is none.
    pub fn key(&self, data: &impl Serialize) -> Result<AnyKey, Error> {
        self.convert(data, true)
    }

    /// The same for a prefix or the end of a range, which may lack a tuple's last fields, and have
    /// integers of any size.
    pub fn bound(&self, data: &impl Serialize) -> Result<AnyKey, Error> {
        self.convert(data, false)
    }

    fn convert(&self, data: &impl Serialize, is_key: bool) -> Result<AnyKey, Error> {
        let mut walk = Walk { shape: &self.shape, path: Vec::new(), is_key };
        walk.conform(decode(&to_inline(data)?)?).map(AnyKey).ok_or_else(|| {
            Error::Encode(format!("the object's keys are of the type {}", self.type_name))
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Node {
    Unit,
    Some(Box<Node>),
    Bool(bool),
    Natural(u128),
    Negative(i128),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
    Sequence(Vec<Node>),
    Variant(u32, Box<Node>),
}

/// Goes through some data and a shape together.
struct Walk<'a> {
    shape: &'a KeyShape,
    path: Vec<u32>,
    is_key: bool,
}

impl Walk<'_> {
    fn conform(&mut self, node: Node) -> Option<Node> {
        let Some(part) = self.shape.part(&self.path) else { return Some(node) };
        match (part, node) {
            (KeyPart::Option, Node::Unit) => Some(Node::Unit),
            (KeyPart::Option, node) => Some(Node::Some(self.inside(0, node)?.into())),
            (KeyPart::Sequence, Node::Sequence(items)) => {
                let items = items.into_iter().map(|item| self.inside(0, item));
                items.collect::<Option<_>>().map(Node::Sequence)
            }
            (KeyPart::Tuple, Node::Sequence(fields)) => {
                let next = self.shape.part(&[&self.path[..], &[fields.len() as u32]].concat());
                if self.is_key && next.is_some_and(|next| next != KeyPart::End) {
                    return None;
                }
                let fields = (0..).zip(fields).map(|(step, field)| self.inside(step, field));
                fields.collect::<Option<_>>().map(Node::Sequence)
            }
            (KeyPart::Enum, Node::Sequence(pair)) => {
                let [Node::Natural(index), value] = <[Node; 2]>::try_from(pair).ok()? else {
                    return None;
                };
                let index = index.try_into().ok()?;
                Some(Node::Variant(index, self.inside(index, value)?.into()))
            }
            (part, node) => self.is_a(part, &node).then_some(node),
        }
    }

    fn inside(&mut self, step: u32, node: Node) -> Option<Node> {
        self.path.push(step);
        let node = self.conform(node);
        self.path.pop();
        node
    }

    fn is_a(&self, part: KeyPart, node: &Node) -> bool {
        match (part, node) {
            (KeyPart::Integer { is_signed, bits }, Node::Natural(number)) => {
                !self.is_key || 128 - number.leading_zeros() + u32::from(is_signed) <= bits
            }
            (KeyPart::Integer { is_signed, bits }, Node::Negative(number)) => {
                !self.is_key || (is_signed && 128 - number.leading_ones() < bits)
            }
            (KeyPart::F32, Node::Float(number)) => {
                !self.is_key || f64::from(*number as f32).to_bits() == number.to_bits()
            }
            (KeyPart::Char, Node::Text(text)) => text.chars().count() == 1,
            (KeyPart::Unit, Node::Unit)
            | (KeyPart::Bool, Node::Bool(_))
            | (KeyPart::F64, Node::Float(_))
            | (KeyPart::Text | KeyPart::Parsed, Node::Text(_))
            | (KeyPart::Bytes, Node::Bytes(_)) => true,
            _ => false,
        }
    }
}

impl Serialize for Node {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Unit => serializer.serialize_unit(),
            Self::Some(value) => serializer.serialize_some(value),
            Self::Bool(flag) => serializer.serialize_bool(*flag),
            Self::Natural(number) => serializer.serialize_u128(*number),
            Self::Negative(number) => serializer.serialize_i128(*number),
            Self::Float(number) => serializer.serialize_f64(*number),
            Self::Text(text) => serializer.serialize_str(text),
            Self::Bytes(bytes) => serializer.serialize_bytes(bytes),
            Self::Sequence(items) => serializer.collect_seq(items),
            Self::Variant(index, value) => {
                serializer.serialize_newtype_variant("", *index, "", value)
            }
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    /// Only a reader that asks for an enum is told a variant from a pair.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_enum("", &[], NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! scalars {
    ($($method:ident($kind:ty) => $variant:ident,)+) => {
        $(fn $method<E>(self, value: $kind) -> Result<Node, E> {
            Ok(Node::$variant(value.into()))
        })+
    };
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any key")
    }

    // A key's decoder gives an integer as signed only if it is negative.
    scalars! {
        visit_bool(bool) => Bool,
        visit_u64(u64) => Natural,
        visit_u128(u128) => Natural,
        visit_i64(i64) => Negative,
        visit_i128(i128) => Negative,
        visit_f64(f64) => Float,
        visit_str(&str) => Text,
        visit_bytes(&[u8]) => Bytes,
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Unit)
    }

    fn visit_some<D: Deserializer<'de>>(self, value: D) -> Result<Node, D::Error> {
        Box::deserialize(value).map(Node::Some)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Node::Sequence)
    }

    fn visit_enum<A: EnumAccess<'de>>(self, variant: A) -> Result<Node, A::Error> {
        let (index, value) = variant.variant()?;
        Ok(Node::Variant(index, value.newtype_variant()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::{ByteOrder, KeySamples, encode};

    #[derive(Serialize, serde::Deserialize)]
    enum Place {
        Nowhere,
        Shelf(u8, Option<char>),
    }

    fn schema<K: DeserializeOwned>() -> KeySchema {
        KeySchema { type_name: "K".into(), shape: KeySamples::<K>::new().shape }
    }

    fn takes<K: DeserializeOwned>(data: impl Serialize) -> bool {
        schema::<K>().key(&data).is_ok()
    }

    #[test]
    fn plain_data_becomes_the_bytes_of_the_recorded_type() {
        let schema = schema::<(Vec<Option<i8>>, Place, Place)>();
        let key = schema.key(&(((), -128), (0, ()), (1, (255, "é")))).unwrap();
        let typed = (vec![None, Some(-128)], Place::Nowhere, Place::Shelf(255, Some('é')));
        assert_eq!(encode(&key), encode(&typed));
        assert_eq!(decode(&encode(&typed).unwrap()), Ok(key));
    }

    #[test]
    fn a_key_that_the_type_could_not_read_is_refused() {
        assert!(takes::<i8>(127) && !takes::<i8>(128) && !takes::<i8>(-129));
        assert!(takes::<u128>(u128::MAX) && takes::<i128>(i128::MIN) && !takes::<u128>(-1));
        assert!(takes::<f32>(0.5) && !takes::<f32>(0.1) && !takes::<f64>(1));
        assert!(!takes::<char>("ab") && !takes::<String>(1) && !takes::<Place>(1));
        assert!(!takes::<(u8, u8)>((1,)) && !takes::<(u8, u8)>((1, 2, 3)));
    }

    #[test]
    fn a_bound_may_be_short_or_out_of_range_but_not_of_another_type() {
        let schema = schema::<(u8, String)>();
        assert!(schema.bound(&(256,)).is_ok() && schema.bound(&("a",)).is_err());
    }

    #[test]
    fn it_records_no_type_and_has_the_order_of_its_bytes() {
        assert!(KeySamples::<AnyKey>::new().shape.is_empty());
        assert_eq!(ByteOrder::of::<AnyKey>(), ByteOrder::Certain);
    }
}
