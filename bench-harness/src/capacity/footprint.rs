//! What a load leaves behind: data, wear and indexes, and the time to copy them again.

use serde::Serialize;

use super::Requirements;
use super::demand::{LoadedCluster, Resource};
use crate::Profile;

/// The seconds in a year.
pub const YEAR_S: f64 = 365.25 * 24.0 * 3600.0;
/// How long a drive's rated writes have to last, which is the usual warranty.
const LIFE_YEARS: f64 = 5.0;
/// In the index cache: an entry, and a part whose entries are on no stream.
const ENTRY_INDEX_BYTES: f64 = 8.0;
const PART_INDEX_BYTES: f64 = 80.0;
/// A node's default index cache, and about what each of its shards holds in buffers.
const LEAST_CACHE: f64 = (16 << 20) as f64;
const SHARD_MEMORY: f64 = (32 << 20) as f64;
/// Without a loss, a copy still gets this much of a resource, by slowing the clients.
const LEAST_SHARE: f64 = 0.2;

/// What a load leaves on the drives and in memory. What follows from retention is none without it.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Footprint {
    /// Bytes written to a drive for each byte of payload that it gets.
    pub write_amplification: Option<f64>,
    /// How long a drive takes to reach its rated writes.
    pub drive_life_years: Option<f64>,
    /// What each drive holds.
    pub drive_bytes: Option<f64>,
    /// The `--index-cache` with which a read is one device I/O.
    pub index_cache_bytes: f64,
    /// A node's memory, that cache included.
    pub node_memory_bytes: f64,
    /// How long it takes to copy all that a node held to another, under the load.
    pub rebuild_s: Option<f64>,
}

impl Footprint {
    /// `written` is the bytes that a drive writes for an entry, frames' headers included.
    pub(super) fn of(case: &LoadedCluster, wanted: &Requirements, written: f64) -> Self {
        let Profile { storage, drive, .. } = case.profile;
        let (appends, node) = (case.of_a_device().appends, case.of_a_node());
        let kept = wanted.retention.map(|time| time.as_secs_f64());
        let window = [wanted.read_window, wanted.retention].into_iter().flatten().min();
        let window = window.filter(|_| node.reads > 0.0).map_or(0.0, |time| time.as_secs_f64());
        let indexed = ENTRY_INDEX_BYTES + PART_INDEX_BYTES / case.entries_in_a_part();
        let index_cache_bytes = LEAST_CACHE.max(node.appends * window * indexed);
        let shards = case.cores()[0].max(storage.drives as f64);
        Self {
            write_amplification: (case.mix.size > 0 && appends > 0.0)
                .then(|| written / case.mix.size as f64),
            drive_life_years: (drive.endurance.filter(|_| appends > 0.0))
                .map(|rated| rated / (appends * written) / YEAR_S),
            drive_bytes: kept.map(|kept| appends * written * kept),
            index_cache_bytes,
            node_memory_bytes: index_cache_bytes + shards * SHARD_MEMORY,
            rebuild_s: kept.filter(|_| case.cluster.copies > 1).map(|kept| {
                let held =
                    LoadedCluster { has_lost_a_node: false, ..*case }.of_a_node().appends * kept;
                held / copied_per_s(case)
            }),
        }
    }

    /// Whether more load takes more of it. A node's least memory is there at any load.
    pub(super) fn grows(&self, resource: Resource) -> bool {
        resource != Resource::Memory || self.index_cache_bytes > LEAST_CACHE
    }

    pub(super) fn uses(&self, profile: &Profile) -> impl Iterator<Item = (Resource, f64)> + use<> {
        let shares = [
            (Resource::Space, self.drive_bytes.map(|bytes| bytes / profile.drive.capacity)),
            (Resource::Endurance, self.drive_life_years.map(|years| LIFE_YEARS / years)),
            (Resource::Memory, Some(self.node_memory_bytes / profile.storage.memory)),
        ];
        shares.into_iter().filter_map(|(resource, share)| Some((resource, share?)))
    }
}

/// Entries a second. One thread, beside the sequencer, reads each and writes it again, so all of
/// them cross that machine's link.
fn copied_per_s(case: &LoadedCluster) -> f64 {
    let (Profile { storage, drive, network, cpu, .. }, mix) = (case.profile, case.mix);
    let (size, pace, uses) = (mix.size as f64, drive.pace(), case.uses());
    let left = |resource| {
        let used = uses.iter().find(|it| it.0 == resource).map_or(0.0, |it| it.1);
        LEAST_SHARE.max(1.0 - used)
    };
    let on_a_drive = pace.occupancy(true, mix.stored()).max(pace.occupancy(false, mix.fetched()));
    let link = left(Resource::NodeLink).min(left(Resource::SequencerLink)) * network.link;
    let limits = [
        left(Resource::Drive) * storage.drives as f64 / on_a_drive,
        link / mix.sent(),
        1.0 / (cpu.client_read.of(size) + cpu.client_write.of(size)),
    ];
    limits.into_iter().fold(f64::INFINITY, f64::min)
}
