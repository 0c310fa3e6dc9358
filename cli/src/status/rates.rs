//! What happened between two statuses.

use std::collections::BTreeMap;
use std::time::Duration;

use milonga_control::{ClusterStatus, DriveStatus, State};
use milonga_protocol::wire::UnitId;
use serde::Serialize;

#[derive(Serialize)]
pub(super) struct Rates {
    pub(super) offsets_per_s: f64,
    /// Those that one process served all along.
    pub(super) drives: BTreeMap<UnitId, DriveRates>,
}

#[derive(Serialize)]
pub(super) struct DriveRates {
    pub(super) written_bytes_per_s: f64,
    pub(super) reads_per_s: f64,
}

/// Each drive that is up, by its id and its node's process.
fn drives(status: &ClusterStatus) -> BTreeMap<(UnitId, Option<u32>), &DriveStatus> {
    let all =
        status.members.iter().flat_map(|node| node.drives.iter().map(|it| ((it.id, node.pid), it)));
    all.filter(|(_, drive)| drive.state != State::Down).collect()
}

impl Rates {
    pub(super) fn between(earlier: &ClusterStatus, later: &ClusterStatus, time: Duration) -> Self {
        let rate = |then: u64, now: u64| now.saturating_sub(then) as f64 / time.as_secs_f64();
        let before = drives(earlier);
        let drives = drives(later).into_iter().filter_map(|(key, now)| {
            let then = before.get(&key)?;
            let written_bytes_per_s = rate(then.written_bytes, now.written_bytes);
            Some((
                now.id,
                DriveRates { written_bytes_per_s, reads_per_s: rate(then.reads, now.reads) },
            ))
        });
        Self { offsets_per_s: rate(earlier.tail.0, later.tail.0), drives: drives.collect() }
    }
}
