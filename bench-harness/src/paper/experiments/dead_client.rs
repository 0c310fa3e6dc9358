//! A client dies in mid-transaction.

use std::time::Duration;

use super::shared::{COMMITS, local, transactions};
use crate::html::{Chart, TIME, over_time, rate};
use crate::paper::Experiment;
use crate::paper::figure::Curve;
use crate::paper::runner::{PAIRS, Runner, Speed};
use crate::words::{counted, percent};
use crate::workload::objects::tx::{Protocol, TxMix, TxWorkload};
use crate::{Load, Result, Timing};

pub(super) const EXPERIMENT: Experiment = Experiment {
    id: "dead-client",
    title: "A client dies in mid-transaction",
    method: "4 clients each own a map of 1,000 keys and keep 16 transactions in flight, all of \
             which also write another's map. One gets SIGKILL, and the other three are counted. \
             As in the paper, the 2PL baseline has nothing that recovers locks. Its survivors \
             never write the victim's keys, so only its locks can hold them up.",
    in_paper: false,
};

const SECOND: Duration = Duration::from_secs(1);

pub(super) async fn run(runner: &mut Runner) -> Result<()> {
    let driver = runner.cluster(PAIRS, Speed::Full).await?;
    let (death, end) = (SECOND, SECOND * runner.pick(4, 8));
    let mut chart = Chart::new("The survivors of a client's death", TIME, COMMITS);
    for (name, protocol) in [("Milonga", Protocol::Tango), ("2PL", Protocol::TwoPhaseLocking)] {
        let mix = TxMix { cross: 1.0, ..local(1000, 4) };
        let workload = TxWorkload { protocol, ..transactions(mix) };
        let timing = Timing { duration: end, ..runner.timing() };
        let (interval, check) =
            workload.measure(&driver, Load::closed(4, 16), timing, Some(death)).await?;
        let summary = &interval.summary;
        runner.record(&mut Curve::new(name), 0.0, summary, summary.ops_per_s);
        chart = chart.line(name, over_time(summary, rate));

        let kept =
            summary.timeline.rate(end - SECOND..end) / summary.timeline.rate(Duration::ZERO..death);
        let measured = format!(
            "They end at {} of their earlier rate, with {}",
            percent(kept),
            counted(summary.errors, "error")
        );
        match check.stranded_locks {
            None => runner.claim(
                "Milonga's survivors decide the dead client's commits from the log, and go on at 80% or more with no error.",
                kept >= 0.8 && summary.errors == 0,
                measured + ".",
            ),
            Some(locks) => runner.claim(
                "2PL's survivors are left with locks that nobody frees, and fall below half.",
                locks > 0 && kept < 0.5,
                format!("{measured}, and {} locked.", counted(locks, "key")),
            ),
        };
        driver.clear().await?;
    }
    runner.draw_as_measured(chart.event("SIGKILL", death.as_secs_f64()));
    Ok(())
}
