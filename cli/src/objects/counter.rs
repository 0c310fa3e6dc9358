//! `milonga counter`.

use milonga_objects::{Counter, Offset};
use serde::Serialize;

use crate::error::Error;
use crate::options::DataOptions;
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: DataOptions,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add to a counter, and print the new sum
    ///
    /// A counter that does not exist is created, at zero.
    Add {
        /// The counter
        name: String,
        /// A whole number, which may be negative
        #[arg(value_name = "N", allow_negative_numbers = true)]
        amount: i64,
    },
    /// Print a counter's sum
    ///
    /// The exit status is 1 if there is no such counter.
    Get {
        /// The counter
        name: String,
    },
}

#[derive(Serialize)]
struct Sum {
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<Offset>,
    value: i128,
}

pub(crate) fn run(Args { command, options }: Args) -> Result<(), Error> {
    let print = |sum: Sum| if options.json { output::json(&sum) } else { output::line(sum.value) };
    super::host(&options, async |runtime| match command {
        Command::Add { name, amount } => {
            let counter: Counter = runtime.open(&name).await?;
            let (offset, value) = counter.handle().update_with_offset(amount).await?;
            print(Sum { offset: Some(offset), value }).map_err(|error| error.after_write(offset))
        }
        Command::Get { name } => {
            let counter: Counter = runtime.open_existing(&name).await?;
            print(Sum { offset: None, value: counter.get().await? })
        }
    })
}
