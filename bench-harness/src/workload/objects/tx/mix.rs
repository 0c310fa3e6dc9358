//! What the transactions touch.

use std::fmt;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use serde::{Deserialize, Serialize};

use super::choice::{Chooser, Distribution};
use crate::words::{counted, grouped};
use crate::workload::objects::flags::ValueFlags;
use crate::workload::objects::items::{self, KEY_SIZE};
use crate::{Error, Result, parse};

pub(super) const READS: usize = 3;
/// Those, and the keys that are written.
pub(super) const KEYS_IN_EACH: usize = 6;

/// What the transactions touch.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, clap::Args)]
pub(crate) struct TxMix {
    /// Keys in each map, of 16 bytes each
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    pub(crate) keys: u64,
    /// How keys are chosen
    #[arg(long, default_value = "uniform")]
    pub(crate) distribution: Distribution,
    #[command(flatten)]
    pub(crate) values: ValueFlags,
    /// Maps, which are dealt to the views
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub(crate) partitions: usize,
    /// The share of transactions that make one of their writes in another partition's map
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, value_parser = parse::share)]
    pub(crate) cross: f64,
    /// Have those also make one of their reads there, from a view that offers the map
    #[arg(long, requires = "cross")]
    pub(crate) remote_reads: bool,
    /// The share that also read and write one further map, which every view hosts
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, value_parser = parse::share)]
    pub(crate) common: f64,
}

/// A key of one of the maps. The common map comes after the partitions.
#[derive(Clone, Copy)]
pub(super) struct MapKey {
    pub(super) map: usize,
    pub(super) key: u64,
}

/// A transaction's reads, then its writes.
pub(super) type MapKeys = [MapKey; KEYS_IN_EACH];

impl TxMix {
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
            return items::check_size(self.values.size);
        };
        Err(Error::Settings(problem))
    }

    /// How many maps there are.
    pub(super) fn maps(&self) -> usize {
        self.partitions + usize::from(self.common > 0.0)
    }

    /// The bytes of all their keys and values.
    pub(super) fn data(&self) -> u64 {
        let keys = self.keys.saturating_mul(self.maps() as u64);
        keys.saturating_mul(self.values.size.saturating_add(KEY_SIZE) as u64)
    }

    /// A transaction that crosses has its last write in another map, and with remote reads its last
    /// read too. The first read and write are the ones that may be common.
    pub(super) fn choose(&self, chooser: &Chooser, home: usize) -> MapKeys {
        let Self { partitions, cross, remote_reads, common, .. } = *self;
        let mut random = SmallRng::seed_from_u64(fastrand::u64(..));
        let mut map_keys = chooser.distinct(&mut random).map(|key| MapKey { map: home, key });
        if random.random_bool(cross) {
            let other = (home + random.random_range(1..partitions)) % partitions;
            map_keys[KEYS_IN_EACH - 1].map = other;
            if remote_reads {
                map_keys[READS - 1].map = other;
            }
        }
        if random.random_bool(common) {
            (map_keys[0].map, map_keys[READS].map) = (partitions, partitions);
        }
        map_keys
    }
}

impl fmt::Display for TxMix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.distribution == Distribution::Zipf { "zipf" } else { "uniform" };
        write!(
            f,
            "{} of {} {kind} keys",
            counted(self.partitions as u64, "map"),
            grouped(self.keys)
        )?;
        if self.cross > 0.0 {
            let how = if self.remote_reads { "read and write" } else { "write" };
            write!(f, "; {:.1}% also {how} another map", self.cross * 100.0)?;
        }
        if self.common > 0.0 {
            write!(f, "; {:.1}% use a common map", self.common * 100.0)?;
        }
        Ok(())
    }
}
