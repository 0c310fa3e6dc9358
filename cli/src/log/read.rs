//! The commands that print what offsets hold.

use milonga_client::{Client, Entry, Offset, Slot};
use serde::Serialize;

use super::stream::NamedStream;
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
    tokio::select! {
        result = print_all(client, args, json) => result,
        closed = output::closed() => Err(closed),
    }
}

async fn print_all(client: &Client, args: CatArgs, json: bool) -> Result<(), Error> {
    let CatArgs { stream, from, follow } = args;
    let mut reader = match &stream {
        Some(stream) => client.read_stream(stream.id(), from),
        None => client.read_log(from),
    };
    let (mut out, mut next) = (Results::new(), reader.next().await?);
    if let Some(stream) = stream.filter(|_| next.is_none())
        && (from.is_none() || !client.has_entries(stream.id()).await?)
    {
        stream.warn_of_no_entries();
    }
    loop {
        match next {
            Some(Entry { offset, payload, .. }) if json => {
                out.json(&describe(offset, &Slot::Data(payload)))?;
            }
            Some(entry) => out.bytes(&entry.payload).and_then(|()| out.bytes(b"\n"))?,
            None if follow => {}
            None => return out.flush(),
        }
        let read =
            async { if follow { reader.follow().await.map(Some) } else { reader.next().await } };
        next = out.flushing(read).await??;
    }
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
