//! Payloads that cost nothing to make, and can be checked from their number alone.

use std::cell::Cell;
use std::sync::LazyLock;

use bytes::Bytes;
use milonga_client::MAX_PAYLOAD;

/// The places where a payload can start. It is a prime above the largest entry, so that payloads
/// of any size go through all of them before one repeats.
const STARTS: u64 = 4_194_319;
/// The bytes at each end of a payload that a quick check compares.
const GLANCE: usize = 32;

/// It is the same in every process. Since it is never freed, a payload needs no reference count,
/// for which a generator's threads would contend.
static POOL: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut pool = vec![0; STARTS as usize + MAX_PAYLOAD];
    fastrand::Rng::with_seed(0).fill(&mut pool);
    pool
});

/// Windows on one pool of random bytes. Consecutive payloads are consecutive in the pool, so no
/// device write has anything to compress.
#[derive(Clone, Copy)]
pub(super) struct Payloads {
    pool: &'static [u8],
    size: usize,
    seed: u64,
}

impl Payloads {
    /// Of a size that an entry can have.
    pub(super) fn new(size: usize) -> Self {
        Self::seeded(size, fastrand::u64(..STARTS))
    }

    /// The same payloads in any process.
    pub(super) fn seeded(size: usize, seed: u64) -> Self {
        Self { pool: &POOL, size, seed: seed % STARTS }
    }

    pub(super) fn seed(&self) -> u64 {
        self.seed
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    fn window(&self, number: u64) -> std::ops::Range<usize> {
        let start = ((number % STARTS * self.size as u64 + self.seed) % STARTS) as usize;
        start..start + self.size
    }

    pub(super) fn get(&self, number: u64) -> Bytes {
        Bytes::from_static(&self.pool[self.window(number)])
    }

    /// This thread's next, for a caller who will not check it.
    pub(super) fn next(&self) -> Bytes {
        thread_local!(static NUMBER: Cell<u64> = const { Cell::new(0) });
        self.get(NUMBER.replace(NUMBER.get() + 1))
    }

    pub(super) fn matches(&self, number: u64, payload: &[u8]) -> bool {
        self.pool[self.window(number)] == *payload
    }

    /// Compares only the ends. That shows that it is the right entry, and the client has already
    /// verified the checksum of the whole.
    pub(super) fn matches_at_a_glance(&self, number: u64, payload: &[u8]) -> bool {
        let (expected, glance) = (&self.pool[self.window(number)], GLANCE.min(self.size));
        payload.len() == self.size
            && payload.starts_with(&expected[..glance])
            && payload.ends_with(&expected[self.size - glance..])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payload_matches_only_its_own_number() {
        for size in [16, 4096, MAX_PAYLOAD] {
            let payloads = Payloads::new(size);
            let payload = payloads.get(7);
            for matches in [Payloads::matches, Payloads::matches_at_a_glance] {
                assert!(matches(&payloads, 7, &payload));
                assert!(!matches(&payloads, 7, &payload[1..]));
                assert!(!matches(&payloads, 8, &payload));
                assert!(!matches(&payloads, 7 + (1 << 22), &payload));
            }
        }
    }

    #[test]
    fn a_full_comparison_sees_one_wrong_bit() {
        let payloads = Payloads::new(4096);
        let mut payload = payloads.get(u64::MAX).to_vec();
        payload[2000] ^= 1;
        assert!(!payloads.matches(u64::MAX, &payload));
    }
}
