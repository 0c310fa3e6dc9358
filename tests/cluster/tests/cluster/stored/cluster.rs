//! What a cluster left when its servers were killed: its layouts, and a mirrored pair of drives.
//!
//! From format 2, it wrote what `format-N.backup` has, and took that. It then appended the numbers
//! below [`LATER`] to the stream `later`, and took `later.backup` from the first.

use std::fs;
use std::path::Path;

use bytesize::MIB;
use milonga_client::{Client, StreamId};
use milonga_protocol::wire::{Address, FORMAT};
use tokio::process::Command;

use super::{Outcome, assert_whole_as_of, blocks, format_2, history, path};
use crate::support::{Cli, Site, bounded, connect, one_thread, read_all, run, start};

/// The last format that a release has stored. Its samples, and earlier ones, are never made again.
const RELEASED: u16 = 1;
/// Each drive's name, size and shards.
const DRIVES: [(&str, u64, u8); 2] = [("a", 64 * MIB, 1), ("b", 96 * MIB, 2)];
/// More than a shard takes in a row, so that both have some.
const LATER: usize = 600;

/// Starts today's servers on a copy of what the cluster of a format left. Gives its nodes too.
pub(crate) async fn start_stored(format: u16) -> (Site, [Address; 2]) {
    let (mut site, nodes) = unpack_stored(format).await;
    bring_up(&mut site).await;
    (site, nodes)
}

/// Starts every server, and waits until the cluster is healthy in today's format.
pub(crate) async fn bring_up(site: &mut Site) {
    for server in site.file.servers() {
        site.start(&server).await;
    }
    site.cli.until(|status| status.healthy && status.format == FORMAT).await;
}

/// That copy, with no server running.
pub(crate) async fn unpack_stored(format: u16) -> (Site, [Address; 2]) {
    let (mut site, folder) = (Site::empty(), path(&format!("format-{format}-cluster")));
    copy(&folder.join("."), &site.path("")).await;
    let nodes = DRIVES.map(|(name, size, _)| {
        blocks::unpack(&site.path(format!("{name}.blocks")), &site.path(name), size).unwrap();
        site.list_node(&[name])
    });
    site.list_sequencer();
    (site, nodes)
}

async fn copy(from: &Path, to: &Path) {
    run(Command::new("cp").arg("-r").arg(from).arg(to), b"").await.ok();
}

async fn assert_whole(format: u16, client: &Client) -> Outcome {
    let later = read_all(client.read_stream(StreamId::named("later"), None)).await;
    let numbers = (0..LATER).map(|number| number.to_string());
    assert_eq!(Vec::from_iter(later.into_iter().map(|(_, entry)| entry)), Vec::from_iter(numbers));
    bounded("the objects", Box::pin(assert_whole_as_of(format, client))).await
}

/// [`upgrades`](crate::upgrades) does this, and more, for format 1.
#[tokio::test]
async fn a_cluster_of_each_later_format_comes_up_whole_and_its_backups_follow_each_other() -> Outcome
{
    for format in 2..=FORMAT {
        let (site, _) = start_stored(format).await;
        assert_eq!(site.cli.run("scrub --json").await.json()["repaired"], 0);
        assert_whole(format, &connect(&site.endpoint()).await).await?;
        site.cli.run("backup today.backup --since later.backup").await.ok();

        let (new, client) = start(one_thread()).await;
        let mut restore = Cli(new.cluster_file_path()).command("restore");
        restore.arg(path(&format!("format-{format}.backup")));
        run(restore.args(["later.backup", "today.backup"].map(|name| site.path(name))), b"")
            .await
            .ok();
        assert_whole(format, &client).await?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "it writes to the source; scripts/store-samples runs it"]
async fn store_the_samples_of_this_format() -> Outcome {
    assert!(std::env::var_os("MILONGA_STORE").is_some(), "run scripts/store-samples");
    assert_ne!(FORMAT, RELEASED, "the samples of a released format stay as they are");
    // The layouts name the drives, so this keeps the checkout's path out of them.
    let mut site = Site::empty_in("/var/tmp".as_ref());
    site.list_sequencer();
    let nodes = DRIVES.map(|(name, ..)| site.list_node(&[name]));
    for ((name, size, shards), node) in DRIVES.iter().zip(&nodes) {
        site.cli.run(&format!("format --size {size} --shards {shards} {name}")).await.ok();
        site.start(node).await;
    }
    site.initialise().await;

    let client = connect(&site.endpoint()).await;
    Box::pin(history::write(&site.endpoint(), &client)).await?;
    Box::pin(format_2::write(&client)).await?;
    site.cli.run("backup whole.backup").await.ok();
    // One drive then has a segment that was closed, and the layouts have a change to tell of.
    site.stop(&nodes[1]).await;
    site.start(&nodes[1]).await;
    site.cli.healthy().await;
    let numbers = String::from_iter((0..LATER).map(|number| format!("{number}\n")));
    site.cli.feed("log append --lines --stream later", numbers).await.ok();
    site.cli.run("backup later.backup --since whole.backup").await.ok();
    site.cli.healthy().await;
    for server in [site.sequencer()].iter().chain(&nodes) {
        site.kill(server);
    }

    let folder = path(&format!("format-{FORMAT}-cluster"));
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir(&folder)?;
    for (name, ..) in DRIVES {
        blocks::pack(&site.path(name), &folder.join(format!("{name}.blocks")))?;
    }
    for name in ["layouts", "later.backup"] {
        copy(&site.path(name), &folder).await;
    }
    copy(&site.path("whole.backup"), &path(&format!("format-{FORMAT}.backup"))).await;
    Ok(())
}
