//! The metrics of a node or a sequencer.

use std::time::Duration;

use milonga_protocol::transport::Peer;
use milonga_protocol::wire::{Space, UnitStatus};

use crate::metrics::MetricsPage;
use crate::shell::Meters;

/// A drive that has had an I/O for this long fails the health check.
const LONGEST_IO: Duration = Duration::from_secs(1);

/// Adds what a server's cores have counted.
pub fn describe_requests(meters: &Meters, page: &mut MetricsPage) {
    for latencies in meters.requests() {
        page.histogram(
            "milonga_request_duration_seconds",
            "The time from reading a request to answering it.",
        )
        .latencies(&latencies);
    }
    for (reason, count) in meters.refusals() {
        page.counter("milonga_refusals_total", "Requests that were refused.")
            .labelled(&[("reason", reason)], count);
    }
    page.gauge("milonga_connections", "Open connections.").set(meters.connections());
    page.counter(
        "milonga_connections_turned_away_total",
        "Connections closed for a limit, a failed handshake or broken bytes.",
    )
    .set(meters.turned_away());
}

/// Asks a server for its status. Fails if it does not answer, or a drive has failed or hangs.
pub async fn examine_server(server: &Peer, page: &mut MetricsPage) -> Result<(), String> {
    let status = server.status().await;
    let status = status.map_err(|error| error.to_string())?;
    if let Some(sequencer) = status.sequencer {
        page.gauge("milonga_sequencer_active", "Whether this sequencer grants offsets.")
            .flag(sequencer.active);
        describe_space(&sequencer.space, page);
    }
    status.units.iter().for_each(|unit| describe(unit, page));
    status.units.iter().try_for_each(|UnitStatus { path, failed, stalled, .. }| match failed {
        true => Err(format!("the drive {path} has failed")),
        false if *stalled >= LONGEST_IO => {
            Err(format!("the drive {path} has had an I/O for {stalled:.1?}"))
        }
        false => Ok(()),
    })
}

fn describe_space(space: &Space, page: &mut MetricsPage) {
    // Until the drives have been counted, zeros would look like a full log.
    if space.capacity == 0 {
        return;
    }
    for (name, help, value) in [
        ("milonga_space_capacity_bytes", "What the empty log holds, in one copy.", space.capacity),
        ("milonga_space_free_bytes", "What it has left.", space.free),
        (
            "milonga_space_reserved_bytes",
            "What is kept for deletes and checkpoints.",
            space.reserved,
        ),
        ("milonga_space_available_bytes", "What appends can still add.", space.available()),
        (
            "milonga_space_fullness",
            "0 if there is ample room, 1 if it is short, 2 if the log is full, 3 if half its reserve has gone too.",
            space.fullness as u64,
        ),
        ("milonga_space_held", "Whether a backup keeps objects' history.", space.is_held.into()),
    ] {
        page.gauge(name, help).set(value);
    }
}

fn describe(unit: &UnitStatus, page: &mut MetricsPage) {
    let drive = &[("drive", unit.path.as_str())];
    for (name, help, value) in [
        ("milonga_drive_free_bytes", "The room for appends.", unit.free_bytes),
        (
            "milonga_drive_capacity_bytes",
            "The room for appends on the empty drive.",
            unit.capacity_bytes,
        ),
        ("milonga_drive_failed", "Whether a write or a flush has failed.", unit.failed.into()),
        ("milonga_drive_streams", "Streams that its fullest shard knows of.", unit.streams.into()),
        ("milonga_drive_streams_limit", "The most that a shard keeps.", unit.stream_limit.into()),
    ] {
        page.gauge(name, help).labelled(drive, value);
    }
    for (name, help, value) in [
        ("milonga_drive_written_bytes_total", "Bytes written, of every kind.", unit.written_bytes),
        ("milonga_drive_moved_bytes_total", "Bytes that compaction wrote.", unit.moved_bytes),
        ("milonga_drive_reads_total", "Entries read.", unit.reads),
        ("milonga_drive_corruptions_total", "Damaged entries and indexes met.", unit.corruptions),
    ] {
        page.counter(name, help).labelled(drive, value);
    }
    page.gauge("milonga_drive_fullest_shard_ratio", "How full its fullest shard is.")
        .real(drive, 1.0 - unit.usable_bytes as f64 / unit.capacity_bytes.max(1) as f64);
    page.gauge("milonga_drive_stalled_seconds", "The age of the oldest unfinished I/O.")
        .real(drive, unit.stalled.as_secs_f64());
}
