//! `milonga cluster`: the operator's changes to a cluster.

use milonga_control::ClusterFile;
use milonga_transport::Dialer;
use milonga_wire::handshake::Role;

use crate::error::Error;
use crate::target::FileArg;
use crate::{output, runtime};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    file: FileArg,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a new cluster of the nodes in the cluster file
    ///
    /// Format the drives and start the nodes first. This stores the first layout; appends begin
    /// once a sequencer runs.
    Init,
}

pub(crate) fn run(args: Args) -> Result<(), Error> {
    let file = args.file.load()?;
    let dialer = Dialer::new(Role::Control, Some(file.id()));
    runtime::block_on(async {
        match args.command {
            Command::Init => init(&file, &dialer).await,
        }
    })
}

async fn init(file: &ClusterFile, dialer: &Dialer) -> Result<(), Error> {
    let layout =
        milonga_control::init(file, &*file.store(), dialer).await.map_err(Error::not_done)?;
    output::line(format_args!(
        "cluster {} is in epoch {}; drives: {}, chains: {}, copies: {}",
        file.name,
        layout.epoch,
        layout.members.len(),
        layout.extents.last().map_or(0, |extent| extent.chains.len()),
        layout.copies,
    ))
}
