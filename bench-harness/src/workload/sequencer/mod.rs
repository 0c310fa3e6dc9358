//! Requests to the sequencer alone.
//!
//! A token that is never written is a hole, so a shared cluster is asked for its tail instead.

mod grants;
mod pipeline;

use milonga_local::Doing;
use milonga_protocol::wire::limits::{MAX_STREAMS, MAX_TOKENS};
use milonga_protocol::wire::{Offset, Request, Streams, Wait};
use serde::Serialize;

use self::grants::Grants;
pub(crate) use self::pipeline::Pipeline;
use super::Entries;
use super::appender::new_streams;
use crate::crew::Measured;
use crate::echo::EchoServer;
use crate::{Error, Load, Report, Result, Rig, Timing};

/// What to run.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// How hard.
    pub load: Load,
    /// How long.
    pub timing: Timing,
    /// Tokens that each request takes.
    pub batch: u32,
    /// The streams that requests are dealt to.
    pub streams: usize,
    /// How many of those each request for tokens names.
    pub streams_each: usize,
    /// Whether the requests go to a bare echo server in this process, as a baseline.
    pub echo: bool,
}

/// What each request asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Asked {
    /// Tokens.
    Tokens,
    /// The tail, which takes none.
    Tail,
    /// Only its own bytes back.
    Echo,
}

/// What it found.
#[derive(Debug, Serialize)]
pub struct Details {
    /// What each request asked for.
    pub request: Asked,
    /// Tokens that each took.
    pub batch: u32,
    /// Tokens that were granted each second.
    pub tokens_per_s: f64,
    /// Tokens, the warm-up's too, that were found to be every offset up to the tail, once each.
    pub verified: u64,
}

/// Runs the plan.
pub async fn run(rig: &Rig, plan: &Plan) -> Result<Report<Details>> {
    let testbed = &rig.testbed;
    Entries { size: 0, streams: plan.streams }.validate()?;
    if !(1..=MAX_TOKENS).contains(&plan.batch) {
        return Err(Error::Settings(format!("a request takes from 1 to {MAX_TOKENS} tokens")));
    }
    let most = MAX_STREAMS.min(plan.streams.max(1));
    if !(1..=most).contains(&plan.streams_each) {
        return Err(Error::Settings(format!(
            "with {} streams in all, a request names from 1 to {most}",
            plan.streams
        )));
    }
    let (asked, batch) = match (plan.echo, testbed.is_shared()) {
        (true, _) => (Asked::Echo, 0),
        (false, true) => (Asked::Tail, 0),
        (false, false) => (Asked::Tokens, plan.batch),
    };
    let client = testbed.endpoint.client().await?;
    let (layout, start) = (testbed.layout().await?, client.check().await?);

    let epoch = layout.epoch_id();
    let request = |mut streams: Streams| {
        streams.sort_unstable();
        match asked {
            Asked::Tokens | Asked::Echo => Request::Tokens { epoch, count: batch, streams },
            Asked::Tail => {
                Request::Tail { epoch, stream: streams.pop(), from: Offset(0), wait: Wait::NONE }
            }
        }
    };
    let all = new_streams(plan.streams);
    let from = |first| all.iter().cycle().skip(first).take(plan.streams_each).copied().collect();
    let requests = (0..all.len().max(1)).map(from).map(request).collect();
    let sequencer = layout.sequencer.as_ref().expect("an epoch that is served has a sequencer");
    let pipeline = Pipeline {
        address: sequencer.address.clone(),
        endpoint: testbed.endpoint.clone(),
        requests,
        is_echoed: false,
    };
    let measured = match asked {
        Asked::Echo => against_echo(rig, plan, pipeline).await?,
        Asked::Tokens | Asked::Tail => rig.measure(&plan.load, &plan.timing, &pipeline).await?,
    };

    let (interval, mut grants) = (measured.interval, Grants::default());
    measured.evidence.into_iter().for_each(|granted| grants.merge(granted));
    let verified = match asked {
        Asked::Tokens => grants.check(start..client.check().await?, batch)?,
        Asked::Tail | Asked::Echo => 0,
    };
    let tokens_per_s = interval.summary.ops_per_s * f64::from(batch);
    let details = Details { request: asked, batch, tokens_per_s, verified };
    Ok(interval.report("sequencer", details, testbed.setup(&plan.load, None, plan.streams)))
}

async fn against_echo(rig: &Rig, plan: &Plan, pipeline: Pipeline) -> Result<Measured<Grants>> {
    let server = EchoServer::bind().doing("start an echo server")?;
    let pipeline = Pipeline { address: server.address.into(), is_echoed: true, ..pipeline };
    let stopper = server.reactor.stopper();
    let serving = tokio::task::spawn_blocking(move || server.serve());
    let measured = rig.measure(&plan.load, &plan.timing, &pipeline).await;
    stopper.stop();
    serving.await.unwrap_or_else(|why| Err(why.into())).doing("run an echo server")?;
    measured
}
