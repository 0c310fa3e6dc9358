//! Whether a type of key has the order of its bytes.
//!
//! `Reverse`, an enum with explicit discriminants and a time that is stored as text do not, and
//! nothing that they tell serde says so.

use std::any::type_name;
use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::sample::KeySamples;

/// What is known of a type before any of its keys is seen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ByteOrder {
    /// It is made only of standard types that have it.
    Certain,
    /// Made-up keys of every part of it have it.
    Likely,
    Doubtful,
}

impl ByteOrder {
    pub(crate) fn of<K: Serialize + DeserializeOwned + PartialOrd>() -> Self {
        thread_local!(static KNOWN: RefCell<BTreeMap<&'static str, ByteOrder>> = RefCell::default());
        let name = type_name::<K>();
        KNOWN.with_borrow_mut(|known| *known.entry(name).or_insert_with(Self::find::<K>))
    }

    fn find<K: Serialize + DeserializeOwned + PartialOrd>() -> Self {
        if is_standard(type_name::<K>()) || type_name::<K>() == type_name::<super::AnyKey>() {
            return Self::Certain;
        }
        let KeySamples { samples, is_thorough, .. } = KeySamples::<K>::with_neighbours();
        let by_bytes = samples.iter().filter_map(|key| Some((super::encode(key).ok()?, key)));
        let by_bytes = BTreeMap::from_iter(by_bytes);
        match is_thorough && by_bytes.values().is_sorted_by(may_precede) {
            true => Self::Likely,
            false => Self::Doubtful,
        }
    }
}

/// A name that is not recognised only costs time.
fn is_standard(name: &str) -> bool {
    const PRIMITIVES: &str =
        "bool char str f32 f64 u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize";
    let bare = |name: &'static str| name.split('<').next();
    let others = [type_name::<String>(), type_name::<Vec<()>>(), type_name::<Option<()>>()];
    name.split(|letter| "<>()[];, ".contains(letter)).all(|word| {
        word.bytes().all(|byte| byte.is_ascii_digit())
            || PRIMITIVES.split(' ').any(|primitive| primitive == word)
            || others.iter().any(|other| bare(other) == Some(word))
    })
}

/// Keys that their type cannot compare, such as NaN, keep the order of their bytes.
fn may_precede<K: PartialOrd>(first: &K, second: &K) -> bool {
    matches!(first.partial_cmp(second), Some(Ordering::Less) | None)
}

/// Whether two keys whose bytes are in order are so for their type too. One that it cannot read is
/// an error only for the ranges that have it.
pub(crate) fn agrees<K: DeserializeOwned + PartialOrd>(lower: &[u8], higher: &[u8]) -> bool {
    match [lower, higher].map(super::decode::<K>) {
        [Ok(lower), Ok(higher)] => may_precede(&lower, &higher),
        _ => true,
    }
}
