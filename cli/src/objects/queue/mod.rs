//! `milonga queue`.

mod push;
mod work;

use std::time::Duration;

use humantime::{format_duration, format_rfc3339_millis};
use milonga_objects::{MessageInfo, QueueStatus};
use serde_json::{Value, json};

use super::datum::{Datum, field};
use crate::error::Error;
use crate::options::DataOptions;
use crate::output::{self, Results};
use crate::parse;

type Queue = milonga_objects::Queue<Datum>;

const PAGE: usize = 256;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: DataOptions,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add a message, and print its id
    Push(push::Args),
    /// Run a command for each message
    ///
    /// The command gets the body on standard input, and MILONGA_GROUP, MILONGA_MESSAGE (the id) and
    /// MILONGA_ATTEMPT in its environment. Status 0 acknowledges the message; any other has it
    /// retried. Its process group is killed if the claim is lost or cannot be confirmed.
    Work(work::Args),
    /// Show the depth, the claims and the oldest message
    Status(QueueName),
    /// Print the dead letters, as ID<tab>GROUP<tab>CAUSE<tab>BODY lines
    Dead(QueueName),
    /// Give a dead letter its attempts again, and print its id, which may be new
    Requeue(DeadLetterArgs),
    /// Drop a dead letter, and let its group go on
    Discard(DeadLetterArgs),
    /// Change what happens to messages that fail, and print the settings
    Set(SetArgs),
}

#[derive(clap::Args)]
struct QueueName {
    /// The queue
    name: String,
}

#[derive(clap::Args)]
struct DeadLetterArgs {
    /// The queue
    name: String,
    /// The dead letter
    id: u64,
}

#[derive(clap::Args)]
struct SetArgs {
    /// The queue, which is created if need be
    name: String,
    /// The deliveries after which a message is a dead letter
    #[arg(long, value_name = "N")]
    attempts: Option<u32>,
    /// The pause after the first failure, which doubles with each
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    backoff: Option<Duration>,
    /// The longest such pause
    #[arg(long, value_name = "DURATION", value_parser = parse::duration)]
    longest_backoff: Option<Duration>,
    /// What a group does when its message becomes a dead letter
    #[arg(long, value_name = "WHAT", value_parser = ["wait", "move-on"])]
    on_dead: Option<String>,
    /// How many of the latest pushes' keys are remembered
    #[arg(long, value_name = "N")]
    keys_kept: Option<u64>,
}

pub(crate) fn run(Args { command, options }: Args) -> Result<(), Error> {
    let json = options.json;
    super::host(&options, async |runtime| {
        let open = async |name: &str| runtime.open_existing::<Queue>(name).await;
        match command {
            Command::Push(args) => push::run(&runtime.open(&args.name).await?, &args, json).await,
            Command::Work(args) => {
                let queue = runtime.open(&args.name).await?;
                let calls = "claims, renewals and acknowledgements";
                super::obstacle::report_during(runtime, calls, work::run(&queue, &args)).await
            }
            Command::Status(QueueName { name }) => {
                print_status(open(&name).await?.status().await?, json)
            }
            Command::Dead(QueueName { name }) => print_dead(&open(&name).await?, json).await,
            Command::Requeue(DeadLetterArgs { name, id }) => {
                Results::new().receipt(json, "id", open(&name).await?.requeue(id).await?)
            }
            Command::Discard(DeadLetterArgs { name, id }) => {
                Ok(open(&name).await?.discard(id).await?)
            }
            Command::Set(args) => set(&runtime.open(&args.name).await?, args, json).await,
        }
    })
}

fn describe(MessageInfo { id, group, pushed, failures, cause, .. }: &MessageInfo) -> Value {
    let pushed = format_rfc3339_millis(*pushed).to_string();
    json!({ "id": id, "group": group, "pushed": pushed, "failures": failures, "cause": cause })
}

fn print_status(status: QueueStatus, json: bool) -> Result<(), Error> {
    let QueueStatus { depth, ready, claimed, retrying, dead, oldest, .. } = status;
    if json {
        return output::json(&json!({
            "depth": depth, "ready": ready, "claimed": claimed, "retrying": retrying, "dead": dead,
            "oldest": oldest.as_ref().map(describe),
        }));
    }
    let oldest = oldest.map_or("-".into(), |MessageInfo { id, group, pushed, .. }| {
        let age = Duration::from_secs(pushed.elapsed().unwrap_or_default().as_secs());
        let group = group.map_or(String::new(), |group| format!(" of group {}", field(&group)));
        format!("message {id}{group}, pushed {} ago", format_duration(age))
    });
    output::line(format_args!(
        "depth     {depth}\nready     {ready}\nclaimed   {claimed}\nretrying  {retrying}\n\
         dead      {dead}\noldest    {oldest}"
    ))
}

async fn print_dead(queue: &Queue, json: bool) -> Result<(), Error> {
    let (mut out, mut first) = (Results::new(), 0);
    loop {
        let page = queue.dead_letters(first, PAGE).await?;
        let Some((last, _)) = page.last() else { return out.flush() };
        first = last.id + 1;
        for (info, body) in page {
            if json {
                out.json(&body?.describe_in(describe(&info)))?;
            } else {
                let (group, cause) = (info.group.unwrap_or_default(), field(&info.cause));
                out.line(format_args!(
                    "{}\t{}\t{cause}\t{}",
                    info.id,
                    field(&group),
                    body?.field()
                ))?;
            }
        }
    }
}

async fn set(queue: &Queue, args: SetArgs, json: bool) -> Result<(), Error> {
    let old = queue.settings().await?;
    let mut new = old;
    new.attempts = args.attempts.unwrap_or(old.attempts);
    new.backoff = args.backoff.unwrap_or(old.backoff);
    new.longest_backoff = args.longest_backoff.unwrap_or(old.longest_backoff);
    new.waits_for_dead = args.on_dead.map_or(old.waits_for_dead, |what| what == "wait");
    new.keys_kept = args.keys_kept.unwrap_or(old.keys_kept);
    if new != old {
        queue.configure(new).await?;
    }
    let on_dead = if new.waits_for_dead { "wait" } else { "move-on" };
    if json {
        return output::json(&json!({
            "attempts": new.attempts, "backoff_s": new.backoff.as_secs_f64(),
            "longest_backoff_s": new.longest_backoff.as_secs_f64(), "on_dead": on_dead,
            "keys_kept": new.keys_kept,
        }));
    }
    let [backoff, longest] = [new.backoff, new.longest_backoff].map(format_duration);
    output::line(format_args!(
        "attempts         {}\nbackoff          {backoff}\nlongest-backoff  {longest}\n\
         on-dead          {on_dead}\nkeys-kept        {}",
        new.attempts, new.keys_kept
    ))
}
