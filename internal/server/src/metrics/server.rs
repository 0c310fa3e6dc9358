//! The metrics of a node or a sequencer.

use std::time::Duration;

use milonga_protocol::transport::Peer;
use milonga_protocol::wire::UnitStatus;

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
    page.gauge("milonga_drive_stalled_seconds", "The age of the oldest unfinished I/O.")
        .real(drive, unit.stalled.as_secs_f64());
}
