//! `milonga log append`, and `milonga log settle` for one whose outcome is unknown.

use std::num::NonZeroUsize;
use std::str::FromStr;
use std::time::Duration;

use futures_util::FutureExt;
use milonga_client::{AppendId, Client, Error as LogError, MAX_PAYLOAD, Offset, StreamId};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::stream::NamedStream;
use crate::error::{Error, ExitReason};
use crate::input;
use crate::input::pipeline::{self, MAX_LINES_IN_FLIGHT, Miss};
use crate::output::{self, Results};

/// How long the end of the command may wait for the units to hear the streams' names.
const NAMING_TIMEOUT: Duration = Duration::from_secs(1);
/// A stream's name goes with its last entry, so a writer that goes on for long tells it again.
const NAMING_PERIOD: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(super) struct Args {
    /// Put the entry on this stream; repeat it to append to several at once, atomically
    #[arg(long = "stream", value_name = "NAME")]
    streams: Vec<NamedStream>,
    /// Append each line as an entry, in order, and print the offsets
    ///
    /// A line ends with LF or CRLF, which is not stored; the last line needs neither. A UTF-8 byte
    /// order mark at the start is dropped, and UTF-16 is refused. A blank line is an empty entry,
    /// so that the Nth offset belongs to the Nth line. All other bytes are kept.
    ///
    /// After a failure no further line is sent. Every acknowledged offset is still printed, and the
    /// error names the lines that were not appended, or may have been.
    #[arg(long)]
    lines: bool,
    /// The most lines to send without waiting; they keep their order whatever it is
    #[arg(long, value_name = "N", default_value_t = MAX_LINES_IN_FLIGHT)]
    in_flight: NonZeroUsize,
    /// Append only if the stream's last entry is at this offset, or with `none` if it has none
    ///
    /// Otherwise the exit status is 3, and the error names the last entry. With several streams,
    /// the condition is on the first.
    #[arg(long, value_name = "OFFSET|none", requires = "streams", conflicts_with = "lines")]
    after: Option<LastEntry>,
}

/// The offset of a stream's last entry, if it has one.
#[derive(Clone, Copy)]
struct LastEntry(Option<Offset>);

impl FromStr for LastEntry {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let offset = (text != "none").then(|| text.parse()).transpose();
        offset.map(Self).map_err(|_| "write the offset of the stream's last entry, or none")
    }
}

pub(super) async fn run(client: &Client, args: Args, json: bool) -> Result<(), Error> {
    if args.lines {
        return lines(client, &args.streams, args.in_flight, json).await;
    }
    let streams = ids(&args.streams);
    let payload = input::whole(MAX_PAYLOAD, "split it, or use --lines").await?;
    let appended = match args.after {
        Some(LastEntry(last)) => {
            client.multiappend_after(streams[0], last, &streams[1..], payload).await
        }
        None => client.multiappend(&streams, payload).await,
    };
    let printed = print_offset(appended.map_err(|error| failure(error, &args.streams))?, json);
    tell_names(client, &args.streams).await;
    printed
}

fn ids(streams: &[NamedStream]) -> Vec<StreamId> {
    streams.iter().map(NamedStream::id).collect()
}

/// An append that was done stays done, so a failure here only leaves a name out of `log streams`.
async fn tell_names(client: &Client, streams: &[NamedStream]) {
    if !streams.is_empty() {
        let names = Vec::from_iter(streams.iter().map(NamedStream::name));
        let _ = timeout(NAMING_TIMEOUT, client.name_streams(&names)).await;
    }
}

fn failure(error: LogError, streams: &[NamedStream]) -> Error {
    let stream = streams.first().map_or("the log".into(), NamedStream::to_string);
    let refused = |why: &str| Error::not_done(format!("not appended: {stream} {why}"));
    match error {
        LogError::OutcomeUnknown { id: Some(id), .. } => {
            Error::new(ExitReason::OutcomeUnknown, format!("{error}; {}", how_to_settle(id)))
        }
        LogError::ConditionFailed { last: Some(last), .. } => {
            refused(&format!("has its last entry at offset {last}"))
        }
        LogError::ConditionFailed { last: None, .. } => refused("has no entries"),
        LogError::Trimmed { below, .. } => {
            refused(&format!("is trimmed below offset {below}, so --after cannot be checked"))
        }
        _ => error.into(),
    }
}

async fn lines(
    client: &Client,
    streams: &[NamedStream],
    in_flight: NonZeroUsize,
    json: bool,
) -> Result<(), Error> {
    let (mut producer, mut out) = (client.producer(&ids(streams)), Results::new());
    let send = async |line| match producer.send(line).await {
        Ok(receipt) => Ok(receipt.map(|appended| appended.map(|offset| offset.0).map_err(miss))),
        Err(error) => Err(reason(error)),
    };
    let (landed, mut has_landed) = (Notify::new(), false);
    let print = |lines: &[_]| {
        has_landed |= !lines.is_empty();
        landed.notify_one();
        out.receipts(json, "offset", lines)
    };
    let keep_names = async {
        loop {
            landed.notified().await;
            tell_names(client, streams).await;
            sleep(NAMING_PERIOD).await;
        }
    };
    let place = |offset| format!("at offset {offset}");
    let result = tokio::select! {
        result = pipeline::run(input::lines(MAX_PAYLOAD), in_flight, send, print, place) => result,
        never = keep_names => never,
    };
    if has_landed {
        tell_names(client, streams).await;
    }
    result
}

fn miss(error: LogError) -> Miss {
    match error {
        LogError::OutcomeUnknown { offset, cause, id, .. } => {
            let remedy = id.map(|id| format!("; {}", how_to_settle(id))).unwrap_or_default();
            Miss::Unknown { doubt: format!("at offset {offset}{remedy}"), cause }
        }
        _ => Miss::NotAppended(reason(error)),
    }
}

/// Why a line was not appended.
fn reason(error: LogError) -> String {
    match error {
        LogError::Abandoned => "an earlier line failed".into(),
        _ => Error::from(error).to_string(),
    }
}

fn how_to_settle(id: AppendId) -> String {
    format!("to find out, run `milonga log settle {id}`")
}

pub(super) async fn settle(client: &Client, id: AppendId, json: bool) -> Result<(), Error> {
    output::settled("append", client.settle(id).await, json)
}

fn print_offset(offset: Offset, json: bool) -> Result<(), Error> {
    Results::new().receipt(json, "offset", offset.0).map_err(|error| error.after_write(offset))
}
