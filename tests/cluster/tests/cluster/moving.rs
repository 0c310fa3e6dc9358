//! Drives that are copied, put back and moved, and servers that get new addresses.

use std::fs;

use milonga_protocol::wire::Address;

use crate::support::Site;

async fn stop_all(site: &mut Site) {
    for server in site.file.servers() {
        site.stop(&server).await;
    }
}

async fn start_all(site: &mut Site) {
    for server in site.file.servers().iter().rev() {
        site.start(server).await;
    }
}

#[tokio::test]
async fn a_snapshot_that_is_put_back_in_a_clean_stop_waits_for_its_mirror_and_is_rebuilt() {
    let (mut site, [head, last]) = Site::with_nodes().await;
    let ledger = site.ledger().await;
    ledger.append(100).await;
    fs::copy(site.path("drive-0"), site.path("snapshot")).unwrap();
    ledger.append(100).await;
    stop_all(&mut site).await;
    fs::rename(site.path("snapshot"), site.path("drive-0")).unwrap();

    for server in [head, site.sequencer()] {
        site.start(&server).await;
    }
    assert!(!site.cli.warns("less than it held").await.healthy);
    site.cli.run("cluster recover").await.fails(3, "--accept-copy");
    site.start(&last).await;
    site.cli.healthy().await;
    site.kill(&last);
    ledger.verify().await;
}

#[tokio::test]
async fn drives_are_found_when_they_change_places_and_every_address_changes() {
    let (mut site, _) = Site::with_nodes::<2>().await;
    site.cli.feed("log append --lines", "before\n").await.ok();
    stop_all(&mut site).await;
    for (from, to) in [("drive-0", "shelf"), ("drive-1", "drive-0"), ("shelf", "drive-1")] {
        fs::rename(site.path(from), site.path(to)).unwrap();
    }
    let [sequencer, first, second]: [Address; 3] = [(); 3].map(|()| site.new_address());
    site.file.sequencers[0].address = sequencer;
    for (node, (address, rack)) in site.file.nodes.iter_mut().zip([(&first, "a"), (&second, "b")]) {
        (node.address, node.rack) = (address.clone(), rack.into());
    }
    site.save();
    start_all(&mut site).await;

    site.cli.run("status --wait 1min").await.ok();
    site.cli.feed("log append --lines", "after\n").await.ok();
    assert_eq!(site.cli.run("log cat").await.ok(), "before\nafter\n");
    let status = site.cli.run("status").await;
    let chain =
        status.ok().lines().last().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!((chain, status.stderr), (format!("from 0 on a, b {second}, {first}"), "".into()));
}

#[tokio::test]
async fn a_running_sequencer_follows_a_node_to_the_address_that_its_file_comes_to_give() {
    let (mut site, [head, _]) = Site::with_nodes().await;
    let ledger = site.ledger().await;
    ledger.append(100).await;
    site.stop(&head).await;
    let moved = site.new_address();
    site.file.nodes[0].address = moved.clone();
    site.save();
    site.start(&moved).await;
    site.cli.run("status --wait 1min").await.ok();
    ledger.append(100).await;
    ledger.verify().await;
}

#[tokio::test]
async fn a_clone_is_refused_by_init_and_by_add() {
    let mut site = Site::empty();
    site.list_sequencer();
    let [original, clone] = ["original", "clone"].map(|drive| site.list_node(&[drive]));
    site.format(site.path("original")).await;
    fs::copy(site.path("original"), site.path("clone")).unwrap();
    site.start(&original).await;
    site.start(&clone).await;
    site.cli.run("cluster init").await.fails(3, "is a clone of");

    let listed = site.file.nodes.remove(1);
    let mirror = site.list_node(&["mirror"]);
    site.commission(&mirror).await;
    site.initialise().await;
    site.file.nodes.push(listed);
    site.save();
    site.cli.run(&format!("cluster add {clone}")).await.fails(3, "is a clone of");
    let status = site.cli.warns("is a clone of").await;
    assert_eq!((status.healthy, status.members.len()), (true, 3));
}
