//! The page of one run.

use maud::{Markup, html};

use super::plots::{LATENCY, PERCENTILE, RATE, TIME, curve, over_time, rate, spectrum};
use super::{Chart, Point, charts, folded, labelled, page, table};
use crate::words::{self, grouped, percent};
use crate::{GeneratorSummary, Latency, Run, SweepRun};

const PERCENTILES: [(&str, f64); 4] = [("p50", 0.5), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];

pub(crate) fn of_run(run: &Run) -> String {
    let (summary, facts) = (&run.summary, run.facts().into_iter().map(<[_; 2]>::from));
    let generator = |GeneratorSummary { host, clients, ops, cpu_use }: &GeneratorSummary| {
        let [thread, cpus] =
            [cpu_use.thread_busy, cpu_use.host_busy].map(|it| it.map(percent).unwrap_or_default());
        [host.clone(), clients.to_string(), grouped(*ops), thread, cpus]
    };
    let header = ["generator on", "clients", "calls", "busiest thread", "its host's CPUs"];
    let body = html! {
        h2 { "What was run" }
        (labelled(&run.description()))
        @if let Some(which) = run.reported_part() {
            h2 { "Each rate" }
            (search(run))
            h2 { "Results of " (which) }
        } @else {
            h2 { "Results" }
        }
        (labelled(&run.lines))
        @if summary.latency_us.count() > 0 { (latency(run)) }
        @if !summary.generators.is_empty() {
            (folded("Each generator", table(&header, summary.generators.iter().map(generator))))
        }
        (folded("Every finding and setting", table(&["field", "value"], facts)))
    };
    let title = format!("milonga bench {}", run.workload);
    page(&title, &run.testbed, &run.answer(), &run.warnings, body)
}

fn search(Run { findings, testbed, .. }: &Run) -> Markup {
    let sweep = &findings.sweep;
    let mut lines = vec![
        ("p50", curve(sweep, |it| Some(it.latency_us.p50))),
        ("p99", curve(sweep, |it| Some(it.latency_us.p99))),
        ("p99.9", curve(sweep, |it| Some(it.latency_us.p999))),
    ];
    if let Some(slo) = &findings.slo
        && !["p50", "p99", "p99.9", "p999"].contains(&slo.percentile())
    {
        lines.push((slo.percentile(), curve(sweep, |it| it.target_us)));
    }
    let mut chart = distinct(Chart::new("Latency against throughput", RATE, LATENCY), lines);
    if let Some(closed) = sweep.iter().find(|trial| trial.rate.is_none()) {
        chart = chart.event("the closed loop's rate", closed.ops_per_s);
    }
    if let Some(slo) = &findings.slo {
        chart = chart.level(format!("the target, {}", slo.target), slo.bound_us / 1e6);
    }
    chart.label.clone_from(testbed);
    let row = |trial: &SweepRun| {
        let [offered, figures @ .., notes] = trial.cells();
        let is_bad = trial.met == Some(false) || !trial.kept_up || trial.errors > 0;
        let notes = html! { span.good[trial.met == Some(true)].bad[is_bad] { (notes) } };
        let log = html! { @if let Some(path) = &trial.hlog { a href=(path) { ".hlog" } } };
        [offered].into_iter().chain(figures).map(|cell| html! { (cell) }).chain([notes, log])
    };
    html! {
        (charts([&chart]))
        div.figures { (table(&[&SweepRun::HEADER[..], &[""]].concat(), sweep.iter().map(row))) }
    }
}

fn latency(run: &Run) -> Markup {
    let Run { summary, testbed, .. } = run;
    let steps = summary.steps_us.iter().map(|(step, latency)| (step.name(), latency));
    let latencies = [("whole call", &summary.latency_us)].into_iter().chain(steps);
    let row = |(name, latency): (&str, &Latency)| {
        let times = PERCENTILES.map(|(_, share)| words::time(latency.quantile(share)));
        [name.to_owned()].into_iter().chain(times).chain([grouped(latency.count())])
    };
    let courses = PERCENTILES
        .map(|(name, share)| (name, over_time(summary, |slice, _| slice.seconds(share))));
    let mut all = [
        latencies.clone().fold(
            Chart::new("Latency by percentile", PERCENTILE, LATENCY),
            |chart, (name, latency)| chart.line(name, spectrum(latency)),
        ),
        distinct(Chart::new("Percentiles over time", TIME, LATENCY), courses.into()),
        Chart::new("Throughput over time", TIME, RATE)
            .line("acknowledged", over_time(summary, rate)),
    ];
    all.iter_mut().for_each(|chart| chart.label.clone_from(testbed));
    html! {
        div.figures { (table(&["latency", "p50", "p99", "p99.9", "max", "timed"], latencies.map(row))) }
        @if let Some(parts) = run.joined_parts() { p.label { "The latencies and the charts are of " (parts) "." } }
        @if !summary.steps_us.is_empty() {
            p.label {
                "The rows after the first are steps of a call, whose percentiles do not add up: "
                @for (nth, step) in summary.steps_us.keys().enumerate() {
                    @if nth > 0 { "; " }
                    em { (step.name()) } " is " (step.meaning())
                }
                "."
            }
        }
        (charts(&all))
    }
}

/// With few calls the high percentiles are the same, and one line would hide the others.
fn distinct(chart: Chart, lines: Vec<(&str, Vec<Point>)>) -> Chart {
    lines.chunk_by(|a, b| a.1 == b.1).fold(chart, |chart, same| {
        let names = Vec::from_iter(same.iter().map(|(name, _)| *name));
        chart.line(names.join(" = "), same[0].1.clone())
    })
}
