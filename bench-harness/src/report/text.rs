//! Reports, for people.

use bytesize::ByteSize;
use comfy_table::{Table, presets};

use super::{BenchReport, LabelledLines};
use crate::words::{percent, printable, seconds};
use crate::{Cost, Run, Summary, SweepRun};

pub(crate) fn render(run: &Run) -> String {
    let mut parts = vec![run.answer().to_string(), run.description().to_string()];
    if let Some(which) = run.reported_part() {
        parts.push(table(SweepRun::HEADER, run.findings.sweep.iter().map(SweepRun::cells)));
        parts.push(format!("What follows is of {which}."));
    }
    let mut latency = LabelledLines::default();
    latency.add_latency(&run.summary);
    parts.extend([&run.lines, &latency].map(ToString::to_string));
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

/// What a workload says of its run, and what that cost.
pub(crate) fn findings(report: &BenchReport) -> LabelledLines {
    let mut lines = report.lines.clone();
    if let Some(cost) = &report.cost {
        self::cost(cost, &mut lines);
    }
    generators(&report.summary, &mut lines);
    lines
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
    table.load_preset(presets::NOTHING).set_header(header.map(printable));
    table.add_rows(rows.map(|row| row.map(|cell| printable(&cell))));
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
