//! `milonga zk export`.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use milonga_zookeeper::data_dir::{Directories, ExportReport, export};
use serde_json::json;

use super::moving::{count, with_runtime};
use crate::error::Error;
use crate::target::Target;
use crate::{output, parse};

/// The default of `jute.maxbuffer`.
const ZOOKEEPER_BUFFER: usize = (1 << 20) - 1;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The server's dataDir, which is created if need be and must hold no data yet
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Its dataLogDir, if it has one, to check that no old log is there
    #[arg(long, value_name = "DIR")]
    data_log_dir: Option<PathBuf>,
    /// How long each call to the cluster keeps trying
    #[arg(long, default_value = "10s", value_name = "DURATION", value_parser = parse::duration)]
    timeout: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: Args, target: &Target, namespace: &str) -> Result<(), Error> {
    let directories = Directories { data: args.data_dir, logs: args.data_log_dir };
    with_runtime(target, args.timeout, async |runtime| {
        print(export(runtime, namespace, &directories).await?, args.json)
    })
}

fn print(report: ExportReport, json: bool) -> Result<(), Error> {
    let ExportReport { nodes, bytes, largest, ttl_nodes, sessions, lost_sessions, .. } = report;
    if ttl_nodes > 0 {
        output::note(format_args!(
            "warning: set extendedTypesEnabled=true in zoo.cfg, or ZooKeeper deletes {} as it starts",
            count(ttl_nodes, "TTL node")
        ));
    }
    if largest > ZOOKEEPER_BUFFER {
        output::note(format_args!(
            "warning: a node has {largest} bytes, so start ZooKeeper and its clients with a higher \
             -Djute.maxbuffer"
        ));
    }
    if lost_sessions > 0 {
        output::note(format_args!(
            "warning: {} began on a gateway, and cannot go on; ZooKeeper keeps their ephemeral \
             nodes for one timeout",
            count(lost_sessions, "session")
        ));
    }
    if report.source_changed {
        output::note("warning: the namespace took writes or sessions that the snapshot lacks");
    }
    let path = report.path.display();
    if json {
        return output::json(&json!({
            "path": path.to_string(), "zxid": report.zxid, "nodes": nodes, "bytes": bytes,
            "ephemerals": report.ephemerals, "ttl_nodes": ttl_nodes, "sessions": sessions,
            "lost_sessions": lost_sessions, "source_changed": report.source_changed,
        }));
    }
    let (nodes, bytes, sessions) =
        (count(nodes, "node"), ByteSize(bytes), count(sessions, "session"));
    output::line(format_args!("wrote {nodes} with {bytes} of data, and {sessions}, to {path}"))
}
