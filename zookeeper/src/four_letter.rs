//! The four-letter words, which scripts and monitors send in place of a request for a session.

use std::fmt::Write;

use milonga_objects::Error;
use milonga_objects::lease::Leased;
use milonga_objects::namespace::server::NamespaceView;

use crate::gateway::Gateway;
use crate::processor::RequestProcessor;

/// Clients choose features by the numbers before the dash.
const VERSION: &str = concat!("3.8.0-milonga-", env!("CARGO_PKG_VERSION"));
/// A gateway serves clients, and decides nothing.
const MODE: &str = "follower";
/// The line of `envi` that tells a gateway from a ZooKeeper.
pub(crate) const PID: &str = "milonga.pid=";
pub(crate) const RELEASE: &str = "milonga.version=";
pub(crate) const SERVING: &str = "milonga.serving=";
/// What a gateway that has lost the log says to `srvr`, `stat` and `mntr`. Monitors know it from
/// ZooKeeper.
pub const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests\n";

pub(crate) fn answer(gateway: &Gateway, word: &[u8; 4]) -> Result<String, Error> {
    let namespace = gateway.namespace.handle();
    let look = |text: fn(&NamespaceView, &RequestProcessor) -> String| {
        namespace.read_stale(|view| text(view, &gateway.processor()))
    };
    let is_serving = !gateway.log_health().is_lost();
    Ok(match word {
        // As in ZooKeeper, this says only that the process runs, so nobody restarts it in vain.
        b"ruok" => "imok".into(),
        b"isro" => if is_serving { "rw" } else { "null" }.into(),
        b"srvr" | b"stat" | b"mntr" if !is_serving => NOT_SERVING.into(),
        b"envi" => format!(
            "Environment:\nzookeeper.version={VERSION}\nmilonga.namespace={}\n{RELEASE}{}\n{PID}{}\n\
             {SERVING}{is_serving}\n",
            namespace.name(),
            env!("CARGO_PKG_VERSION"),
            std::process::id()
        ),
        b"srvr" => format!("Zookeeper version: {VERSION}\n{}", look(summary)?),
        b"stat" => format!(
            "Zookeeper version: {VERSION}\nClients:\n{}\n{}",
            look(clients)?,
            look(summary)?
        ),
        b"mntr" => look(metrics)?,
        _ => format!(
            "{} is not executed because it is not in the whitelist.\n",
            String::from_utf8_lossy(word)
        ),
    })
}

/// The least, mean and longest time that a request waited, in milliseconds.
fn latency(processor: &RequestProcessor) -> (u128, f64, u128) {
    let stats = &processor.stats;
    let mean = stats.total_wait.as_secs_f64() * 1e3 / stats.sent.max(1) as f64;
    (stats.least_wait.unwrap_or_default().as_millis(), mean, stats.longest_wait.as_millis())
}

fn outstanding(processor: &RequestProcessor) -> usize {
    processor.cnxns.iter().map(|(_, cnxn)| cnxn.queued()).sum()
}

fn node_count(view: &NamespaceView) -> usize {
    view.nodes().descendants("/") + 1
}

fn summary(view: &NamespaceView, processor: &RequestProcessor) -> String {
    let (least, mean, longest) = latency(processor);
    format!(
        "Latency min/avg/max: {least}/{mean:.4}/{longest}\nReceived: {}\nSent: {}\nConnections: {}\n\
         Outstanding: {}\nZxid: {:#x}\nMode: {MODE}\nNode count: {}\n",
        processor.stats.received,
        processor.stats.sent,
        processor.cnxns.len(),
        outstanding(processor),
        view.zxid(),
        node_count(view),
    )
}

fn clients(_: &NamespaceView, processor: &RequestProcessor) -> String {
    processor.cnxns.iter().fold(String::new(), |mut lines, (_, cnxn)| {
        let _ = writeln!(lines, " /{}[1](queued={})", cnxn.peer, cnxn.queued());
        lines
    })
}

fn metrics(view: &NamespaceView, processor: &RequestProcessor) -> String {
    let (least, mean, longest) = latency(processor);
    let figures = [
        ("version", VERSION.into()),
        ("server_state", MODE.into()),
        ("min_latency", least.to_string()),
        ("avg_latency", format!("{mean:.4}")),
        ("max_latency", longest.to_string()),
        ("packets_received", processor.stats.received.to_string()),
        ("packets_sent", processor.stats.sent.to_string()),
        ("num_alive_connections", processor.cnxns.len().to_string()),
        ("outstanding_requests", outstanding(processor).to_string()),
        ("global_sessions", view.leases().len().to_string()),
        ("znode_count", node_count(view).to_string()),
        ("ephemerals_count", view.nodes().ephemerals().to_string()),
        ("watch_count", processor.watches.len().to_string()),
    ];
    figures.map(|(name, value)| format!("zk_{name}\t{value}\n")).concat()
}
