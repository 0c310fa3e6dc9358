//! `cluster drain`, `remove` and `replace`. Each test ends by reading without the old drives.

use milonga_control::State;

use crate::support::{Site, eventually, state_of};

#[tokio::test]
async fn a_drained_node_is_not_needed_until_it_is_added_again() {
    let (mut site, [first, second, _]) = Site::with_nodes().await;
    let ledger = site.ledger().await;
    let drained = ledger.during(site.cli.run(&format!("cluster drain {first}"))).await.ok();
    assert!(drained.starts_with("drained ") && drained.contains(first.as_str()), "{drained}");
    assert_eq!(state_of(&site.cli.healthy().await, &first), Some(State::Spare));
    let drain_second = format!("cluster drain {second}");
    site.cli.run(&drain_second).await.fails(3, "cannot keep 2 copies");

    let added = site.cli.run(&format!("cluster add {first}")).await.ok();
    assert!(added.starts_with("added ") && added.contains(first.as_str()), "{added}");
    ledger.during(site.cli.run(&drain_second)).await.ok();
    site.kill(&second);
    ledger.verify().await;
}

#[tokio::test]
async fn one_of_two_chains_is_removed_with_no_spare() {
    let (mut site, [_, _, third, fourth]) = Site::with_nodes().await;
    let ledger = site.ledger().await;
    for node in [&third, &fourth] {
        let removal = ledger.during(site.cli.run(&format!("cluster remove {node}"))).await;
        assert!(removal.fails(0, "out of the cluster file").starts_with("removed "));
        site.kill(node);
    }
    assert_eq!(site.endpoint().until_serving().await.members.len(), 2);
    site.cli.healthy().await;
    ledger.verify().await;
}

#[tokio::test]
async fn a_live_node_and_a_dead_one_are_replaced() {
    let (mut site, [live, dead]) = Site::with_nodes().await;
    let ledger = site.ledger().await;
    let [third, fourth] = ["third", "fourth"].map(|drive| site.list_node(&[drive]));
    site.commission(&third).await;
    site.commission(&fourth).await;
    ledger.during(site.cli.run(&format!("cluster replace {live} --with {third}"))).await.ok();
    site.kill(&live);

    site.kill(&dead);
    site.cli.run(&format!("cluster replace {dead} --with {fourth}")).await.ok();
    ledger.append(100).await;
    site.cli.healthy().await;
    ledger.verify().await;
}

#[tokio::test]
async fn one_drive_is_replaced_while_its_node_serves_the_other() {
    let mut site = Site::empty();
    site.list_sequencer();
    let (node, mirror) = (site.list_node(&["old", "other"]), site.list_node(&["a", "b"]));
    site.bring_up().await;
    let ledger = site.ledger().await;
    site.list_drives(&node, &["other", "new"]);
    site.format("new").await;

    ledger.during(site.cli.run(&format!("cluster replace {node} --drive old"))).await.ok();
    let status = site.cli.healthy().await;
    let drives = &status.members.iter().find(|member| member.address == node).unwrap().drives;
    let mut paths: Vec<_> = drives.iter().map(|drive| site.path(&drive.path)).collect();
    paths.sort();
    assert_eq!(paths, [site.path("new"), site.path("other")]);
    // The node has let go of it.
    eventually(async || std::fs::File::open(site.path("old")).unwrap().try_lock()).await;

    site.kill(&mirror);
    ledger.verify().await;
}

#[tokio::test]
async fn one_drive_is_drained_and_removed_by_its_id_while_its_node_serves_the_other() {
    let mut site = Site::empty();
    site.list_sequencer();
    let (node, mirror) = (site.list_node(&["old", "other"]), site.list_node(&["a", "b"]));
    site.bring_up().await;
    let ledger = site.ledger().await;
    let drives = async || {
        let mut members = site.cli.healthy().await.members.into_iter();
        members.find(|member| member.address == node).unwrap().drives
    };

    ledger.during(site.cli.run(&format!("cluster drain {node} --drive ./old"))).await.ok();
    let [old, other] = <[_; 2]>::try_from(drives().await).unwrap();
    assert_eq!([old.state, other.state], [State::Spare, State::Active]);
    ledger.during(site.cli.run(&format!("cluster remove {node} --drive {}", old.id))).await.ok();
    assert_eq!(Vec::from_iter(drives().await.iter().map(|drive| drive.id)), [other.id]);

    site.kill(&mirror);
    ledger.verify().await;
}

#[tokio::test]
async fn repeating_a_replacement_spares_the_new_drive_at_the_same_path() {
    let mut site = Site::empty();
    site.list_sequencer();
    let (node, mirror) = (site.list_node(&["slot", "other"]), site.list_node(&["a", "b"]));
    site.bring_up().await;
    let ledger = site.ledger().await;
    ledger.append(300).await;
    site.kill(&node);
    site.cli.run("format --force slot").await.ok();
    site.start(&node).await;

    let replace = format!("cluster replace {node} --drive slot");
    site.cli.run(&replace).await.ok();
    site.cli.run(&replace).await.fails(3, "has no new drive");
    site.cli.healthy().await;
    assert_eq!(site.endpoint().until_serving().await.members.len(), 4);
    site.kill(&mirror);
    ledger.verify().await;
}

#[tokio::test]
async fn a_drive_that_was_removed_replaces_another() {
    let (mut site, [first, second, third]) = Site::with_nodes().await;
    let ledger = site.ledger().await;
    for command in [format!("remove {first}"), format!("replace {third} --with {first}")] {
        ledger.during(site.cli.run(&format!("cluster {command}"))).await.ok();
    }
    site.kill(&third);
    site.kill(&second);
    ledger.verify().await;
}

#[tokio::test]
async fn what_would_harm_the_cluster_or_names_nothing_is_refused() {
    let (mut site, [node, _]) = Site::with_nodes().await;
    let (sequencer, stranger) = (site.sequencer(), site.new_address());
    let before = site.cli.healthy().await.epoch;
    for (command, complaint) in [
        (format!("drain {node}"), "cannot keep 2 copies"),
        (format!("remove {node} --drive drive-0"), "cannot keep 2 copies"),
        (format!("replace {node}"), "has no new drive"),
        (format!("remove {node} --drive drive-1"), "has no drive drive-1; it has"),
        (format!("remove {stranger}"), "has no node at"),
    ] {
        assert_eq!(site.cli.run(&format!("cluster {command}")).await.fails(3, complaint), "");
    }
    site.cli.run(&format!("cluster drain {sequencer}")).await.fails(2, "is a sequencer");
    assert_eq!(site.cli.healthy().await.epoch, before);
}
