//! Restarting a cluster server by server, as a later release and back.

use std::os::unix::net::UnixDatagram;

use milonga_client::Offset;
use milonga_objects::{Config, Error, Map, Runtime};
use milonga_protocol::wire::Address;

use crate::support::{LIMIT, Site, connect, read_all, run};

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

/// Makes a cluster of the listed servers, as the first release would have.
async fn bring_up_as_format_1(site: &mut Site) {
    for node in site.file.nodes.clone() {
        site.format(&node.drives[0]).await;
        site.start_as(&node.address, &mut command(site, &node.address, 1)).await;
    }
    site.cli.run("cluster init").await.ok();
    for sequencer in site.file.sequencers.clone() {
        site.start_as(&sequencer.address, &mut command(site, &sequencer.address, 1)).await;
        site.cli.healthy().await;
    }
}

/// A cluster whose servers have been upgraded, and whose format has not.
async fn awaiting_its_upgrade() -> Site {
    let mut site = Site::empty();
    let [_, _] = ["a", "b"].map(|drive| site.list_node(&[drive]));
    site.list_sequencer();
    bring_up_as_format_1(&mut site).await;
    for server in site.file.servers() {
        restart(&mut site, &server, 2).await;
    }
    site
}

#[tokio::test]
async fn objects_are_written_nothing_of_format_2_until_it_is_enabled() -> Result<(), Error> {
    type Limits = Map<u8, Option<Option<u8>>>;
    let site = awaiting_its_upgrade().await;
    let runtime = Runtime::new(connect(&site.endpoint()).await, Config::default());
    let records_a_type = async || {
        let entries = read_all(runtime.client().read_log(Some(Offset(0)))).await;
        entries.iter().any(|(_, entry)| entry.windows(10).any(|it| it == b"RecordKeys"))
    };
    let map: Limits = runtime.open("m").await?;
    map.put(&0, &Some(Some(1))).await?;
    for refused in [map.put(&0, &Some(None)).await.map(drop), map.with_version(1).await.map(drop)] {
        assert!(refused.unwrap_err().to_string().contains("milonga cluster upgrade"));
    }
    // With no record of their type, the keys themselves tell.
    site.cli.run("map put m k v").await.fails(3, "have another type");
    let wrong = runtime.open_remote::<Map<f64, u8>>("m").await;
    assert!(matches!(wrong, Err(Error::WrongKeyType { .. })));
    // An empty map cannot tell, and so can get keys of two types.
    let mixed: Map<u8, String> = runtime.open("mixed").await?;
    site.cli.run("map put mixed stray v").await.ok();
    mixed.put(&0, "v").await?;
    assert!(!records_a_type().await);

    site.cli.run("cluster upgrade").await.ok();
    runtime.open::<Map<String, String>>("mixed").await?;
    site.cli.run("map put m k v").await.fails(3, "have another type");
    assert!(!records_a_type().await);
    site.cli.run("map delete mixed stray").await.ok();
    assert_eq!(runtime.open::<Map<u8, String>>("mixed").await?.range(..).await?.len(), 1);

    let map = runtime.open::<Limits>("m").await?.with_version(1).await?;
    assert!(records_a_type().await);
    map.put(&0, &Some(None)).await?;
    assert_eq!(map.get(&0).await?, Some(Some(None)));
    map.clear().await?;
    site.cli.run("map put m k v").await.fails(3, "have the type u8");
    Ok(())
}

#[tokio::test]
async fn a_backup_is_restored_only_where_its_clusters_format_is_enabled() {
    let ((source, [_, _]), target) = tokio::join!(Site::with_nodes(), awaiting_its_upgrade());
    source.cli.run("map put m k v").await.ok();
    let backup = source.cli.run("backup -").await.stdout;
    let restore = async || run(&mut target.cli.command("restore -"), &backup).await;
    restore().await.fails(3, "run `milonga cluster upgrade` first");
    target.cli.run("cluster upgrade").await.ok();
    restore().await.ok();
    assert_eq!(target.cli.run("map get m k").await.ok(), "v\n");
}

#[tokio::test]
async fn no_call_fails_and_a_release_can_be_rolled_back_until_its_format_is_enabled() {
    let mut site = Site::empty();
    let [node, other, _] = ["a", "b", "c"].map(|drive| site.list_node(&[drive]));
    let [_, _] = [(); 2].map(|()| site.list_sequencer());
    bring_up_as_format_1(&mut site).await;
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
    site.cli
        .run(&format!("node --newest-format 1 --listen {other}"))
        .await
        .fails(3, "has format 2 enabled");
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
