//! `milonga format`.

use std::path::PathBuf;

use bytesize::ByteSize;
use milonga_node::FormatOptions;

use crate::error::Error;
use crate::target::FileArg;
use crate::{output, parse};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file or a block device
    path: PathBuf,
    #[command(flatten)]
    file: FileArg,
    /// The size to give a file, which is created if need be, or how much of a block device to use
    /// [default: all it has]
    #[arg(long, value_parser = parse::size)]
    size: Option<u64>,
    /// How many cores can work on the drive at once; only another format changes it
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    shards: u32,
    /// Destroy the data that the drive holds, and the signatures of whatever used it before
    #[arg(long)]
    force: bool,
    /// Take a drive in memory, for `dev` and `bench`
    #[arg(long, hide = true)]
    allow_volatile: bool,
}

pub(crate) fn run(
    Args { path, file, size, shards, force, allow_volatile }: Args,
) -> Result<(), Error> {
    let file = file.load()?;
    let options = FormatOptions { cluster: file.id(), size, shards, force, allow_volatile };
    let drive = milonga_node::format(&path, &options)?;
    output::line(format_args!(
        "formatted {} for cluster {}; id: {}, shards: {}, capacity: {}",
        path.display(),
        file.name,
        drive.id,
        drive.shards,
        ByteSize(drive.capacity_bytes),
    ))
}
