//! Text in two columns: labels, and what each stands for.

use std::fmt;

use crate::words::{counted, grouped, printable, rounded, time};
use crate::{Latency, Summary};

const BAR_WIDTH: u64 = 40;

#[derive(Clone, Debug, Default)]
pub(crate) struct LabelledLines(Vec<Line>);

#[derive(Clone, Debug)]
pub(crate) enum Line {
    Heading(String),
    Labelled { label: String, text: String },
}

impl LabelledLines {
    pub(crate) fn add(&mut self, label: &str, text: impl AsRef<str>) {
        self.0.push(Line::Labelled { label: label.into(), text: printable(text.as_ref()) });
    }

    pub(crate) fn add_heading(&mut self, heading: String) {
        self.0.push(Line::Heading(printable(&heading)));
    }

    pub(crate) fn lines(&self) -> &[Line] {
        &self.0
    }

    /// Each label, and its text.
    pub(crate) fn labelled(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|line| match line {
            Line::Labelled { label, text } => Some((&**label, &**text)),
            Line::Heading(_) => None,
        })
    }

    pub(crate) fn add_throughput(
        &mut self,
        summary: &Summary,
        calls: &str,
        remark: Option<String>,
    ) {
        let rate = format!("{} {calls}/s", rounded(summary.ops_per_s));
        self.add("throughput", remark.map_or(rate.clone(), |remark| format!("{rate}, {remark}")));
        let (ops, mut errors) = (grouped(summary.ops), counted(summary.errors, "error"));
        errors.extend(
            (summary.timeouts > 0).then(|| format!(" ({} timed out)", grouped(summary.timeouts))),
        );
        errors.extend(
            (summary.aborts > 0).then(|| format!(", {}", counted(summary.aborts, "abort"))),
        );
        errors.extend(
            (summary.unsent > 0).then(|| format!(", {} never sent", grouped(summary.unsent))),
        );
        self.add("calls", format!("{ops} in {:.2} s, {errors}", summary.duration_s));
    }

    pub(crate) fn add_latency(&mut self, summary: &Summary) {
        let Summary { latency_us: latency, steps_us, .. } = summary;
        if latency.count() == 0 {
            return;
        }
        let percentiles = |of: &Latency| {
            let named = [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];
            named.map(|(name, share)| format!("{name} {}", time(of.quantile(share)))).join(", ")
        };
        self.add("latency", percentiles(latency));
        for (step, latency) in steps_us {
            self.add(&format!("  {}", step.name()), percentiles(latency));
        }
        self.add("", "");
        let bands = latency.bands();
        let tallest = bands.iter().map(|band| band.count).fold(1, u64::max);
        for band in bands {
            let bar = "█".repeat((band.count * BAR_WIDTH).div_ceil(tallest) as usize);
            let percent = band.count as f64 * 100.0 / latency.count() as f64;
            let text = format!("{percent:6.2}% {:>11}  {bar}", grouped(band.count));
            self.add(&format!("  ≤ {:>7}", time(band.up_to)), text);
        }
    }
}

impl fmt::Display for LabelledLines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.0.iter().map(|line| match line {
            Line::Heading(heading) => format!("\n{heading}"),
            Line::Labelled { label, text } => format!("{label:<14}{text}").trim_end().into(),
        });
        f.write_str(Vec::from_iter(lines).join("\n").trim_start_matches('\n'))
    }
}
