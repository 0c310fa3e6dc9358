//! The page of two runs.

use maud::html;

use super::plots::{LATENCY, PERCENTILE, RATE, TIME, curve, over_time, rate, spectrum};
use super::{Chart, charts, labelled, page, table};
use crate::{Comparison, Measure, Run};

pub(crate) fn of_comparison(comparison: &Comparison) -> String {
    let Comparison { names: [a, b], runs, measures, differences, .. } = comparison;
    let label = match runs.each_ref().map(|run| &run.testbed) {
        [first, second] if first == second => first.clone(),
        [first, second] => format!("{first}; against {second}"),
    };
    let both = |title, x, y, points: &dyn Fn(&Run) -> Vec<_>| {
        let mut chart = Chart::new(title, x, y).line(a, points(&runs[0])).line(b, points(&runs[1]));
        chart.label.clone_from(&label);
        chart
    };
    let mut all = Vec::new();
    if runs.iter().any(|run| !run.findings.sweep.is_empty()) {
        all.push(both("p99 against throughput", RATE, LATENCY, &|run| {
            curve(&run.findings.sweep, |it| Some(it.latency_us.p99))
        }));
    }
    if runs.iter().any(|run| run.summary.latency_us.count() > 0) {
        all.extend([
            both("Latency by percentile", PERCENTILE, LATENCY, &|run| {
                spectrum(&run.summary.latency_us).collect()
            }),
            both("p99 over time", TIME, LATENCY, &|run| {
                over_time(&run.summary, |slice, _| slice.seconds(0.99))
            }),
            both("Throughput over time", TIME, RATE, &|run| over_time(&run.summary, rate)),
        ]);
    }
    let measure = |measure: &Measure| {
        let [name, first, second, ratio] = measure.cells();
        let name = match &*measure.name {
            "ops_per_s" => "calls a second".into(),
            "slo.rate" => "highest rate that met the target".into(),
            _ => name.replace("p999", "p99.9").trim_end_matches("_ms").replace('_', " "),
        };
        [name, first, second, ratio]
    };
    let body = html! {
        h2 { "Results" }
        (table(&["", a, b, "ratio"], measures.iter().map(measure)))
        (charts(&all))
        h2 { "What differs" }
        @if differences.is_empty() {
            p { "The set-ups are the same." }
        } @else {
            (table(&["setting", a, b], differences.iter().map(|it| it.cells())))
        }
        @for (name, run) in [a, b].into_iter().zip(runs) {
            h2 { "What was run as " (name) }
            p { (run.answer().paragraph()) }
            (labelled(&run.description()))
        }
    };
    page("milonga bench compare", &label, &comparison.answer(), &comparison.warnings, body)
}
