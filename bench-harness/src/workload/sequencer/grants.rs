//! Checking, in constant space, that no offset was granted twice.

use std::ops::Range;

use milonga_protocol::wire::Offset;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A fingerprint of the first offsets of some grants, which does not depend on their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Grants {
    count: u64,
    /// The sum of their hashes. In a plain sum, two repeats could hide two gaps.
    sum: u64,
}

impl Grants {
    pub(super) fn add(&mut self, first: Offset) {
        self.merge(Self { count: 1, sum: fastrand::Rng::with_seed(first.0).u64(..) });
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.sum = self.sum.wrapping_add(other.sum);
    }

    /// Checks that these grants, of `batch` each, are exactly `range`. Gives its length.
    pub(super) fn check(&self, range: Range<Offset>, batch: u32) -> Result<u64> {
        let tokens = self.count * u64::from(batch);
        let mut expected = Self::default();
        if range.start.0 + tokens == range.end.0 {
            let firsts = (range.start.0..range.end.0).step_by(batch as usize);
            firsts.for_each(|first| expected.add(Offset(first)));
            if expected == *self {
                return Ok(tokens);
            }
        }
        Err(Error::Violation(format!(
            "the {tokens} tokens that were granted are not the offsets from {} up to {}, once each",
            range.start, range.end
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(firsts: &[u64]) -> Result<u64> {
        let mut grants = Grants::default();
        firsts.iter().for_each(|first| grants.add(Offset(*first)));
        grants.check(Offset(10)..Offset(18), 2)
    }

    #[test]
    fn only_every_offset_once_passes() {
        assert_eq!(check(&[14, 10, 16, 12]).unwrap(), 8);
        for wrong in [&[10, 12, 14][..], &[10, 12, 12, 16], &[12, 12, 14, 14], &[10, 11, 14, 16]] {
            assert!(check(wrong).is_err(), "{wrong:?}");
        }
    }
}
