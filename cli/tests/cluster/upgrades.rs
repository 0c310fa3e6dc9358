//! Restarting a cluster server by server, as a later release and back.

use std::os::unix::net::UnixDatagram;

use milonga_wire::Address;

use crate::support::{LIMIT, Site};

fn command(site: &Site, server: &Address, format: u16) -> tokio::process::Command {
    let is_node = site.file.nodes.iter().any(|node| node.address == *server);
    site.cli.command(&format!(
        "{} --threads 2 --newest-format {format}",
        if is_node { "node" } else { "sequencer" }
    ))
}

async fn restart(site: &mut Site, server: &Address, format: u16) {
    site.stop(server).await;
    site.start_as(server, &mut command(site, server, format)).await;
    site.cli.run("status --wait 80s").await.ok();
}

#[tokio::test]
async fn no_call_fails_and_a_release_can_be_rolled_back_until_its_format_is_enabled() {
    let mut site = Site::empty();
    let [node, other, _] = ["a", "b", "c"].map(|drive| site.list_node(&[drive]));
    let [_, _] = [(); 2].map(|()| site.list_sequencer());
    site.bring_up().await;
    let ledger = site.ledger().await;
    let upgrade = async {
        for server in site.file.servers() {
            site.cli.run("cluster upgrade --format 2").await.fails(3, "does not know format 2");
            restart(&mut site, &server, 2).await;
        }
        site.cli.run("status").await.fails(0, "every server knows format 2");
        // This does not wait for the node to be taken back, which a flapping one is only slowly.
        for format in [1, 2] {
            site.stop(&node).await;
            site.start_as(&node, &mut command(&site, &node, format)).await;
        }
        site.cli.until(|status| status.format == 1 && status.writable).await;
        site.cli.run("cluster upgrade --format 2").await.ok();
    };
    ledger.during(upgrade).await;
    ledger.verify().await;
    let status = site.cli.until(|status| status.format == 2).await;
    assert!(
        status.members.iter().all(|it| it.version.as_deref() == Some(env!("CARGO_PKG_VERSION")))
    );

    site.stop(&other).await;
    site.cli.run(&format!("node --listen {other}")).await.fails(3, "has format 2 enabled");
    site.cli.run("status --wait 0s").await.fails(3, "not whole");
}

#[tokio::test]
async fn systemd_is_told_when_a_server_is_ready() {
    let mut site = Site::empty_in("/var/tmp".as_ref());
    let (sequencer, _) = (site.list_sequencer(), site.list_node(&["drive"]));
    let (systemd, mut word) = (UnixDatagram::bind(site.path("notify")).unwrap(), [0; 512]);
    site.start_as(
        &sequencer,
        command(&site, &sequencer, 1).env("NOTIFY_SOCKET", site.path("notify")),
    )
    .await;
    systemd.set_read_timeout(Some(LIMIT)).and_then(|()| systemd.recv(&mut word)).unwrap();
    assert!(word.starts_with(b"READY=1\n"));
}
