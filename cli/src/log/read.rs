//! The commands that print what offsets hold.

use milonga_client::{Client, Entry, Offset, Reader, Slot, StreamId};
use serde::Serialize;

use crate::error::{Error, Status};
use crate::output::{self, Exact, Results};

#[derive(clap::Args)]
pub(super) struct CatArgs {
    /// Print only the entries of this stream
    #[arg(long, value_name = "NAME", value_parser = super::stream_name())]
    stream: Option<StreamId>,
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
    Err(Error::new(Status::NotFound, format!("offset {offset} is {}; {explanation}", state(&slot))))
}

pub(super) async fn fill(client: &Client, offset: Offset, json: bool) -> Result<(), Error> {
    let slot = client.fill(offset).await?;
    if json { output::json(&describe(offset, &slot)) } else { output::line(state(&slot)) }
}

pub(super) async fn cat(client: &Client, args: CatArgs, json: bool) -> Result<(), Error> {
    let reader = match args.stream {
        Some(stream) => client.read_stream(stream, args.from),
        None => client.read_log(args.from),
    };
    tokio::select! {
        result = print_all(reader, args.follow, json) => result,
        closed = output::closed() => Err(closed),
    }
}

async fn print_all(mut reader: Reader, follow: bool, json: bool) -> Result<(), Error> {
    let mut out = Results::new();
    loop {
        let next =
            async { if follow { reader.follow().await.map(Some) } else { reader.next().await } };
        let Some(Entry { offset, payload, .. }) = out.flushing(next).await?? else {
            return out.flush();
        };
        if json {
            out.json(&describe(offset, &Slot::Data(payload)))?;
        } else {
            out.bytes(&payload)?;
            out.bytes(b"\n")?;
        }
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
