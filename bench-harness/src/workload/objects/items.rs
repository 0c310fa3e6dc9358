//! The keys and values of the benchmarks' maps.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use bytes::Bytes;
use milonga_objects::Map;
use milonga_runtime::limits::MAX_RECORD;
use milonga_runtime::{Open, encoding};
use serde::{Deserialize, Serialize};

use crate::workload::payload::Payloads;
use crate::{Error, Result};

/// Bytes in a key.
pub(super) const KEY_SIZE: usize = 16;
/// So that any transaction of a benchmark fits in a record.
const MAX_VALUE: usize = MAX_RECORD / 8;
/// Odd, so that multiplying by it permutes the numbers.
const SCRAMBLE: u64 = 0x9e37_79b9_7f4a_7c15;

pub(super) type Table = Map<FixedKey, Bytes>;

/// Printable bytes, which no encoding needs to escape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FixedKey(#[serde(with = "serde_bytes")] [u8; KEY_SIZE]);

impl FixedKey {
    /// Neighbouring numbers give keys that are far apart in the map.
    pub(super) fn numbered(number: u64) -> Self {
        let bits = number.wrapping_mul(SCRAMBLE);
        Self(std::array::from_fn(|nth| b'a' + (bits >> (60 - 4 * nth) & 15) as u8))
    }
}

/// Values of `size` bytes, if a benchmark can write them.
pub(super) fn values(size: usize) -> Result<Payloads> {
    check_size(size).map(|()| Payloads::new(size))
}

pub(super) fn check_size(size: usize) -> Result<()> {
    if size > MAX_VALUE {
        return Err(Error::Settings(format!("a value can have at most {MAX_VALUE} bytes")));
    }
    Ok(())
}

/// Fails unless `map` has so many `keys`.
pub(super) async fn check_length(map: &Table, keys: u64) -> Result<()> {
    match map.len().await? as u64 {
        found if found == keys => Ok(()),
        found => Err(Error::Violation(format!("a map has {found} of its {keys} keys"))),
    }
}

/// What a view of a map held at one moment. It costs nothing until it is compared.
#[derive(Clone)]
pub(super) struct MapContents(<Table as Open>::Object);

impl MapContents {
    pub(super) async fn of(map: &Table) -> Result<Self> {
        Ok(Self(map.handle().read(Clone::clone).await?))
    }

    /// A hash of the keys and values, which is the same in every process of one binary.
    pub(super) fn digest(&self) -> Result<u64> {
        Ok(BuildHasherDefault::<DefaultHasher>::new().hash_one(encoding::encode(&self.0)?))
    }

    /// Fails unless `other` has the same keys and values. `which` names the two.
    pub(super) fn confirm(&self, other: &Self, which: &str) -> Result<()> {
        if encoding::encode(&self.0)? == encoding::encode(&other.0)? {
            return Ok(());
        }
        Err(Error::Violation(format!("{which} differ in what a map holds")))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn each_number_has_a_key_of_its_own() {
        assert_eq!((0..10_000).map(FixedKey::numbered).collect::<HashSet<_>>().len(), 10_000);
    }
}
