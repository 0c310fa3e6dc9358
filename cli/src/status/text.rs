//! A status, for people.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use comfy_table::Table;
use milonga_control::{ClusterStatus, DriveStatus, Offsets, SpaceStatus, State};
use milonga_protocol::wire::{Fullness, Offset, UnitId};

use super::rates::{DriveRates, Rates};
use crate::output::table;

pub(super) fn describe(status: &ClusterStatus, rates: Option<&Rates>) -> String {
    let ClusterStatus { epoch, tail, format, why, .. } = status;
    let health = if status.healthy { "healthy" } else { "degraded" };
    let appends = if status.writable { "writable" } else { "not writable" };
    let rate = rates.map(|it| format!(", {:.0} appends/s", it.offsets_per_s)).unwrap_or_default();
    let space = status.space.map(|it| format!("\nspace: {}", space(it))).unwrap_or_default();
    let rebuilds = match status.rebuild_rate {
        None => String::new(),
        rate => format!("\nrebuilds {}", rebuild_rate(rate)),
    };
    format!(
        "epoch {epoch}, tail {tail}, {health}, {appends}, format {format}{rate}\nwhy this epoch began: {why}{space}{rebuilds}\n\n{}\n\n{}",
        members(status, rates).trim_fmt(),
        chains(status).trim_fmt()
    )
}

fn space(space: SpaceStatus) -> String {
    let fullness = match space.fullness {
        Fullness::Ample => "ample",
        Fullness::Short => "short",
        Fullness::Full => "full",
        Fullness::Critical => "critical",
    };
    let [available, capacity, reserved] =
        [space.available_bytes, space.capacity_bytes, space.reserved_bytes].map(ByteSize);
    let held = if space.held { ", held by a backup" } else { "" };
    format!("{fullness}, {available} of {capacity} available, {reserved} reserved{held}")
}

/// What follows "rebuilds".
pub(crate) fn rebuild_rate(rate: Option<u64>) -> String {
    match rate {
        None => "have no limit".into(),
        Some(0) => "are paused".into(),
        Some(rate) => format!("are limited to {}/s", ByteSize(rate)),
    }
}

/// One row for each drive, and for each server that has none.
fn members(status: &ClusterStatus, rates: Option<&Rates>) -> Table {
    let rated = rates.iter().flat_map(|_| ["WRITES", "READS"]);
    let first = ["ROLE", "ADDRESS", "RACK", "PID", "VERSION", "STATE", "FREE", "FULLEST SHARD"];
    let mut table = table(first.into_iter().chain(rated).chain(["DRIVE"]));
    for member in &status.members {
        let pid = member.pid.map_or("-".into(), |pid| pid.to_string());
        let version = member.version.clone().unwrap_or("-".into());
        let rack = member.rack.clone().unwrap_or("-".into());
        let server = [member.role.to_string(), member.address.to_string(), rack, pid, version];
        if member.drives.is_empty() {
            table.add_row(server.iter().cloned().chain([member.state.to_string()]));
        }
        for drive in &member.drives {
            let rated = rates.iter().flat_map(|rates| traffic(rates.drives.get(&drive.id)));
            table.add_row(
                server
                    .iter()
                    .cloned()
                    .chain([state(drive), free(drive), fullest(drive)])
                    .chain(rated)
                    .chain([drive.path.clone()]),
            );
        }
    }
    table
}

/// One row for each chain of each range of offsets.
fn chains(status: &ClusterStatus) -> Table {
    let drives = status.members.iter().flat_map(|node| {
        node.drives.iter().map(|drive| match node.drives.len() {
            1 => (drive.id, node.address.to_string()),
            _ => (drive.id, format!("{} on {}", drive.path, node.address)),
        })
    });
    let names = BTreeMap::from_iter(drives);
    let name = |id: &UnitId| names.get(id).cloned().unwrap_or_else(|| id.to_string());
    let mut table = table(["OFFSETS", "RACKS", "CHAIN, HEAD FIRST"]);
    for extent in &status.extents {
        let offsets = Offsets(extent.start..extent.end.unwrap_or(Offset::END));
        for chain in &extent.chains {
            let joining = chain.joining.iter().map(|id| format!("{} (joining)", name(id)));
            let drives = Vec::from_iter(chain.drives.iter().map(name).chain(joining));
            let racks = if chain.racks.is_empty() { "-".into() } else { chain.racks.join(", ") };
            table.add_row([offsets.to_string(), racks, drives.join(", ")]);
        }
    }
    table
}

fn state(drive: &DriveStatus) -> String {
    drive
        .rebuilt_percent
        .map_or(drive.state.to_string(), |percent| format!("{} {percent}%", drive.state))
}

fn free(drive: &DriveStatus) -> String {
    let percent = drive.free_bytes as f64 * 100.0 / drive.capacity_bytes.max(1) as f64;
    match drive.state {
        State::Down => "-".into(),
        _ if drive.full => "full".into(),
        _ => format!("{} ({percent:.0}%)", ByteSize(drive.free_bytes)),
    }
}

fn fullest(drive: &DriveStatus) -> String {
    match drive.state {
        State::Down => "-".into(),
        _ => format!("{}%", drive.fullest_shard_percent),
    }
}

fn traffic(rates: Option<&DriveRates>) -> [String; 2] {
    rates.map_or(["-".into(), "-".into()], |it| {
        [
            format!("{}/s", ByteSize(it.written_bytes_per_s as u64)),
            format!("{:.0}/s", it.reads_per_s),
        ]
    })
}
