//! What a simulated drive holds: blocks that are durable, and a volatile cache in front of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use milonga_server::reactor::BLOCK;

/// The most that a drive writes atomically.
pub(crate) const SECTOR: usize = 512;

/// Shared, so that a copy of a drive costs a pointer for each block.
type Block = Arc<[u8; BLOCK]>;

/// A write of whole blocks, each with its number.
#[derive(Clone)]
pub(crate) struct Write(Vec<(u64, Block)>);

impl Write {
    pub(crate) fn new(position: u64, bytes: &[u8]) -> Self {
        let blocks = bytes.as_chunks::<BLOCK>().0.iter().copied().map(Arc::new);
        Self((position / BLOCK as u64..).zip(blocks).collect())
    }

    /// Lays it over `bytes`, which were read from `position`.
    pub(crate) fn overlay(&self, position: u64, bytes: &mut [u8]) {
        let first = position / BLOCK as u64;
        let room = bytes.as_chunks_mut::<BLOCK>().0;
        for (number, block) in &self.0 {
            if let Some(into) = number.checked_sub(first).and_then(|at| room.get_mut(at as usize)) {
                *into = **block;
            }
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Media {
    /// A block that is absent is all zeros.
    durable: BTreeMap<u64, Block>,
    /// Oldest first.
    cache: Vec<Write>,
}

impl Media {
    pub(crate) fn read(&self, position: u64, bytes: &mut [u8]) {
        for (number, into) in (position / BLOCK as u64..).zip(bytes.as_chunks_mut::<BLOCK>().0) {
            *into = self.durable.get(&number).map_or([0; BLOCK], |block| **block);
        }
        self.cache.iter().for_each(|write| write.overlay(position, bytes));
    }

    pub(crate) fn write_to_cache(&mut self, write: Write) {
        self.cache.push(write);
    }

    /// Makes one write durable. What the cache held for those blocks is superseded.
    pub(crate) fn write_through(&mut self, write: Write) {
        for cached in &mut self.cache {
            cached.0.retain(|(old, _)| write.0.iter().all(|(new, _)| new != old));
        }
        self.durable.extend(write.0);
    }

    pub(crate) fn flush(&mut self) {
        self.durable.extend(self.cache.drain(..).flat_map(|write| write.0));
    }

    pub(crate) fn lose_power(&mut self, rng: &mut Rng) {
        for write in std::mem::take(&mut self.cache) {
            self.tear(write, rng);
        }
    }

    /// Lands some of a write's sectors.
    ///
    /// The odds are drawn for each write. With one fair coin for each sector, a long write would
    /// never land whole, or lack just one sector, and those are the cases that fool recovery.
    pub(crate) fn tear(&mut self, write: Write, rng: &mut Rng) {
        let landing = [0.0, 0.1, 0.5, 0.95, 1.0, 1.0][rng.usize(..6)];
        let garbage = [0.0, 0.0, 0.0, 0.1][rng.usize(..4)];
        for (number, new) in write.0 {
            for (old, new) in self.block_mut(number).chunks_mut(SECTOR).zip(new.chunks(SECTOR)) {
                if rng.f64() < garbage {
                    rng.fill(old);
                } else if rng.f64() < landing {
                    old.copy_from_slice(new);
                }
            }
        }
    }

    pub(crate) fn invert(&mut self, position: u64) {
        self.block_mut(position / BLOCK as u64)[position as usize % BLOCK] ^= 0xff;
    }

    /// The positions of the durable blocks that hold anything but zeros.
    pub(crate) fn written(&self) -> Vec<u64> {
        let used = self.durable.iter().filter(|(_, block)| ***block != [0; BLOCK]);
        used.map(|(number, _)| number * BLOCK as u64).collect()
    }

    fn block_mut(&mut self, number: u64) -> &mut [u8; BLOCK] {
        Arc::make_mut(self.durable.entry(number).or_insert_with(|| Arc::new([0; BLOCK])))
    }
}
