//! The commands that print what offsets hold.

use std::time::SystemTime;

use milonga_client::{Client, Entry, Error as LogError, Offset, Slot};
use serde::Serialize;

use super::stream::NamedStream;
use super::time::{self, Rfc3339};
use super::{consumer, with_streams};
use crate::error::{Error, ExitReason};
use crate::output::{self, Exact, Results};

#[derive(clap::Args)]
pub(super) struct CatArgs {
    /// Print only the entries of this stream
    #[arg(long, value_name = "NAME")]
    stream: Option<NamedStream>,
    /// Start here, instead of at the oldest entry that is kept
    #[arg(long, value_name = "OFFSET")]
    from: Option<Offset>,
    /// Start at a time, such as 2026-03-01T09:30:00+01:00, or a duration ago, such as 10min
    ///
    /// A time with no offset is in UTC. The seconds can be left out, or the whole time of day.
    #[arg(long, value_name = "TIME", value_parser = time::parse, conflicts_with = "from")]
    since: Option<SystemTime>,
    /// Start after this consumer's position, and move that past what is written out
    ///
    /// A new consumer starts at the oldest entry that is kept. If the command is cut short, the next
    /// prints again what came since the position last moved.
    #[arg(long, value_name = "NAME", requires = "stream", conflicts_with_all = ["from", "since"])]
    consumer: Option<String>,
    /// At the tail, wait for more
    #[arg(long, short)]
    follow: bool,
}

/// The JSON form of an offset.
#[derive(Serialize)]
struct Described<'a> {
    offset: Offset,
    state: &'static str,
    #[serde(flatten)]
    payload: Option<Exact<'a>>,
}

/// The JSON form of an entry that a reader gave.
#[derive(Serialize)]
struct DescribedEntry<'a> {
    offset: Offset,
    state: &'static str,
    time: Option<Rfc3339>,
    #[serde(flatten)]
    payload: Exact<'a>,
}

fn describe(offset: Offset, slot: &Slot) -> Described<'_> {
    let payload = if let Slot::Data(payload) = slot { Some(Exact::of(payload)) } else { None };
    Described { offset, state: state(slot), payload }
}

fn state(slot: &Slot) -> &'static str {
    match slot {
        Slot::Data(_) => "data",
        Slot::Junk => "junk",
        Slot::Unwritten => "unwritten",
        Slot::Trimmed => "trimmed",
    }
}

pub(super) async fn read(client: &Client, offset: Offset, json: bool) -> Result<(), Error> {
    let slot = client.read(offset).await?;
    let mut out = Results::new();
    match &slot {
        _ if json => out.json(&describe(offset, &slot))?,
        Slot::Data(payload) => out.bytes(payload)?,
        _ => {}
    }
    out.flush()?;
    let explanation = match slot {
        Slot::Data(_) => return Ok(()),
        Slot::Junk => "it was a hole, and was filled",
        Slot::Unwritten => "`milonga log check` prints the next offset",
        Slot::Trimmed => "`milonga log cat` starts at the oldest entry that is kept",
    };
    Err(Error::new(
        ExitReason::NotFound,
        format!("offset {offset} is {}; {explanation}", state(&slot)),
    ))
}

pub(super) async fn fill(client: &Client, offset: Offset, json: bool) -> Result<(), Error> {
    let slot = client.fill(offset).await?;
    if json { output::json(&describe(offset, &slot)) } else { output::line(state(&slot)) }
}

pub(super) async fn cat(client: &Client, args: CatArgs, json: bool) -> Result<(), Error> {
    if let Some(named) = args.stream.clone().zip(args.consumer.clone()) {
        let cat =
            async |streams: &_| consumer::cat(client, streams, named, args.follow, json).await;
        return with_streams(client, cat).await;
    }
    tokio::select! {
        result = print_all(client, args, json) => result,
        closed = output::closed() => Err(closed),
    }
}

async fn print_all(client: &Client, args: CatArgs, json: bool) -> Result<(), Error> {
    let CatArgs { stream, from, since, follow, .. } = args;
    let read_from = |from| match &stream {
        Some(stream) => client.read_stream(stream.id(), from),
        None => client.read_log(from),
    };
    let from = match since {
        Some(time) => Some(client.offset_at(time).await?),
        None => from,
    };
    let mut reader = read_from(from);
    let mut entries = match reader.next_many().await {
        // A time asks for what is kept, and all that is kept is later.
        Err(LogError::Trimmed { .. }) if since.is_some() => {
            reader = read_from(None);
            reader.next_many().await?
        }
        entries => entries?,
    };
    if let Some(stream) = stream.filter(|_| entries.is_empty())
        && (from.is_none() || !client.has_entries(stream.id()).await?)
    {
        stream.warn_of_no_entries();
    }
    // A follower can be given a time that is still to come.
    let is_early = |entry: &Entry| entry.time.zip(since).is_some_and(|(time, since)| time < since);
    let mut out = Results::new();
    while follow || !entries.is_empty() {
        for entry in entries.iter().filter(|entry| !is_early(entry)) {
            print_entry(&mut out, entry, json)?;
        }
        let read =
            async { if follow { reader.follow_many().await } else { reader.next_many().await } };
        entries = out.flushing(read).await??;
    }
    out.flush()
}

pub(super) fn print_entry(out: &mut Results, entry: &Entry, json: bool) -> Result<(), Error> {
    let Entry { offset, payload, time, .. } = entry;
    if !json {
        return out.bytes(payload).and_then(|()| out.bytes(b"\n"));
    }
    let (time, payload) = (time.map(Rfc3339), Exact::of(payload));
    out.json(&DescribedEntry { offset: *offset, state: "data", time, payload })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_has_exact_bytes_and_text_only_where_it_is_exact() {
        let json = |slot| serde_json::to_string(&describe(Offset(7), &slot)).unwrap();
        assert_eq!(
            json(Slot::Data("é\n".into())),
            r#"{"offset":7,"state":"data","base64":"w6kK","text":"é\n"}"#
        );
        assert_eq!(
            json(Slot::Data(vec![0xff, 0].into())),
            r#"{"offset":7,"state":"data","base64":"/wA="}"#
        );
        assert_eq!(json(Slot::Junk), r#"{"offset":7,"state":"junk"}"#);
    }
}
