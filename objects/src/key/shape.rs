//! What a type of key is made of, as it is recorded with an object.
//!
//! A shape has no names, since keys have none, and lacks what could not be learned. It is stored as
//! postcard, so the order of fields and variants here *is* the format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

const MAX_PARTS: usize = 256;

/// Each part, by the numbers of the fields and variants that lead to it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct KeyShape(BTreeMap<Vec<u32>, KeyPart>);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum KeyPart {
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

impl KeyPart {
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

impl KeyShape {
    /// Whether it is that of a type which takes keys of any shape.
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn part(&self, path: &[u32]) -> Option<KeyPart> {
        self.0.get(path).copied()
    }

    pub(super) fn note(&mut self, path: &[u32], part: KeyPart) {
        if let Some(noted) = self.0.get_mut(path) {
            // Some text passes by chance.
            if part == KeyPart::Parsed {
                *noted = part;
            }
        } else if self.0.len() < MAX_PARTS {
            self.0.insert(path.into(), part);
        }
    }

    /// Whether the two agree wherever both have a part. So an enum can gain variants.
    pub(crate) fn accepts(&self, opener: &Self) -> bool {
        self.0.iter().all(|(path, part)| opener.0.get(path).is_none_or(|it| part.accepts(*it)))
    }
}
