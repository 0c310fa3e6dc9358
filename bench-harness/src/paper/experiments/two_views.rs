//! Figure 8, middle: a primary and a backup.

use super::shared::{BURST, accesses, paced};
use crate::html::{Axis, AxisUnit, Chart};
use crate::paper::Experiment;
use crate::paper::figure::{Curve, Sample};
use crate::paper::runner::{PAIRS, Runner, Speed};
use crate::words::compact;
use crate::{Load, Result};

pub(super) const EXPERIMENT: Experiment = Experiment {
    id: "8-middle",
    title: "A primary and a backup",
    method: "Two views of a register. One writes 0 to 40K times a second, and the other reads \
             with 32 calls in flight.",
    in_paper: true,
};

pub(super) async fn run(runner: &mut Runner) -> Result<()> {
    let driver = runner.cluster(PAIRS, Speed::Full).await?;
    let (mut reads, mut writes) = (Curve::new("reads"), Curve::new("writes"));
    let (workload, load) = (accesses(1.0), Load::closed(1, 32));
    runner.measure(&driver, &workload, load, &mut reads, 0.0).await?;
    for offered in
        runner.axis(&[5e3, 10e3, 20e3, 40e3], &[5e3, 10e3, 15e3, 20e3, 25e3, 30e3, 35e3, 40e3])
    {
        let writer = paced(runner, 1, offered / BURST as f64);
        let [read, written] =
            workload.run_beside(&driver, load, runner.timing(), writer, BURST).await?;
        runner.record(&mut reads, offered, &read, read.ops_per_s);
        runner.record(&mut writes, offered, &written, written.ops_per_s * BURST as f64);
        driver.clear().await?;
    }
    let offered = Axis::linear("writes a second offered", AxisUnit::Count);
    runner.draw(
        Chart::new(
            "Figure 8, middle: two views",
            offered.clone(),
            Axis::log("calls a second", AxisUnit::Count),
        )
        .curves([&reads, &writes], Sample::rate)
        .level("paper: about 40K in all", 40e3),
    );
    runner.draw(
        Chart::new(
            "Figure 8, middle: latency",
            offered,
            Axis::log("median latency", AxisUnit::Seconds),
        )
        .curves([&reads, &writes], Sample::median),
    );

    let (idle, busy) = (reads.first().rate(), reads.last().rate());
    runner.claim(
        "Reads fall, to half or less, as writes rise.",
        busy <= idle / 2.0,
        format!("From {}/s to {}/s.", compact(idle), compact(busy)),
    );
    let (least, most) = writes.span(0.0, |it| it.rate() + reads.at(it.x).rate());
    runner.claim(
        "Once there are writes, reads and writes together stay level: within a factor of two.",
        most <= 2.0 * least,
        format!("{} to {} calls/s in all.", compact(least), compact(most)),
    )
    .or_else(
        "A read waits for the writes that are in flight, so reads slow to the writes' latency and \
         the total follows the writes.",
    );
    Ok(())
}
