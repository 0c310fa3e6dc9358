//! Skewed keys across 18 clients.

use super::shared::{CLIENTS, COMMITS, GOODPUT, KEYS, local, transactions};
use crate::html::Chart;
use crate::paper::Experiment;
use crate::paper::figure::{Curve, Sample};
use crate::paper::runner::{PAIRS, Runner, Speed};
use crate::words::percent;
use crate::workload::objects::tx::{Distribution, TxMix};
use crate::{Load, Result};

pub(super) const EXPERIMENT: Experiment = Experiment {
    id: "skew",
    title: "Skewed keys across 18 clients",
    method: "2 to 18 clients keep 4 transactions in flight each, on uniform or zipf keys. They \
             all host one map of 100K keys, or each has its own.",
    in_paper: false,
};

pub(super) async fn run(runner: &mut Runner) -> Result<()> {
    let driver = runner.cluster(PAIRS, Speed::Scaled).await?;
    let mut curves = ["uniform, one map", "zipf, one map", "zipf, a map each"].map(Curve::new);
    let mixes =
        [(Distribution::Uniform, true), (Distribution::Zipf, true), (Distribution::Zipf, false)];
    for (curve, (distribution, is_shared)) in curves.iter_mut().zip(mixes) {
        for clients in runner.axis(&[2, 6, 18], &[2, 4, 6, 9, 12, 15, 18]) {
            let mix = TxMix { distribution, ..local(KEYS, if is_shared { 1 } else { clients }) };
            runner
                .measure(
                    &driver,
                    &transactions(mix),
                    Load::closed(clients, 4),
                    curve,
                    clients as f64,
                )
                .await?;
        }
    }
    runner.draw(Chart::new("Skew: commits", CLIENTS, COMMITS).curves(&curves, Sample::rate));
    runner.draw(Chart::new("Skew: goodput", CLIENTS, GOODPUT).curves(&curves, |it| it.goodput));

    let [uniform, shared, separate] =
        curves.each_ref().map(|it| [it.first().goodput, it.last().goodput]);
    let course = |[few, many]: [f64; 2]| {
        format!("{} with 2 clients, and {} with 18.", percent(few), percent(many))
    };
    runner.claim("On uniform keys, goodput stays above 95%.", uniform[1] > 0.95, course(uniform));
    runner.claim(
        "On one zipf map, it falls by a fifth or more as clients join.",
        shared[1] <= 0.8 * shared[0],
        course(shared),
    );
    runner.claim(
        "With a zipf map each, it does not: it stays within a tenth.",
        separate[1] >= 0.9 * separate[0],
        course(separate),
    );
    Ok(())
}
