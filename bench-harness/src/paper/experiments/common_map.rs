//! Figure 10, right: transactions on a shared map.

use super::shared::{COMMITS, GOODPUT, KEYS, WINDOW, local, shares, transactions};
use crate::html::{Axis, AxisUnit, Chart};
use crate::paper::Experiment;
use crate::paper::figure::{Curve, Sample};
use crate::paper::runner::{PAIRS, Runner, Speed};
use crate::words::{compact, percent};
use crate::workload::objects::tx::TxMix;
use crate::{Load, Result};

pub(super) const EXPERIMENT: Experiment = Experiment {
    id: "10-right",
    title: "Transactions on a shared map",
    method: "4 clients each host a map of their own and one that all share. A share of their \
             transactions also read and write the shared one.",
    in_paper: true,
};

pub(super) async fn run(runner: &mut Runner) -> Result<()> {
    let driver = runner.cluster(PAIRS, Speed::Scaled).await?;
    let mut curve = Curve::new("Milonga");
    for common in shares(runner) {
        let workload = transactions(TxMix { common, ..local(KEYS, 4) });
        runner.measure(&driver, &workload, Load::closed(4, WINDOW), &mut curve, common).await?;
    }
    let sharing = Axis::steps("transactions that use the shared map", AxisUnit::Share);
    runner.draw(
        Chart::new("Figure 10, right: a shared map", sharing.clone(), COMMITS)
            .curves([&curve], Sample::rate)
            .event("paper: a sharp drop by 1%", 0.01),
    );
    runner.draw(
        Chart::new("Figure 10, right: goodput", sharing, GOODPUT)
            .curves([&curve], |it| it.goodput)
            .level("paper: 98 to 99%", 0.985),
    );

    let [none, few, all] = [0.0, 0.01, 1.0].map(|share| curve.at(share).rate());
    runner
        .claim(
            "The rate drops sharply, by a quarter or more, from 0 to 1%.",
            few <= 0.75 * none,
            format!("From {}/s to {}/s.", compact(none), compact(few)),
        )
        .or_else(
            "Each object has its own playback here. A view of the shared map waits for a decision \
         record, but the client's own map plays on.",
        );
    runner.claim(
        "It falls further, to half or less, by 100%.",
        all <= few.min(none / 2.0),
        format!("To {}/s.", compact(all)),
    );
    let least = curve.span(0.0, |it| it.goodput).0;
    runner.claim("Goodput stays above 95%.", least > 0.95, format!("At least {}.", percent(least)));
    Ok(())
}
