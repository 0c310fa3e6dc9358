//! Metrics, health checks, the rules and the dashboard that use them, and `status --watch`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use milonga_protocol::wire::Address;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;

use crate::support::{Process, Site, bounded, eventually, run};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy");

/// The status and the body.
pub(crate) async fn get(address: &Address, path: &str) -> (u16, String) {
    let (mut socket, mut answer) =
        (TcpStream::connect(address.as_str()).await.unwrap(), String::new());
    socket
        .write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes())
        .await
        .unwrap();
    bounded("an answer", socket.read_to_string(&mut answer)).await.unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
}

pub(crate) fn sample(page: &str, name: &str) -> Option<f64> {
    page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

/// Waits until a server fails its health check for this reason.
pub(crate) async fn unhealthy(metrics: &Address, why: &str) {
    eventually(async || match get(metrics, "/health").await {
        (503, text) if text.contains(why) => Ok(()),
        other => Err(other),
    })
    .await;
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    // A name with a colon is a rule's own.
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_:".contains(c));
    words.filter(|word| word.starts_with("milonga_") || word.starts_with("process_")).collect()
}

async fn promtool(arguments: &[&str], input: &str) {
    run(Command::new("promtool").args(arguments), input.as_bytes()).await.ok();
}

#[tokio::test]
async fn every_server_gives_sound_metrics_and_among_them_all_that_the_rules_and_plots_use() {
    let mut site = Site::empty();
    site.list_sequencer();
    // A drive's name must stay text.
    let [_, tail] = ["head \"} 1\\", "tail"].map(|drive| site.list_node(&[drive]));
    let [sequencer, node, gateway, port] = [(); 4].map(|()| site.new_address());
    (site.file.sequencers[0].metrics, site.file.nodes[0].metrics) =
        (Some(sequencer.clone()), Some(node.clone()));
    site.save();
    site.bring_up().await;
    let mut zk = Process::spawn(
        &mut site.cli.command(&format!("zk --listen {port} --metrics {gateway} --stop-with-stdin")),
    );
    zk.line().await.unwrap();
    // Appends that are made together would share a write.
    let ledger = site.ledger().await;
    for _ in 0..500 {
        ledger.append(1).await;
    }

    // A stream's name, and a consumer's, must stay text too.
    let name = format!("{}\"}}\\", "long".repeat(30));
    for _ in 0..2 {
        site.cli.feed(&format!("log append --stream {name}"), "entry").await.ok();
    }
    site.cli.run(&format!("log cat --stream {name} --consumer \"reader")).await.ok();
    eventually(async || match get(&sequencer, "/metrics").await.1 {
        page if page.contains("milonga_consumer_lag_entries{") => Ok(()),
        page => Err(page),
    })
    .await;

    let mut pages = Vec::new();
    for server in [&sequencer, &node, &gateway] {
        eventually(async || {
            Some(get(server, "/health").await).filter(|it| it.0 != 200).map_or(Ok(()), Err)
        })
        .await;
        assert_eq!(get(server, "/").await.0, 404);
        pages.push(get(server, "/metrics").await.1);
        promtool(&["check", "metrics"], pages.last().unwrap()).await;
    }
    assert!(sample(&pages[0], "milonga_cluster_tail") > Some(500.0), "{}", pages[0]);
    assert!(
        sample(&pages[1], "milonga_request_duration_seconds_count{kind=\"write\"}") > Some(500.0)
    );
    assert_eq!(sample(&pages[2], "milonga_zk_sessions"), Some(0.0));
    let [capacity, free, reserved, available] = ["capacity", "free", "reserved", "available"]
        .map(|part| sample(&pages[0], &format!("milonga_space_{part}_bytes")).unwrap());
    assert!(capacity >= free && reserved > 0.0 && available == free - reserved, "{}", pages[0]);
    let stream = format!("milonga_largest_entries{{kind=\"stream\",name=\"{}…", "long".repeat(20));
    let is_stream = |line: &str| line.starts_with(&stream) && line.ends_with("\"} 2");
    assert!(pages[0].lines().any(is_stream), "{}", pages[0]);
    assert!(pages[0].contains("milonga_client_requests_per_second{program=\"milonga zk\",host="));

    let (pages, read) =
        (pages.concat(), |name| fs::read_to_string(Path::new(DEPLOY).join(name)).unwrap());
    let used = [read("alerts.yml"), read("dashboard.json")].concat();
    let absent = Vec::from_iter(metric_names(&used).difference(&metric_names(&pages)).copied());
    // These need TLS, a rebuild, or etcd over TLS.
    assert_eq!(
        absent,
        [
            "milonga_certificate_expiry_timestamp_seconds",
            "milonga_cluster_drive_rebuilt_ratio",
            "milonga_credentials_ok",
            "milonga_etcd_certificate_expiry_timestamp_seconds"
        ]
    );

    assert_eq!(sample(&pages, "milonga_layout_store_up"), Some(1.0));
    fs::rename(site.path("layouts"), site.path("away")).unwrap();
    unhealthy(&sequencer, "does not have the cluster's layout").await;
    assert_eq!(sample(&get(&sequencer, "/metrics").await.1, "milonga_layout_store_up"), Some(0.0));
    fs::rename(site.path("away"), site.path("layouts")).unwrap();

    site.kill(&tail);
    let is_up = format!("milonga_cluster_member_up{{member=\"{tail}\",role=\"node\"}}");
    let page = get(&sequencer, "/metrics").await.1;
    assert_eq!(
        [&is_up, "milonga_cluster_replicated"].map(|name| sample(&page, name)),
        [Some(0.0); 2]
    );
    // A supervisor must not restart a sequencer for what ails another server.
    eventually(async || {
        Some(get(&sequencer, "/health").await).filter(|it| it.0 != 200).map_or(Ok(()), Err)
    })
    .await;
}

#[tokio::test]
async fn each_alert_fires_when_it_should_and_each_plot_is_a_valid_query() {
    promtool(
        &["test", "rules", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/alerts-test.yml")],
        "",
    )
    .await;
    let dashboard: Value =
        serde_json::from_slice(&fs::read(Path::new(DEPLOY).join("dashboard.json")).unwrap())
            .unwrap();
    let queries = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["targets"].as_array().unwrap());
    let rules = queries.zip(0..).map(
        |(query, n)| serde_json::json!({ "record": format!("plot{n}"), "expr": query["expr"] }),
    );
    let rules =
        serde_json::json!({ "groups": [{ "name": "plots", "rules": Vec::from_iter(rules) }] });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, rules.to_string().replace("$__rate_interval", "1m")).unwrap();
    promtool(&["check", "rules", file.path().to_str().unwrap()], "").await;
}

#[tokio::test]
async fn a_watch_shows_the_rates_of_a_load() {
    let (site, _) = Site::with_nodes::<2>().await;
    let mut watch = Process::spawn(&mut site.cli.command("status --watch 200ms --json"));
    let is_busy = |status: Value| {
        let mut drives =
            status["rates"]["drives"].as_object().into_iter().flat_map(|it| it.values());
        status["rates"]["offsets_per_s"].as_f64() > Some(0.0)
            && drives.any(|it| it["written_bytes_per_s"].as_f64() > Some(0.0))
    };
    let until_busy =
        async { while !is_busy(serde_json::from_str(&watch.line().await.unwrap()).unwrap()) {} };
    site.ledger().await.during(bounded("rates", until_busy)).await;
}
