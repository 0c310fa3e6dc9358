//! A plan, for people.

use bytesize::ByteSize;
use comfy_table::presets::NOTHING;
use comfy_table::{CellAlignment, Table};
use milonga_bench_harness::Profile;
use milonga_bench_harness::capacity::{
    CapacityPlan, Failure, FitSummary, Forecast, Machines, Mix, Requirements, YEAR_S,
};
use milonga_bench_harness::words::{compact, counted, rounded, seconds, time};

pub(super) fn render(profile: &Profile, wanted: &Requirements, plan: &CapacityPlan) -> String {
    let mut lines = vec!["This is a model, not a measurement.".to_owned(), String::new()];
    // Names and descriptions come from files.
    let mut add = |label: &str, text: String| {
        lines.push(format!("{label:<14}{}", text.replace(char::is_control, " ")));
    };
    let described = [&*profile.name, &profile.description];
    add("profile", described.join(": ").trim_end_matches([':', ' ']).into());
    plan.from.iter().for_each(|sweep| add("fitted to", fitted_to(sweep)));
    add("load", load(wanted, plan));
    add("machines", machines(profile, wanted, plan));
    add("must outlast", failure(profile, wanted, plan));
    add("ceiling", ceiling(&plan.whole));
    lines.extend([String::new(), table(plan)]);
    for (title, items) in [("This cluster falls short:", &plan.problems), ("Notes:", &plan.notes)] {
        lines.extend((!items.is_empty()).then(|| format!("\n{title}")));
        lines.extend(items.iter().map(|item| format!("  {item}")));
    }
    lines.join("\n")
}

fn fitted_to(FitSummary { run, testbed, nodes, ceiling, efficiency, .. }: &FitSummary) -> String {
    let share = efficiency.map(|it| format!(", {it:.2} of what the model gave"));
    let (nodes, share) = (counted(*nodes as u64, "node"), share.unwrap_or_default());
    format!("{run} ({testbed}): {nodes} did {}{share}", calls(ceiling, rounded))
}

fn load(wanted: &Requirements, CapacityPlan { load, copies, .. }: &CapacityPlan) -> String {
    let chosen = if wanted.is_open() { " (half the ceiling)" } else { "" };
    let has_entries = load.log.appends + load.log.reads > 0.0;
    let has_objects = load.transactions > 0.0 || load.has_zookeeper();
    let parts = [
        Some(calls(load, rounded) + chosen),
        has_entries.then(|| format!("entries of {}", ByteSize(load.log.size as u64))),
        (wanted.batch > 1).then(|| format!("{} at a call", rounded(wanted.batch as f64))),
        (load.transactions > 0.0).then(|| format!("{} keys", compact(wanted.keys))),
        load.has_zookeeper().then(|| format!("{} znodes", compact(wanted.znodes))),
        has_objects.then(|| format!("values of {}", ByteSize(wanted.value_size as u64))),
        Some(format!("{copies} {}", if *copies == 1 { "copy" } else { "copies" })),
        wanted.retention.map(|it| format!("kept for {}", span(it.as_secs_f64()))),
        wanted.p99.map(|target| format!("p99 under {}", time(target))),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

fn machines(profile: &Profile, wanted: &Requirements, plan: &CapacityPlan) -> String {
    let Machines { nodes, spares, clients, maps, gateways } = plan.machines;
    let any = |count: usize, noun| (count > 0).then(|| counted(count as u64, noun));
    let spares = any(spares, "spare").map_or(String::new(), |it| format!(" ({it} among them)"));
    let drives = match profile.one_machine {
        true => String::new(),
        false => format!(" with {} in all", counted(plan.drives as u64, "drive")),
    };
    let views = counted(wanted.views as u64, "view");
    let parts = [
        any(nodes, "node").map(|nodes| format!("{nodes}{spares}{drives}")),
        any(clients, "client"),
        any(maps, "map").map(|maps| format!("{maps} with {views} each")),
        any(gateways, "gateway"),
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten()).join(", ");
    match profile.one_machine {
        true => format!("one, running {parts} and the sequencer"),
        false => format!("{parts}, and a sequencer with its standby"),
    }
}

fn failure(profile: &Profile, wanted: &Requirements, plan: &CapacityPlan) -> String {
    let lost = match plan.survive {
        Failure::Node => "a node".into(),
        Failure::Rack => format!("one of {} racks", profile.storage.racks),
    };
    match wanted.is_open() {
        _ if wanted.copies == 1 => {
            format!("nothing, with one copy; it is sized for appends to go on without {lost}")
        }
        true => format!("the loss of {lost}"),
        false => {
            format!("the loss of {lost}, with no resource over {:.0}%", wanted.max_use * 100.0)
        }
    }
}

fn ceiling(Forecast { ceiling, ceiling_range, ceiling_bound_by, .. }: &Forecast) -> String {
    let range = ceiling_range.map(|range| range.map(|mix| compact(mix.total())).join(" to "));
    let is_mixed = ceiling.rates().iter().filter(|(rate, _)| *rate > 0.0).count() > 1;
    let range = range.map(|range| format!(" ({range}{})", if is_mixed { " in all" } else { "" }));
    format!("{}{}, bound by {ceiling_bound_by}", calls(ceiling, compact), range.unwrap_or_default())
}

fn table(plan: &CapacityPlan) -> String {
    let (whole, mut table) = (&plan.whole, Table::new());
    let lost = plan.after_failure().map(|_| format!("one {} lost", plan.survive));
    table.load_preset(NOTHING).add_row(["", "all working"].into_iter().chain(lost.as_deref()));
    let forecasts = || [whole].into_iter().chain(plan.after_failure());
    let mut add = |label: &str, cell: &dyn Fn(&Forecast) -> Option<String>| {
        let cells = Vec::from_iter(forecasts().map(cell));
        if cells.iter().any(Option::is_some) {
            let cells = cells.into_iter().map(|cell| cell.unwrap_or("-".into()));
            table.add_row([label.to_owned()].into_iter().chain(cells));
        }
    };
    for (index, used) in whole.resources.iter().enumerate() {
        let percent = |it: &Forecast| Some(format!("{:.0}%", it.resources[index].share * 100.0));
        add(&used.resource.to_string(), &percent);
    }
    add("", &|_| Some(String::new()));
    add("bottleneck", &|it| Some(it.bottleneck.to_string()));
    add("headroom", &|it| Some(format!("{:.2} × the load", it.headroom)));
    for (index, (kind, _)) in whole.latency_us.unwrap_or_default().each().into_iter().enumerate() {
        let of = |it: &Forecast| it.latency_us?.each()[index].1;
        add(&format!("{kind} p50"), &|it| of(it).map(|it| latency(it.p50, it.p50_range)));
        add(&format!("{kind} p99"), &|it| of(it).map(|it| latency(it.p99, it.p99_range)));
    }
    let stored = |bytes: f64| ByteSize(bytes as u64).display().si().to_string();
    let memory = |bytes: f64| ByteSize(bytes as u64).to_string();
    add("written a byte", &|it| Some(format!("{:.2} bytes", it.footprint.write_amplification?)));
    add("drive life", &|it| Some(span(it.footprint.drive_life_years? * YEAR_S)));
    add("data a drive", &|it| it.footprint.drive_bytes.map(stored));
    add("memory a node", &|it| it.footprint.node_memory_bytes.map(memory));
    add("--index-cache", &|it| it.footprint.index_cache_bytes.map(memory));
    add("memory a gateway", &|it| it.footprint.gateway_memory_bytes.map(memory));
    add("rebuild copies", &|it| Some(stored(it.rebuild?.bytes)));
    add("  fills a drive to", &|it| Some(stored(it.rebuild?.fullest_drive_bytes)));
    add("  takes", &|it| it.rebuild.map(|_| it.rebuild_s.map_or("no room".into(), span)));
    add("  bound by", &|it| {
        let rebuild = it.rebuild.filter(|it| it.fits)?;
        Some(if rebuild.is_outlived { "retention".into() } else { rebuild.bound_by.to_string() })
    });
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

/// From microseconds. One with no range is a floor.
fn latency(figure: f64, range: Option<[f64; 2]>) -> String {
    let time = |micros: f64| seconds(micros / 1e6);
    match range {
        Some(range) => format!("{} ({})", time(figure), range.map(time).join(" to ")),
        None => format!("> {}", time(figure)),
    }
}

fn calls(mix: &Mix, number: fn(f64) -> String) -> String {
    let kinds = mix.rates().into_iter().filter(|(rate, _)| *rate > 0.0);
    Vec::from_iter(kinds.map(|(rate, kind)| format!("{} {kind}/s", number(rate)))).join(" and ")
}

/// A long time, in the largest unit that it has two of.
fn span(seconds: f64) -> String {
    let units = [(YEAR_S, "years"), (86_400.0, "days"), (3600.0, "h"), (60.0, "min")];
    let (unit, name) = units.into_iter().find(|it| seconds >= 2.0 * it.0).unwrap_or((1.0, "s"));
    format!("{} {name}", (seconds / unit * 10.0).round() / 10.0)
}
