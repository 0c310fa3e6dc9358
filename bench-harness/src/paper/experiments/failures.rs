//! Each role fails under load.

use std::time::Duration;

use crate::html::{Axis, AxisUnit, Chart, TIME, over_time};
use crate::paper::Experiment;
use crate::paper::figure::Curve;
use crate::paper::runner::{PAIRS, Runner, Speed};
use crate::words::{grouped, seconds};
use crate::workload::EntrySpec;
use crate::workload::failover::{self, ServerFault, Victim};
use crate::{Error, Load, Result, Timing};

pub(super) const EXPERIMENT: Experiment = Experiment {
    id: "failures",
    title: "Each role fails under load",
    method: "On 18 servers and a spare, under 2,000 appends a second of 4 KiB in an open loop, a \
             server is killed or paused. Every entry is then read back. The load comes from the \
             harness's own process.",
    in_paper: false,
};

const TIMING: Timing =
    Timing { warmup: Duration::from_millis(200), duration: Duration::from_millis(600) };

pub(super) async fn run(runner: &mut Runner) -> Result<()> {
    for fault in [ServerFault::Kill, ServerFault::Pause] {
        let mut chart = Chart::new(
            format!("The slowest append, through a {fault}"),
            TIME,
            Axis::log("latency", AxisUnit::Seconds),
        );
        let (mut outages, mut is_brief) = (Vec::new(), true);
        for role in [Victim::Sequencer, Victim::Head, Victim::Tail] {
            let spare = |options: &mut milonga_local::ClusterOptions| {
                (options.shape.spares, options.rebuild_delay) = (1, Some(Duration::ZERO));
            };
            let mut driver = runner.cluster_with(PAIRS, Speed::Full, spare).await?;
            let load = Load { rate: Some(2000.0 / runner.scale()), ..Load::closed(1, 512) };
            let entries = EntrySpec { size: 4096, streams: 1 };
            let scenario =
                failover::Scenario { load, timing: TIMING, entries, data: 1 << 20, idle: false };
            let found = failover::run(&mut driver.testbed, &scenario, role, fault).await?;
            if !found.verdict.is_sound() {
                return Err(Error::Violation(format!(
                    "after a {fault} of the {role}: {:?}",
                    found.verdict
                )));
            }
            let summary = &found.summary;
            runner.record(
                &mut Curve::new(format!("{fault} of the {role}")),
                0.0,
                summary,
                summary.ops_per_s,
            );
            chart = chart.line(role.to_string(), over_time(summary, |slice, _| slice.seconds(1.0)));

            let (worst, suspicion) =
                (summary.latency_us.seconds(1.0), found.suspicion_timeout_ms / 1e3);
            is_brief &= summary.errors == 0
                && worst < suspicion * if fault == ServerFault::Kill { 1.0 } else { 2.0 };
            let (whole, verified) =
                (seconds(found.full_strength_ms / 1e3), grouped(found.verdict.verified));
            outages.push(format!(
                "The {role}: {}, whole after {whole}, {verified} entries intact.",
                seconds(worst)
            ));
        }
        chart = chart.event("the fault, roughly", TIMING.duration.as_secs_f64());
        if fault == ServerFault::Kill {
            chart = chart.level("paper: a new sequencer in 10 ms", 0.01);
        }
        runner.draw_as_measured(chart);
        let bound = if fault == ServerFault::Kill {
            "one suspicion timeout"
        } else {
            "two suspicion timeouts"
        };
        runner.claim(
            format!("After a {fault}, no append fails, is lost, or waits for {bound}."),
            is_brief,
            outages.join(" "),
        );
    }
    Ok(())
}
