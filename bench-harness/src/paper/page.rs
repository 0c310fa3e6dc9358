//! A study's `report.html`.

use maud::{Markup, html};

use super::figure::Sample;
use super::{Claim, Figure, Study, Verdict};
use crate::html::{charts, folded, labelled, page, table};
use crate::saved::flatten;
use crate::words::{compact, grouped, percent, seconds};

pub(super) fn render(study: &Study) -> String {
    let mut facts = Vec::new();
    let setup = serde_json::json!({ "testbed": study.testbed, "profile": study.profile, "host": study.host });
    flatten("setup".into(), &setup, &mut facts);
    let overview = study.figures.iter().map(|figure| {
        let experiment = figure.experiment;
        [
            html! { a href={ "#" (experiment.id) } { (experiment.id) } },
            html! { (experiment.title) },
            verdict(figure),
            html! { (figure.error.as_deref().or(figure.caveat.as_deref()).unwrap_or("")) },
        ]
    });
    let body = html! {
        (table(&["figure", "shows", "verdict", "to bear in mind"], overview))
        h2 { "What was run" }
        (labelled(&study.description()))
        p {
            "Milonga, in the experiments of " cite { "Tango: Distributed Data Structures over a Shared Log" }
            " (Balakrishnan et al., SOSP 2013). Black marks are the paper's figures. Each verdict comes from testing "
            "the claims below it against this run, and is about shape, not level. Entries of records are padded to "
            "4 KiB and hold at most four."
        }
        @if study.testbed.scale > 1.0 {
            p {
                "The hardware is emulated on one machine. Where a chart says so, its links and drives ran "
                (study.testbed.scale) " times slower, and the chart is multiplied back. CPUs are never slowed, so such a "
                "chart shows what the links and drives allow. Each table of runs has the figures as measured."
            }
        }
        @for figure in &study.figures { (section(figure)) }
        h2 { "Set-up" }
        (folded("The testbed, the profile and the host", table(&["field", "value"], facts.into_iter().map(<[_; 2]>::from))))
    };
    page("milonga bench paper", &study.testbed.label, &study.answer(), &study.warnings, body)
}

fn verdict(figure: &Figure) -> Markup {
    let class = match figure.verdict {
        Verdict::Reproduced => "good",
        Verdict::Partly => "doubtful",
        Verdict::NotReproduced | Verdict::Failed => "bad",
    };
    html! { span class=(class) { (figure) } }
}

fn section(figure: &Figure) -> Markup {
    let experiment = figure.experiment;
    let claim = |Claim { claim, holds, measured, why_not }: &Claim| {
        let holds = html! { @if *holds { span.good { "yes" } } @else { span.bad { "no" } } };
        [html! { (claim) }, holds, html! { (measured) @for why in why_not { br; em { (why) } } }]
    };
    let run = |run: &Sample| {
        let [p50, p99] =
            [run.latency_us.p50, run.latency_us.p99].map(|micros| seconds(micros / 1e6));
        let limit = run.limit.map_or(String::new(), |limit| limit.to_string());
        let [x, scale, rate] = [run.x, run.scale, run.ops_per_s].map(compact);
        let cells = [
            run.series.clone(),
            x,
            scale,
            rate,
            p50,
            p99,
            percent(run.goodput),
            grouped(run.errors),
            limit,
        ];
        let log = html! { a href={ "./" (run.hlog) } { ".hlog" } };
        cells.map(|cell| html! { (cell) }).into_iter().chain([log])
    };
    let header =
        ["series", "at", "scale", "calls/s", "p50", "p99", "goodput", "errors", "limited by", ""];
    html! {
        h2 id=(experiment.id) { (experiment.id) ": " (experiment.title) }
        p { (experiment.method) }
        p { "Verdict: " (verdict(figure)) ". " span.label { (figure.label) } }
        @for warning in figure.error.iter().chain(&figure.caveat) { p.warning { (warning) } }
        (charts(&figure.charts))
        @if !figure.claims.is_empty() { (table(&["claim", "holds", "measured"], figure.claims.iter().map(claim))) }
        @if !figure.runs.is_empty() { (folded("The runs, as measured", table(&header, figure.runs.iter().map(run)))) }
    }
}
