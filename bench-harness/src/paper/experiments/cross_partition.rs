//! Figure 10, middle: transactions across partitions, against 2PL.

use super::shared::{COMMITS, GOODPUT, KEYS, WINDOW, local, shares, transactions};
use crate::html::{Axis, AxisUnit, Chart};
use crate::paper::Experiment;
use crate::paper::figure::{Curve, Sample};
use crate::paper::runner::{PAIRS, Runner, Speed};
use crate::words::{compact, percent};
use crate::workload::objects::tx::{Protocol, TxMix, TxWorkload};
use crate::{Load, Result};

pub(super) const EXPERIMENT: Experiment = Experiment {
    id: "10-middle",
    title: "Transactions across partitions, against 2PL",
    method: "18 clients each host a map, and a share of their transactions also write another \
             client's. The baseline takes a timestamp from the sequencer, locks its reads, locks \
             its writes at their owners, appends one redo record, and retries if a lock is refused.",
    in_paper: true,
};

pub(super) async fn run(runner: &mut Runner) -> Result<()> {
    let driver = runner.cluster(PAIRS, Speed::Scaled).await?;
    let mut curves = ["Milonga", "2PL"].map(Curve::new);
    for (curve, protocol) in curves.iter_mut().zip([Protocol::Tango, Protocol::TwoPhaseLocking]) {
        for cross in shares(runner) {
            let mix = TxMix { cross, ..local(KEYS, 18) };
            let workload = TxWorkload { protocol, ..transactions(mix) };
            runner.measure(&driver, &workload, Load::closed(18, WINDOW), curve, cross).await?;
        }
    }
    let crossing = Axis::steps("transactions that cross partitions", AxisUnit::Share);
    runner.draw(
        Chart::new("Figure 10, middle: across partitions", crossing.clone(), COMMITS)
            .curves(&curves, Sample::rate)
            .point("paper: 200K", (0.0, 200e3))
            .point("paper: over 100K at 16%", (0.16, 100e3)),
    );
    runner.draw(
        Chart::new("Figure 10, middle: goodput", crossing, GOODPUT)
            .curves(&curves, |it| it.goodput)
            .level("paper: about 99%", 0.99),
    );

    for curve in &curves {
        let [none, few, some, all] = [0.0, 0.01, 0.16, 1.0].map(|share| curve.at(share).rate());
        let [a, b, c, d] = [none, few, some, all].map(compact);
        runner.claim(
            format!(
                "{} degrades gently: it keeps 80% of its rate at 1%, and a third at 16%.",
                curve.name
            ),
            few >= 0.8 * none && some >= none / 3.0,
            format!("{a}/s, then {b} at 1%, {c} at 16% and {d} at 100%."),
        );
    }
    let [ours, theirs] = curves.each_ref().map(|curve| curve.span(0.0, |it| it.goodput).0);
    runner.claim(
        "Goodput stays above 95% for both.",
        ours.min(theirs) > 0.95,
        format!("At least {} for Milonga, and {} for 2PL.", percent(ours), percent(theirs)),
    );
    Ok(())
}
