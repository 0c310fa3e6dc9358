//! `milonga object`.

use std::collections::BTreeMap;
use std::time::Duration;

use bytesize::ByteSize;
use futures_util::future::try_join_all;
use milonga_job::Interrupts;
use milonga_objects::{BuiltIn, CommitId, History, ObjectInfo, Runtime};
use serde_json::json;
use tokio::time::timeout;

use crate::error::Error;
use crate::options::DataOptions;
use crate::output::{self, Results};
use crate::parse;

/// How long a list waits for sizes that were not asked for.
const COUNTING: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: DataOptions,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print NAME<tab>KIND lines, in name order
    ///
    /// With --json, each object also has the `bytes`, `entries`, `first` and `last` that it has in
    /// the log, its history included.
    List {
        /// Add a third column, of the bytes that each has in the log
        #[arg(long)]
        bytes: bool,
    },
    /// Delete an object of any kind, with its history, and free its space
    ///
    /// If it has locks, claims or sessions, this waits until their holders must have stopped.
    /// The exit status is 1 if there is no such object.
    Delete {
        /// The object
        name: String,
    },
    /// Keep objects open, and answer other processes' reads of them, until stopped
    ///
    /// `map get`, `put`, `delete` and `list`, and `columns get`, then take no longer on a large
    /// object than on a small one. It prints a line that starts with "ready" once it answers.
    Host {
        /// Objects of built-in kinds
        #[arg(value_name = "NAME", required = true)]
        names: Vec<String>,
        /// Where others can reach this process; port 0 takes a free one
        #[arg(long, value_name = "HOST:PORT")]
        listen: String,
        /// Listen beyond loopback without TLS, where anyone can read the objects
        #[arg(long)]
        insecure: bool,
    },
    /// Write a checkpoint now, so that the log can be trimmed up to it
    Checkpoint {
        /// An object of a built-in kind
        name: String,
    },
    /// Print how much history an object keeps for reads of the past, or set that
    ///
    /// History that is no longer kept is dropped at the next checkpoint.
    History {
        /// An object of a built-in kind
        name: String,
        /// A size, as in 64MiB; a duration, as in 7days; or all
        #[arg(value_parser = parse_history)]
        setting: Option<History>,
    },
    /// Find out, for good, whether an update or a transaction of unknown outcome was applied
    ///
    /// If it was, this prints its offset. If it was not, the exit status is 1, and it never will be.
    /// Any other status leaves the outcome unknown.
    Settle {
        /// What its error named
        id: CommitId,
    },
}

pub(crate) fn run(Args { command, options }: Args) -> Result<(), Error> {
    let json = options.json;
    super::host(&options, async |runtime| match command {
        Command::List { bytes } => list(runtime, bytes, json).await,
        Command::Delete { name } => Ok(runtime.delete(&name).await?),
        Command::Host { names, listen, insecure } => {
            host(runtime, &names, &listen, insecure, json).await
        }
        Command::Checkpoint { name } => Ok(built_in(runtime, &name).await?.checkpoint().await?),
        Command::Settle { id } => output::settled("commit", runtime.settle(id).await, json),
        Command::History { name, setting } => {
            let object = built_in(runtime, &name).await?;
            match setting {
                Some(history) => Ok(object.keep_history(history).await?),
                None => print_history(object.history().await?, json),
            }
        }
    })
}

async fn list(runtime: &Runtime, with_bytes: bool, json: bool) -> Result<(), Error> {
    let mut out = Results::new();
    // Drives that have restarted count for long, and a list needs only the directory.
    let sizes = match (with_bytes, json) {
        (true, _) => runtime.sizes().await?,
        (false, true) => {
            timeout(COUNTING, runtime.sizes()).await.ok().and_then(Result::ok).unwrap_or_default()
        }
        (false, false) => Vec::new(),
    };
    let sizes = BTreeMap::from_iter(sizes.iter().map(|size| (&size.info.name, size)));
    for ObjectInfo { name, kind, created, .. } in runtime.list().await? {
        let size = sizes.get(&name);
        if json {
            out.json(&json!({
                "name": name, "kind": kind, "created": created,
                "bytes": size.map(|it| it.bytes), "entries": size.map(|it| it.entries),
                "first": size.and_then(|it| it.first), "last": size.and_then(|it| it.last),
            }))?;
        } else if with_bytes {
            out.line(format_args!("{name}\t{kind}\t{}", size.map_or(0, |it| it.bytes)))?;
        } else {
            out.line(format_args!("{name}\t{kind}"))?;
        }
    }
    out.flush()
}

async fn host(
    runtime: &Runtime,
    names: &[String],
    listen: &str,
    insecure: bool,
    json: bool,
) -> Result<(), Error> {
    let server = match insecure {
        true => runtime.listen_insecure(listen).await?,
        false => runtime.listen(listen).await?,
    };
    let objects = try_join_all(names.iter().map(|name| built_in(runtime, name))).await?;
    let mut interrupts = Interrupts::catch()?;
    try_join_all(objects.iter().map(|object| object.offer(&server))).await?;
    let ready = match json {
        true => output::json(&json!({ "address": server.address() })),
        false => output::line(format_args!("ready at {}", server.address())),
    };
    if ready.is_ok() {
        interrupts.next().await;
    }
    server.close().await?;
    ready
}

async fn built_in(runtime: &Runtime, name: &str) -> Result<BuiltIn, Error> {
    let object = runtime.list().await?.into_iter().find(|object| object.name == name);
    let object = object.ok_or_else(|| milonga_objects::Error::NotFound(name.into()))?;
    BuiltIn::open(runtime, &object).await?.ok_or_else(|| {
        Error::not_done(format!(
            "{name:?} is a {}, which only a program with its code can host; \
             call `checkpoint`, `history` or `keep_history` on its handle there",
            object.kind
        ))
    })
}

fn parse_history(text: &str) -> Result<History, String> {
    let wrong = || "write a size, as in 64MiB, a duration, as in 7days, or all".to_owned();
    match (parse::size(text), parse::duration(text)) {
        _ if text == "all" => Ok(History::All),
        // Megabytes to one parser, and months to the other.
        _ if text.ends_with('M') => Err(wrong()),
        (Ok(0), _) => Ok(History::Bytes(0)),
        (_, Ok(duration)) => Ok(History::For(duration)),
        (Ok(bytes), _) => Ok(History::Bytes(bytes)),
        _ => Err(wrong()),
    }
}

/// As short as it can be and still be parsed to the same.
pub(crate) fn size_text(bytes: u64) -> String {
    let forms = [ByteSize(bytes).display().iec(), ByteSize(bytes).display().si()];
    let mut forms = forms.iter().map(|form| form.to_string().replace(".0", "").replace(' ', ""));
    forms.find(|form| parse::size(form) == Ok(bytes)).unwrap_or_else(|| bytes.to_string())
}

/// In a form that sets the same again.
fn history_text(history: History) -> String {
    match history {
        History::Bytes(bytes) => size_text(bytes),
        History::For(duration) => humantime::format_duration(duration).to_string(),
        History::All => "all".into(),
        _ => format!("{history:?}"),
    }
}

fn print_history(history: History, json: bool) -> Result<(), Error> {
    let text = history_text(history);
    match history {
        _ if !json => output::line(text),
        History::Bytes(bytes) => output::json(&json!({ "history": text, "bytes": bytes })),
        History::For(span) => {
            output::json(&json!({ "history": text, "seconds": span.as_secs_f64() }))
        }
        _ => output::json(&json!({ "history": text })),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_history_is_printed_as_it_is_typed() {
        for (text, history) in [
            ("all", History::All),
            ("0B", History::Bytes(0)),
            ("8MiB", History::Bytes(8 << 20)),
            ("1.5GiB", History::Bytes(3 << 29)),
            ("500MB", History::Bytes(500_000_000)),
            ("1234567", History::Bytes(1_234_567)),
            ("5m", History::For(Duration::from_secs(300))),
            ("7days", History::For(Duration::from_secs(7 * 86_400))),
        ] {
            assert_eq!((parse_history(text), history_text(history)), (Ok(history), text.into()));
        }
        for wrong in ["", "8M", "-1", "everything"] {
            assert!(parse_history(wrong).is_err(), "{wrong:?}");
        }
    }
}
