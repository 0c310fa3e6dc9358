//! Text in two columns: labels, and what each stands for.

use std::fmt;

use crate::words::{counted, grouped, rounded, time};
use crate::{Latency, Summary};

const BAR_WIDTH: u64 = 40;

#[derive(Clone, Debug, Default)]
pub(crate) struct LabelledLines(Vec<String>);

impl LabelledLines {
    pub(crate) fn add(&mut self, label: &str, text: impl AsRef<str>) {
        self.0.push(format!("{label:<14}{}", text.as_ref()).trim_end().into());
    }

    /// Adds a heading, after an empty line unless it is the first.
    pub(crate) fn add_heading(&mut self, heading: String) {
        self.0.extend((!self.0.is_empty()).then(String::new));
        self.0.push(heading);
    }

    pub(super) fn append(&mut self, more: &Self) {
        self.0.extend_from_slice(&more.0);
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
        self.add("", "");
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
        f.write_str(&self.0.join("\n"))
    }
}
