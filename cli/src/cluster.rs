//! `milonga cluster`: the operator's changes to a cluster.

use std::path::Path;

use milonga_control::{Acceptance, ClusterFile, NodeSpec, Operator, Recovery, Selection};
use milonga_protocol::transport::Dialer;
use milonga_protocol::wire::{Address, FORMAT, Member};

use crate::error::Error;
use crate::target::{self, FileArg};
use crate::{output, parse, runtime, status};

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
    /// Add a node, a drive or a standby sequencer
    ///
    /// List it in the cluster file, format any drive and start any new server first. A running
    /// node opens its new drives without a restart. Drives that complete a chain take appends at
    /// once, and no data moves. On a node that is draining, this calls the drain off.
    Add {
        /// The servers, as in the cluster file
        #[arg(value_name = "HOST:PORT", required = true)]
        addresses: Vec<Address>,
    },
    /// Move every range off a node or a drive, which stays a member
    ///
    /// It serves until the copies are whole. The controllers do the copying, so interrupting this
    /// command does not stop it.
    Drain {
        #[command(flatten)]
        drives: DriveArgs,
        /// Return as soon as the drain has begun
        #[arg(long)]
        no_wait: bool,
    },
    /// Drain a node or a drive and take it out of the cluster; or take out a standby sequencer
    ///
    /// For a drive that is down, this starts the rebuild without waiting for rebuild_delay.
    Remove(DriveArgs),
    /// Add new drives in the role of a node or a drive, and remove that
    ///
    /// List the new drives in the cluster file, format them and start any new node first.
    Replace {
        #[command(flatten)]
        drives: DriveArgs,
        /// The node that has the new drives [default: the same node]
        #[arg(long, value_name = "HOST:PORT")]
        with: Option<Address>,
    },
    /// Change the fewest copies that an append may have, or the rate of rebuilds
    ///
    /// Both are kept in the layout, so they outlast failovers and restarts.
    Set {
        /// The fewest copies that an append may have, when no full chain can be formed
        #[arg(long, value_name = "N", required_unless_present = "rebuild_rate")]
        min_copies: Option<usize>,
        /// The most that rebuilds and drains together copy in a second; 0 pauses them, and max
        /// lifts the limit
        #[arg(long, value_name = "SIZE|max", value_parser = rebuild_rate)]
        rebuild_rate: Option<RebuildRate>,
    },
    /// Wait until the cluster has this release's stored format
    ///
    /// A controller enables it by itself, with its first layout, so this seldom has to wait.
    Upgrade {
        /// The format
        #[arg(long, value_name = "N", default_value_t = FORMAT)]
        format: u16,
    },
    /// Go on after the layout store, or every copy of some offsets, was lost
    ///
    /// A lost store is rebuilt from the servers, and a drive that has moved is found. If any entry is at risk, this names the offsets
    /// and changes nothing unless the risk is accepted. What is lost then reads as trimmed, or as
    /// junk where a fill came first.
    Recover {
        /// Serve from an evicted copy, which lacks what was appended after its eviction
        #[arg(long)]
        accept_copy: bool,
        /// Also give up the offsets of which no copy answers
        #[arg(long)]
        accept_loss: bool,
    },
}

/// Bytes a second, or no limit.
#[derive(Clone, Copy)]
struct RebuildRate(Option<u64>);

fn rebuild_rate(text: &str) -> Result<RebuildRate, String> {
    if text == "max" {
        return Ok(RebuildRate(None));
    }
    let rate = parse::size(text.strip_suffix("/s").unwrap_or(text));
    rate.map(|rate| RebuildRate(Some(rate))).map_err(|why| format!("{why}; or max, for no limit"))
}

#[derive(clap::Args)]
struct DriveArgs {
    /// The server
    #[arg(value_name = "HOST:PORT")]
    address: Address,
    /// Only this drive of the node, as the cluster file or `milonga status` names it
    #[arg(long, value_name = "PATH|ID")]
    drive: Option<String>,
}

impl From<DriveArgs> for Selection {
    fn from(DriveArgs { address, drive }: DriveArgs) -> Self {
        Self { node: address, drive }
    }
}

pub(crate) fn run(args: Args) -> Result<(), Error> {
    let file = args.file.load()?;
    let dialer = target::control_dialer(&file)?;
    let mut operator = target::operator(&file, &dialer)?;
    runtime::block_on(async {
        match args.command {
            Command::Init => init(&file, &dialer).await,
            Command::Add { addresses } => add(&mut operator, &file, &addresses).await,
            Command::Drain { drives, no_wait } => {
                let members = operator.drain(&drives.into()).await?;
                if no_wait {
                    return print_each("draining", &members);
                }
                operator.wait_until_drained(&members, show_progress).await?;
                print_each("drained", &members)
            }
            Command::Remove(drives) => {
                if drives.drive.is_none() && operator.remove_sequencer(&drives.address).await? {
                    return output::line(format_args!("removed the sequencer {}", drives.address));
                }
                let removed = operator.remove(&drives.into(), show_progress).await?;
                print_gone("removed", &removed, &file)
            }
            Command::Replace { drives, with } => {
                let node = listed_node(&file, with.as_ref().unwrap_or(&drives.address))?;
                let replaced = operator.replace(&drives.into(), node, show_progress).await?;
                print_gone("replaced", &replaced, &file)
            }
            Command::Set { min_copies, rebuild_rate } => {
                set(&mut operator, min_copies, rebuild_rate).await
            }
            Command::Upgrade { format } => {
                let layout = operator.await_format(format).await?;
                output::line(format_args!("format {} is enabled", layout.format))
            }
            Command::Recover { accept_copy, accept_loss } => {
                let accepted = match (accept_copy, accept_loss) {
                    (_, true) => Acceptance::Loss,
                    (true, false) => Acceptance::Copy,
                    (false, false) => Acceptance::Nothing,
                };
                print_recovery(&operator.recover(&file, accepted).await?)
            }
        }
    })
}

async fn init(file: &ClusterFile, dialer: &Dialer) -> Result<(), Error> {
    let layout = milonga_control::init(file, &*file.store(dialer.tls.as_ref())?, dialer).await?;
    output::line(format_args!(
        "cluster {} is in epoch {}; drives: {}, chains: {}, copies: {}",
        file.name,
        layout.epoch,
        layout.members.len(),
        layout.extents.last().map_or(0, |extent| extent.chains.len()),
        layout.copies,
    ))
}

async fn add(
    operator: &mut Operator,
    file: &ClusterFile,
    addresses: &[Address],
) -> Result<(), Error> {
    for address in addresses {
        if file.sequencers.iter().any(|sequencer| sequencer.address == *address) {
            operator.add_sequencer(address).await?;
            output::line(format_args!("added the sequencer {address}"))?;
            continue;
        }
        let added = operator.add(listed_node(file, address)?).await?;
        if added.is_empty() {
            output::note(format_args!("every drive of {address} is a member already"));
        }
        print_each("added", &added)?;
    }
    Ok(())
}

async fn set(
    operator: &mut Operator,
    min_copies: Option<usize>,
    rebuild_rate: Option<RebuildRate>,
) -> Result<(), Error> {
    if let Some(min_copies) = min_copies {
        let copies = operator.set_min_copies(min_copies).await?.copies;
        output::line(format_args!("appends need {min_copies} of {copies} copies"))?;
    }
    if let Some(RebuildRate(rate)) = rebuild_rate {
        operator.set_rebuild_rate(rate).await?;
        output::line(format_args!("rebuilds {}", status::rebuild_rate(rate)))?;
    }
    Ok(())
}

fn listed_node<'a>(file: &'a ClusterFile, address: &Address) -> Result<&'a NodeSpec, Error> {
    file.node(address).ok_or_else(|| {
        Error::usage(format!("the cluster file has no node at {address}; add a [[node]] table"))
    })
}

fn show_progress(ranges: usize) {
    output::note(format_args!("copying; ranges left: {ranges}"));
}

fn print_each(verb: &str, members: &[Member]) -> Result<(), Error> {
    members.iter().try_for_each(|it| {
        output::line(format_args!("{verb} {} on {} ({})", it.path, it.node, it.id))
    })
}

/// A drive that stays listed is opened by its node's next start, and taken back by `cluster add`.
fn print_gone(verb: &str, members: &[Member], file: &ClusterFile) -> Result<(), Error> {
    print_each(verb, members)?;
    for Member { node, path, .. } in members {
        let mut nodes = file.nodes.iter().filter(|listed| listed.address == *node);
        if nodes.any(|listed| listed.drives.iter().any(|drive| drive == Path::new(path))) {
            output::note(format_args!(
                "take {path} on {node} out of the cluster file, unless a new drive has that path"
            ));
        }
    }
    Ok(())
}

fn print_recovery(recovery: &Recovery) -> Result<(), Error> {
    recovery.moves.iter().try_for_each(|what| output::line(format_args!("moved: {what}")))?;
    recovery.risks.iter().try_for_each(|risk| output::line(format_args!("at risk: {risk}")))?;
    let needs = recovery.risks.iter().map(|risk| risk.needs).max();
    match (recovery.epoch, needs) {
        (Some(epoch), _) if recovery.store_was_lost => {
            output::line(format_args!("recovered, with the layout store rebuilt, in epoch {epoch}"))
        }
        (Some(epoch), _) => output::line(format_args!("recovered, in epoch {epoch}")),
        (None, None) => output::line(
            "nothing to recover: the store has the layout, and every range has a sound unit",
        ),
        (None, Some(needs)) => {
            let flag = if needs == Acceptance::Copy { "--accept-copy" } else { "--accept-loss" };
            Err(Error::not_done(format!(
                "nothing was changed; bring a lost drive back, or give {flag}"
            )))
        }
    }
}
