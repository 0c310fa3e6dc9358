//! The record of an ordered object's type of key, by which the runtime refuses another.

use std::any::type_name;

use milonga_runtime::KeyType;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::key::{self, KeySamples, KeyShape};
use crate::run::Ordered;
use crate::tree::Tree;

/// None for a type that takes keys of any shape.
pub(crate) fn of<K: Serialize + DeserializeOwned, O: Ordered>() -> Option<KeyType<O>> {
    Some(KeyType {
        name: type_name::<K>().into(),
        shape: shape_of::<K>()?,
        accepts,
        survey: |view| survey(view.tree(), fits::<K>),
    })
}

pub(crate) fn shape_of<K: Serialize + DeserializeOwned>() -> Option<Vec<u8>> {
    stored(&KeySamples::<K>::new().shape)
}

fn stored(shape: &KeyShape) -> Option<Vec<u8>> {
    (!shape.is_empty()).then(|| postcard::to_stdvec(shape).expect("a vector takes every write"))
}

pub(crate) fn accepts(recorded: &[u8], opener: &[u8]) -> bool {
    match [recorded, opener].map(postcard::from_bytes::<KeyShape>) {
        [Ok(recorded), Ok(opener)] => recorded.accepts(&opener),
        _ => false,
    }
}

/// A reader is lenient, and would take an integer for a float, so the key is written again.
fn fits<K: Serialize + DeserializeOwned>(bytes: &[u8]) -> bool {
    let again = key::decode::<K>(bytes).and_then(|key| key::to_inline(&key));
    again.is_ok_and(|again| *again == *bytes)
}

fn survey(tree: &Tree, fits: fn(&[u8]) -> bool) -> Box<dyn Iterator<Item = bool> + '_> {
    Box::new(tree.iter_from(&[]).map(move |(key, _)| fits(key)))
}
