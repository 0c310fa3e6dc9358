//! Figure 9: transactions on one map.

use super::shared::{COMMITS, GOODPUT, KEYS, local, transactions};
use crate::html::{Axis, AxisUnit, Chart};
use crate::paper::Experiment;
use crate::paper::figure::{Curve, Sample};
use crate::paper::runner::{PAIRS, Runner, Speed};
use crate::words::{compact, percent};
use crate::workload::objects::tx::{Distribution, TxMix};
use crate::{Load, Result};

/// Enough that three nodes wait for playback, and not for round trips.
const IN_FLIGHT: usize = 192;

pub(super) const EXPERIMENT: Experiment = Experiment {
    id: "9",
    title: "Transactions on one map",
    method: "Every node hosts one map. A transaction reads three keys and writes three others. \
             Throughput is of 2 to 8 nodes with 192 in flight each, on 100K keys. Goodput is of 3 \
             nodes with 1 or 16 in flight each, on 10 to 10M keys.",
    in_paper: true,
};

pub(super) async fn run(runner: &mut Runner) -> Result<()> {
    throughput(runner).await?;
    goodput(runner).await
}

async fn throughput(runner: &mut Runner) -> Result<()> {
    let driver = runner.cluster(PAIRS, Speed::Scaled).await?;
    let mut curve = Curve::new("commits");
    for nodes in runner.axis(&[2, 3, 5, 8], &[2, 3, 4, 5, 6, 7, 8]) {
        let workload = transactions(local(KEYS, 1));
        runner
            .measure(&driver, &workload, Load::closed(nodes, IN_FLIGHT), &mut curve, nodes as f64)
            .await?;
    }
    let attempts = curve.samples.iter().map(|it| (it.x, it.rate() / it.goodput));
    runner.draw(
        Chart::new(
            "Figure 9: one map, uniform keys",
            Axis::linear("nodes", AxisUnit::Count),
            COMMITS,
        )
        .curves([&curve], Sample::rate)
        .line("attempts", attempts)
        .event("paper: flat from 3 nodes", 3.0),
    );
    runner.claim(
        "Playback bounds the rate: 8 nodes commit at most 10% more than 3, and at least two thirds as much.",
        (0.67..=1.1).contains(&(curve.last().rate() / curve.at(3.0).rate())),
        format!("{}/s on 3 nodes, and {}/s on 8.", compact(curve.at(3.0).rate()), compact(curve.last().rate())),
    );
    Ok(())
}

async fn goodput(runner: &mut Runner) -> Result<()> {
    let driver = runner.cluster(PAIRS, Speed::Full).await?;
    let mut curves = Vec::new();
    for in_flight in [1, 16] {
        for (name, distribution) in
            [("uniform", Distribution::Uniform), ("zipf", Distribution::Zipf)]
        {
            let curve = curves.push_mut(Curve::new(format!("{name}, {in_flight} in flight")));
            let all = &[10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000];
            for keys in runner.axis(&[10, 1000, 10_000, 10_000_000], all) {
                let workload = transactions(TxMix { distribution, ..local(keys, 1) });
                runner
                    .measure(&driver, &workload, Load::closed(3, in_flight), curve, keys as f64)
                    .await?;
            }
        }
    }
    runner.draw(
        Chart::new("Figure 9: goodput on 3 nodes", Axis::log("keys", AxisUnit::Count), GOODPUT)
            .curves(&curves, |it| it.goodput)
            .point("paper: 99% uniform, from 10K keys", (1e4, 0.99))
            .point("paper: 70% zipf, from 10K keys", (1e4, 0.7)),
    );
    let least = Vec::from_iter(curves.iter().map(|curve| curve.span(1e4, |it| it.goodput).0));
    runner.claim(
        "From 10K keys, with one in flight a node, goodput is at least 98% uniform and 65% zipf.",
        least[0] >= 0.98 && least[1] >= 0.65,
        format!(
            "At least {} and {}. With 16 in flight, {} and {}; the paper gives no number in flight.",
            percent(least[0]),
            percent(least[1]),
            percent(least[2]),
            percent(least[3])
        ),
    );
    let [few, many] = [curves[0].first(), curves[0].last()].map(|it| percent(it.goodput));
    runner.claim(
        "Goodput rises with the number of keys, in every series.",
        curves.iter().all(|curve| curve.last().goodput > curve.first().goodput),
        format!("From {few} to {many} for uniform keys, with one in flight."),
    );
    Ok(())
}
