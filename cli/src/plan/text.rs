//! A plan, for people.

use std::time::Duration;

use bytesize::ByteSize;
use comfy_table::presets::NOTHING;
use comfy_table::{CellAlignment, Table};
use milonga_bench_harness::Profile;
use milonga_bench_harness::capacity::{
    CallRates, CapacityPlan, Forecast, PredictedLatencies, PredictedPercentiles, Requirements,
    YEAR_S,
};
use milonga_bench_harness::words::{counted, rounded, time};

pub(super) fn render(profile: &Profile, wanted: &Requirements, plan: &CapacityPlan) -> String {
    let mut lines = vec!["This is a model, not a measurement.".to_owned(), String::new()];
    let mut add = |label: &str, text: String| lines.push(format!("{label:<14}{text}"));
    let described = [&*profile.name, &profile.description];
    add("profile", described.join(": ").trim_end_matches([':', ' ']).into());
    add("load", load(wanted, plan));
    add("machines", machines(profile, plan));
    add(
        "ceiling",
        format!("{}, bound by {}", calls(&plan.whole.ceiling), plan.whole.ceiling_bound_by),
    );
    add("sequencer", format!("at most {} appends/s", rounded(plan.sequencer_ceiling_per_s)));
    lines.extend([String::new(), table(plan)]);
    if wanted.retention.is_none() {
        lines.push("\nGive --retention for drive space and the time to rebuild.".into());
    }
    if !plan.problems.is_empty() {
        lines.push("\nThis cluster falls short:".into());
        lines.extend(plan.problems.iter().map(|problem| format!("  {problem}")));
    }
    lines.join("\n")
}

fn load(wanted: &Requirements, CapacityPlan { load, copies, .. }: &CapacityPlan) -> String {
    let chosen = if *load == wanted.mix { "" } else { " (half the ceiling)" };
    let copies = format!("{copies} {}", if *copies == 1 { "copy" } else { "copies" });
    let mut parts =
        vec![calls(load) + chosen, format!("{} each", ByteSize(load.size as u64)), copies];
    parts.extend(wanted.retention.map(|it| format!("kept for {}", span(it.as_secs_f64()))));
    parts.extend(wanted.p99.map(|target| format!("p99 under {}", time(target))));
    parts.join(", ")
}

fn machines(profile: &Profile, plan: &CapacityPlan) -> String {
    let (nodes, clients) =
        (counted(plan.nodes as u64, "node"), counted(plan.clients as u64, "client"));
    match profile.one_machine {
        true => format!("one, running {nodes}, {clients} and the sequencer"),
        false => format!(
            "{nodes} with {} in all, {clients}, and a sequencer with its standby",
            counted(plan.drives as u64, "drive")
        ),
    }
}

fn table(CapacityPlan { whole, one_node_lost, .. }: &CapacityPlan) -> String {
    let mut table = Table::new();
    table.load_preset(NOTHING).add_row(["", "all nodes", "one lost"]);
    let mut add = |label: &str, cell: &dyn Fn(&Forecast) -> Option<String>| {
        let cells = [cell(whole), one_node_lost.as_ref().and_then(cell)];
        if cells.iter().any(Option::is_some) {
            let [whole, lost] = cells.map(|cell| cell.unwrap_or("-".into()));
            table.add_row([label, &whole, &lost]);
        }
    };
    for (index, used) in whole.resources.iter().enumerate() {
        let percent = |it: &Forecast| Some(format!("{:.0}%", it.resources[index].share * 100.0));
        add(&used.resource.to_string(), &percent);
    }
    add("", &|_| Some(String::new()));
    add("bottleneck", &|it| Some(it.bottleneck.to_string()));
    add("headroom", &|it| Some(format!("{:.2} × the load", it.headroom)));
    let latency = |forecast: &Forecast,
                   kind: fn(PredictedLatencies) -> Option<PredictedPercentiles>| {
        let PredictedPercentiles { p50, p99 } = kind(forecast.latency_us?)?;
        Some([p50, p99].map(|micros| time(Duration::from_secs_f64(micros / 1e6))).join(", "))
    };
    add("append p50, p99", &|it| latency(it, |it| it.append));
    add("read p50, p99", &|it| latency(it, |it| it.read));
    add("written a byte", &|it| Some(format!("{:.2} bytes", it.footprint.write_amplification?)));
    add("drive life", &|it| Some(span(it.footprint.drive_life_years? * YEAR_S)));
    add("data a drive", &|it| {
        Some(ByteSize(it.footprint.drive_bytes? as u64).display().si().to_string())
    });
    add("memory a node", &|it| Some(ByteSize(it.footprint.node_memory_bytes as u64).to_string()));
    add("--index-cache", &|it| Some(ByteSize(it.footprint.index_cache_bytes as u64).to_string()));
    add("rebuild of a node", &|it| it.footprint.rebuild_s.map(span));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 3));
        column.set_cell_alignment(if index == 0 {
            CellAlignment::Left
        } else {
            CellAlignment::Right
        });
    }
    table.trim_fmt()
}

fn calls(CallRates { appends, reads, .. }: &CallRates) -> String {
    let kinds = [(appends, "appends"), (reads, "reads")].into_iter().filter(|it| *it.0 > 0.0);
    Vec::from_iter(kinds.map(|(rate, kind)| format!("{} {kind}/s", rounded(*rate)))).join(" and ")
}

/// A long time, in the largest unit that it has two of.
fn span(seconds: f64) -> String {
    let units = [(YEAR_S, "years"), (86_400.0, "days"), (3600.0, "h"), (60.0, "min")];
    let (unit, name) = units.into_iter().find(|it| seconds >= 2.0 * it.0).unwrap_or((1.0, "s"));
    format!("{} {name}", (seconds / unit * 10.0).round() / 10.0)
}
