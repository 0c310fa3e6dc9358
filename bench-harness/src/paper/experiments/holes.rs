//! A reader behind a dead client's holes.

use std::time::{Duration, SystemTime};

use milonga_client::StreamId;

use crate::html::{Axis, AxisUnit, Chart};
use crate::paper::Experiment;
use crate::paper::figure::{Curve, Sample};
use crate::paper::runner::{PAIRS, Runner, Speed};
use crate::workload::holes;
use crate::{Result, Summary};

pub(super) const EXPERIMENT: Experiment = Experiment {
    id: "holes",
    title: "A reader behind a dead client's holes",
    method: "A client takes tokens and never writes them. A reader in the harness's own process \
             is timed until it has filled them all, and has the next entry.",
    in_paper: false,
};

pub(super) async fn run(runner: &mut Runner) -> Result<()> {
    let driver = runner.cluster(PAIRS, Speed::Full).await?;
    let mut chart = Chart::new(
        "The stall behind holes",
        Axis::log("holes", AxisUnit::Count),
        Axis::linear("stall", AxisUnit::Seconds),
    );
    let (mut timeout, mut worst) = (0.0, 0.0_f64);
    for (name, is_stream) in [("a stream's reader", true), ("the log's reader", false)] {
        let mut curve = Curve::new(name);
        for count in [1, 10, 100, 1000] {
            let stall =
                holes::pass(&driver.testbed, is_stream.then(StreamId::random), count).await?;
            let took = Duration::from_secs_f64(stall.took_ms / 1e3);
            let summary = Summary::of_one_call(SystemTime::now() - took, took);
            runner.record(&mut curve, count.into(), &summary, summary.ops_per_s);
            (timeout, worst) = (stall.hole_timeout_ms / 1e3, worst.max(stall.hole_timeouts));
        }
        chart = chart.curves([&curve], |it: &Sample| it.latency_us.max / 1e6);
    }
    runner.draw_as_measured(chart.level("the hole timeout, as in the paper", timeout));
    runner.claim(
        "Holes share their wait: up to 1,000 of them cost fewer than five timeouts.",
        worst < 5.0,
        format!("At most {worst:.2} timeouts."),
    );
    Ok(())
}
