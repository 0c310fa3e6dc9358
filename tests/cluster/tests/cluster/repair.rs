//! An entry that rots on a drive: `inspect`, reads and `scrub`.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use milonga_client::{Bytes, Error, Offset, Slot};
use milonga_protocol::wire::Address;
use serde_json::{Value, json};

use crate::support::{Site, connect};

const ENTRIES: usize = 100;
const DRIVES: [&str; 2] = ["drive-0", "drive-1"];

/// A mirrored pair that is stopped, and the entry to damage.
struct Stopped {
    site: Site,
    nodes: [Address; 2],
    offset: Offset,
    payload: Bytes,
}

impl Stopped {
    async fn new() -> Self {
        let (mut site, nodes) = Site::with_nodes().await;
        let ledger = site.ledger().await;
        ledger.append(ENTRIES).await;
        for server in site.file.servers() {
            site.stop(&server).await;
        }
        let (offset, payload) = ledger.entries().swap_remove(ENTRIES / 2);
        Self { site, nodes, offset, payload }
    }

    fn damage(&self, drive: &str) {
        let path = self.site.path(drive);
        let image = fs::read(&path).unwrap();
        let at = image.windows(self.payload.len()).position(|bytes| bytes == self.payload).unwrap();
        let file = File::options().write(true).open(path).unwrap();
        file.write_all_at(b"!", at as u64).and_then(|()| file.sync_all()).unwrap();
    }

    async fn start(&mut self) {
        for server in self.nodes.clone().into_iter().chain([self.site.sequencer()]) {
            self.site.start(&server).await;
        }
        self.site.cli.until(|status| status.writable).await;
    }
}

#[tokio::test]
async fn inspect_names_a_damaged_entry_and_changes_no_byte() {
    let pair = Stopped::new().await;
    let cli = &pair.site.cli;
    assert!(cli.run("inspect drive-0").await.ok().contains(&format!("entries: {ENTRIES},")));
    pair.damage("drive-0");
    let image = fs::read(pair.site.path("drive-0")).unwrap();

    let text = cli.run("inspect drive-0").await.fails(3, "run `milonga scrub`");
    assert!(text.contains(&format!("the entries at offsets {}\n", pair.offset)), "{text}");
    let report = cli.run("inspect drive-0 --json").await.fails(3, "damaged");
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["shards"][0]["corrupt_offsets"], json!([pair.offset]));
    assert!(fs::read(pair.site.path("drive-0")).unwrap() == image);
}

#[tokio::test]
async fn a_read_comes_from_the_mirror() {
    let mut pair = Stopped::new().await;
    // Reads go to the end of the chain first.
    pair.damage("drive-1");
    pair.start().await;
    let client = connect(&pair.site.endpoint()).await;
    assert_eq!(client.read(pair.offset).await, Ok(Slot::Data(pair.payload.clone())));
    let met_damage = |drive: &milonga_control::DriveStatus| drive.corruptions > 0;
    pair.site.cli.until(|it| it.members.iter().flat_map(|it| &it.drives).any(met_damage)).await;
}

#[tokio::test]
async fn scrub_repairs_a_damaged_copy_for_good() {
    let mut pair = Stopped::new().await;
    pair.damage("drive-0");
    pair.start().await;
    pair.site.cli.run("inspect drive-0").await.fails(3, "in use");
    for repaired in [1, 0] {
        let report = pair.site.cli.run("scrub --json").await.json();
        assert_eq!(
            json!([report["entries"], report["copies"], report["repaired"], report["unrepaired"]]),
            json!([ENTRIES, 2 * ENTRIES, repaired, 0])
        );
    }
    pair.site.stop(&pair.nodes[0]).await;
    let text = pair.site.cli.run("inspect drive-0").await.ok();
    assert!(text.contains(&format!("entries: {ENTRIES},")), "{text}");
}

#[tokio::test]
async fn damage_to_every_copy_is_reported_and_never_taken_for_a_hole() {
    let mut pair = Stopped::new().await;
    DRIVES.iter().for_each(|drive| pair.damage(drive));
    pair.start().await;
    let client = connect(&pair.site.endpoint()).await;
    assert!(matches!(client.read(pair.offset).await, Err(Error::Corrupt(_))));
    assert!(client.fill(pair.offset).await.is_err());
    let (cli, next) = (&pair.site.cli, pair.offset.next());
    for command in ["log cat".into(), format!("log read {}", pair.offset)] {
        let ran = cli.run(&command).await;
        ran.fails(3, &format!("offset {}: ", pair.offset));
        ran.fails(3, &format!("read on from {next}"));
    }
    cli.run(&format!("log cat --from {next}")).await.ok();
    let complaint = format!("damage is left at offsets {};", pair.offset);
    pair.site.cli.run("scrub").await.fails(3, &complaint);
}

#[tokio::test]
async fn a_scrub_repairs_a_superblock_so_that_the_drive_outlives_the_other() {
    let (mut site, [head, _]) = Site::with_nodes().await;
    let destroy = |site: &Site, position| {
        let drive = std::fs::File::options().write(true).open(site.path("drive-0")).unwrap();
        drive.write_all_at(&[0xa5; 4096], position).and_then(|()| drive.sync_all()).unwrap();
    };
    destroy(&site, milonga_node::Superblock::COPIES[0]);
    let told = site.cli.run("scrub").await.ok();
    assert!(told.contains("repaired: 1,") && told.contains("a copy of the superblock"), "{told}");
    site.kill(&head);
    destroy(&site, milonga_node::Superblock::COPIES[1]);
    site.start(&head).await;
    site.cli.healthy().await;
}
