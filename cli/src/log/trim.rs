//! `milonga log trim`.

use milonga_client::{Client, Offset, StreamId};
use milonga_objects::{Config, Runtime};
use serde_json::json;

use crate::error::Error;
use crate::output;
use crate::target::require_admin;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Drop them from this stream only
    #[arg(long, value_name = "NAME", value_parser = super::stream_name())]
    stream: Option<StreamId>,
    /// Trim the whole log even if that destroys objects
    #[arg(long)]
    force: bool,
    /// The first offset to keep, which can be at most the tail
    offset: Offset,
}

pub(super) async fn run(client: &Client, args: Args, json: bool) -> Result<(), Error> {
    let Args { stream, force, offset } = args;
    if let Some(stream) = stream {
        // No name leads to an object's streams.
        client.trim_stream(stream, offset).await?;
    } else {
        require_admin(client.dialer())?;
        // An offset beyond the tail is refused as such, before any object is blamed.
        client.pin(offset).await?;
        check_objects(client, offset, force).await?;
        client.trim(offset).await?;
    }
    if json { output::json(&json!({ "offset": offset })) } else { Ok(()) }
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
