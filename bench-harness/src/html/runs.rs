//! The page of one run, and of two.

use maud::html;

use super::plots::{LATENCY, PERCENTILE, RATE, TIME, curve, over_time, spectrum};
use super::{Chart, charts, folded, page, table};
use crate::words::{self, grouped, percent, rounded};
use crate::{Comparison, Latency, Run, Summary, SweepRun};

const PERCENTILES: [(&str, f64); 4] = [("p50", 0.5), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];

fn rate(slice: &Latency, seconds: f64) -> f64 {
    slice.count() as f64 / seconds
}

pub(crate) fn of_run(run: &Run) -> String {
    let Run { summary, findings, .. } = run;
    let Summary { ops, aborts, errors, timeouts, unsent, .. } = *summary;
    let counts = [ops, aborts, errors, timeouts, unsent].map(grouped);
    let totals =
        [rounded(summary.ops_per_s), words::seconds(summary.duration_s)].into_iter().chain(counts);
    let steps = summary.steps_us.iter().map(|(step, latency)| (step.name(), latency));
    let latencies = [("whole call", &summary.latency_us)].into_iter().chain(steps);
    let generators = summary.generators.iter().map(|share| {
        let busy = [share.cpu_use.thread_busy, share.cpu_use.host_busy]
            .map(|it| it.map_or(String::new(), percent));
        [share.host.clone(), share.clients.to_string(), grouped(share.ops)].into_iter().chain(busy)
    });

    let mut all = Vec::from_iter(sweep_chart(run));
    all.push(latencies.clone().fold(
        Chart::new("Latency by percentile", PERCENTILE, LATENCY),
        |chart, (name, latency)| chart.line(name, spectrum(latency)),
    ));
    all.push(PERCENTILES.into_iter().fold(
        Chart::new("Percentiles over time", TIME, LATENCY),
        |chart, (name, share)| {
            chart.line(name, over_time(summary, |slice, _| slice.seconds(share)))
        },
    ));
    all.push(
        Chart::new("Throughput over time", TIME, RATE)
            .line("acknowledged", over_time(summary, rate)),
    );
    all.iter_mut().for_each(|chart| chart.label.clone_from(&run.testbed));

    let row = |(name, latency): (&str, &Latency)| {
        [name.to_owned()]
            .into_iter()
            .chain(PERCENTILES.map(|(_, share)| words::time(latency.quantile(share))))
    };
    let body = html! {
        @if let Some(slo) = &findings.slo { p { (slo.sentence()) } }
        @if !findings.sweep.is_empty() {
            (table(&SweepRun::HEADER, findings.sweep.iter().map(SweepRun::cells)))
            p { "What follows is of the best of these runs." }
        }
        (table(&["calls/s", "measured for", "calls", "aborts", "errors", "timeouts", "never sent"], [totals]))
        (table(&["latency", "p50", "p99", "p99.9", "max"], latencies.map(row)))
        (charts(&all))
        @if !summary.generators.is_empty() {
            (table(&["generator on", "clients", "calls", "busiest thread", "its host's CPUs"], generators))
        }
        (folded("Findings and set-up", table(&["field", "value"], run.facts().into_iter().map(<[_; 2]>::from))))
    };
    page(&format!("milonga bench {}", run.workload), &run.testbed, &run.warnings, body)
}

fn sweep_chart(Run { findings, .. }: &Run) -> Option<Chart> {
    let sweep = Some(&findings.sweep).filter(|sweep| !sweep.is_empty())?;
    let mut chart = Chart::new("Latency against throughput", RATE, LATENCY)
        .line("p50", curve(sweep, |it| it.p50))
        .line("p99", curve(sweep, |it| it.p99))
        .line("p99.9", curve(sweep, |it| it.p999));
    if let Some(closed) = sweep.iter().find(|trial| trial.rate.is_none()) {
        chart = chart.event("closed loop", closed.ops_per_s);
    }
    Some(findings.slo.iter().fold(chart, |chart, slo| chart.level(&slo.target, slo.bound_us / 1e6)))
}

pub(crate) fn of_comparison(comparison: &Comparison) -> String {
    let Comparison { names: [a, b], runs, .. } = comparison;
    let label = match runs.each_ref().map(|run| &run.testbed) {
        [first, second] if first == second => first.clone(),
        [first, second] => format!("{first}; against {second}"),
    };
    let both = |title, x, y, points: &dyn Fn(&Run) -> Vec<_>| {
        let mut chart = Chart::new(title, x, y).line(a, points(&runs[0])).line(b, points(&runs[1]));
        chart.label.clone_from(&label);
        chart
    };
    let mut all = vec![
        both("Latency by percentile", PERCENTILE, LATENCY, &|run| {
            spectrum(&run.summary.latency_us).collect()
        }),
        both("p99 over time", TIME, LATENCY, &|run| {
            over_time(&run.summary, |slice, _| slice.seconds(0.99))
        }),
        both("Throughput over time", TIME, RATE, &|run| over_time(&run.summary, rate)),
    ];
    if runs.iter().any(|run| !run.findings.sweep.is_empty()) {
        all.push(both("p99 against throughput", RATE, LATENCY, &|run| {
            curve(&run.findings.sweep, |it| it.p99)
        }));
    }
    let body = html! {
        (table(&["", a, b, "ratio"], comparison.measures.iter().map(|it| it.cells())))
        (charts(&all))
        @if comparison.differences.is_empty() {
            p { "The set-ups are the same." }
        } @else {
            (table(&["set-up", a, b], comparison.differences.iter().map(|it| it.cells())))
        }
    };
    page("milonga bench compare", &label, &comparison.warnings, body)
}
