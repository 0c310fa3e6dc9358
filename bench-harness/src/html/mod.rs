//! Reports as single HTML files, which fetch nothing and run no script.

mod axis;
mod chart;
mod comparison;
mod plots;
mod run;

use maud::{DOCTYPE, Markup, PreEscaped, html};

pub(crate) use self::axis::{Axis, AxisUnit};
pub(crate) use self::chart::{Chart, Point};
pub(crate) use self::comparison::of_comparison;
pub(crate) use self::plots::{TIME, over_time, rate};
pub(crate) use self::run::of_run;
use crate::report::{Answer, LabelledLines, Line, Tone};

/// A page that leads with its answer, and then with the reasons to distrust that.
pub(crate) fn page(
    title: &str,
    label: &str,
    answer: &Answer,
    warnings: &[String],
    body: Markup,
) -> String {
    let tone = match answer.tone {
        Tone::Good => "good",
        Tone::Plain => "plain",
        Tone::Doubtful => "doubtful",
        Tone::Bad => "bad",
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (answer.headline) " – " (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (title) }
                p.label { (label) }
                div class={ "answer " (tone) } {
                    p.headline { (answer.headline) }
                    @for detail in &answer.details { p { (detail) } }
                }
                @for warning in warnings { p.warning { "Warning: " (warning) } }
                (body)
            }
        }
    };
    page.into_string()
}

pub(crate) fn table<Row: IntoIterator<Item: maud::Render>>(
    header: &[&str],
    rows: impl IntoIterator<Item = Row>,
) -> Markup {
    html! {
        div.table { table {
            tr { @for name in header { th { (name) } } }
            @for row in rows { tr { @for cell in row { td { (cell) } } } }
        } }
    }
}

pub(crate) fn labelled(lines: &LabelledLines) -> Markup {
    html! {
        div.table { table.labelled {
            @for line in lines.lines() {
                @match line {
                    Line::Heading(heading) => tr.heading { th colspan="2" { (heading) } }
                    Line::Labelled { label, text } => tr { th { (label.trim()) } td { (text) } }
                }
            }
        } }
    }
}

pub(crate) fn charts<'a>(charts: impl IntoIterator<Item = &'a Chart>) -> Markup {
    html! {
        div.charts {
            @for chart in charts { div role="img" aria-label=(chart.title) { (PreEscaped(chart.svg())) } }
        }
    }
}

pub(crate) fn folded(title: &str, content: Markup) -> Markup {
    html! { details { summary { (title) } (content) } }
}
