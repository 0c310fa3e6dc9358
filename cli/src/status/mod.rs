//! `milonga status`.

mod rates;
mod text;

use std::io::{self, IsTerminal};
use std::time::Duration;

use milonga_control::{ClusterStatus, State};
use serde::Serialize;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use self::rates::Rates;
pub(crate) use self::text::rebuild_rate;
use crate::error::Error;
use crate::target::{Target, TargetArg};
use crate::{output, parse, runtime, zk};

const POLL: Duration = Duration::from_millis(100);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: TargetArg,
    /// Show it again and again, with rates
    #[arg(long, value_name = "INTERVAL", num_args = 0..=1, default_missing_value = "1s")]
    #[arg(value_parser = parse::duration)]
    watch: Option<Duration>,
    /// First wait this long for the cluster to be healthy, with no node, drive or
    /// sequencer down; the exit status is 3 if it is not by then
    #[arg(long, value_name = "DURATION", value_parser = parse::duration, conflicts_with = "watch")]
    wait: Option<Duration>,
    /// Print one JSON object, or one a line with --watch
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Shown<'a> {
    #[serde(flatten)]
    status: &'a ClusterStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    rates: Option<Rates>,
}

pub(crate) fn run(Args { target, watch: period, wait, json }: Args) -> Result<(), Error> {
    let target = target.resolve()?;
    runtime::block_on(async {
        if let Some(period) = period {
            return tokio::select! {
                ended = watch(&target, period.max(POLL), json) => ended,
                closed = output::closed() => Err(closed),
            };
        }
        let deadline = Instant::now() + wait.unwrap_or_default();
        let mut status = loop {
            match gather(&target).await {
                status if status.as_ref().is_ok_and(is_whole) || Instant::now() >= deadline => {
                    break status?;
                }
                _ => sleep(POLL).await,
            }
        };
        let missed = wait.filter(|_| !is_whole(&status));
        zk::add_gateways(&mut status, &target).await;
        show(&Shown { status: &status, rates: None }, json)?;
        missed.map_or(Ok(()), |wait| {
            Err(Error::not_done(format!("the cluster is not whole after {wait:?}")))
        })
    })
}

async fn gather(target: &Target) -> Result<ClusterStatus, Error> {
    ClusterStatus::gather(&target.dialer(), &target.servers)
        .await
        .map_err(|error| target.explain(error))
}

/// Whether any one server can be stopped.
fn is_whole(status: &ClusterStatus) -> bool {
    let drives = status.members.iter().flat_map(|it| &it.drives).map(|drive| drive.state);
    let mut states = status.members.iter().map(|member| member.state).chain(drives);
    status.healthy && states.all(|it| !matches!(it, State::Down | State::Rebuilding))
}

/// Only a cluster that is not there at first ends it.
async fn watch(target: &Target, period: Duration, json: bool) -> Result<(), Error> {
    let (mut ticks, mut last) = (interval(period), None::<(Instant, ClusterStatus)>);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let (now, mut status) = match (Instant::now(), gather(target).await) {
            (now, Ok(status)) => (now, status),
            (_, Err(error)) if last.is_none() => return Err(error),
            (_, Err(error)) => {
                output::note(format_args!("warning: {error}"));
                continue;
            }
        };
        zk::add_gateways(&mut status, target).await;
        let rates =
            last.as_ref().map(|(then, earlier)| Rates::between(earlier, &status, now - *then));
        if !json {
            output::line(if io::stdout().is_terminal() { CLEAR_SCREEN } else { "" })?;
        }
        show(&Shown { status: &status, rates }, json)?;
        last = Some((now, status));
    }
}

fn show(shown: &Shown, json: bool) -> Result<(), Error> {
    if json {
        return output::json(shown);
    }
    output::line(text::describe(shown.status, shown.rates.as_ref()))?;
    for warning in &shown.status.warnings {
        output::note(format_args!("warning: {warning}"));
    }
    Ok(())
}
