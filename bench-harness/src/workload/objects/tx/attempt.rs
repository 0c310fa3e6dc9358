//! One transaction, tried once.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use milonga_runtime::{Error as Refusal, Runtime};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::Mix;
use super::choice::Chooser;
use super::rivals::Rivals;
use crate::load::{Operation, Outcome};
use crate::workload::objects::items::{self, Key, Table};
use crate::workload::payload::Payloads;
use crate::{Error, Result};

const READS: usize = 3;
/// Those, and the keys that are written.
pub(super) const KEYS_IN_EACH: usize = 6;

/// One client. It hosts one of the maps.
pub(super) struct View {
    pub(super) runtime: Runtime,
    pub(super) maps: Vec<Table>,
    pub(super) home: usize,
}

/// A key of one of the maps.
#[derive(Clone, Copy)]
struct Cell {
    map: usize,
    key: u64,
}

pub(super) struct Attempts {
    mix: Mix,
    chooser: Chooser,
    values: Payloads,
    rivals: Rivals,
    pub(super) needless_aborts: AtomicU64,
}

impl Operation<View> for Attempts {
    async fn perform(&self, view: &View) -> Result<Outcome> {
        let cells = self.choose(view.home);
        let (reads, writes) = cells.split_at(READS);
        let watches: [_; READS] =
            std::array::from_fn(|nth| self.rivals.watch(self.index(reads[nth])));
        writes.iter().for_each(|cell| self.rivals.begin_write(self.index(*cell)));
        let outcome = match self.transact(view, reads, writes).await {
            Ok(true) => Outcome::Acknowledged,
            Ok(false) => return Err(Error::Violation("a key's value is missing or cut".into())),
            Err(Refusal::Conflict) => {
                if !watches.iter().any(|watch| self.rivals.disturbed(watch)) {
                    self.needless_aborts.fetch_add(1, Relaxed);
                }
                Outcome::Aborted
            }
            // Its writes may land at any later time, so they never end.
            Err(error) => return Ok(Outcome::Failed(error.to_string())),
        };
        writes.iter().for_each(|cell| self.rivals.end_write(self.index(*cell)));
        Ok(outcome)
    }
}

impl Attempts {
    pub(super) fn new(mix: Mix, size: usize) -> Result<Self> {
        Ok(Self {
            mix,
            chooser: Chooser::new(mix.keys, mix.distribution),
            values: items::values(size)?,
            rivals: Rivals::new(mix.keys as usize * mix.partitions),
            needless_aborts: AtomicU64::new(0),
        })
    }

    fn index(&self, cell: Cell) -> usize {
        cell.map * self.mix.keys as usize + cell.key as usize
    }

    /// The reads, then the writes. A transaction that crosses has its last write in another map,
    /// and with remote reads its last read too.
    fn choose(&self, home: usize) -> [Cell; KEYS_IN_EACH] {
        let Mix { partitions, cross, remote_reads, .. } = self.mix;
        let mut random = SmallRng::seed_from_u64(fastrand::u64(..));
        let mut cells = self.chooser.distinct(&mut random).map(|key| Cell { map: home, key });
        if random.random_bool(cross) {
            let other = (home + random.random_range(1..partitions)) % partitions;
            cells[KEYS_IN_EACH - 1].map = other;
            if remote_reads {
                cells[READS - 1].map = other;
            }
        }
        cells
    }

    /// Gives false, without committing, if a read finds no whole value.
    async fn transact(
        &self,
        view: &View,
        reads: &[Cell],
        writes: &[Cell],
    ) -> Result<bool, Refusal> {
        let mut transaction = view.runtime.begin();
        for Cell { map, key } in reads {
            let value = view.maps[*map].get_in(&mut transaction, &Key::numbered(*key)).await?;
            if value.is_none_or(|value| value.len() != self.values.size()) {
                return Ok(false);
            }
        }
        for Cell { map, key } in writes {
            let value = self.values.get(fastrand::u64(..));
            view.maps[*map].put_in(&mut transaction, &Key::numbered(*key), &value)?;
        }
        transaction.commit().await.map(|_| true)
    }
}
