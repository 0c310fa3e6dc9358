//! Figure 8, left: one view of a register.

use super::shared::accesses;
use crate::html::{Axis, AxisUnit, Chart};
use crate::paper::Experiment;
use crate::paper::figure::{Curve, Sample};
use crate::paper::runner::{PAIRS, Runner, Speed};
use crate::words::{compact, percent, seconds};
use crate::{Load, Result};

pub(super) const EXPERIMENT: Experiment = Experiment {
    id: "8-left",
    title: "One view of a register",
    method: "One client reads linearizably and writes, in five mixes, with 8 to 256 calls in flight.",
    in_paper: true,
};

pub(super) async fn run(runner: &mut Runner) -> Result<()> {
    let driver = runner.cluster(PAIRS, Speed::Full).await?;
    let mut chart = Chart::new(
        "Figure 8, left: one view, 8 to 256 in flight",
        Axis::log("calls a second", AxisUnit::Count),
        Axis::log("median latency", AxisUnit::Seconds),
    );
    let mut curves = Vec::new();
    for writes in [0.0, 0.1, 0.5, 0.9, 1.0] {
        let curve = curves.push_mut(Curve::new(format!("{} writes", percent(writes))));
        for in_flight in runner.axis(&[8, 64, 256], &[8, 16, 32, 64, 128, 256]) {
            runner
                .measure(
                    &driver,
                    &accesses(1.0 - writes),
                    Load::closed(1, in_flight),
                    curve,
                    in_flight as f64,
                )
                .await?;
        }
        chart = chart.line(&curve.name, curve.samples.iter().map(|it| (it.rate(), it.median())));
    }
    runner.draw(
        chart
            .point("paper: 135K reads/s under 1 ms", (135e3, 1e-3))
            .point("paper: 38K writes/s under 2 ms", (38e3, 2e-3)),
    );

    let [reads, writes] = [&curves[0], &curves[4]].map(|curve| curve.span(0.0, Sample::rate).1);
    runner.claim(
        "Reads reach at least twice the rate of writes.",
        reads >= 2.0 * writes,
        format!("{} reads/s and {} writes/s.", compact(reads), compact(writes)),
    );
    let rises = |curve: &&Curve| {
        curve.last().rate() > curve.first().rate() && curve.last().median() > curve.first().median()
    };
    let (narrow, wide) = (curves[4].first(), curves[4].last());
    runner.claim(
        "In every mix, more calls in flight raise both the rate and the latency.",
        curves.iter().all(|curve| rises(&curve)),
        format!(
            "So in {} of the 5. Writes go from {}/s in {} to {}/s in {}.",
            curves.iter().filter(rises).count(),
            compact(narrow.rate()),
            seconds(narrow.median()),
            compact(wide.rate()),
            seconds(wide.median())
        ),
    );
    Ok(())
}
