//! `milonga node`.

use std::path::PathBuf;

use milonga_node::{DriveOptions, StorageNode};
use milonga_protocol::wire::Address;
use milonga_server::reactor::Pace;
use milonga_server::shell::ServerIdentity;

use super::metrics::ServerKind;
use super::{Addresses, ServerArgs, announce, list};
use crate::error::Error;
use crate::parse;
use crate::target::DEFAULT_ADDRESS;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to listen [default: the address of the file's one node on this machine, or
    /// 127.0.0.1:7400 if several are]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<Address>,
    /// A formatted drive to serve; repeat it for more [default: those of the file's node with this
    /// address]
    #[arg(long = "drive", value_name = "PATH")]
    drives: Vec<PathBuf>,
    /// The memory for the indexes of closed segments, for all drives together; allow 16 bytes for
    /// each entry that is read at random
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = parse::size)]
    index_cache: u64,
    /// Slow each drive to a modelled one's speed, for a testbed
    #[arg(long, hide = true)]
    pace: Option<Pace>,
    /// Serve drives in memory, for `dev` and `bench`
    #[arg(long, hide = true)]
    allow_volatile: bool,
    #[command(flatten)]
    server: ServerArgs,
}

pub(crate) fn run(args: Args) -> Result<(), Error> {
    args.server.process.prepare()?;
    let file = args.server.file.load()?;
    let listed = match file.node_here(args.listen.as_ref()) {
        // It has been told all that it needs, and may be listed under an address beyond a NAT.
        Err(_) if args.listen.is_some() && !args.drives.is_empty() => None,
        found => found?,
    };
    let default = DEFAULT_ADDRESS.parse().map_err(Error::usage)?;
    let listen = args.listen.as_ref().or(listed.map(|node| &node.address)).unwrap_or(&default);
    let drives = match listed {
        _ if !args.drives.is_empty() => &args.drives,
        Some(node) => &node.drives,
        None => {
            return Err(Error::usage(format!(
                "cannot tell which of the cluster file's nodes this is; give --listen with one of {}, \
                 or name the drives with --drive",
                list(file.nodes.iter().map(|node| &node.address))
            )));
        }
    };
    let (own, metrics) =
        listed.map_or((listen, None), |node| (&node.address, node.metrics.as_ref()));
    let listener =
        args.server.bind(&file, &Addresses { listen, own, metrics }, ServerKind::Node)?;
    let threads = listener.reactor().threads().count.get();
    let cache_bytes = args.index_cache.try_into().unwrap_or(usize::MAX);
    let options = DriveOptions { pace: args.pace, allow_volatile: args.allow_volatile };
    let node =
        StorageNode::open(ServerIdentity::new(file.id()), drives, threads, cache_bytes, options)
            .map_err(Error::not_done)?;
    // A drive that cannot be opened is logged and left out, so the count can fall short.
    let paced = if args.pace.is_some() { ", slowed on purpose" } else { "" };
    let drives = format!("{} of {} drives open with O_DIRECT{paced}", node.drives(), drives.len());
    announce(format_args!("node of cluster {} ({drives})", file.name), &file, &listener)?;
    node.serve(listener).map_err(Error::not_done)
}
