//! Requests to the sequencer alone.
//!
//! A token that is never written is a hole, so a shared cluster is asked for its tail instead.

mod grants;
mod pipeline;

use milonga_local::Doing;
use milonga_protocol::wire::limits::{MAX_STREAMS, MAX_TOKENS};
use milonga_protocol::wire::{Offset, Request, StreamId, Wait};
use serde::Serialize;
use serde_json::json;

use self::grants::Grants;
use self::pipeline::RequestPipeline;
use super::EntrySpec;
use super::appender::new_streams;
use crate::command::{SteadyFlags, SteadyWorkload};
use crate::distributed::{Driver, JobKind, Measured};
use crate::echo::EchoServer;
use crate::words::{grouped, rounded};
use crate::{BenchReport, Error, Load, Result, Timing};

#[derive(clap::Args)]
pub(crate) struct SequencerWorkload {
    /// Tokens that each request takes
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "cluster")]
    pub(crate) batch: u32,
    /// Deal the requests to this many streams
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub(crate) streams: usize,
    /// How many of those each request names
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "cluster")]
    pub(crate) streams_each: usize,
    /// Send the same requests to an echo server on the servers' own loop, as a baseline
    #[arg(long, conflicts_with_all = ["cluster", "secure", "testbed", "batch"])]
    pub(crate) echo: bool,
}

/// What each request asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Asked {
    /// Tokens.
    Tokens,
    /// The tail, which takes none.
    Tail,
    /// Only its own bytes back.
    Echo,
}

impl SteadyWorkload for SequencerWorkload {
    const JOBS: &[JobKind] = &[JobKind::of::<RequestPipeline>()];

    fn resolve(&self, flags: &SteadyFlags) -> Result<(Load, u64)> {
        Ok((flags.load(32, 32 * 64)?, 0))
    }

    async fn run(&self, driver: &Driver, load: Load, timing: Timing) -> Result<BenchReport> {
        let testbed = &driver.testbed;
        EntrySpec { size: 0, streams: self.streams }.validate()?;
        if !(1..=MAX_TOKENS).contains(&self.batch) {
            return Err(Error::Settings(format!("a request takes from 1 to {MAX_TOKENS} tokens")));
        }
        let most = MAX_STREAMS.min(self.streams.max(1));
        if !(1..=most).contains(&self.streams_each) {
            return Err(Error::Settings(format!(
                "with {} streams in all, a request names from 1 to {most}",
                self.streams
            )));
        }
        let (asked, batch) = match (self.echo, testbed.is_shared()) {
            (true, _) => (Asked::Echo, 0),
            (false, true) => (Asked::Tail, 0),
            (false, false) => (Asked::Tokens, self.batch),
        };
        let client = testbed.endpoint.client().await?;
        let (layout, start) = (testbed.layout().await?, client.check().await?);

        let epoch = layout.epoch_id();
        let request = |mut streams: Vec<StreamId>| {
            streams.sort_unstable();
            match asked {
                Asked::Tokens | Asked::Echo => {
                    let last = streams.into_iter().map(|stream| (stream, batch.saturating_sub(1)));
                    Request::Tokens {
                        epoch,
                        count: batch,
                        streams: last.collect(),
                        load: Default::default(),
                    }
                }
                Asked::Tail => Request::Tail {
                    epoch,
                    stream: streams.pop(),
                    from: Offset(0),
                    wait: Wait::NONE,
                },
            }
        };
        let all = new_streams(self.streams);
        let from =
            |first| all.iter().cycle().skip(first).take(self.streams_each).copied().collect();
        let requests = (0..all.len().max(1)).map(from).map(request).collect();
        let sequencer = layout.sequencer.as_ref().expect("an epoch that is served has a sequencer");
        let pipeline = RequestPipeline {
            address: sequencer.address.clone(),
            endpoint: testbed.endpoint.clone(),
            requests,
            is_echoed: false,
        };
        let measured = match asked {
            Asked::Echo => against_echo(driver, load, timing, pipeline).await?,
            Asked::Tokens | Asked::Tail => driver.measure(load, timing, &pipeline).await?,
        };

        let (interval, mut grants) = (measured.interval, Grants::default());
        measured.outputs.into_iter().for_each(|granted| grants.merge(granted));
        let verified = match asked {
            Asked::Tokens => grants.check(start..client.check().await?, batch)?,
            Asked::Tail | Asked::Echo => 0,
        };

        let mut report = BenchReport::new("sequencer", testbed, interval, None, self.streams);
        let tokens_per_s = report.summary.ops_per_s * f64::from(batch);
        report.add_fields(json!({
            "request": asked,
            "batch": batch,
            "tokens_per_s": tokens_per_s,
            "verified": verified,
        }));
        let (calls, remark) = match asked {
            Asked::Tokens => ("requests", format!("{} tokens/s", rounded(tokens_per_s))),
            Asked::Tail => ("tail queries", "since tokens would leave holes in this log".into()),
            Asked::Echo => ("echoes", "from a bare server, as a baseline".into()),
        };
        report.add_throughput(calls, Some(remark));
        if asked == Asked::Tokens {
            report.add_line("verified", format!("{} tokens, each granted once", grouped(verified)));
        }
        Ok(report)
    }
}

async fn against_echo(
    driver: &Driver,
    load: Load,
    timing: Timing,
    pipeline: RequestPipeline,
) -> Result<Measured<Grants>> {
    let server = EchoServer::bind().doing("start an echo server")?;
    let pipeline = RequestPipeline { address: server.address.into(), is_echoed: true, ..pipeline };
    let stopper = server.reactor.stopper();
    let serving = tokio::task::spawn_blocking(move || server.serve());
    let measured = driver.measure(load, timing, &pipeline).await;
    stopper.stop();
    serving.await.unwrap_or_else(|why| Err(why.into())).doing("run an echo server")?;
    measured
}
