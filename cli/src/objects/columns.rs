//! `milonga columns`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use clap::builder::{OsStringValueParser, TypedValueParser};
use milonga_objects::limits::MAX_RECORD;
use milonga_objects::{Column, ColumnBatch, ColumnScope, Columns, Runtime};
use serde_json::json;

use super::datum::{Datum, field};
use super::offered;
use crate::error::{Error, ExitReason};
use crate::input;
use crate::options::DataOptions;
use crate::output::{self, Results};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: DataOptions,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Set columns of a row, together
    ///
    /// The higher timestamp wins; on a tie a delete, and then the greater value. A write that loses
    /// is done all the same: a note says so, and --json gives `won` for each.
    Put {
        #[command(flatten)]
        row: RowArgs,
        /// A column and its value, which is standard input if it is -
        #[arg(value_name = "NAME=VALUE", required = true)]
        #[arg(value_parser = OsStringValueParser::new().try_map(assignment))]
        columns: Vec<(String, OsString)>,
        /// Make these all that the row or super column holds; of two with one timestamp, the later
        /// wins whole
        #[arg(long)]
        replace: bool,
        #[command(flatten)]
        stamp: TimestampArg,
    },
    /// Delete columns or, with none named, the whole row or super column
    Delete {
        #[command(flatten)]
        row: RowArgs,
        /// The columns
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        stamp: TimestampArg,
    },
    /// Print NAME<tab>VALUE<tab>TIMESTAMP lines, in name order
    ///
    /// The columns of super columns follow, each with <tab>SUPER. The exit status is 1 if there are
    /// no columns.
    Get(RowArgs),
    /// Print the table's horizon, or raise it
    ///
    /// Tombstones below the horizon are dropped, and writes below it are refused.
    Horizon {
        /// The table
        table: String,
        /// The new horizon
        #[arg(value_name = "T", allow_negative_numbers = true, value_parser = timestamp)]
        horizon: Option<i64>,
    },
}

#[derive(clap::Args)]
struct RowArgs {
    /// The table, which a write creates if need be
    table: String,
    /// The row
    row: String,
    /// Work within this super column
    #[arg(long = "super", value_name = "NAME")]
    group: Option<String>,
}

#[derive(clap::Args)]
struct TimestampArg {
    /// The write's timestamp [default: the time, in microseconds since 1970]
    #[arg(long, value_name = "T", allow_negative_numbers = true, value_parser = timestamp)]
    timestamp: Option<i64>,
}

fn timestamp(text: &str) -> Result<i64, &'static str> {
    text.trim()
        .parse()
        .map_err(|_| "write a whole number of 64 bits, as microseconds since 1970 are")
}

fn assignment(text: OsString) -> Result<(String, OsString), &'static str> {
    let mut parts = text.as_bytes().splitn(2, |byte| *byte == b'=');
    let (name, value) = parts.next().zip(parts.next()).ok_or("write NAME=VALUE")?;
    let name = str::from_utf8(name).map_err(|_| "a column's name must be UTF-8")?;
    Ok((name.into(), std::ffi::OsStr::from_bytes(value).into()))
}

impl RowArgs {
    fn scope(&self) -> ColumnScope {
        self.group.as_deref().map_or(self.row.as_str().into(), |group| (&*self.row, group).into())
    }
}

impl TimestampArg {
    fn batch(&self) -> ColumnBatch {
        self.timestamp.map_or_else(ColumnBatch::now, ColumnBatch::at)
    }
}

pub(crate) fn run(Args { command, options }: Args) -> Result<(), Error> {
    let json = options.json;
    super::host(&options, async |runtime| {
        let (row, batch) = match command {
            Command::Put { row, columns, replace, stamp } => {
                let batch = put(stamp.batch(), row.scope(), columns, replace).await?;
                (row, batch)
            }
            Command::Delete { row, names, stamp } => {
                let batch = match names.is_empty() {
                    true => stamp.batch().delete_all(row.scope()),
                    false => {
                        names.iter().fold(stamp.batch(), |it, name| it.delete(row.scope(), name))
                    }
                };
                (row, batch)
            }
            Command::Get(row) => return get(runtime, &row, json).await,
            Command::Horizon { table, horizon } => {
                let table: Columns = runtime.open_existing(&table).await?;
                if let Some(horizon) = horizon {
                    table.raise_horizon(horizon).await?;
                }
                return match table.horizon().await? {
                    horizon if json => output::json(&json!({ "horizon": horizon })),
                    horizon => output::line(horizon.map_or("none".into(), |it| it.to_string())),
                };
            }
        };
        write(&runtime.open(&row.table).await?, batch, json).await
    })
}

async fn put(
    batch: ColumnBatch,
    scope: ColumnScope,
    columns: Vec<(String, OsString)>,
    replace: bool,
) -> Result<ColumnBatch, Error> {
    if columns.iter().filter(|(_, value)| value == "-").count() > 1 {
        return Err(Error::usage("only one value can be standard input"));
    }
    let (names, mut values) = (Vec::from_iter(columns.iter().map(|(name, _)| &**name)), Vec::new());
    for (_, value) in &columns {
        values.push(input::value(value.clone(), MAX_RECORD).await?);
    }
    let columns = names.into_iter().zip(values);
    Ok(match replace {
        true => batch.replace(scope, columns),
        false => columns.fold(batch, |batch, (name, value)| batch.put(scope.clone(), name, value)),
    })
}

async fn write(table: &Columns, batch: ColumnBatch, json: bool) -> Result<(), Error> {
    let timestamp = batch.timestamp();
    let won = table.write(batch).await?;
    if json {
        let printed = output::json(&json!({ "timestamp": timestamp, "won": won }));
        return printed.map_err(|error| error.after(format!("at timestamp {timestamp}")));
    }
    if let lost @ 1.. = won.iter().filter(|won| !**won).count() {
        output::note(format_args!("{lost} of {} writes lost to what the row has", won.len()));
    }
    Ok(())
}

async fn get(runtime: &Runtime, row: &RowArgs, json: bool) -> Result<(), Error> {
    let get = async |table: Columns| table.get(row.scope()).await;
    let columns = offered::read(runtime, &row.table, get).await?;
    if columns.is_empty() {
        return Err(Error::new(
            ExitReason::NotFound,
            format!("the row {:?} has no columns", row.row),
        ));
    }
    let mut out = Results::new();
    for Column { super_column, name, value, timestamp, .. } in columns {
        let value = Datum::from(value);
        if json {
            let column = json!({ "super": super_column, "name": name, "timestamp": timestamp });
            out.json(&value.describe_in(column))?;
        } else {
            let group = super_column.filter(|_| row.group.is_none());
            let group = group.map_or(String::new(), |group| format!("\t{}", field(&group)));
            out.line(format_args!("{}\t{}\t{timestamp}{group}", field(&name), value.field()))?;
        }
    }
    out.flush()
}
