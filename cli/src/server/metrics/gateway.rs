//! The metrics of a gateway, from its answer to `mntr`.

use milonga_server::metrics::MetricsPage;
use milonga_zookeeper::NOT_SERVING;
use milonga_zookeeper::client::four_letters;

use super::Watched;

/// A figure of `mntr`, its name here, and what it is.
const FIGURES: [(&str, &str, &str); 8] = [
    ("zk_packets_received", "milonga_zk_requests_total", "Packets received."),
    ("zk_packets_sent", "milonga_zk_replies_total", "Packets sent."),
    ("zk_num_alive_connections", "milonga_connections", "Open connections."),
    ("zk_outstanding_requests", "milonga_zk_outstanding_requests", "Requests not yet answered."),
    ("zk_global_sessions", "milonga_zk_sessions", "Sessions of the namespace."),
    ("zk_znode_count", "milonga_zk_nodes", "Nodes of the namespace."),
    ("zk_ephemerals_count", "milonga_zk_ephemeral_nodes", "Those that are ephemeral."),
    ("zk_watch_count", "milonga_zk_watches", "Watches on this gateway."),
];

pub(super) async fn examine(subject: &Watched, page: &mut MetricsPage) -> Result<(), String> {
    let answer = four_letters(&subject.dialer, &subject.address, "mntr").await;
    let answer = answer.map_err(|error| error.to_string())?;
    if answer == NOT_SERVING {
        return Err("the gateway has lost the log, and serves no client".into());
    }
    for (figure, name, help) in FIGURES {
        let value = answer.lines().find_map(|line| line.strip_prefix(figure)?.trim().parse().ok());
        let value = value.ok_or("the gateway cannot read its namespace")?;
        if name.ends_with("_total") { page.counter(name, help) } else { page.gauge(name, help) }
            .set(value);
    }
    Ok(())
}
