//! `milonga map`.

use std::ffi::OsString;

use milonga_objects::limits::MAX_RECORD;
use milonga_objects::{Offset, Runtime};
use serde_json::json;

use super::datum::Datum;
use crate::error::{Error, ExitReason};
use crate::input;
use crate::options::DataOptions;
use crate::output::{self, Results};

/// A map with keys of any type.
type Map = milonga_objects::Map<Datum, Datum>;
/// One that a key from the command line can be added to.
type TextMap = milonga_objects::Map<String, Datum>;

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
    List {
        /// The map
        name: String,
        #[command(flatten)]
        as_of: AsOfArg,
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
struct AsOfArg {
    /// Read the map as it was when `milonga log check` printed this offset
    ///
    /// An update at the offset itself is left out. The exit status is 1 if the map has forgotten
    /// that much history; see `milonga object history`.
    #[arg(long, value_name = "OFFSET")]
    at: Option<Offset>,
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
        match runtime.open_existing::<TextMap>(&self.name).await {
            Err(wrong @ milonga_objects::Error::WrongKeyType { .. }) => wrong.into(),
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
            let map: TextMap = runtime.open(&entry.name).await?;
            written(map.put(&entry.key, &value).await?)
        }
        Command::Get { entry, as_of, raw } => {
            let value = as_of.open(runtime, &entry.name).await?.get(&entry.key()).await?;
            let Some(value) = value else { return Err(entry.explain_miss(runtime).await) };
            if json { output::json(&value.describe(entry.key())) } else { print(&value, raw) }
        }
        Command::Delete(entry) => {
            let map: Map = runtime.open_existing(&entry.name).await?;
            // This puts nothing back, so it can drop no field.
            let map = map.with_version(map.handle().values_version().await?).await?;
            match map.remove(&entry.key()).await? {
                Some(offset) => written(offset),
                None => Err(entry.explain_miss(runtime).await),
            }
        }
        Command::List { name, as_of } => list(&as_of.open(runtime, &name).await?, json).await,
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

async fn list(map: &Map, json: bool) -> Result<(), Error> {
    let mut out = Results::new();
    for entry in map.entries(..).await? {
        let (key, value) = entry?;
        if json {
            out.json(&value.describe(key))?;
        } else {
            out.line(format_args!("{}\t{}", key.field(), value.field()))?;
        }
    }
    out.flush()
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
        Err(milonga_objects::Error::NotFound(_)) => runtime.open::<TextMap>(to).await?,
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
