//! Drives, servers and clients that are left over from an earlier cluster of the same name.

use std::fs;

use milonga_client::{Client, Error};

use crate::support::{Site, connect, eventually};

#[tokio::test]
async fn a_drive_of_an_earlier_cluster_misleads_nobody() {
    let (mut earlier, [first, _]) = Site::with_nodes().await;
    earlier.cli.feed("log append --lines", "old\n".repeat(20)).await.ok();
    earlier.cli.run("log trim 18").await.ok();
    // So that its epoch is the higher one.
    for min_copies in [1, 2, 1, 2] {
        earlier.cli.run(&format!("cluster set --min-copies {min_copies}")).await.ok();
    }
    earlier.stop(&earlier.sequencer()).await;
    earlier.stop(&first).await;

    let (mut site, [sound, other]) = Site::with_nodes().await;
    let lines = "new\n".repeat(10);
    site.cli.feed("log append --lines", &lines).await.ok();
    fs::rename(earlier.path("drive-0"), site.path("old")).unwrap();
    drop(earlier);
    let stale = site.list_node(&["old"]);
    site.start(&stale).await;

    site.cli.run(&format!("cluster add {stale}")).await.fails(3, "an earlier cluster");
    // A seed that is slow is not waited for, so on a busy machine one try may hear only one side.
    eventually(async || match Client::connect(format!("{stale},{sound}")).await {
        Err(Error::Incompatible(why)) if why.contains("two clusters of one name") => Ok(()),
        other => Err(other),
    })
    .await;
    eventually(async || {
        let ran = site.cli.run("log cat").await;
        if ran.stdout == lines.as_bytes() { Ok(()) } else { Err(ran.stderr) }
    })
    .await;

    // With only the old drive to hear from, its layout must not pass for a lost store's.
    for server in [site.sequencer(), sound, other] {
        site.kill(&server);
    }
    site.cli.run("log read 19 --timeout 1s").await.fails(3, "earlier cluster");
    let before = site.file.store(None).unwrap().latest().await.unwrap();
    site.cli.run("cluster recover --accept-loss").await.fails(3, "two clusters of one name");
    assert_eq!(site.file.store(None).unwrap().latest().await.unwrap(), before);
}

#[tokio::test]
async fn a_sequencer_whose_store_has_come_to_hold_another_cluster_takes_no_new_client() {
    let ((earlier, _), (later, _)) = tokio::join!(Site::with_nodes::<2>(), Site::with_nodes::<2>());
    fs::remove_dir_all(earlier.path("layouts")).unwrap();
    fs::rename(later.path("layouts"), earlier.path("layouts")).unwrap();
    // The search for gateways names the same cause, and may be the first to hear of it.
    let warning = "nothing can fail over: the layout store holds another cluster of this name";
    assert!(!earlier.cli.warns(warning).await.healthy);
    earlier.cli.feed("log append", "lost").await.fails(3, "holds another cluster of this name");
}

#[tokio::test]
async fn a_client_of_an_earlier_cluster_gets_no_token_from_the_sequencer_of_a_later_one() {
    let ((mut earlier, _), mut later) = (Site::with_nodes::<2>().await, Site::empty());
    let client = connect(&earlier.endpoint()).await;
    earlier.stop(&earlier.sequencer()).await;
    later.file.sequencers.clone_from(&earlier.file.sequencers);
    for drive in ["head", "last"] {
        later.list_node(&[drive]);
    }
    later.bring_up().await;
    let appended = client.append("lost").await;
    assert!(
        matches!(&appended, Err(Error::Incompatible(why)) if why.contains("another cluster")),
        "{appended:?}"
    );
    assert_eq!(later.cli.run("log check").await.ok(), "0\n");
}
