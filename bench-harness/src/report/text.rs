//! Reports, for people.

use bytesize::ByteSize;
use comfy_table::{Table, presets};

use super::{BenchReport, LabelledLines, RunSetup};
use crate::words::{counted, percent, seconds};
use crate::{Arrivals, Cost, SearchResults, Summary, SweepRun};

/// A report, and the search that it came from.
pub(crate) fn render(report: &BenchReport, findings: &SearchResults) -> String {
    let mut lines = LabelledLines::default();
    setup(&report.setup, &mut lines);
    lines.add("", "");
    lines.append(&report.lines);
    if let Some(cost) = &report.cost {
        self::cost(cost, &mut lines);
    }
    generators(&report.summary, &mut lines);
    lines.add_latency(&report.summary);
    if !findings.sweep.is_empty() {
        lines.add_heading("That was the best of these runs:".into());
        lines.add_heading(table(SweepRun::HEADER, findings.sweep.iter().map(SweepRun::cells)));
        findings.slo.iter().for_each(|slo| lines.add_heading(slo.sentence()));
    }
    lines.to_string()
}

fn generators(Summary { generators, limit, .. }: &Summary, lines: &mut LabelledLines) {
    let cpu_uses = generators.iter().map(|share| share.cpu_use);
    let thread = cpu_uses.clone().filter_map(|it| it.thread_busy).reduce(f64::max);
    if let Some((thread, host)) =
        thread.zip(cpu_uses.filter_map(|it| it.host_busy).reduce(f64::max))
    {
        let [thread, host] = [thread, host].map(percent);
        let limit = limit.map_or(String::new(), |limit| format!(": the {limit} was the limit"));
        lines.add(
            "generators",
            format!("{}; busiest thread {thread}, busiest host {host}{limit}", generators.len()),
        );
    }
}

fn setup(
    RunSetup { load, size, streams, temporary, extra_connections, tls, .. }: &RunSetup,
    lines: &mut LabelledLines,
) {
    let cluster = temporary.as_ref().map_or("given".into(), |cluster| {
        format!(
            "temporary, {} of {} on drives of {}{}{}, {}",
            counted(cluster.shape.chains as u64, "chain"),
            counted(cluster.shape.copies as u64, "node"),
            ByteSize(cluster.shape.drive_size),
            cluster.backing.as_ref().map(|backing| format!(" on {backing}")).unwrap_or_default(),
            if cluster.in_memory { " IN MEMORY" } else { "" },
            if cluster.pinned { "pinned" } else { "not pinned" },
        )
    });
    lines.add("cluster", cluster);
    if let Some(cluster) = temporary {
        lines.add("testbed", &cluster.platform.label);
    }
    let clients = counted(load.clients as u64, "client");
    let mut parts = vec![format!("{clients} × {} in flight", load.in_flight)];
    parts.extend((load.ops_per_call > 1).then(|| format!("batches of {}", load.ops_per_call)));
    parts.extend(load.multi_threaded.then(|| "multi-threaded".into()));
    let open = if load.arrivals == Arrivals::Poisson { "Poisson open loop" } else { "open loop" };
    parts.push(load.rate.map_or("closed loop".into(), |rate| format!("{open} at {rate}/s")));
    parts.extend(size.map(|size| format!("{} each", ByteSize(size as u64))));
    parts.extend((*streams > 0).then(|| counted(*streams as u64, "stream")));
    parts.extend(tls.then(|| "over TLS".into()));
    let beside = format!(
        "beside {} idle and {} stalled connections",
        extra_connections.idle, extra_connections.stalled
    );
    parts.extend((extra_connections.idle + extra_connections.stalled > 0).then_some(beside));
    lines.add("load", parts.join(", "));
}

fn cost(cost: &Cost, lines: &mut LabelledLines) {
    let of = |role| {
        let servers = cost.server_cpu.iter().filter(|server| server.role == role);
        servers.filter_map(|server| server.us_per_op).reduce(|sum, micros| sum + micros)
    };
    let generator = cost.generator_cpu_us_per_op;
    let all = [("generator", generator), ("sequencers", of("sequencer")), ("nodes", of("node"))];
    let known = all.iter().filter_map(|(who, micros)| Some(format!("{who} {:.2} µs", (*micros)?)));
    lines.add("CPU per call", Vec::from_iter(known).join(", "));
    lines.add("epoch changes", cost.epoch_changes.to_string());
}

pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.trim_fmt()
}

pub(crate) fn bandwidth(bytes_per_s: f64) -> String {
    format!("{}/s", ByteSize(bytes_per_s as u64).display().si())
}

/// A time that is given in milliseconds.
pub(crate) fn milliseconds(millis: f64) -> String {
    seconds(millis / 1e3)
}

pub(crate) fn factor(factor: Option<f64>) -> String {
    factor.map_or("unknown".into(), |factor| format!("{factor:.2}"))
}
