//! From the paper's text: BookKeeper's interface on the log.

use super::shared::{CLIENTS, WINDOW};
use crate::html::{Axis, AxisUnit, Chart};
use crate::paper::Experiment;
use crate::paper::figure::{Curve, Sample};
use crate::paper::runner::{PAIRS, Runner, Speed};
use crate::words::compact;
use crate::workload::objects::Packing;
use crate::workload::objects::ledger::LedgerWorkload;
use crate::{Load, Result};

pub(super) const EXPERIMENT: Experiment = Experiment {
    id: "bookkeeper",
    title: "BookKeeper's interface",
    method: "2 to 18 clients each write a ledger, with 64 adds of 4,000 bytes in flight. Each add \
             is one entry of the log, padded to 4 KiB.",
    in_paper: true,
};

pub(super) async fn run(runner: &mut Runner) -> Result<()> {
    let driver = runner.cluster(PAIRS, Speed::Scaled).await?;
    let mut curves = [Curve::new("adds")];
    let packing = Packing { records_per_entry: Some(1), ..Packing::PAPER };
    let workload = LedgerWorkload { size: 4000, packing };
    for clients in runner.axis(&[2, 18], &[2, 6, 10, 14, 18]) {
        runner
            .measure(
                &driver,
                &workload,
                Load::closed(clients, WINDOW),
                &mut curves[0],
                clients as f64,
            )
            .await?;
    }
    runner.draw(
        Chart::new(
            "A ledger for each client",
            CLIENTS,
            Axis::linear("adds a second", AxisUnit::Count),
        )
        .curves(&curves, Sample::rate)
        .point("paper: over 200K", (18.0, 200e3)),
    );

    let most = curves[0].last().rate();
    runner.claim(
        "18 writers reach at least 80% of the paper's 200K adds a second.",
        most >= 160e3,
        format!("{}/s.", compact(most)),
    );
    Ok(())
}
