//! A status, for people.

use bytesize::ByteSize;
use comfy_table::{Table, presets};
use milonga_control::{ClusterStatus, DriveStatus, State};

use super::rates::{DriveRates, Rates};

pub(super) fn describe(status: &ClusterStatus, rates: Option<&Rates>) -> String {
    let ClusterStatus { epoch, tail, format, why, .. } = status;
    let health = if status.healthy { "healthy" } else { "degraded" };
    let appends = if status.writable { "writable" } else { "not writable" };
    let rate = rates.map(|it| format!(", {:.0} appends/s", it.offsets_per_s)).unwrap_or_default();
    format!(
        "epoch {epoch}, tail {tail}, {health}, {appends}, format {format}{rate}\nwhy this epoch began: {why}\n\n{}",
        members(status, rates).trim_fmt()
    )
}

/// One row for each drive, and for each server that has none.
fn members(status: &ClusterStatus, rates: Option<&Rates>) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    let rated = rates.iter().flat_map(|_| ["WRITES", "READS"]);
    table.set_header(
        ["ROLE", "ADDRESS", "PID", "VERSION", "STATE", "FREE"]
            .into_iter()
            .chain(rated)
            .chain(["DRIVE"]),
    );
    for member in &status.members {
        let pid = member.pid.map_or("-".into(), |pid| pid.to_string());
        let version = member.version.clone().unwrap_or("-".into());
        let server = [member.role.to_string(), member.address.to_string(), pid, version];
        if member.drives.is_empty() {
            table.add_row(server.iter().cloned().chain([member.state.to_string()]));
        }
        for drive in &member.drives {
            let rated = rates.iter().flat_map(|rates| traffic(rates.drives.get(&drive.id)));
            table.add_row(
                server
                    .iter()
                    .cloned()
                    .chain([state(drive), free(drive)])
                    .chain(rated)
                    .chain([drive.path.clone()]),
            );
        }
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 1));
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

fn traffic(rates: Option<&DriveRates>) -> [String; 2] {
    rates.map_or(["-".into(), "-".into()], |it| {
        [
            format!("{}/s", ByteSize(it.written_bytes_per_s as u64)),
            format!("{:.0}/s", it.reads_per_s),
        ]
    })
}
