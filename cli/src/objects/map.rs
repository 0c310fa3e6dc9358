//! `milonga map`.

use std::ffi::OsString;

use milonga_objects::limits::MAX_RECORD;
use milonga_objects::{
    Error as ObjectError, FeedPosition, MapChange, MapCommit, Offset, Runtime, Scan,
};
use serde_json::json;

use super::datum::Datum;
use super::offered;
use crate::error::{Error, ExitReason};
use crate::input;
use crate::options::DataOptions;
use crate::output::{self, Results};

/// A map with keys of any type.
type Map = milonga_objects::Map<Datum, Datum>;
/// One that a key from the command line can be added to.
type TextMap = milonga_objects::Map<String, Datum>;

/// The most entries that a list asks of a host, whose playback waits while it copies them.
const FETCHED: usize = 10_000;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: DataOptions,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Set a key's value
    ///
    /// A map that does not exist is created. The value is stored as a string if it is UTF-8, and as
    /// bytes if not. A map whose keys are not strings is refused.
    Put {
        #[command(flatten)]
        entry: KeyArgs,
        /// The value, or - for standard input, byte for byte
        #[arg(allow_negative_numbers = true)]
        value: OsString,
    },
    /// Print a key's value and a newline
    ///
    /// A value that is neither a string nor bytes is printed as JSON. The exit status is 1 if there
    /// is no such map or key.
    Get {
        #[command(flatten)]
        entry: KeyArgs,
        #[command(flatten)]
        as_of: AsOfArg,
        /// Add no newline
        #[arg(long)]
        raw: bool,
    },
    /// Remove a key
    ///
    /// The exit status is 1 if there is no such map or key.
    Delete(KeyArgs),
    /// Print KEY<tab>VALUE lines in key order, as of one moment
    ///
    /// A key or value that has a control character, is not UTF-8 or starts with a double quote is
    /// put in double quotes, with the escapes \t, \n, \r, \", \\ and \xNN. One that is neither a
    /// string nor bytes is printed as JSON. The exit status is 1 if there is no such map.
    List(ListArgs),
    /// Print each change to a map, until stopped
    ///
    /// A line is POSITION<tab>MARK<tab>CHANGE, where CHANGE is put<tab>KEY<tab>VALUE,
    /// delete<tab>KEY or clear. MARK is end on the last change of a transaction, and otherwise more.
    /// --from POSITION resumes after the last transaction that had ended by that line. The exit
    /// status is 1 if there is no such map, or it has forgotten that much history.
    Watch {
        /// The map
        name: String,
        /// Start at a position that this printed, or at an offset [default: now]
        #[arg(long, value_name = "OFFSET")]
        from: Option<FeedPosition>,
        #[command(flatten)]
        keys: PrefixArg,
    },
    /// Move a key and its value to another map, in one transaction
    ///
    /// It replaces any value that the key has there. The exit status is 1 if FROM lacks the key.
    Move {
        /// The map that has the key
        from: String,
        /// The map that gets it, which is created if need be
        to: String,
        /// The key
        #[arg(allow_negative_numbers = true)]
        key: String,
    },
}

#[derive(clap::Args)]
struct KeyArgs {
    /// The map
    name: String,
    /// The key
    #[arg(allow_negative_numbers = true)]
    key: String,
}

#[derive(clap::Args)]
struct ListArgs {
    /// The map
    name: String,
    #[command(flatten)]
    as_of: AsOfArg,
    #[command(flatten)]
    keys: PrefixArg,
    /// Start from the last key
    #[arg(long)]
    reverse: bool,
    /// Print at most this many entries
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

#[derive(clap::Args)]
struct AsOfArg {
    /// Read the map as it was when `milonga log check` printed this offset
    ///
    /// An update at the offset itself is left out. The exit status is 1 if the map has forgotten
    /// that much history; see `milonga object history`.
    #[arg(long, value_name = "OFFSET")]
    at: Option<Offset>,
}

#[derive(clap::Args)]
struct PrefixArg {
    /// Only the keys that start with this. They must be strings
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    prefix: Option<String>,
}

impl PrefixArg {
    async fn scan(self, runtime: &Runtime, name: &str) -> Result<Scan<Datum>, Error> {
        let Some(prefix) = self.prefix else { return Ok(Scan::all()) };
        // In a map with other keys, finding nothing would hide the mistake.
        check_text_keys(runtime, name).await?;
        Ok(Scan::prefix(&Datum::Text(prefix)))
    }
}

async fn check_text_keys(runtime: &Runtime, name: &str) -> Result<(), ObjectError> {
    offered::read(runtime, name, async |_: TextMap| Ok(())).await
}

impl KeyArgs {
    fn key(&self) -> Datum {
        Datum::Text(self.key.clone())
    }

    fn missing(&self) -> Error {
        Error::new(
            ExitReason::NotFound,
            format!("the map {:?} has no key {:?}", self.name, self.key),
        )
    }

    /// A string is not missing from a map of numbers, but is the wrong thing to ask for.
    async fn explain_miss(&self, runtime: &Runtime) -> Error {
        match check_text_keys(runtime, &self.name).await {
            Err(wrong @ ObjectError::WrongKeyType { .. }) => wrong.into(),
            _ => self.missing(),
        }
    }
}

impl AsOfArg {
    async fn open(&self, runtime: &Runtime, name: &str) -> Result<Map, Error> {
        Ok(match self.at {
            Some(offset) => runtime.open_at(name, offset).await?,
            None => runtime.open_existing(name).await?,
        })
    }
}

pub(crate) fn run(Args { command, options }: Args) -> Result<(), Error> {
    let json = options.json;
    let written = |offset: Offset| match json {
        true => output::json(&json!({ "offset": offset })).map_err(|e| e.after_write(offset)),
        false => Ok(()),
    };
    super::host(&options, async |runtime| match command {
        Command::Put { entry, value } => {
            let value = Datum::from(input::value(value, MAX_RECORD).await?);
            // With no view here, only a transaction can find out about a unique index.
            let put = async |_: Map| {
                // Opened so, the map also records the type of its keys.
                let map: TextMap = runtime.open_remote(&entry.name).await?;
                map.indexed().put(&entry.key, &value).await
            };
            written(match offered::try_host(runtime, &entry.name, put).await? {
                Some(offset) => offset,
                None => runtime.open::<TextMap>(&entry.name).await?.put(&entry.key, &value).await?,
            })
        }
        Command::Get { entry, as_of, raw } => {
            let get = async |map: Map| map.get(&entry.key()).await;
            let value = match as_of.at {
                Some(_) => get(as_of.open(runtime, &entry.name).await?).await?,
                None => offered::read(runtime, &entry.name, get).await?,
            };
            let Some(value) = value else { return Err(entry.explain_miss(runtime).await) };
            if json { output::json(&value.describe(entry.key())) } else { print(&value, raw) }
        }
        Command::Delete(entry) => match delete(runtime, &entry).await? {
            Some(offset) => written(offset),
            None => Err(entry.explain_miss(runtime).await),
        },
        Command::List(args) => list(runtime, args, json).await,
        Command::Watch { name, from, keys } => tokio::select! {
            result = watch(runtime, &name, from, keys, json) => result,
            closed = output::closed() => Err(closed),
        },
        Command::Move { from, to, key } => {
            written(transfer(runtime, &KeyArgs { name: from, key }, &to).await?)
        }
    })
}

fn print(value: &Datum, raw: bool) -> Result<(), Error> {
    let mut out = Results::new();
    out.bytes(&value.bytes())?;
    out.bytes(if raw { b"" } else { b"\n" })?;
    out.flush()
}

async fn delete(runtime: &Runtime, entry: &KeyArgs) -> Result<Option<Offset>, Error> {
    // This puts nothing back, so it can drop no field.
    let current = async |map: Map| map.with_version(map.handle().values_version().await?).await;
    let remove = async |map| current(map).await?.indexed().remove(&entry.key()).await;
    Ok(match offered::try_host(runtime, &entry.name, remove).await? {
        Some(removed) => removed,
        None => {
            current(runtime.open_existing(&entry.name).await?).await?.remove(&entry.key()).await?
        }
    })
}

async fn list(runtime: &Runtime, args: ListArgs, json: bool) -> Result<(), Error> {
    let ListArgs { name, as_of, keys, reverse, limit } = args;
    let limit = limit.unwrap_or(usize::MAX);
    // A host can cut a page only from keys of a known order.
    let page = async |map: TextMap| {
        let scan = keys.prefix.as_ref().map_or(Scan::all(), Scan::prefix);
        map.page(&mut if reverse { scan.rev() } else { scan }, limit.min(FETCHED)).await
    };
    let fetched = match as_of.at {
        Some(_) => None,
        None => match offered::try_host(runtime, &name, page).await {
            Err(ObjectError::WrongKeyType { .. } | ObjectError::Decode(_)) => None,
            fetched => fetched?,
        },
    };
    // A second page would be of another moment.
    if let Some(page) = fetched.filter(|page| limit <= FETCHED || page.len() < FETCHED) {
        return print_entries(page.into_iter().map(|(key, it)| Ok((Datum::Text(key), it))), json);
    }
    let (map, scan) = (as_of.open(runtime, &name).await?, keys.scan(runtime, &name).await?);
    print_entries(map.walk(if reverse { scan.rev() } else { scan }).await?.take(limit), json)
}

fn print_entries(
    entries: impl Iterator<Item = Result<(Datum, Datum), ObjectError>>,
    json: bool,
) -> Result<(), Error> {
    let mut out = Results::new();
    for entry in entries {
        let (key, value) = entry?;
        if json {
            out.json(&value.describe(key))?;
        } else {
            out.line(format_args!("{}\t{}", key.field(), value.field()))?;
        }
    }
    out.flush()
}

async fn watch(
    runtime: &Runtime,
    name: &str,
    from: Option<FeedPosition>,
    keys: PrefixArg,
    json: bool,
) -> Result<(), Error> {
    // Taken first, so that no change is missed while a large map opens.
    let mut resume = match from {
        Some(position) => position,
        None => runtime.now().await?.into(),
    };
    let map = offered::read(runtime, name, async |map: Map| Ok(map)).await?;
    let (mut feed, mut out) = (map.feed(resume, keys.scan(runtime, name).await?)?, Results::new());
    loop {
        let commit = out.flushing(feed.next()).await?;
        let MapCommit { changes, offset, resume: after, .. } =
            commit.or_else(|error| out.flush().and(Err(Error::from(error))))?;
        let count = changes.len();
        for (change, number) in changes.into_iter().zip(1..) {
            // A reader that stops in the middle of a transaction must get all of it again.
            let is_end = number == count;
            resume = if is_end { after } else { resume };
            if json {
                let mut line = describe(change);
                (line["resume"], line["end"]) = (resume.to_string().into(), is_end.into());
                line["offset"] = offset.0.into();
                out.json(&line)?;
            } else {
                let mark = if is_end { "end" } else { "more" };
                out.line(format_args!("{resume}\t{mark}\t{}", fields(&change)))?;
            }
        }
    }
}

fn fields(change: &MapChange<Datum, Datum>) -> String {
    match change {
        MapChange::Put(key, value) => format!("put\t{}\t{}", key.field(), value.field()),
        MapChange::Removed(key) => format!("delete\t{}", key.field()),
        MapChange::Cleared => "clear".into(),
        _ => format!("{change:?}"),
    }
}

fn describe(change: MapChange<Datum, Datum>) -> serde_json::Value {
    match change {
        MapChange::Put(key, value) => {
            value.describe_in(json!({ "change": "put", "key": key.into_json() }))
        }
        MapChange::Removed(key) => json!({ "change": "delete", "key": key.into_json() }),
        MapChange::Cleared => json!({ "change": "clear" }),
        _ => json!({ "change": format!("{change:?}") }),
    }
}

async fn transfer(runtime: &Runtime, entry: &KeyArgs, to: &str) -> Result<Offset, Error> {
    let (from, key): (TextMap, _) = (runtime.open_existing(&entry.name).await?, &entry.key);
    // So that a move of nothing creates no map.
    if !from.contains_key(key).await? {
        return Err(entry.missing());
    }
    // The value is moved as it is, so it takes its version along.
    let version = from.handle().values_version().await?;
    let from = from.with_version(version).await?;
    // Raising the version of a map that is in use would lock its application out.
    let to = match runtime.open_existing::<TextMap>(to).await {
        Err(ObjectError::NotFound(_)) => runtime.open::<TextMap>(to).await?,
        existing => {
            let existing = existing?;
            let its = existing.handle().values_version().await?;
            if its != version {
                let name = &entry.name;
                let why = format!(
                    "the values of {name:?} have version {version}, and those of {to:?} have {its}"
                );
                return Err(Error::new(ExitReason::NotDone, why));
            }
            existing
        }
    };
    let to = to.with_version(version).await?;
    let (offset, _) =
        runtime.transact_with_offset(async |tx| from.move_in(tx, key, &to).await).await?;
    offset.ok_or_else(|| entry.missing())
}
