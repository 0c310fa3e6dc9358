//! Figure 8, right: more views, more reads.

use super::shared::{BURST, accesses, paced};
use crate::Result;
use crate::html::{Axis, AxisUnit, Chart};
use crate::paper::Experiment;
use crate::paper::figure::{Curve, Sample};
use crate::paper::runner::{PAIRS, Runner, Speed};
use crate::words::{compact, seconds};

pub(super) const EXPERIMENT: Experiment = Experiment {
    id: "8-right",
    title: "More views, more reads",
    method: "2 to 18 views each read a register 10K times a second, while another writes it 10K \
             times a second, on logs of 2 and 18 servers. Every view plays every entry. A rate \
             includes the time that the views took to catch up.",
    in_paper: true,
};

const RATE: f64 = 10e3;

pub(super) async fn run(runner: &mut Runner) -> Result<()> {
    let mut curves = ["18 servers", "2 servers"].map(Curve::new);
    for (curve, pairs) in curves.iter_mut().zip([PAIRS, 1]) {
        let driver = runner.cluster(pairs, Speed::Scaled).await?;
        for readers in runner.axis(&[2, 8, 14, 18], &[2, 4, 6, 8, 10, 12, 14, 16, 18]) {
            let load = paced(runner, readers, RATE);
            let writer = paced(runner, 1, RATE / BURST as f64);
            let [reads, _] =
                accesses(1.0).run_beside(&driver, load, runner.timing(), writer, BURST).await?;
            runner.record(curve, readers as f64, &reads, reads.ops_per_s);
            driver.clear().await?;
        }
    }
    let readers = Axis::linear("readers", AxisUnit::Count);
    runner.draw(
        Chart::new(
            "Figure 8, right: readers",
            readers.clone(),
            Axis::linear("reads a second", AxisUnit::Count),
        )
        .curves(&curves, Sample::rate)
        .point("paper: 180K on 18 servers", (18.0, 180e3))
        .level("paper: 120K on 2 servers", 120e3),
    );
    runner.draw(
        Chart::new(
            "Figure 8, right: latency",
            readers,
            Axis::log("median latency", AxisUnit::Seconds),
        )
        .curves(&curves, Sample::median)
        .point("paper: 1 ms on 18 servers", (18.0, 1e-3)),
    );

    let [large, small] = &curves;
    runner.claim(
        "The large log serves at least 90% of the reads offered, at every count of readers.",
        large.span(0.0, |it| it.rate() / (it.x * RATE)).0 >= 0.9,
        format!(
            "{}/s from 18 readers, in {}.",
            compact(large.last().rate()),
            seconds(large.last().median())
        ),
    );
    runner.claim(
        "The small log stops: within 15% from 14 readers on, and at least 15% below the large one.",
        small.is_flat_from(14.0, 0.15) && small.last().rate() <= 0.85 * large.last().rate(),
        format!("{} reads/s.", small.rates_from(14.0)),
    );
    Ok(())
}
