//! `milonga log trim`.

use milonga_client::{Client, Offset};
use milonga_objects::{Config, Runtime};
use serde_json::json;

use super::stream::{Kept, Stream};
use crate::error::Error;
use crate::output;
use crate::target::require_admin;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Drop them from this stream only
    #[arg(long, value_name = "NAME")]
    stream: Option<Stream>,
    /// Trim the whole log even if that destroys objects
    #[arg(long)]
    force: bool,
    /// The first offset to keep, which can be at most the tail
    offset: Offset,
}

pub(super) async fn run(client: &Client, args: Args, json: bool) -> Result<(), Error> {
    let Args { stream, force, offset } = args;
    let report = if let Some(stream) = stream {
        json!({ "offset": offset, "empty": !trim_stream(client, &stream, offset).await? })
    } else {
        require_admin(client.dialer())?;
        // An offset beyond the tail is refused as such, before any object is blamed.
        client.pin(offset).await?;
        check_objects(client, offset, force).await?;
        client.trim(offset).await?;
        json!({ "offset": offset })
    };
    if json { output::json(&report) } else { Ok(()) }
}

/// Says whether the stream had entries. No name leads to an object's streams.
///
/// It is no failure to have none: once the log is trimmed past a stream, nothing tells it from a
/// misspelt one, and a script that trims it every night must go on working.
async fn trim_stream(client: &Client, stream: &Stream, offset: Offset) -> Result<bool, Error> {
    // From here on, no entry can turn up below the offset that the look at the stream misses.
    client.pin(offset).await?;
    match stream.kept(client).await? {
        Kept::Entries => client.trim_stream(stream.id(), offset).await?,
        Kept::Nothing { mark } => {
            // An earlier trim may have reached only some units, so it is finished. Units store
            // nothing for a stream's mark that is not above the log's.
            client.trim_stream(stream.id(), mark.min(offset)).await?;
            stream.warn_of_no_entries();
            return Ok(false);
        }
    }
    Ok(true)
}

/// A forced trim comes here too, so that the directory and the other objects outlive it.
async fn check_objects(client: &Client, offset: Offset, force: bool) -> Result<(), Error> {
    let runtime = Runtime::new(client.clone(), Config::default());
    let endangered = runtime.prepare_trim(offset).await;
    runtime.close().await;
    let (danger, advice) = match endangered {
        Ok(objects) => {
            let Some(safe) = objects.first().map(|first| first.needs) else { return Ok(()) };
            let names: Vec<_> = objects.iter().map(|it| format!("{:?}", it.name)).collect();
            let names = output::some_of(&names, names.len() as u64);
            (
                format!("a trim to {offset} drops the live state of {names}"),
                format!("{safe} is safe, and `milonga object checkpoint NAME` raises that"),
            )
        }
        Err(error) => (
            format!("a trim to {offset} may destroy every object ({error})"),
            "mend that first".to_owned(),
        ),
    };
    if !force {
        return Err(Error::not_done(format!("{danger}; {advice}, or use --force")));
    }
    output::note(format_args!("warning: {danger}"));
    Ok(())
}
