//! `milonga certs`.

mod list;
mod revoke;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use milonga_control::ClusterFile;
use milonga_protocol::tls::{Authority, AuthorityError, LOOPBACK, Role};

use crate::error::Error;
use crate::{output, parse};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    /// How long the certificates last [default: 2years]
    #[arg(long, global = true, value_name = "DURATION", value_parser = parse::duration)]
    valid_for: Option<Duration>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make an authority, a folder for each host of a cluster file, and one for each other role
    Init {
        /// The cluster file
        #[arg(long, env = "MILONGA_CLUSTER", value_name = "FILE")]
        cluster: PathBuf,
        /// A new folder for all of it
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Make one more folder, for a new host or user, or in place of one that will expire
    Issue {
        /// The `authority` folder that `certs init` made
        #[arg(long, value_name = "DIR")]
        authority: PathBuf,
        /// An admin may do anything, a client may read and write, a reader may only read, a
        /// monitor sees only metrics, health and `status`, and a zk-client may use only the gateways
        #[arg(long, value_parser = role())]
        role: Role,
        /// A name or an address that the server is called at; it can be repeated
        #[arg(long = "host", value_name = "HOST", required_if_eq("role", "server"))]
        hosts: Vec<String>,
        /// A new folder for the certificate and its key
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Show what an authority has issued and revoked, with each certificate's serial
    List(list::Args),
    /// Shut out certificates, by adding them to the authority's revocation lists
    ///
    /// Then copy crl.pem and etcd-crl.der to the folder of every server and client, and
    /// etcd-crl.der to every member of etcd. A process takes up its list within seconds, and ends
    /// the connections of those certificates.
    Revoke(revoke::Args),
}

fn role() -> impl TypedValueParser<Value = Role> {
    PossibleValuesParser::new(Role::ALL.map(Role::name))
        .try_map(|name| Role::named(&name).ok_or("no such role"))
}

pub(crate) fn run(Args { command, valid_for }: Args) -> Result<(), Error> {
    let life = valid_for.unwrap_or(Authority::USUAL_LIFE);
    match command {
        Command::Init { cluster, out } => init(&ClusterFile::load(cluster)?, life, &out),
        Command::Issue { authority, role, hosts, out } => {
            let hosts = Vec::from_iter(hosts.iter().map(|host| host.trim_matches(['[', ']'])));
            issue(&Authority::open(&authority)?, role, &hosts, life, &out)?;
            output::line(out.display())
        }
        Command::List(args) => list::run(args),
        Command::Revoke(args) => revoke::run(args),
    }
}

fn init(file: &ClusterFile, life: Duration, out: &Path) -> Result<(), Error> {
    let (servers, etcd) = (file.servers(), file.etcd().iter().map(|endpoint| &endpoint.address));
    let hosts = BTreeSet::from_iter(servers.iter().chain(etcd).map(|it| it.bare_host()));
    let mut made = vec![out.join("authority")];
    let authority = Authority::create(&made[0])?;
    for host in hosts {
        let sequencers = file.sequencers.iter().map(|it| (&it.address, &it.metrics));
        let listed = sequencers.chain(file.nodes.iter().map(|it| (&it.address, &it.metrics)));
        let metrics = listed
            .filter(|(at, _)| at.bare_host() == host)
            .filter_map(|(_, at)| Some(at.as_ref()?.bare_host()));
        let folder = out.join("hosts").join(host);
        issue(&authority, Role::Server, &Vec::from_iter(metrics.chain([host])), life, &folder)?;
        made.push(folder);
    }
    for role in Role::ALL.into_iter().filter(|role| *role != Role::Server) {
        let folder = out.join(role.name());
        issue(&authority, role, &[], life, &folder)?;
        made.push(folder);
    }
    made.iter().try_for_each(|folder| output::line(folder.display()))?;
    output::note(
        "give each host its folder, at the path that `tls` names; keep `authority` off the servers",
    );
    Ok(())
}

fn issue(
    authority: &Authority,
    role: Role,
    hosts: &[&str],
    life: Duration,
    folder: &Path,
) -> Result<(), Error> {
    let hosts = BTreeSet::from_iter(
        hosts.iter().copied().chain(LOOPBACK.into_iter().filter(|_| role == Role::Server)),
    );
    match authority.issue(role, &Vec::from_iter(hosts), life, folder) {
        // An authority may be kept where it cannot be written.
        Err(warning @ AuthorityError::Unrecorded(..)) => {
            output::note(format_args!("warning: {warning}"));
            Ok(())
        }
        result => Ok(result?),
    }
}
