//! `milonga zk import`.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::ArgGroup;
use milonga_objects::namespace::import::ImportError;
use milonga_objects::namespace::is_within;
use milonga_protocol::wire::Address;
use milonga_zookeeper::data_dir::Directories;
use milonga_zookeeper::import::{self, Credentials, Import, ImportReport, Source};
use serde_json::json;

use super::moving::{count, with_runtime};
use crate::error::{Error, ExitReason};
use crate::target::Target;
use crate::{output, parse};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("from").args(["ensemble", "data_dir"]).required(true))]
pub(super) struct Args {
    /// A running ZooKeeper's connection string; a path at its end is the subtree, which keeps that
    /// path
    #[arg(value_name = "HOST:PORT,...[/PATH]", value_parser = connect_string)]
    ensemble: Option<ConnectString>,
    /// Digest credentials that may read a running ZooKeeper's nodes and administer their ACLs; it
    /// can be repeated
    #[arg(long, env = "MILONGA_ZK_AUTH", hide_env_values = true, value_name = "USER:PASSWORD")]
    auth: Vec<String>,
    /// The same, for SASL with DIGEST-MD5
    #[arg(long, env = "MILONGA_ZK_SASL", hide_env_values = true, value_name = "USER:PASSWORD")]
    sasl: Option<String>,
    /// The dataDir of a ZooKeeper server, which is only read
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Its dataLogDir, if it has one
    #[arg(long, value_name = "DIR", conflicts_with = "ensemble")]
    data_log_dir: Option<PathBuf>,
    /// Take only this subtree of the files, which keeps its path [default: /]
    #[arg(long, conflicts_with = "ensemble", value_parser = top)]
    path: Option<String>,
    /// Take the files' tree even if it does not match ZooKeeper's own digest of it
    #[arg(long, conflicts_with = "ensemble")]
    ignore_digest: bool,
    /// Take a snapshot that has no transaction log beside it, and so lacks any later writes
    #[arg(long, conflicts_with = "ensemble")]
    allow_no_logs: bool,
    /// Replace the subtree if the namespace has it, and delete the nodes that the source lacks
    #[arg(long)]
    overwrite: bool,
    /// How long each call to either system keeps trying
    #[arg(long, default_value = "10s", value_name = "DURATION", value_parser = parse::duration)]
    timeout: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone)]
struct ConnectString {
    servers: Vec<String>,
    top: String,
}

fn top(text: &str) -> Result<String, String> {
    let top = format!("/{}", text.strip_prefix('/').unwrap_or(text).trim_end_matches('/'));
    match is_within(&top, "/zookeeper") {
        true => Err("/zookeeper describes the ensemble itself, and is not copied".into()),
        false => Ok(top),
    }
}

fn connect_string(text: &str) -> Result<ConnectString, String> {
    let (servers, path) = text.split_once('/').unwrap_or((text, ""));
    let server = |server: &str| {
        let has_port = server.contains(':') && !server.ends_with(']');
        let server = if has_port { server.into() } else { format!("{server}:2181") };
        server.parse::<Address>().map(|address| address.to_string()).map_err(|why| why.to_string())
    };
    let servers = servers.split(',').map(str::trim).map(server).collect::<Result<_, _>>()?;
    Ok(ConnectString { servers, top: top(path)? })
}

pub(super) fn run(args: Args, target: &Target, namespace: &str) -> Result<(), Error> {
    let (source, top) = match (args.ensemble, args.data_dir) {
        (Some(ConnectString { servers, top }), _) => {
            // clap would show the value in its error.
            let split = |login: String| match login.split_once(':') {
                Some((user, password)) => Ok((user.into(), password.into())),
                None => Err(Error::usage("--sasl takes USER:PASSWORD")),
            };
            let credentials =
                Credentials { sasl: args.sasl.map(split).transpose()?, digests: args.auth };
            (Source::Ensemble { servers, credentials }, top)
        }
        (None, data) => {
            let data = data.expect("one source is required");
            let directories = Directories { data, logs: args.data_log_dir };
            let (check_digest, allow_no_logs) = (!args.ignore_digest, args.allow_no_logs);
            let source = Source::DataDir { directories, check_digest, allow_no_logs };
            (source, args.path.unwrap_or("/".into()))
        }
    };
    let import = Import { source, top, overwrite: args.overwrite, patience: args.timeout };
    with_runtime(target, args.timeout, async |runtime| {
        let report = import.run(runtime, namespace).await.map_err(explain)?;
        let is_live = matches!(import.source, Source::Ensemble { .. });
        warn(&report, is_live);
        print(&report, is_live, args.json).map_err(|error| error.after(format!("in {namespace:?}")))
    })
}

fn explain(error: import::Error) -> Error {
    use import::Error::*;
    match error {
        DataDir(error) => error.into(),
        Missing(_) => Error::new(ExitReason::NotFound, error),
        Forbidden(_) => Error::not_done(format!("{error}; give others with --auth or --sasl")),
        Namespace(ImportError::Occupied(_)) => {
            Error::not_done(format!("{error}; to replace it, add --overwrite"))
        }
        Namespace(ImportError::Commit(error)) => error.into(),
        // Whatever became of an update that only staged, nothing is in place.
        Namespace(ImportError::Staging(error))
            if Error::from(error.clone()).status() != ExitReason::OutcomeUnknown =>
        {
            error.into()
        }
        Source(_) | Namespace(_) => Error::not_done(format!("{error}; nothing was imported")),
    }
}

fn warn(report: &ImportReport, is_live: bool) {
    report.warnings.iter().for_each(|warning| output::note(format_args!("warning: {warning}")));
    if is_live {
        output::note(
            "warning: any container and TTL nodes are now persistent, since a running ZooKeeper \
             does not show which they are; --data-dir keeps them",
        );
    }
    if report.source_changed {
        output::note(
            "warning: ZooKeeper took writes or sessions meanwhile, so the copy may be behind",
        );
    }
    if report.foreign_acls > 0 {
        output::note(format_args!(
            "warning: the ACLs of {} have a scheme that no client of a gateway has; set them anew \
             as its --super-digest",
            count(report.foreign_acls, "node")
        ));
    }
    if report.lost_sessions > 0 {
        output::note(format_args!(
            "warning: {} cannot go on, for having ephemeral nodes outside the subtree too, or an id \
             that the namespace may have used; their nodes last for one timeout",
            count(report.lost_sessions, "session")
        ));
    }
}

fn print(report: &ImportReport, is_live: bool, json: bool) -> Result<(), Error> {
    let ImportReport { nodes, bytes, ephemerals, sessions, lost_sessions, zxid, .. } = *report;
    if json {
        return output::json(&json!({
            "nodes": nodes, "bytes": bytes, "ephemerals": ephemerals, "sessions": sessions,
            "lost_sessions": lost_sessions, "zxid": zxid, "source_changed": report.source_changed,
        }));
    }
    let rest = match is_live {
        true => format!("left out {ephemerals} ephemeral"),
        false => format!("{}, up to zxid {zxid:#x}", count(sessions, "session")),
    };
    let (nodes, bytes) = (count(nodes, "node"), ByteSize(bytes));
    output::line(format_args!("copied {nodes} with {bytes} of data, and {rest}"))
}
