//! `milonga ledger`.

use std::num::NonZeroUsize;

use futures_util::FutureExt;
use milonga_objects::{
    Error as ObjectError, Ledger, LedgerError, LedgerReader, LedgerWriter, Object, Open, Runtime,
};
use serde_json::json;

use crate::error::{Error, ExitReason};
use crate::input;
use crate::input::pipeline::{self, Miss};
use crate::options::DataOptions;
use crate::output::{self, Exact, Results};
use milonga_job::Interrupts;

const MAX_ENTRY: usize = LedgerWriter::MAX_ENTRY;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: DataOptions,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make an empty ledger
    ///
    /// The exit status is 3 if it exists.
    Create(LedgerName),
    /// Add standard input, and print the entry's number
    ///
    /// The command is the ledger's one writer while it runs. If it gets SIGKILL, or the outcome of an
    /// entry is unknown, the ledger takes no other writer: `ledger recover` settles it.
    Append(AppendArgs),
    /// Print each entry and a newline
    Read(ReadArgs),
    /// Close a ledger that has no writer, and print how many entries it has
    Close(LedgerName),
    /// Fence a ledger's writer, close it, and print how many entries it has
    Recover(LedgerName),
    /// Delete a ledger, and free its space
    Delete(LedgerName),
    /// Print NAME<tab>STATE<tab>ENTRIES<tab>BYTES lines; the state is open, writing or closed
    List,
}

#[derive(clap::Args)]
struct LedgerName {
    /// The ledger
    name: String,
}

#[derive(clap::Args)]
struct AppendArgs {
    /// The ledger
    name: String,
    /// Add each line as an entry, in order; lines are read as by `log append --lines`
    #[arg(long)]
    lines: bool,
    /// How many lines to send without waiting
    #[arg(long, value_name = "N", default_value = "256")]
    in_flight: NonZeroUsize,
}

#[derive(clap::Args)]
struct ReadArgs {
    /// The ledger
    name: String,
    /// The first entry to print, counted from 0
    #[arg(long, value_name = "ENTRY", default_value_t = 0)]
    from: u64,
    /// The last entry to print
    #[arg(long, value_name = "ENTRY")]
    to: Option<u64>,
    /// Wait for more, until the ledger is closed
    #[arg(long, short)]
    follow: bool,
}

pub(crate) fn run(Args { command, options }: Args) -> Result<(), Error> {
    let json = options.json;
    let closed = |last: Option<u64>| {
        let entries = last.map_or(0, |last| last + 1);
        if json { output::json(&json!({ "entries": entries })) } else { output::line(entries) }
    };
    super::host(&options, async |runtime| {
        let open = async |name: &str| runtime.open_existing::<Ledger>(name).await;
        match command {
            Command::Create(LedgerName { name }) => {
                Ok(Ledger::create(runtime, &name).await.map(drop)?)
            }
            Command::Append(args) => append(&open(&args.name).await?, args, json).await,
            Command::Read(args) => read(&open(&args.name).await?, args, json).await,
            Command::Close(LedgerName { name }) => closed(open(&name).await?.close().await?),
            Command::Recover(LedgerName { name }) => closed(open(&name).await?.recover().await?),
            Command::Delete(LedgerName { name }) => {
                // An object of another kind is refused.
                drop(open(&name).await?);
                Ok(runtime.delete(&name).await?)
            }
            Command::List => list(runtime, json).await,
        }
    })
}

async fn append(ledger: &Ledger, args: AppendArgs, json: bool) -> Result<(), Error> {
    let whole = match args.lines {
        true => None,
        false => Some(input::whole(MAX_ENTRY, "split it, or use --lines").await?),
    };
    let mut interrupts = Interrupts::catch()?;
    let (mut writer, mut out) = (ledger.writer().await?, Results::new());
    let added = match whole {
        Some(entry) => match writer.add(entry).await {
            Ok(entry) => {
                out.receipt(json, "entry", entry).map_err(|error| error.after(place(entry)))
            }
            Err(error) => Err(error.into()),
        },
        None => {
            let lines = input::lines(MAX_ENTRY);
            let add = async |line| Ok(Box::pin(add(&mut writer, Vec::from(line))));
            let print = |lines: &[_]| out.receipts(json, "entry", lines);
            let unprinted = "interrupted; lines after those printed may have been added too";
            tokio::select! {
                added = pipeline::run(lines, args.in_flight, add, print, place) => added,
                _ = interrupts.next() => Err(Error::new(ExitReason::OutcomeUnknown, unprinted)),
            }
        }
    };
    // Every entry has had its own answer, which this one must not hide.
    match writer.release().await {
        Ok(()) | Err(LedgerError::Closed(_)) => {}
        Err(_) => output::note("warning: the ledger still has this writer; see `ledger recover`"),
    }
    added
}

fn place(entry: u64) -> String {
    format!("entry {entry}")
}

fn add(
    writer: &mut LedgerWriter,
    line: Vec<u8>,
) -> impl Future<Output = Result<u64, Miss>> + use<> {
    let entry = writer.next_entry();
    let doubt =
        move || format!("as entry {entry}; `milonga ledger recover` prints how many there are");
    writer.add(line).map(move |added| added.map_err(|error| Miss::of(error.into(), &doubt())))
}

async fn read(ledger: &Ledger, args: ReadArgs, json: bool) -> Result<(), Error> {
    let range = args.from..=args.to.unwrap_or(u64::MAX);
    if range.is_empty() {
        return Err(Error::new(ExitReason::Usage, "--to is below --from"));
    }
    let reader = if args.follow { ledger.follow(range) } else { ledger.read(range).await? };
    tokio::select! {
        result = print_all(reader, json) => result,
        closed = output::closed() => Err(closed),
    }
}

async fn print_all(mut reader: LedgerReader, json: bool) -> Result<(), Error> {
    #[derive(serde::Serialize)]
    struct Described<'a> {
        entry: u64,
        #[serde(flatten)]
        bytes: Exact<'a>,
    }

    let mut out = Results::new();
    while let Some((entry, bytes)) = out.flushing(reader.next()).await?? {
        if json {
            out.json(&Described { entry, bytes: Exact::of(&bytes) })?;
        } else {
            out.bytes(&bytes)?;
            out.bytes(b"\n")?;
        }
    }
    out.flush()
}

async fn list(runtime: &Runtime, json: bool) -> Result<(), Error> {
    let mut out = Results::new();
    for object in runtime.list().await? {
        if object.kind != <Ledger as Open>::Object::KIND {
            continue;
        }
        let status = async { runtime.open_existing::<Ledger>(&object.name).await?.status().await };
        let status = match status.await {
            Err(ObjectError::NotFound(_) | ObjectError::Deleted(_)) => continue,
            status => status?,
        };
        let state = match status {
            _ if status.is_closed => "closed",
            _ if status.has_writer => "writing",
            _ => "open",
        };
        let (name, entries, bytes) = (object.name, status.entries, status.bytes);
        if json {
            out.json(&json!({ "name": name, "state": state, "entries": entries, "bytes": bytes }))?;
        } else {
            out.line(format_args!("{name}\t{state}\t{entries}\t{bytes}"))?;
        }
    }
    out.flush()
}
