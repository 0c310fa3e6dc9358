//! Building a new view.

use super::shared::VALUES;
use crate::Result;
use crate::html::{Axis, AxisUnit, Chart};
use crate::paper::Experiment;
use crate::paper::figure::{Curve, Sample};
use crate::paper::runner::{PAIRS, Runner, Speed};
use crate::words::seconds;
use crate::workload::objects::{Packing, reopen};

pub(super) const EXPERIMENT: Experiment = Experiment {
    id: "rebuild",
    title: "Building a new view",
    method: "A map of 2,000 keys is given a longer and longer history. A client then connects, \
             builds a view and reads it, over and over. One map has no checkpoints, and the other \
             has those that its writer made unasked.",
    in_paper: false,
};

const KEYS: u64 = 2000;

pub(super) async fn run(runner: &mut Runner) -> Result<()> {
    let driver = runner.cluster(PAIRS, Speed::Full).await?;
    let mut curves = ["playing the whole history", "from a checkpoint"].map(Curve::new);
    for (curve, no_checkpoints) in curves.iter_mut().zip([true, false]) {
        for updates in runner.axis(&[2000, 8000, 32_000], &[2000, 8000, 32_000, 128_000]) {
            let packing = Packing { no_checkpoints, ..Packing::PAPER };
            let summary =
                reopen::run(&driver, (KEYS, updates, VALUES.size), packing, runner.timing())
                    .await?;
            runner.record(curve, updates as f64, &summary, summary.ops_per_s);
            driver.clear().await?;
        }
    }
    let (updates, time) =
        (Axis::log("updates", AxisUnit::Count), Axis::log("median time", AxisUnit::Seconds));
    runner.draw(
        Chart::new("The time to build a view", updates, time).curves(&curves, Sample::median),
    );

    let growth = |curve: &Curve| curve.last().median() / curve.first().median();
    let times = |curve: &Curve| {
        format!("From {} to {}.", seconds(curve.first().median()), seconds(curve.last().median()))
    };
    let [replayed, restored] = &curves;
    let history = replayed.last().x / replayed.first().x;
    runner.claim(
        "Without checkpoints the time grows with the history, and at most 1.5 times as fast.",
        (2.0..=1.5 * history).contains(&growth(replayed)),
        times(replayed),
    );
    runner.claim("With them it less than doubles.", growth(restored) < 2.0, times(restored));
    Ok(())
}
