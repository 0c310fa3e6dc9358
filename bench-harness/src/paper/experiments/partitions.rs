//! Figure 10, left: a map for each client.

use super::shared::{CLIENTS, COMMITS, KEYS, WINDOW, local, transactions};
use crate::html::Chart;
use crate::paper::Experiment;
use crate::paper::figure::{Curve, Sample};
use crate::paper::runner::{PAIRS, Runner, Speed};
use crate::words::compact;
use crate::{Load, Result};

pub(super) const EXPERIMENT: Experiment = Experiment {
    id: "10-left",
    title: "A map for each client",
    method: "2 to 18 clients each host a map of 100K keys and keep 64 transactions in flight on it, \
             on logs of 6 and 18 servers.",
    in_paper: true,
};

pub(super) async fn run(runner: &mut Runner) -> Result<()> {
    let mut curves = ["18 servers", "6 servers"].map(Curve::new);
    for (curve, pairs) in curves.iter_mut().zip([PAIRS, 3]) {
        let driver = runner.cluster(pairs, Speed::Scaled).await?;
        for clients in runner.axis(&[2, 6, 12, 18], &[2, 4, 6, 8, 10, 12, 14, 16, 18]) {
            let workload = transactions(local(KEYS, clients));
            runner
                .measure(&driver, &workload, Load::closed(clients, WINDOW), curve, clients as f64)
                .await?;
        }
    }
    runner.draw(
        Chart::new("Figure 10, left: a map for each client", CLIENTS, COMMITS)
            .curves(&curves, Sample::rate)
            .point("paper: 200K on 18 servers", (18.0, 200e3))
            .level("paper: 150K on 6 servers", 150e3),
    );

    let [large, small] = &curves;
    let (few, many) = (large.first().rate(), large.last().rate());
    runner.claim(
        "On the large log, 18 clients commit at least four times as much as 2.",
        many >= 4.0 * few,
        format!("{}/s and {}/s.", compact(many), compact(few)),
    );
    runner.claim(
        "The small log stops: within 15% from 12 clients on, and at least 20% below the large one.",
        small.is_flat_from(12.0, 0.15) && small.last().rate() <= 0.8 * many,
        format!("{} commits/s.", small.rates_from(12.0)),
    );
    Ok(())
}
