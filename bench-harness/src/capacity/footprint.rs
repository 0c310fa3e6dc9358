//! What a load leaves behind: data, wear and indexes.

use serde::Serialize;

use super::cluster::LoadedCluster;
use super::demand::Resource;
use super::latency::SimulatedAppends;
use crate::Profile;

pub(super) const DAY_S: f64 = 24.0 * 3600.0;
/// The seconds in a year.
pub const YEAR_S: f64 = 365.25 * DAY_S;
/// The share of the drives that the log keeps for deletes and checkpoints.
pub(super) const RESERVE: f64 = 1.0 / 64.0;
/// How long a drive's rated writes have to last, which is the usual warranty.
const LIFE_YEARS: f64 = 5.0;
/// Compaction packs entries that would then take less than this share of what they were written in.
const WORTH_PACKING: f64 = 7.0 / 16.0;
/// In the index cache: an entry, and a part whose entries are on no stream.
const ENTRY_INDEX_BYTES: f64 = 8.0;
const PART_INDEX_BYTES: f64 = 80.0;
/// A node's default index cache, and about what each of its shards holds in buffers.
const LEAST_CACHE: f64 = (16 << 20) as f64;
const SHARD_MEMORY: f64 = (32 << 20) as f64;

/// What a load leaves on the drives and in memory.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Footprint {
    /// Bytes written to a drive for each byte of payload that is appended to it.
    pub write_amplification: Option<f64>,
    /// How long a drive takes to reach its rated writes.
    pub drive_life_years: Option<f64>,
    /// Bytes written to a drive in a second.
    #[serde(skip)]
    pub(super) wear: f64,
    /// What each drive holds. None if there are entries, and nothing says how many.
    pub drive_bytes: Option<f64>,
    /// The `--index-cache` with which a read is one device I/O. None if nothing says how many
    /// entries are read.
    pub index_cache_bytes: Option<f64>,
    /// A node's memory, that cache included.
    pub node_memory_bytes: Option<f64>,
    /// What a ZooKeeper gateway's namespace takes of its memory.
    pub gateway_memory_bytes: Option<f64>,
}

impl Footprint {
    /// With no simulation, the drives are overloaded or idle, and their frames count as full.
    pub(super) fn of(case: &LoadedCluster, simulated: Option<&SimulatedAppends>) -> Self {
        let (Profile { storage, drive, .. }, wanted) = (case.profile, case.wanted);
        let (rates, device) = (case.mix.log, case.share_of_a_device());
        let part = simulated.map_or(case.entries_in_a_part(case.entries_in_a_run()), |it| it.part);
        let packed = case.stored(part);
        let padded = simulated.map_or(packed, |it| it.written_per_entry);
        let (written, held) = match packed < WORTH_PACKING * padded {
            true => (padded + packed, packed),
            false => (padded, padded),
        };
        let wear = (rates.appends * written + case.objects_traffic()[0]) * device;

        let kept = wanted.retention.map(|time| time.as_secs_f64());
        let objects = case.hosted().map(|it| it.held()).reduce(|one, other| one + other);
        let per_s = (rates.appends > 0.0).then_some(rates.appends);
        let entries = match rates.appends + rates.reads > 0.0 {
            true => per_s.zip(kept).map(|(per_s, kept)| per_s * held * kept),
            false => Some(0.0),
        };

        let window = [wanted.read_window, wanted.retention].into_iter().flatten().min();
        let read = match rates.reads > 0.0 {
            true => per_s.zip(window).map(|(per_s, window)| per_s * window.as_secs_f64()),
            false => Some(0.0),
        };
        let index = case.share_of_a_node() * (ENTRY_INDEX_BYTES + PART_INDEX_BYTES / part);
        let index_cache_bytes = read.map(|entries| LEAST_CACHE.max(entries * index));
        let shards = case.cores()[0].max(storage.drives as f64);
        Self {
            write_amplification: (rates.size > 0 && rates.appends > 0.0)
                .then(|| written / case.size()),
            drive_life_years: (drive.rated_writes().filter(|_| wear > 0.0))
                .map(|rated| rated / wear / YEAR_S),
            drive_bytes: entries.map(|entries| (entries + objects.unwrap_or(0.0)) * device),
            wear,
            index_cache_bytes,
            node_memory_bytes: index_cache_bytes.map(|cache| cache + shards * SHARD_MEMORY),
            gateway_memory_bytes: case.gateway_memory(),
        }
    }

    /// Whether more load takes more of it. A node's least memory is there at any load, and so are
    /// objects' checkpoints.
    pub(super) fn grows(&self, resource: Resource, case: &LoadedCluster) -> bool {
        match resource {
            Resource::Memory => self.index_cache_bytes > Some(LEAST_CACHE),
            Resource::Space => case.mix.log.appends > 0.0,
            _ => true,
        }
    }

    pub(super) fn uses(&self, profile: &Profile) -> impl Iterator<Item = (Resource, f64)> + use<> {
        let room = profile.drive.capacity * (1.0 - RESERVE);
        let shares = [
            (Resource::Space, self.drive_bytes.map(|bytes| bytes / room)),
            (Resource::Endurance, self.drive_life_years.map(|years| LIFE_YEARS / years)),
            (Resource::Memory, self.node_memory_bytes.map(|bytes| bytes / profile.storage.memory)),
        ];
        shares.into_iter().filter_map(|(resource, share)| Some((resource, share?)))
    }
}
