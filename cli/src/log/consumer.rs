//! `milonga log consumer`, and `milonga log cat --consumer`.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::time::{Duration, SystemTime};

use milonga_client::{Client, Offset};
use milonga_objects::{ConsumerReader, StreamError, Streams};
use serde_json::json;
use tokio::time::sleep;

use super::read::print_entry;
use super::stream::NamedStream;
use super::time;
use crate::error::{Error, ExitReason};
use crate::output::{self, Results};

/// How soon a pipe is asked whether it has been read, at first and at most.
const FIRST_POLL: Duration = Duration::from_millis(5);
const LONGEST_POLL: Duration = Duration::from_millis(100);

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Have a consumer start again from the oldest entry that is kept, or from elsewhere
    ///
    /// It is created if there is none. A `log cat` that is using it fails after its next entries.
    Reset {
        #[command(flatten)]
        consumer: NamedConsumer,
        /// Start here
        #[arg(long, value_name = "OFFSET", group = "start")]
        from: Option<Offset>,
        /// Start at a time, as for `log cat`
        #[arg(long, value_name = "TIME", value_parser = time::parse, group = "start")]
        since: Option<SystemTime>,
        /// Start with the next entry that is appended
        #[arg(long, group = "start")]
        tail: bool,
    },
    /// Forget a consumer
    ///
    /// The exit status is 1 if there is no such consumer.
    Delete(NamedConsumer),
}

#[derive(clap::Args)]
pub(super) struct NamedConsumer {
    /// Its stream
    #[arg(long, value_name = "NAME")]
    stream: NamedStream,
    /// The consumer
    name: String,
}

impl From<StreamError> for Error {
    fn from(error: StreamError) -> Self {
        match error {
            StreamError::Runtime(error) => error.into(),
            StreamError::Invalid(_) => Self::usage(error),
            StreamError::NoConsumer { .. } => Self::new(ExitReason::NotFound, error),
            _ => Self::not_done(error),
        }
    }
}

pub(super) async fn run(
    client: &Client,
    streams: &Streams,
    command: Command,
    json: bool,
) -> Result<(), Error> {
    match command {
        Command::Delete(NamedConsumer { stream, name }) => {
            Ok(streams.existing_consumer(stream.name(), &name).await?.delete().await?)
        }
        Command::Reset { consumer: NamedConsumer { stream, name }, from, since, tail } => {
            let from = match since {
                Some(time) => Some(client.offset_at(time).await?),
                None if tail => Some(client.check().await?),
                None => from,
            };
            // So that a refusal creates no consumer.
            client.pin(from.unwrap_or_default()).await?;
            let consumer = match streams.existing_consumer(stream.name(), &name).await {
                Err(StreamError::NoConsumer { .. }) => {
                    let consumer = streams.consumer(stream.name(), &name).await?;
                    output::note(format_args!("note: {name:?} is a new consumer of {stream}"));
                    consumer
                }
                consumer => consumer?,
            };
            // A time asks for what is kept, so what is gone was not missed.
            let id = stream.id();
            let oldest = client.streams(id..=id).await?.pop().map(|usage| usage.first);
            let is_after_oldest = |from: &Offset| oldest.is_some_and(|oldest| *from > oldest);
            consumer.reset(from.filter(|from| since.is_none() || is_after_oldest(from))).await?;
            match json {
                true => output::json(&json!({ "position": consumer.position().await? })),
                false => Ok(()),
            }
        }
    }
}

/// Prints a stream from a consumer's position, which follows what has been read of the output.
pub(super) async fn cat(
    client: &Client,
    streams: &Streams,
    (stream, name): (NamedStream, String),
    follow: bool,
    json: bool,
) -> Result<(), Error> {
    if client.is_read_only() {
        return Err(
            milonga_client::Error::Denied("a consumer must write its position".into()).into()
        );
    }
    let mut reader = streams.consumer(stream.name(), &name).await?.reader().await?;
    let (mut out, mut has_printed, mut has_missed) = (Results::new(), false, false);
    loop {
        let printed = tokio::select! {
            biased;
            closed = output::closed() => return Err(closed),
            printed = print_next(&mut reader, &mut out, follow, json) => printed?,
        };
        match printed {
            Printed::Entries => has_printed = true,
            Printed::Warning => has_missed = true,
            Printed::Nothing => break,
        }
        reader.commit().await?;
    }
    if has_missed {
        return Err(Error::quiet(ExitReason::NotFound));
    }
    if !has_printed && !client.has_entries(stream.id()).await? {
        stream.warn_of_no_entries();
    }
    Ok(())
}

enum Printed {
    Entries,
    /// Of entries that a trim has taken.
    Warning,
    Nothing,
}

async fn print_next(
    reader: &mut ConsumerReader,
    out: &mut Results,
    follow: bool,
    json: bool,
) -> Result<Printed, Error> {
    let entries = match if follow { reader.follow_many().await } else { reader.next_many().await } {
        Err(missed @ StreamError::Missed(_)) => {
            output::note(format_args!("warning: {missed}; it goes on with those that are kept"));
            return Ok(Printed::Warning);
        }
        entries => entries?,
    };
    if entries.is_empty() {
        return Ok(Printed::Nothing);
    }
    entries.iter().try_for_each(|entry| print_entry(out, entry, json))?;
    out.flush()?;
    drained().await;
    Ok(Printed::Entries)
}

/// If standard output is a pipe, waits until it is empty. What it holds is lost if its reader ends.
async fn drained() {
    let stdout = io::stdout();
    let metadata = stdout.as_fd().try_clone_to_owned().and_then(|copy| File::from(copy).metadata());
    let is_pipe = metadata.is_ok_and(|metadata| metadata.file_type().is_fifo());
    let (mut pause, mut is_drained) = (FIRST_POLL, !is_pipe);
    while !is_drained {
        // First, so that a reader like `head`, which takes more than it uses, has time to end.
        sleep(pause).await;
        pause = LONGEST_POLL.min(pause + pause / 4);
        is_drained = !rustix::io::ioctl_fionread(&stdout).is_ok_and(|unread| unread > 0);
    }
}
