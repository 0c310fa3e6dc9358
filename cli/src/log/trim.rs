//! `milonga log trim`.

use milonga_client::{Client, Offset};
use milonga_objects::{Config, Endangered, Runtime};
use serde_json::json;

use super::stream::NamedStream;
use crate::error::Error;
use crate::output;
use crate::target::{Target, require_admin};

#[derive(clap::Args)]
pub(super) struct Args {
    /// Drop them from this stream only
    #[arg(long, value_name = "NAME")]
    stream: Option<NamedStream>,
    /// Trim the whole log even if that destroys objects
    #[arg(long)]
    force: bool,
    /// The first offset to keep, which can be at most the tail
    offset: Offset,
}

pub(super) async fn run(
    client: &Client,
    target: &Target,
    args: Args,
    json: bool,
) -> Result<(), Error> {
    let Args { stream, force, offset } = args;
    let report = if let Some(stream) = stream {
        json!({ "offset": offset, "empty": !trim_stream(client, &stream, offset).await? })
    } else {
        require_admin(&target.dialer())?;
        let runtime = Runtime::new(client.clone(), Config::default());
        let trimmed = trim_log(&runtime, offset, force).await;
        runtime.close().await;
        trimmed?;
        json!({ "offset": offset })
    };
    if json { output::json(&report) } else { Ok(()) }
}

/// Says whether the stream had entries. No name leads to an object's streams.
///
/// It is no failure to have none: once the log is trimmed past a stream, nothing tells it from a
/// misspelt one, and a script that trims it every night must go on working.
async fn trim_stream(client: &Client, stream: &NamedStream, offset: Offset) -> Result<bool, Error> {
    let had_entries = client.has_entries(stream.id()).await?;
    client.trim_stream(stream.id(), offset).await?;
    if !had_entries {
        stream.warn_of_no_entries();
    }
    Ok(had_entries)
}

async fn trim_log(runtime: &Runtime, offset: Offset, force: bool) -> Result<(), Error> {
    if force {
        let destroyed = runtime.trim_destroying_objects(offset).await?;
        if !destroyed.is_empty() {
            output::note(format_args!("warning: {}", danger(offset, &destroyed)));
        }
        return Ok(());
    }
    runtime.trim(offset).await.map_err(|error| match error {
        milonga_objects::Error::Endangered { objects, .. } => Error::not_done(format!(
            "{}; {} is safe, and `milonga object checkpoint NAME` raises that, or use --force",
            danger(offset, &objects),
            objects.first().map_or(offset, |first| first.needs),
        )),
        milonga_objects::Error::TrimUnchecked { cause, .. } => Error::not_done(format!(
            "a trim to {offset} may destroy every object ({cause}); repair that first, or use --force"
        )),
        _ => error.into(),
    })
}

fn danger(offset: Offset, objects: &[Endangered]) -> String {
    let names: Vec<_> = objects.iter().map(|object| format!("{:?}", object.name)).collect();
    let names = output::some_of(&names, names.len() as u64);
    format!("a trim to {offset} drops the live state of {names}")
}
