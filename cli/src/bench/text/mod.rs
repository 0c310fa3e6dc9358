//! Reports, for people.

mod objects;
mod tables;

use bytesize::ByteSize;
use milonga_bench_harness::words::{counted, grouped, percent, rounded, seconds, time};
use milonga_bench_harness::workload::{append, failover, read, restart, sequencer};
use milonga_bench_harness::{Arrivals, Cost, Findings, Latency, Report, Run, Setup, Summary};

pub(super) use self::tables::{comparison, study};

const BAR_WIDTH: u64 = 40;

/// Lines with a label each.
#[derive(Default)]
pub(super) struct Lines(Vec<String>);

impl Lines {
    fn add(&mut self, label: &str, text: impl AsRef<str>) {
        self.0.push(format!("{label:<14}{}", text.as_ref()).trim_end().into());
    }
}

/// A workload's own findings.
pub(super) trait Describe {
    fn describe(&self, summary: &Summary, lines: &mut Lines);
}

pub(super) fn render<T: Describe>(report: &Report<T>, findings: &Findings) -> String {
    let mut lines = Lines::default();
    setup(&report.setup, &mut lines);
    lines.add("", "");
    report.details.describe(&report.summary, &mut lines);
    if let Some(cost) = &report.cost {
        self::cost(cost, &mut lines);
    }
    generators(&report.summary, &mut lines);
    latency(&report.summary, &mut lines);
    if !findings.sweep.is_empty() {
        lines.0.push(format!("\nThat was the best of these runs:\n\n{}", tables::sweep(findings)));
    }
    lines.0.join("\n")
}

pub(super) fn merged(run: &Run, count: usize) -> String {
    let mut lines = Lines::default();
    lines.add("merged", format!("{count} runs of {}, on {}", run.workload, run.testbed));
    throughput(&run.summary, "calls", None, &mut lines);
    latency(&run.summary, &mut lines);
    lines.0.join("\n")
}

fn generators(Summary { generators, limit, .. }: &Summary, lines: &mut Lines) {
    let strains = generators.iter().map(|share| share.strain);
    let thread = strains.clone().filter_map(|it| it.thread_busy).reduce(f64::max);
    if let Some((thread, host)) = thread.zip(strains.filter_map(|it| it.host_busy).reduce(f64::max))
    {
        let [thread, host] = [thread, host].map(percent);
        let limit = limit.map_or(String::new(), |limit| format!(": the {limit} was the limit"));
        lines.add(
            "generators",
            format!("{}; busiest thread {thread}, busiest host {host}{limit}", generators.len()),
        );
    }
}

fn setup(Setup { load, size, streams, temporary, crowd, tls, .. }: &Setup, lines: &mut Lines) {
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
    let open = if load.arrivals == Arrivals::Poisson { "Poisson open loop" } else { "open loop" };
    parts.push(load.rate.map_or("closed loop".into(), |rate| format!("{open} at {rate}/s")));
    parts.extend(size.map(|size| format!("{} each", ByteSize(size as u64))));
    parts.extend((*streams > 0).then(|| counted(*streams as u64, "stream")));
    parts.extend(tls.then(|| "over TLS".into()));
    let beside = format!("beside {} idle and {} stalled connections", crowd.idle, crowd.stalled);
    parts.extend((crowd.idle + crowd.stalled > 0).then_some(beside));
    lines.add("load", parts.join(", "));
}

fn throughput(summary: &Summary, calls: &str, also: Option<String>, lines: &mut Lines) {
    let rate = format!("{} {calls}/s", rounded(summary.ops_per_s));
    lines.add("throughput", also.map_or(rate.clone(), |also| format!("{rate}, {also}")));
    let (ops, mut errors) = (grouped(summary.ops), counted(summary.errors, "error"));
    errors.extend(
        (summary.timeouts > 0).then(|| format!(" ({} timed out)", grouped(summary.timeouts))),
    );
    lines.add("calls", format!("{ops} in {:.2} s, {errors}", summary.duration_s));
}

fn cost(cost: &Cost, lines: &mut Lines) {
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

fn latency(Summary { latency_us: latency, steps_us, .. }: &Summary, lines: &mut Lines) {
    if latency.count() == 0 {
        return;
    }
    let percentiles = |of: &Latency| {
        let named = [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];
        named.map(|(name, share)| format!("{name} {}", time(of.quantile(share)))).join(", ")
    };
    lines.add("", "");
    lines.add("latency", percentiles(latency));
    for (step, latency) in steps_us {
        lines.add(&format!("  {}", step.name()), percentiles(latency));
    }
    lines.add("", "");
    let bands = latency.bands();
    let tallest = bands.iter().map(|band| band.count).fold(1, u64::max);
    for band in bands {
        let bar = "█".repeat((band.count * BAR_WIDTH).div_ceil(tallest) as usize);
        let percent = band.count as f64 * 100.0 / latency.count() as f64;
        let text = format!("{percent:6.2}% {:>11}  {bar}", grouped(band.count));
        lines.add(&format!("  ≤ {:>7}", time(band.up_to)), text);
    }
}

impl Describe for append::Details {
    fn describe(&self, summary: &Summary, lines: &mut Lines) {
        let bytes = format!("{} × {} copies", bandwidth(self.payload_bytes_per_s), self.copies);
        throughput(summary, "appends", Some(bytes), lines);
        lines.add("verified", format!("{} read back and compared", grouped(self.verified as u64)));
        if let Some(units) = self.write_amplification {
            let kernel = self.kernel_write_amplification;
            let kernel = kernel.map_or(String::new(), |by| format!(" (the kernel says {by:.3})"));
            lines
                .add("drive writes", format!("{units:.3} bytes per payload byte and copy{kernel}"));
        }
    }
}

impl Describe for read::Details {
    fn describe(&self, summary: &Summary, lines: &mut Lines) {
        throughput(summary, "reads", Some(bandwidth(self.payload_bytes_per_s)), lines);
        lines.add("verified", format!("every read, of {} entries", grouped(self.entries as u64)));
    }
}

impl Describe for sequencer::Details {
    fn describe(&self, summary: &Summary, lines: &mut Lines) {
        let (what, remark) = match self.request {
            sequencer::Asked::Tokens => {
                ("requests", format!("{} tokens/s", rounded(self.tokens_per_s)))
            }
            sequencer::Asked::Tail => {
                ("tail queries", "since tokens would leave holes in this log".into())
            }
            sequencer::Asked::Echo => ("echoes", "from a bare server, as a baseline".into()),
        };
        throughput(summary, what, Some(remark), lines);
        if self.request == sequencer::Asked::Tokens {
            lines.add("verified", format!("{} tokens, each granted once", grouped(self.verified)));
        }
    }
}

impl Describe for restart::Details {
    fn describe(&self, summary: &Summary, lines: &mut Lines) {
        let stored = format!("storing {}", ByteSize(self.data_bytes));
        throughput(summary, "appends", Some(stored), lines);
        let [loaded, restarted] =
            [self.node_rss_loaded_bytes, self.node_rss_restarted_bytes].map(ByteSize);
        lines.add("node memory", format!("{loaded} once stored, {restarted} once restarted"));
        let each = Vec::from_iter(self.serve_ms_each.iter().copied().map(millis)).join(", ");
        lines.add("serving after", format!("{}, the median of {each}", millis(self.serve_ms)));
        lines.add("verified", format!("{} read back and compared", grouped(self.verified as u64)));
    }
}

impl Describe for failover::Details {
    fn describe(&self, _: &Summary, lines: &mut Lines) {
        let mut paragraphs: Vec<_> = self.scenarios.iter().map(recovery).collect();
        paragraphs.extend(self.holes.iter().map(|passage| {
            let place = if passage.on_stream { "on a stream" } else { "on no stream" };
            let (took, timeouts) = (millis(passage.took_ms), passage.hole_timeouts);
            let mut lines = Lines(vec![format!("{} holes {place}", grouped(passage.holes.into()))]);
            lines.add("  passed in", format!("{took}, or {timeouts:.2} hole timeouts"));
            lines
        }));
        let paragraphs: Vec<_> = paragraphs.iter().map(|lines| lines.0.join("\n")).collect();
        lines.0.push(paragraphs.join("\n\n"));
    }
}

fn recovery(recovery: &failover::Recovery) -> Lines {
    let mut lines = Lines(vec![format!("{} of the {}", recovery.fault, recovery.role)]);
    if let Some(gap) = recovery.longest_gap_ms {
        lines.add("  longest gap", millis(gap));
    }
    if let Some(took) = recovery.reconfiguration_ms {
        lines.add("  new epoch", format!("{} from the controller's decision", millis(took)));
    }
    if let Some(took) = recovery.first_token_after_fault_ms {
        let suspected =
            recovery.first_token_ms.map(|it| format!("{} from suspicion, ", millis(it)));
        let faulted = format!("{} from the fault", millis(took));
        lines.add("  first token", suspected.unwrap_or_default() + &faulted);
    }
    let epochs = counted(recovery.epoch_changes, "epoch change");
    lines.add("  whole after", format!("{} and {epochs}", millis(recovery.full_strength_ms)));
    let mut rates = Vec::new();
    rates.extend(recovery.appends_per_s_before.map(|rate| format!("{}/s before", rounded(rate))));
    if let Some(rebuild) = &recovery.rebuild {
        let mut copy = format!("{} in {}", ByteSize(rebuild.copied_bytes), millis(rebuild.took_ms));
        copy.extend(rebuild.copy_bytes_per_s.map(|rate| format!(", {}", bandwidth(rate))));
        copy.extend(rebuild.load_ended_early.then_some(" (the load filled the drives meanwhile)"));
        lines.add("  rebuild", copy);
        rates.extend(rebuild.appends_per_s.zip(rebuild.append_share).map(|(rate, share)| {
            format!("{}/s ({:.0}%) during the rebuild", rounded(rate), share * 100.0)
        }));
    }
    rates.push(counted(recovery.summary.errors, "error"));
    let is_idle = recovery.longest_gap_ms.is_none();
    lines.add("  appends", if is_idle { "none: idle".into() } else { rates.join(", ") });
    let failover::Verdict { verified, lost, doubled } = recovery.verdict;
    lines.add(
        "  verified",
        format!("{} entries, {lost} lost, {doubled} doubled", grouped(verified)),
    );
    lines
}

fn bandwidth(bytes_per_s: f64) -> String {
    format!("{}/s", ByteSize(bytes_per_s as u64).display().si())
}

fn millis(millis: f64) -> String {
    seconds(millis / 1e3)
}
