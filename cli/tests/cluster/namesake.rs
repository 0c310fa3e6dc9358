//! A drive that is left over from an earlier cluster of the same name.

use std::fs;

use milonga_client::{Client, Error};

use crate::support::{Site, eventually};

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
    let before = site.file.store(None).unwrap().latest().await.unwrap();
    site.cli.run("cluster recover --accept-loss").await.fails(3, "two clusters of one name");
    assert_eq!(site.file.store(None).unwrap().latest().await.unwrap(), before);
}
