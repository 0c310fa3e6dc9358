//! Reports as single HTML files, which fetch nothing and run no script.

mod axis;
mod chart;
mod plots;
mod runs;

use maud::{DOCTYPE, Markup, PreEscaped, html};

pub(crate) use self::axis::{Axis, AxisUnit};
pub(crate) use self::chart::{Chart, Point};
pub(crate) use self::plots::{TIME, over_time};
pub(crate) use self::runs::{of_comparison, of_run};

pub(crate) fn page(title: &str, label: &str, warnings: &[String], body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (title) }
                p.label { (label) }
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
