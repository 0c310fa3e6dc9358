//! `milonga log streams`.

use std::fmt::Display;

use bytesize::ByteSize;
use milonga_client::{Client, Offset, StreamId};
use milonga_objects::{Config, ConsumerInfo, Runtime, StreamInfo, Streams};
use serde::Serialize;

use super::retain::{self, Limits};
use crate::error::Error;
use crate::objects::field;
use crate::output::{self, Results};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Also list the entries that are on no stream, as if they were one
    #[arg(long)]
    all: bool,
}

#[derive(Serialize)]
struct DescribedStream<'a> {
    name: Option<&'a str>,
    id: StreamId,
    entries: u64,
    bytes: u64,
    first: Option<Offset>,
    last: Option<Offset>,
    retention: Option<Limits>,
    consumers: Vec<DescribedConsumer<'a>>,
}

#[derive(Serialize)]
struct DescribedConsumer<'a> {
    name: &'a str,
    position: Option<Offset>,
    lag: u64,
}

pub(super) async fn run(client: &Client, Args { all }: Args, json: bool) -> Result<(), Error> {
    // It only looks, so it leaves checkpoints to the keeper.
    let runtime = Runtime::new(client.clone(), Config::default().checkpoint_after(u64::MAX));
    let mut streams = Streams::new(&runtime).list().await?;
    let none = streams.iter().position(|stream| stream.id == StreamId::NONE);
    let left_out = none.filter(|_| !all).map(|at| streams.remove(at));
    let mut out = Results::new();
    if json {
        streams.iter().try_for_each(|stream| out.json(&describe(stream)))?;
    } else if !streams.is_empty() {
        print_table(&mut out, &streams)?;
    }
    out.flush()?;
    if let Some(none) = left_out.filter(|none| none.entries > 0 && !json) {
        let size = ByteSize(none.bytes);
        output::note(format_args!("note: entries on no stream hold {size}; --all lists them"));
    }
    Ok(())
}

fn describe(stream: &StreamInfo) -> DescribedStream<'_> {
    let StreamInfo { id, entries, bytes, first, last, .. } = *stream;
    let consumers = stream.consumers.iter().map(|ConsumerInfo { name, position, lag, .. }| {
        DescribedConsumer { name, position: *position, lag: *lag }
    });
    let (name, retention) = (stream.name.as_deref(), Limits::of(stream.retention));
    DescribedStream {
        name,
        id,
        entries,
        bytes,
        first,
        last,
        retention,
        consumers: consumers.collect(),
    }
}

/// Names come last and are not measured, which keeps 100,000 rows quick.
fn print_table(out: &mut Results, streams: &[StreamInfo]) -> Result<(), Error> {
    let header = ["BYTES", "ENTRIES", "FIRST", "LAST", "RETENTION"].map(String::from);
    let rows = Vec::from_iter(streams.iter().map(|it| {
        let (bytes, entries) = (ByteSize(it.bytes).to_string(), it.entries.to_string());
        [bytes, entries, or_dash(it.first), or_dash(it.last), retain::describe(it.retention)]
    }));
    let widths: [usize; 5] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].len()).fold(header[column].len(), usize::max)
    });
    let mut print = |cells: &[String; 5], last: &dyn Display| {
        let ([a, b, c, d, e], [aw, bw, cw, dw, ew]) = (cells, widths);
        out.line(format_args!("{a:>aw$}  {b:>bw$}  {c:>cw$}  {d:>dw$}  {e:ew$}  {last}"))
    };
    print(&header, &"NAME")?;
    for (stream, row) in streams.iter().zip(&rows) {
        match &stream.name {
            Some(name) => print(row, &field(name))?,
            None if stream.id == StreamId::NONE => print(row, &"(on no stream)")?,
            None => print(row, &format_args!("({})", stream.id))?,
        }
        for ConsumerInfo { name, position, lag, .. } in &stream.consumers {
            let (name, position) = (field(name), or_dash(*position));
            let consumer = format_args!("  consumer {name}: position {position}, lag {lag}");
            print(&Default::default(), &consumer)?;
        }
    }
    Ok(())
}

fn or_dash(offset: Option<Offset>) -> String {
    offset.map_or("-".into(), |offset| offset.to_string())
}
