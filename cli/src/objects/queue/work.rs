//! `milonga queue work`.

use std::num::NonZeroU16;
use std::process::Stdio;
use std::time::Duration;

use futures_util::future::{join, join_all};
use milonga_objects::{Delivery, QueueError, Worker};
use tokio::io::AsyncWriteExt;

use super::Queue;
use crate::error::{Error, ExitReason};
use crate::objects::command_line::{CommandLine, supervise};
use crate::objects::datum::Datum;
use crate::{output, parse};
use milonga_job::Interrupts;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The queue
    pub(super) name: String,
    /// How many messages to run at once
    #[arg(long, value_name = "N", default_value = "1")]
    workers: NonZeroU16,
    /// End once no message is ready, claimed by any worker, or due for a retry
    #[arg(long)]
    until_empty: bool,
    /// How long a claim outlasts a worker that has died
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse::duration)]
    ttl: Duration,
    #[command(flatten)]
    line: CommandLine,
}

pub(super) async fn run(queue: &Queue, args: &Args) -> Result<(), Error> {
    let (worker, mut interrupts) = (queue.worker(args.ttl)?, Interrupts::catch()?);
    let interrupted = async {
        interrupts.next().await;
        output::note("finishing the messages in hand; interrupt again to kill their commands");
        worker.stop();
        interrupts.next().await;
    };
    // When one fails, the others finish what they have.
    let work = async |_| work(&worker, args).await.inspect_err(|_| worker.stop());
    tokio::select! {
        ended = join_all((0..args.workers.get()).map(work)) => ended.into_iter().collect(),
        () = interrupted => Err(Error::new(ExitReason::OutcomeUnknown, "their messages will be retried")),
    }
}

async fn work(worker: &Worker<Datum>, args: &Args) -> Result<(), Error> {
    let claim = async || match args.until_empty {
        true => Ok(worker.claim_until_drained().await?),
        false => match worker.claim().await {
            Err(QueueError::Stopped) => Ok(None),
            claimed => claimed.map(Some),
        },
    };
    while let Some(delivery) = claim().await? {
        let id = delivery.id();
        let handled = match handle(&delivery, &args.line).await {
            // It may have run, so the attempt counts.
            Err(error) if error.status() == ExitReason::OutcomeUnknown => {
                Ok(Err(error.to_string()))
            }
            handled => handled,
        };
        let answered = match handled {
            // A command that cannot be run is no fault of the message.
            Err(error) => {
                worker.stop();
                return delivery.put_back().await.map_err(Error::from).and(Err(error));
            }
            Ok(Ok(())) => delivery.ack().await,
            Ok(Err(cause)) => {
                let attempt = delivery.attempt();
                output::note(format_args!("attempt {attempt} at message {id} failed: {cause}"));
                delivery.fail(cause).await
            }
        };
        match answered {
            Ok(()) => {}
            Err(why @ QueueError::Lost(_)) => output::note(format_args!("warning: {why}")),
            Err(why) => output::note(format_args!("warning: message {id} may run again: {why}")),
        }
    }
    Ok(())
}

/// Runs the command, and gives the cause if the message has failed.
async fn handle(
    delivery: &Delivery<Datum>,
    line: &CommandLine,
) -> Result<Result<(), String>, Error> {
    let body = match delivery.body() {
        Ok(body) => body,
        Err(why) => return Ok(Err(why.to_string())),
    };
    let variables = [
        ("MILONGA_GROUP", delivery.group().unwrap_or_default().to_owned()),
        ("MILONGA_MESSAGE", delivery.id().to_string()),
        ("MILONGA_ATTEMPT", delivery.attempt().to_string()),
    ];
    let mut job =
        line.start(|it| it.stdin(Stdio::piped()).envs(variables), || delivery.deadline()).await?;
    let input = job.input.take();
    // A command may end without reading it all, or leave a child that never does.
    let feed = async {
        if let Some(mut input) = input {
            let _ = input.write_all(&body.bytes()).await;
        }
    };
    let ended = tokio::select! {
        biased;
        ended = supervise(job, delivery.lapsed(), || delivery.deadline(), None) => ended,
        _ = join(feed, std::future::pending::<()>()) => unreachable!("it never ends"),
    };
    Ok(match ended? {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(status.to_string()),
        Err(lapse) => Err(format!("it was killed or not started, because its claim {lapse}")),
    })
}
