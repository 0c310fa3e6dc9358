//! Figure 2: the sequencer alone.

use super::shared::CLIENTS;
use crate::command::SteadyWorkload;
use crate::html::{Axis, AxisUnit, Chart};
use crate::paper::Experiment;
use crate::paper::figure::{Curve, Sample};
use crate::paper::runner::{Runner, Speed};
use crate::words::compact;
use crate::workload::sequencer::SequencerWorkload;
use crate::{Load, Result};

pub(super) const EXPERIMENT: Experiment = Experiment {
    id: "2",
    title: "The sequencer alone",
    method: "More and more clients, each a process with 32 requests in flight, take one token at a \
             time or four. No token may be granted twice.",
    in_paper: true,
};

pub(super) async fn run(runner: &mut Runner) -> Result<()> {
    let driver = runner.cluster(1, Speed::Full).await?;
    let mut curves = ["one token a request", "batches of 4"].map(Curve::new);
    for (curve, batch) in curves.iter_mut().zip([1, 4]) {
        for clients in runner.axis(&[1, 2, 6, 18, 36], &[1, 2, 4, 6, 9, 12, 18, 27, 36]) {
            let workload = SequencerWorkload { batch, streams: 0, streams_each: 1, echo: false };
            let summary =
                workload.start(&driver, Load::closed(clients, 32), runner.timing()).await?.summary;
            runner.record(curve, clients as f64, &summary, summary.ops_per_s * f64::from(batch));
        }
    }
    runner.draw(
        Chart::new(
            "Figure 2: the sequencer",
            CLIENTS,
            Axis::linear("tokens a second", AxisUnit::Count),
        )
        .curves(&curves, Sample::rate)
        .level("paper: 570K", 570e3)
        .level("paper: over 2M in batches of 4", 2e6),
    );

    let [single, batched] = &curves;
    let (alone, plateau) = (single.first().rate(), single.span(18.0, Sample::rate).1);
    runner.claim(
        "The rate rises with the clients, by a quarter or more, to a plateau: within 20% from 18 on.",
        plateau >= 1.25 * alone && single.is_flat_from(18.0, 0.2),
        format!("{}/s from one client, and {} from 18 on.", compact(alone), single.rates_from(18.0)),
    );
    let gain = batched.span(18.0, Sample::rate).1 / plateau;
    runner.claim(
        "Batches of 4 raise the plateau at least threefold.",
        gain >= 3.0,
        format!("{gain:.1} times."),
    );
    Ok(())
}
