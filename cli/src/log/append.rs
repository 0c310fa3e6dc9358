//! `milonga log append`.

use std::num::NonZeroUsize;
use std::panic;
use std::sync::Arc;

use futures_util::FutureExt;
use milonga_client::{Client, MAX_PAYLOAD, Offset, StreamId};
use serde_json::json;
use tokio::io::{AsyncReadExt, BufReader, stdin};

use super::lines::Lines;
use super::pipeline::{self, how_to_settle};
use crate::error::{Error, Status};
use crate::output::{self, Results};

const INPUT_BUFFER_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Put the entry on this stream; repeat it to append to several at once, atomically
    #[arg(long = "stream", value_name = "NAME", value_parser = super::stream_name())]
    streams: Vec<StreamId>,
    /// Append each line as an entry, and print the offsets in input order
    ///
    /// A line ends with LF or CRLF, which is not stored; the last line needs neither. A UTF-8 byte
    /// order mark at the start is dropped, and UTF-16 is refused. A blank line is an empty entry,
    /// so that the Nth offset belongs to the Nth line. All other bytes are kept.
    ///
    /// After a failure no further line is sent. Every acknowledged offset is still printed, and the
    /// error names the lines that were not appended, or may have been.
    #[arg(long)]
    lines: bool,
    /// How many lines to append at once; with more than 1 they may land in any order
    #[arg(long, value_name = "N", default_value = "1")]
    in_flight: NonZeroUsize,
}

pub(super) async fn run(client: &Client, args: Args, json: bool) -> Result<(), Error> {
    if args.lines { lines(client, args, json).await } else { whole(client, args, json).await }
}

async fn whole(client: &Client, args: Args, json: bool) -> Result<(), Error> {
    let mut payload = Vec::new();
    let read = stdin().take(MAX_PAYLOAD as u64 + 1).read_to_end(&mut payload).await;
    read.map_err(|error| Error::not_done(format!("cannot read standard input: {error}")))?;
    if payload.len() > MAX_PAYLOAD {
        return Err(Error::not_done(format!(
            "the input is over an entry's limit of {MAX_PAYLOAD} bytes; split it, or use --lines"
        )));
    }
    let offset = client.multiappend(&args.streams, payload).await.map_err(|error| match error {
        milonga_client::Error::OutcomeUnknown { offset, .. } => {
            Error::new(Status::OutcomeUnknown, format!("{error}; {}", how_to_settle(offset)))
        }
        _ => error.into(),
    })?;
    let printed =
        if json { output::json(&json!({ "offset": offset })) } else { output::line(offset) };
    printed.map_err(|error| error.after_write(offset))
}

async fn lines(client: &Client, args: Args, json: bool) -> Result<(), Error> {
    let streams: Arc<[StreamId]> = args.streams.into();
    // Spawned, so that appends go on while this thread is blocked on its output.
    let append = |payload| {
        let (client, streams) = (client.clone(), streams.clone());
        tokio::spawn(async move { client.multiappend(&streams, payload).await })
            .map(|joined| joined.unwrap_or_else(|error| panic::resume_unwind(error.into_panic())))
            .map(|appended| appended.map_err(pipeline::Miss::from))
    };
    let mut out = Results::new();
    let print = |line: u64, offset: Offset| {
        if json { out.json(&json!({ "line": line, "offset": offset })) } else { out.line(offset) }?;
        out.flush()
    };
    let input = Lines::new(BufReader::with_capacity(INPUT_BUFFER_BYTES, stdin()), MAX_PAYLOAD);
    pipeline::run(input, args.in_flight, append, print).await
}
