//! `milonga log retain`.

use std::time::Duration;

use milonga_client::StreamId;
use milonga_objects::{Retention, Streams};
use serde::Serialize;
use serde_json::json;

use super::stream::NamedStream;
use crate::error::Error;
use crate::objects::upkeep::size_text;
use crate::{output, parse};

const ZERO: &str =
    "it must be above zero; use --forever for no limit, or `log trim` to drop entries";

#[derive(clap::Args)]
pub(super) struct Args {
    /// The stream [default: the entries that are on no stream]
    #[arg(long, value_name = "NAME")]
    stream: Option<NamedStream>,
    /// Drop entries that are older than this, as in 12h or 7days
    ///
    /// The entries that are there already may be kept for as long as new ones.
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_age)]
    age: Option<Duration>,
    /// Drop the oldest entries beyond this many bytes of payload, as in 500MB or 100GiB
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    size: Option<u64>,
    /// Keep everything, which is the default
    #[arg(long, conflicts_with_all = ["age", "size"])]
    forever: bool,
}

fn parse_age(text: &str) -> Result<Duration, String> {
    let age = parse::duration(text).map_err(|why| why.replace("5s or 100ms", "12h or 7days"))?;
    if age.is_zero() { Err(ZERO.into()) } else { Ok(age) }
}

fn parse_size(text: &str) -> Result<u64, String> {
    Some(parse::size(text)?).filter(|size| *size > 0).ok_or_else(|| ZERO.into())
}

/// The JSON form of a retention that has a limit.
#[derive(Serialize)]
pub(super) struct Limits {
    seconds: Option<f64>,
    bytes: Option<u64>,
}

impl Limits {
    pub(super) fn of(retention: Retention) -> Option<Self> {
        let (seconds, bytes) = (retention.age.map(|age| age.as_secs_f64()), retention.size);
        (retention != Retention::FOREVER).then_some(Self { seconds, bytes })
    }
}

/// Each limit is in a form that sets the same again.
pub(super) fn describe(retention: Retention) -> String {
    let age = retention.age.map(|age| humantime::format_duration(age).to_string());
    let limits = Vec::from_iter(age.into_iter().chain(retention.size.map(size_text)));
    if limits.is_empty() { "forever".into() } else { limits.join(", ") }
}

pub(super) async fn run(streams: &Streams, args: Args, json: bool) -> Result<(), Error> {
    let Args { stream, age, size, forever } = args;
    let name = stream.as_ref().map(NamedStream::name);
    let stream = name.map_or(StreamId::NONE.into(), milonga_objects::StreamRef::from);
    let mut retention = Retention::FOREVER;
    (retention.age, retention.size) = (age, size);
    if retention == Retention::FOREVER && !forever {
        retention = streams.retention(stream).await?;
    } else {
        let before = streams.retain(stream, retention).await?;
        let is_lifted =
            (before.age.is_some() && age.is_none()) || (before.size.is_some() && size.is_none());
        if is_lifted && !forever {
            let before = describe(before);
            output::note(format_args!("note: it was {before}; give --for and --size to keep both"));
        }
    }
    match json {
        true => output::json(&json!({ "stream": name, "retention": Limits::of(retention) })),
        false => output::line(describe(retention)),
    }
}
