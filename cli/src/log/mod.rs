//! `milonga log`.

mod append;
mod consumer;
mod list;
mod read;
mod retain;
mod stream;
mod time;
mod trim;

use milonga_client::{AppendId, Client, Offset};
use milonga_objects::{Config, Runtime, Streams};
use serde_json::json;

use crate::error::Error;
use crate::options::DataOptions;
use crate::{output, runtime};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: DataOptions,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Append standard input, and print the offset
    ///
    /// The input is one entry of up to 4 MiB, byte for byte, unless --lines is given. An offset is
    /// printed once every copy of its entry is durable.
    Append(append::Args),
    /// Find out, for good, whether an append of unknown outcome was done
    ///
    /// If it was, this prints its offset. If it was not, the exit status is 1, and it never will be.
    /// Any other status leaves the outcome unknown.
    Settle {
        /// What the append's error named
        id: AppendId,
    },
    /// Print one entry's bytes
    ///
    /// The exit status is 1 if the offset is unwritten, junk or trimmed.
    Read {
        /// The entry's position, counted from 0
        offset: Offset,
    },
    /// Print each entry and a newline, up to the tail
    ///
    /// Junk is skipped, and holes that dead writers left are filled. The exit status is 1 if
    /// entries that were to be printed have been trimmed. A consumer is told so, and goes on first.
    Cat(read::CatArgs),
    /// Print the next offset
    Check,
    /// Settle a hole, and print what it holds for good: data, junk or trimmed
    ///
    /// An entry that its writer left half done is completed. An unwritten offset becomes junk.
    Fill {
        /// An offset below the tail
        offset: Offset,
    },
    /// Drop every entry below an offset
    ///
    /// A trim of the whole log that would drop an object's live state is refused with status 3. A
    /// trim of a stream that has no entries says so, and succeeds.
    Trim(trim::Args),
    /// List the streams, the largest first, with their retention and their consumers
    ///
    /// Bytes are those of payloads, in one copy. No entry is read.
    Streams(list::Args),
    /// Set what a stream keeps, or with no limit given only print that
    ///
    /// The cluster drops the entries that are past either limit, whatever consumers have read. A new
    /// setting replaces both limits.
    Retain(retain::Args),
    /// Reset or delete a consumer, which `log cat --consumer` makes and `log streams` lists
    #[command(subcommand)]
    Consumer(consumer::Command),
}

pub(crate) fn run(Args { command, options }: Args) -> Result<(), Error> {
    runtime::block_on(async {
        let target = options.target()?;
        let (client, json) = (target.connect(options.timeout).await?, options.json);
        match command {
            Command::Append(args) => append::run(&client, args, json).await,
            Command::Settle { id } => append::settle(&client, id, json).await,
            Command::Read { offset } => read::read(&client, offset, json).await,
            Command::Cat(args) => read::cat(&client, args, json).await,
            Command::Fill { offset } => read::fill(&client, offset, json).await,
            Command::Check => {
                let tail = client.check().await?;
                if json { output::json(&json!({ "tail": tail })) } else { output::line(tail) }
            }
            Command::Trim(args) => trim::run(&client, &target, args, json).await,
            Command::Streams(args) => list::run(&client, args, json).await,
            Command::Retain(args) => {
                with_streams(&client, async |streams| retain::run(streams, args, json).await).await
            }
            Command::Consumer(command) => {
                let run = async |streams: &_| consumer::run(&client, streams, command, json).await;
                with_streams(&client, run).await
            }
        }
    })
}

/// Runs a command that needs a runtime, and closes that however it ends.
async fn with_streams(
    client: &Client,
    command: impl AsyncFnOnce(&Streams) -> Result<(), Error>,
) -> Result<(), Error> {
    let runtime = Runtime::new(client.clone(), Config::default());
    let result = command(&Streams::new(&runtime)).await;
    runtime.close().await;
    result
}
