//! `milonga zk`.

mod export;
mod import;
mod moving;
mod security;
mod serve;

use std::sync::Once;
use std::time::Duration;

use futures_util::future::join_all;
use milonga_control::{ClusterStatus, MemberRole, MemberStatus, State};
use milonga_objects::{Config, Runtime};
use milonga_protocol::wire::Rights;
use milonga_zookeeper::registry;
use tokio::time::timeout;

use crate::error::Error;
use crate::output;
use crate::target::{Target, TargetArg};

/// How long `status` waits for the list of gateways.
const REGISTRY_TIME: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    target: TargetArg,
    /// The object that holds the nodes and sessions; it is created if need be
    #[arg(long, global = true, default_value = "zookeeper", value_name = "NAME")]
    namespace: String,
    #[command(flatten)]
    serve: serve::Args,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Bring a tree in from a ZooKeeper server's files, or from a running ensemble, all or nothing
    ///
    /// The files have everything, sessions too, so clients carry on. A running ensemble shows neither
    /// its sessions nor which nodes are containers or have a TTL, and its copy is not a snapshot.
    Import(import::Args),
    /// Write the namespace as a snapshot from which ZooKeeper starts
    Export(export::Args),
}

pub(crate) fn run(Args { command, target, namespace, serve }: Args) -> Result<(), Error> {
    match command {
        Some(Command::Import(args)) => import::run(args, &target.resolve()?, &namespace),
        Some(Command::Export(args)) => export::run(args, &target.resolve()?, &namespace),
        None => serve::run(serve, &target, &namespace).map_err(Error::of_server),
    }
}

/// Adds the gateways to a status. They are listed in the log, so that takes a sequencer and the
/// right to read.
pub(crate) async fn add_gateways(status: &mut ClusterStatus, target: &Target) {
    if target.dialer().rights < Rights::Read {
        // Nothing is wrong with the cluster, so this is not among the status's warnings.
        static NOTE: Once = Once::new();
        return NOTE.call_once(|| {
            output::note("any gateways are left out, since a monitor may not read their list");
        });
    }
    let is_sequencing =
        |it: &MemberStatus| (it.role, it.state) == (MemberRole::Sequencer, State::Active);
    if !status.members.iter().any(is_sequencing) {
        return;
    }
    let list = async {
        let runtime = Runtime::new(target.connect(REGISTRY_TIME).await?, Config::default());
        Ok(registry::list(&runtime).await?)
    };
    let late = |_| Err(Error::not_done(format!("the log did not answer in {REGISTRY_TIME:?}")));
    let addresses = match timeout(REGISTRY_TIME, list).await.unwrap_or_else(late) {
        Ok(addresses) => addresses,
        Err(error) => return status.warnings.push(format!("any gateways are left out: {error}")),
    };
    let dialer = target.dialer();
    let answers = join_all(addresses.iter().map(|address| registry::probe(&dialer, address))).await;
    for (answer, address) in answers.into_iter().zip(addresses) {
        let trouble = match &answer {
            None => Some(format!(
                "is down; start it, or forget it with `milonga map delete {} {address}`",
                registry::NAME
            )),
            Some(report) if !report.is_serving => Some(
                "has lost the log, and serves no client; check that it can reach the nodes and \
                 the sequencers"
                    .into(),
            ),
            Some(_) => None,
        };
        let state = if trouble.is_some() { State::Down } else { State::Active };
        status.warnings.extend(trouble.map(|trouble| format!("gateway {address} {trouble}")));
        let (pid, version) = answer.map(|report| (report.pid, report.version)).unzip();
        status.members.push(MemberStatus {
            role: MemberRole::Zk,
            address,
            rack: None,
            pid,
            version,
            state,
            drives: Vec::new(),
        });
    }
}
