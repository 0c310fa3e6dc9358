//! `milonga zk import`.

use std::time::Duration;

use bytesize::ByteSize;
use indicatif::HumanCount;
use milonga_objects::{Config, Runtime};
use milonga_protocol::wire::Address;
use milonga_zookeeper::import::{self, Import, ImportReport};
use serde_json::json;

use crate::error::{Error, ExitReason};
use crate::target::Target;
use crate::{output, parse, runtime};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The ZooKeeper's connection string; a path at its end is the subtree, which keeps that path
    #[arg(value_name = "HOST:PORT,...[/PATH]", value_parser = source)]
    source: ConnectString,
    /// Digest credentials that may read the nodes and administer their ACLs; it can be repeated
    #[arg(long, env = "MILONGA_ZK_AUTH", hide_env_values = true, value_name = "USER:PASSWORD")]
    auth: Vec<String>,
    /// Replace the nodes that the namespace already has, as after a copy that was cut short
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

fn source(text: &str) -> Result<ConnectString, String> {
    let (servers, path) = text.split_once('/').unwrap_or((text, ""));
    if path.split('/').next() == Some("zookeeper") {
        return Err("/zookeeper describes the ensemble itself, and is not copied".into());
    }
    let server = |server: &str| {
        let has_port = server.contains(':') && !server.ends_with(']');
        let server = if has_port { server.into() } else { format!("{server}:2181") };
        server.parse::<Address>().map(|address| address.to_string()).map_err(|why| why.to_string())
    };
    let servers = servers.split(',').map(str::trim).map(server).collect::<Result<_, _>>()?;
    Ok(ConnectString { servers, top: format!("/{}", path.trim_end_matches('/')) })
}

pub(super) fn run(args: Args, target: &Target, namespace: &str) -> Result<(), Error> {
    let Args { source: ConnectString { servers, top }, auth, overwrite, timeout, json } = args;
    let import = Import { servers, credentials: auth, top, overwrite, patience: timeout };
    runtime::block_on(async {
        let runtime = Runtime::new(target.connect(timeout).await?, Config::default());
        let result = import.run(&runtime, namespace).await;
        let result = result.map_err(explain).and_then(|report| print(report, json));
        runtime.close().await;
        result
    })
}

fn explain(error: import::Error) -> Error {
    const AGAIN: &str = "if any of it was copied, add --overwrite";
    match error {
        import::Error::Runtime(error) => error.into(),
        import::Error::Missing(_) => Error::new(ExitReason::NotFound, error),
        import::Error::Occupied(_) => {
            Error::not_done(format!("{error}; to replace it, add --overwrite"))
        }
        import::Error::Forbidden(_) => {
            Error::not_done(format!("{error}; give others with --auth, and {AGAIN}"))
        }
        _ => Error::not_done(format!("{error}; run this again, and {AGAIN}")),
    }
}

fn print(report: ImportReport, json: bool) -> Result<(), Error> {
    let ImportReport { nodes, bytes, ephemerals, foreign_acls, source_changed } = report;
    if foreign_acls > 0 {
        output::note(format_args!(
            "warning: {foreign_acls} nodes grant rights by a scheme such as sasl or x509, which no \
             client of a gateway has; set their ACLs anew as its --super-digest"
        ));
    }
    if source_changed {
        output::note(
            "warning: ZooKeeper took writes or sessions meanwhile, so the copy may be behind",
        );
    }
    if json {
        return output::json(&json!({
            "nodes": nodes, "bytes": bytes, "ephemerals": ephemerals, "source_changed": source_changed,
        }));
    }
    let nodes = format!("{} node{}", HumanCount(nodes), if nodes == 1 { "" } else { "s" });
    let bytes = ByteSize(bytes);
    output::line(format_args!(
        "copied {nodes} with {bytes} of data, and left out {ephemerals} ephemeral"
    ))
}
