//! What a type of key is made of, as it is recorded with an object.
//!
//! A shape has no names, since keys have none, and lacks what could not be learned. It is stored as
//! postcard, so the order of fields and variants here *is* the format.

use std::any::type_name;
use std::collections::BTreeMap;

use milonga_runtime::KeyType;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::probe::Probe;
use crate::range::Ordered;

const MAX_PARTS: usize = 256;

/// Each part, by the numbers of the fields and variants that lead to it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Shape(BTreeMap<Vec<u32>, Part>);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Part {
    Unit,
    Bool,
    Integer {
        is_signed: bool,
        bits: u32,
    },
    F32,
    F64,
    Char,
    Text,
    /// Text that must have some form, such as a date's.
    Parsed,
    Bytes,
    Option,
    Sequence,
    /// A tuple or a struct.
    Tuple,
    /// The place after its last field.
    End,
    Enum,
}

impl Part {
    fn accepts(self, opener: Self) -> bool {
        match (self, opener) {
            // Either may be the other, widened.
            (
                Self::Integer { is_signed, bits },
                Self::Integer { is_signed: other, bits: others },
            ) => is_signed == other || if is_signed { bits > others } else { others > bits },
            (Self::Text, Self::Parsed) => true,
            _ => self == opener,
        }
    }
}

impl Shape {
    pub(super) fn note(&mut self, path: &[u32], part: Part) {
        if let Some(noted) = self.0.get_mut(path) {
            // Some text passes by chance.
            if part == Part::Parsed {
                *noted = part;
            }
        } else if self.0.len() < MAX_PARTS {
            self.0.insert(path.into(), part);
        }
    }

    /// Whether the two agree wherever both have a part. So an enum can gain variants.
    pub(super) fn accepts(&self, opener: &Self) -> bool {
        self.0.iter().all(|(path, part)| opener.0.get(path).is_none_or(|it| part.accepts(*it)))
    }
}

/// None for a type that takes keys of any shape.
pub(crate) fn key_type<K: Serialize + DeserializeOwned, O: Ordered>() -> Option<KeyType<O>> {
    let shape = Some(Probe::<K>::new().shape).filter(|shape| !shape.0.is_empty())?;
    Some(KeyType {
        name: type_name::<K>().into(),
        shape: postcard::to_stdvec(&shape).expect("a vector takes every write"),
        accepts: |recorded, opener| match [recorded, opener].map(postcard::from_bytes::<Shape>) {
            [Ok(recorded), Ok(opener)] => recorded.accepts(&opener),
            _ => false,
        },
        survey: |view| {
            // A reader is lenient, and would take an integer for a float.
            let fits: fn(&[u8]) -> bool = |bytes| {
                let again = super::decode::<K>(bytes).and_then(|key| super::to_inline(&key));
                again.is_ok_and(|again| *again == *bytes)
            };
            survey(view, fits)
        },
    })
}

fn survey(view: &impl Ordered, fits: fn(&[u8]) -> bool) -> Box<dyn Iterator<Item = bool> + '_> {
    Box::new(view.tree().iter_from(&[]).map(move |(key, _)| fits(key)))
}
