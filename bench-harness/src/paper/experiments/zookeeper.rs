//! From the paper's text: ZooKeeper's interface on the log.

use super::shared::{CLIENTS, COMMITS, WINDOW};
use crate::html::Chart;
use crate::paper::Experiment;
use crate::paper::figure::{Curve, Sample};
use crate::paper::runner::{PAIRS, Runner, Speed};
use crate::words::compact;
use crate::workload::objects::znodes;
use crate::{Load, Result};

pub(super) const EXPERIMENT: Experiment = Experiment {
    id: "zookeeper",
    title: "ZooKeeper's interface",
    method: "2 to 18 clients each host a namespace, and keep 64 writes of 100 bytes in flight on \
             it. Then each moves nodes to and from its neighbour's namespace, which it also hosts.",
    in_paper: true,
};

pub(super) async fn run(runner: &mut Runner) -> Result<()> {
    let driver = runner.cluster(PAIRS, Speed::Scaled).await?;
    let mut curves = ["writes", "moves between namespaces"].map(Curve::new);
    for (curve, moves) in curves.iter_mut().zip([false, true]) {
        for clients in runner.axis(&[2, 18], &[2, 6, 10, 14, 18]) {
            let load = Load::closed(clients, WINDOW);
            let summary = znodes::run(&driver, load, runner.timing(), moves).await?;
            runner.record_steady(curve, clients as f64, &summary);
            driver.clear().await?;
        }
    }
    runner.draw(
        Chart::new("A namespace for each client", CLIENTS, COMMITS)
            .curves(&curves, Sample::rate)
            .point("paper: 200K writes", (18.0, 200e3))
            .point("paper: about 20K moves", (18.0, 20e3)),
    );

    let [writes, moves] = &curves;
    let (few, many, moved) = (writes.first().rate(), writes.last().rate(), moves.last().rate());
    runner.claim(
        "18 namespaces take at least four times the writes of 2.",
        many >= 4.0 * few,
        format!("{}/s and {}/s.", compact(many), compact(few)),
    );
    runner.claim(
        "Moves between namespaces are slower, but reach at least a tenth of that.",
        (0.1 * many..many).contains(&moved),
        format!("{}/s.", compact(moved)),
    );
    Ok(())
}
