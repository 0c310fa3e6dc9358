//! What the transactions touch.

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde::{Deserialize, Serialize};

use super::choice::{Chooser, Distribution};
use crate::{Error, Result};

pub(super) const READS: usize = 3;
/// Those, and the keys that are written.
pub(super) const KEYS_IN_EACH: usize = 6;

/// What the transactions touch.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Mix {
    /// Keys in each map.
    pub keys: u64,
    /// How they are chosen.
    pub distribution: Distribution,
    /// The maps, which are dealt to the views, one each.
    pub partitions: usize,
    /// The share of transactions that make one of their writes in a map that is not their view's.
    pub cross: f64,
    /// Whether those also make one of their reads there, from a view that offers the map.
    pub remote_reads: bool,
    /// The share that make one read and one write in a further map, which every view hosts.
    pub common: f64,
}

/// A key of one of the maps. The common map comes after the partitions.
#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub(super) map: usize,
    pub(super) key: u64,
}

/// A transaction's reads, then its writes.
pub(super) type Cells = [Cell; KEYS_IN_EACH];

impl Mix {
    /// Uniform transactions, each within its own view's map.
    pub const fn local(keys: u64, partitions: usize) -> Self {
        let distribution = Distribution::Uniform;
        Self { keys, distribution, partitions, cross: 0.0, remote_reads: false, common: 0.0 }
    }

    pub(super) fn validate(&self, views: usize) -> Result<()> {
        let Self { keys, partitions, cross, remote_reads, common, .. } = *self;
        let problem = if keys < KEYS_IN_EACH as u64 {
            format!("a transaction takes {KEYS_IN_EACH} keys, so a map needs at least that many")
        } else if !(1..=views).contains(&partitions) {
            "there must be at least 1 partition, and no more than there are views".into()
        } else if ![cross, common].iter().all(|share| (0.0..=1.0).contains(share)) {
            "a share of the transactions must be from 0 to 1".into()
        } else if cross > 0.0 && partitions == 1 {
            "a transaction can cross partitions only if there are at least 2".into()
        } else if remote_reads && cross == 0.0 {
            "only transactions that cross partitions read remotely; give them a share".into()
        } else {
            return Ok(());
        };
        Err(Error::Settings(problem))
    }

    /// How many maps there are.
    pub(super) fn maps(&self) -> usize {
        self.partitions + usize::from(self.common > 0.0)
    }

    /// A transaction that crosses has its last write in another map, and with remote reads its last
    /// read too. The first read and write are the ones that may be common.
    pub(super) fn choose(&self, chooser: &Chooser, home: usize) -> Cells {
        let Self { partitions, cross, remote_reads, common, .. } = *self;
        let mut random = SmallRng::seed_from_u64(fastrand::u64(..));
        let mut cells = chooser.distinct(&mut random).map(|key| Cell { map: home, key });
        if random.random_bool(cross) {
            let other = (home + random.random_range(1..partitions)) % partitions;
            cells[KEYS_IN_EACH - 1].map = other;
            if remote_reads {
                cells[READS - 1].map = other;
            }
        }
        if random.random_bool(common) {
            (cells[0].map, cells[READS].map) = (partitions, partitions);
        }
        cells
    }
}
