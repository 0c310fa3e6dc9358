//! The room and the time that it takes to copy again what a failure has lost.
//!
//! All that a lost drive held goes to one other drive: a spare, or else one that already holds as
//! much. The copies run side by side, and one thread beside the sequencer reads and writes them all.

use serde::Serialize;

use super::cluster::LoadedCluster;
use super::footprint::RESERVE;
use super::runs::on_a_link;
use super::{Failure, Resource};
use crate::Profile;

/// A cluster's default `rebuild_delay`.
const DELAY_S: f64 = 60.0;
/// Beside the reserve, a copy leaves this share of a drive to appends.
const APPENDS_SHARE: f64 = 1.0 / 8.0;
/// The bytes that a copy has in flight while clients append.
const WINDOW: f64 = (768 << 10) as f64;
/// A copy gets at least this much of a resource, by slowing the clients.
const LEAST_SHARE: f64 = 0.2;

/// What follows a failure.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rebuild {
    /// What is copied.
    pub bytes: f64,
    /// The most that a drive holds on the way.
    pub fullest_drive_bytes: f64,
    /// The most that a copy may bring a drive to.
    pub room_bytes: f64,
    /// Whether the copies find room.
    pub fits: bool,
    /// What bounds their speed.
    pub bound_by: Resource,
    /// Whether the lost entries reach their retention first, which then ends it.
    pub is_outlived: bool,
    /// From the failure until every entry has all its copies, if they fit.
    #[serde(skip)]
    pub(super) seconds: Option<f64>,
}

impl Rebuild {
    /// Under the load of `case`, whose drives each hold `drive_bytes`. If it has lost nothing, this
    /// is of a node that is replaced.
    pub(super) fn of(case: &LoadedCluster, drive_bytes: f64) -> Self {
        let (Profile { storage, drive, .. }, whole) = (case.profile, case.after(None));
        let held = drive_bytes * whole.share_of_a_device() / case.share_of_a_device();
        let (before, after) = (whole.working_nodes(), case.working_nodes());
        let nodes = case.after(case.lost.or(Some(Failure::Node))).lost_of(before) as f64;
        let bytes = match case.profile.one_machine {
            true => held / before as f64,
            false => held * nodes * storage.drives as f64,
        };
        let taken_on = (before - after).div_ceil(after) as f64;
        let fullest_drive_bytes =
            held + if case.profile.one_machine { 0.0 } else { held * taken_on };
        let room_bytes = drive.capacity * (1.0 - RESERVE - APPENDS_SHARE);
        // A spare may become as full as the drive that it mirrors.
        let fits = taken_on == 0.0 || fullest_drive_bytes <= room_bytes;

        let (bound_by, rate) = speed(case, nodes);
        // By the end of their retention the entries are gone, copied or not.
        let expiry = case.wanted.retention.filter(|_| case.hosted().next().is_none());
        let (expiry, copied) =
            (expiry.map_or(f64::MAX, |it| it.as_secs_f64()), DELAY_S + bytes / rate);
        let (seconds, is_outlived) = (fits.then_some(copied.min(expiry)), fits && expiry < copied);
        Self { bytes, fullest_drive_bytes, room_bytes, fits, bound_by, is_outlived, seconds }
    }
}

/// Bytes a second, for the drives of so many nodes together.
fn speed(case: &LoadedCluster, nodes: f64) -> (Resource, f64) {
    let Profile { storage, drive, network, cpu, .. } = case.profile;
    let left = |resource| LEAST_SHARE.max(1.0 - case.use_of(resource));
    let of_a_drive = (left(Resource::Drive) * drive.write_bandwidth.min(drive.read_bandwidth))
        .min(WINDOW / (network.round_trip + drive.write_latency));
    let link = network.link / on_a_link(1.0);
    let limits = [
        (Resource::Drive, nodes * storage.drives as f64 * of_a_drive),
        (Resource::NodeLink, nodes * left(Resource::NodeLink) * link),
        (Resource::SequencerLink, left(Resource::SequencerLink) * link),
        (Resource::SequencerCpu, 1024.0 / (cpu.client_read.per_kib + cpu.client_write.per_kib)),
    ];
    limits.into_iter().min_by(|one, other| one.1.total_cmp(&other.1)).expect("there are four")
}
