//! Servers that start before what they need is there.

use std::fs;

use crate::support::Site;

/// Neither is ever called. No machine has this address, and the name is refused before any lookup
/// leaves the machine, since it has an empty label.
const NO_ADDRESS: &str = "192.0.2.1";
const NO_NAME: &str = "not..yet";

#[test]
fn the_units_restart_for_ever_after_any_failure_but_wrong_usage() {
    for role in ["node", "sequencer", "zk"] {
        let path =
            format!("{}/../../deploy/systemd/milonga-{role}.service", env!("CARGO_MANIFEST_DIR"));
        let unit = fs::read_to_string(path).unwrap();
        for setting in
            ["Restart=on-failure", "RestartPreventExitStatus=2", "StartLimitIntervalSec=0"]
        {
            assert!(unit.lines().any(|line| line == setting), "{role} lacks {setting}");
        }
    }
}

#[tokio::test]
async fn what_may_be_late_is_status_3_and_a_mistake_is_status_2() {
    let mut site = Site::empty();
    (site.file.copies, site.file.min_copies) = (1, 1);
    let (sequencer, node) = (site.list_sequencer(), site.list_node(&["drive-0"]));
    site.bring_up().await;
    let gateway = site.new_address();
    let late_name = format!("{NO_NAME}:7400");
    site.cli.run(&format!("zk --listen {gateway} --metrics {late_name}")).await.fails(3, NO_NAME);
    site.kill(&node);
    site.kill(&sequencer);
    for role in ["node", "sequencer"] {
        site.cli.run(&format!("{role} --metrics {late_name}")).await.fails(3, NO_NAME);
    }
    fs::remove_file(site.path("drive-0")).unwrap();
    site.cli.run("node").await.fails(3, "drive-0");

    let text = fs::read_to_string(&site.cli.0).unwrap();
    fs::write(site.path("mistaken.toml"), format!("copys = 2\n{text}")).unwrap();
    for role in ["node", "sequencer", "zk"] {
        let run = async |flag, name| {
            site.cli.run(&format!("{role} {flag} {}", site.path(name).display())).await
        };
        run("--tls", "unmounted").await.fails(3, "unmounted");
        run("--cluster", "unmounted/cluster.toml").await.fails(3, "unmounted");
        run("--cluster", "mistaken.toml").await.fails(2, "copys");
    }
    site.cli.run(&format!("sequencer --listen {gateway}")).await.fails(2, "--listen must name");
    site.cli.run(&format!("node --listen {gateway}")).await.fails(2, "cannot tell which");

    site.list_sequencer();
    site.list_node(&["other"]);
    for (host, flags) in [(NO_NAME, ""), (NO_ADDRESS, "--insecure")] {
        site.save();
        let text = fs::read_to_string(&site.cli.0).unwrap().replace(node.host(), host);
        fs::write(&site.cli.0, text).unwrap();
        for command in [
            "node".into(),
            "node --drive drive".into(),
            "sequencer".into(),
            format!("node --listen {host}:{}", node.port()),
            format!("sequencer --listen {host}:{}", sequencer.port()),
            format!("zk --listen {host}:2181"),
        ] {
            site.cli.run(&format!("{command} {flags}")).await.fails(3, host);
        }
    }
}

#[tokio::test]
async fn a_drive_that_comes_after_its_node_is_served() {
    let mut site = Site::empty();
    site.list_sequencer();
    let [node, _] = [["a", "late"], ["b", "c"]].map(|drives| site.list_node(&drives));
    site.bring_up().await;
    let ledger = site.ledger().await;
    ledger.append(300).await;

    site.stop(&node).await;
    fs::rename(site.path("late"), site.path("away")).unwrap();
    site.start(&node).await;
    site.cli.until(|status| !status.healthy).await;
    fs::rename(site.path("away"), site.path("late")).unwrap();
    site.cli.healthy().await;
    ledger.append(300).await;
    ledger.verify().await;
}
