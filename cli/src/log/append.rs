//! `milonga log append`.

use std::num::NonZeroUsize;
use std::panic;
use std::sync::Arc;

use futures_util::FutureExt;
use milonga_client::{Client, MAX_PAYLOAD, Offset, StreamId};
use milonga_protocol::transport::answer;

use super::stream::NamedStream;
use crate::error::{Error, ExitReason};
use crate::input::{
    self,
    pipeline::{self, Miss},
};
use crate::output::Results;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Put the entry on this stream; repeat it to append to several at once, atomically
    #[arg(long = "stream", value_name = "NAME")]
    streams: Vec<NamedStream>,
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
    let payload = input::whole(MAX_PAYLOAD, "split it, or use --lines").await?;
    let streams = Vec::from_iter(args.streams.iter().map(NamedStream::id));
    let offset = client.multiappend(&streams, payload).await.map_err(|error| match error {
        milonga_client::Error::OutcomeUnknown { offset, .. } => {
            Error::new(ExitReason::OutcomeUnknown, format!("{error}; {}", how_to_settle(offset)))
        }
        _ => error.into(),
    })?;
    let printed = Results::new().receipt(json, "offset", None, offset.0);
    printed.map_err(|error| error.after_write(offset))
}

async fn lines(client: &Client, args: Args, json: bool) -> Result<(), Error> {
    let streams: Arc<[StreamId]> = args.streams.iter().map(NamedStream::id).collect();
    // Spawned, so that appends go on while this thread is blocked on its output.
    let append = |payload| {
        let (client, streams) = (client.clone(), streams.clone());
        answer(tokio::spawn(async move { client.multiappend(&streams, payload).await }))
            .map(|joined| joined.unwrap_or_else(|error| panic::resume_unwind(error.into_panic())))
            .map(|appended| appended.map(|offset| offset.0).map_err(miss))
    };
    let mut out = Results::new();
    let print = |line, offset| out.receipt(json, "offset", Some(line), offset);
    let place = |offset| format!("at offset {offset}");
    pipeline::run(input::lines(MAX_PAYLOAD), args.in_flight, append, print, place).await
}

fn miss(error: milonga_client::Error) -> Miss {
    match error {
        milonga_client::Error::OutcomeUnknown { offset, cause, .. } => {
            Miss::Unknown(format!("at offset {offset}: {cause}; {}", how_to_settle(offset)))
        }
        _ => Miss::NotAppended(Error::from(error).to_string()),
    }
}

/// What to do about an append of unknown outcome. A failover may have granted its offset again.
fn how_to_settle(offset: Offset) -> String {
    format!(
        "run `milonga log fill {offset}`, and then `milonga log read {offset}` shows whether the \
         entry is yours; if the offset has not been reached, it was not appended"
    )
}
