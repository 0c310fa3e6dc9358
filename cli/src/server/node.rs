//! `milonga node`.

use std::path::PathBuf;

use milonga_control::ClusterFile;
use milonga_node::Node;
use milonga_reactor::Pace;
use milonga_server::Identity;
use milonga_wire::Address;

use super::{ServerArgs, announce, list};
use crate::error::Error;
use crate::parse;
use crate::target::DEFAULT_ADDRESS;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to listen [default: the address of the file's only node, or else 127.0.0.1:7400]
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
    #[command(flatten)]
    server: ServerArgs,
}

pub(crate) fn run(args: Args) -> Result<(), Error> {
    let file = args.server.file.load()?;
    let (address, drives) = choose(&file, args.listen, args.drives)?;
    let reactor = args.server.bind(&address)?;
    let threads = reactor.threads().count.get();
    let cache_bytes = args.index_cache.try_into().unwrap_or(usize::MAX);
    let node = Node::open(Identity::new(file.id()), &drives, threads, cache_bytes, args.pace)
        .map_err(Error::not_done)?;
    // A drive that cannot be opened is logged and left out, so the count can fall short.
    let paced = if args.pace.is_some() { ", slowed on purpose" } else { "" };
    let drives = format!("{} of {} drives open with O_DIRECT{paced}", node.drives(), drives.len());
    announce(format_args!("node of cluster {} ({drives})", file.name), &reactor)?;
    node.serve(reactor).map_err(Error::not_done)
}

/// The address and the drives: those on the command line, or else those in the file.
fn choose(
    file: &ClusterFile,
    listen: Option<Address>,
    drives: Vec<PathBuf>,
) -> Result<(Address, Vec<PathBuf>), Error> {
    let address = match (listen, &file.nodes[..]) {
        (Some(address), _) => address,
        (None, [only]) => only.address.clone(),
        (None, _) => DEFAULT_ADDRESS.parse().map_err(Error::usage)?,
    };
    if !drives.is_empty() {
        return Ok((address, drives));
    }
    match file.nodes.iter().find(|node| node.address == address) {
        Some(node) => Ok((address, node.drives.clone())),
        None => Err(Error::usage(format!(
            "the cluster file has no node at {address}; give --listen with one of {}, or name the \
             drives with --drive",
            list(file.nodes.iter().map(|node| &node.address))
        ))),
    }
}

#[cfg(test)]
mod tests {
    use milonga_control::{Layouts, NodeSpec};

    use super::*;

    fn chosen(nodes: &[&str], listen: Option<&str>, drives: &[&str]) -> String {
        let mut file = ClusterFile::new("test", Layouts::Directory("layouts".into()));
        file.nodes.extend(nodes.iter().map(|host| NodeSpec {
            address: format!("{host}:1").parse().unwrap(),
            rack: String::new(),
            drives: vec![format!("{host}.drive").into()],
            spare: false,
        }));
        let drives = drives.iter().map(PathBuf::from).collect();
        match choose(&file, listen.map(|address| address.parse().unwrap()), drives) {
            Ok((address, drives)) => format!("{address} {drives:?}"),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn the_file_gives_what_the_command_line_leaves_out() {
        assert_eq!(chosen(&["a"], None, &[]), r#"a:1 ["a.drive"]"#);
        assert_eq!(chosen(&["a", "b"], Some("b:1"), &[]), r#"b:1 ["b.drive"]"#);
        assert_eq!(chosen(&["a", "b"], Some("b:1"), &["new"]), r#"b:1 ["new"]"#);
        assert_eq!(chosen(&["a", "b"], None, &["new"]), r#"127.0.0.1:7400 ["new"]"#);
        assert!(chosen(&["a", "b"], None, &[]).contains("--listen with one of a:1, b:1"));
    }
}
