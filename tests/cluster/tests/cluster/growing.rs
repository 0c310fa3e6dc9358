//! `cluster init`, `add` and `set`.

use milonga_client::Error;
use milonga_control::State;

use crate::support::{Site, connect, state_of};

#[tokio::test]
async fn a_cluster_is_made_once_and_only_of_running_nodes() {
    let mut site = Site::empty();
    site.list_sequencer();
    let [first, second] = ["first", "second"].map(|drive| site.list_node(&[drive]));
    site.commission(&first).await;
    site.cli.run("cluster init").await.fails(3, "start every node first");
    site.cli.run("status").await.fails(3, "run `milonga cluster init`");

    site.commission(&second).await;
    site.initialise().await;
    site.cli.run("cluster init").await.fails(3, "already initialised");
}

#[tokio::test]
async fn a_new_chain_takes_appends_at_once_and_no_data_moves() {
    let (mut site, [_, _]) = Site::with_nodes().await;
    let ledger = site.ledger().await;
    let [third, fourth] = ["third", "fourth"].map(|drive| site.list_node(&[drive]));
    site.commission(&third).await;
    site.commission(&fourth).await;

    let added = ledger.during(site.cli.run(&format!("cluster add {third} {fourth}"))).await.ok();
    assert_eq!(added.lines().filter(|line| line.starts_with("added ")).count(), 2, "{added}");
    let layout = site.endpoint().until_serving().await;
    assert_eq!(Vec::from_iter(layout.extents.iter().map(|it| it.chains.len())), [1, 2]);
    assert_eq!(state_of(&site.cli.healthy().await, &fourth), Some(State::Active));
    ledger.verify().await;
}

#[tokio::test]
async fn running_nodes_open_new_drives() {
    let (mut site, [first, second]) = Site::with_nodes().await;
    let ledger = site.ledger().await;
    site.list_drives(&first, &["drive-0", "new-0"]);
    site.list_drives(&second, &["drive-1", "new-1"]);
    let add = format!("cluster add {first} {second}");
    site.cli.run(&add).await.fails(3, "new-0: No such file");
    std::fs::copy(site.path("drive-0"), site.path("new-0")).unwrap();
    site.cli.run(&add).await.fails(3, "copies of one drive");
    std::fs::remove_file(site.path("new-0")).unwrap();

    site.format("new-0").await;
    site.format("new-1").await;
    ledger.during(site.cli.run(&add)).await.ok();
    let status = site.cli.healthy().await;
    let states = status.members.iter().flat_map(|node| &node.drives).map(|drive| drive.state);
    assert_eq!(Vec::from_iter(states), [State::Active; 4]);
    assert_eq!(site.cli.run(&add).await.fails(0, "a member already"), "");

    site.kill(&first);
    site.start(&first).await;
    ledger.verify().await;
}

#[tokio::test]
async fn only_a_listed_and_running_server_can_be_added() {
    let (mut site, [_, _]) = Site::with_nodes().await;
    let unlisted = site.new_address();
    site.cli.run(&format!("cluster add {unlisted}")).await.fails(2, "add a [[node]] table");
    for stopped in [site.list_node(&["drive"]), site.list_sequencer()] {
        site.cli.run(&format!("cluster add {stopped}")).await.fails(3, "start it first");
    }
}

#[tokio::test]
async fn a_standby_that_was_added_takes_over_and_the_old_sequencer_is_removed() {
    let (mut site, [_, _]) = Site::with_nodes().await;
    let (ledger, old) = (site.ledger().await, site.sequencer());
    let remove = format!("cluster remove {old}");
    site.cli.run(&remove).await.fails(3, "the only sequencer");

    let new = site.list_sequencer();
    site.start(&new).await;
    ledger.during(site.cli.run(&format!("cluster add {new}"))).await.ok();
    assert_eq!(state_of(&site.cli.healthy().await, &new), Some(State::Standby));
    site.cli.run(&remove).await.fails(3, "the active sequencer");

    ledger.during(site.stop(&old)).await;
    ledger.during(site.cli.run(&remove)).await.ok();
    assert_eq!(site.endpoint().until_serving().await.sequencers, [new]);
    ledger.verify().await;
}

#[tokio::test]
async fn a_lone_copy_takes_appends_only_once_that_is_allowed() {
    let (mut site, [first, _]) = Site::with_nodes().await;
    let (ledger, client) = (site.ledger().await, connect(&site.endpoint()).await);
    ledger.append(100).await;
    site.kill(&first);
    site.cli.until(|status| status.warnings.iter().any(|it| it.contains("halted"))).await;
    assert_eq!(client.append("refused").await, Err(Error::TooFewUnits));
    ledger.verify().await;

    site.cli.run("cluster set --min-copies 3").await.fails(2, "from 1 to 2");
    let allowed = site.cli.run("cluster set --min-copies 1").await.ok();
    assert_eq!(allowed, "appends need 1 of 2 copies\n");
    let comeback = async {
        site.start(&first).await;
        site.cli.healthy().await;
    };
    ledger.during(comeback).await;
    ledger.verify().await;
}

#[tokio::test]
async fn the_rate_of_rebuilds_is_set_and_shown() {
    let (site, _) = Site::with_nodes::<2>().await;
    site.cli.run("cluster set").await.fails(2, "--min-copies");
    site.cli.run("cluster set --rebuild-rate fast").await.fails(2, "or max");
    for (rate, told) in [("50MiB", "are limited to 50.0 MiB/s"), ("0", "are paused")] {
        let set = site.cli.run(&format!("cluster set --rebuild-rate {rate}")).await.ok();
        assert_eq!(set, format!("rebuilds {told}\n"));
        assert!(site.cli.run("status").await.ok().contains(&set));
    }
    site.cli.run("cluster set --rebuild-rate max").await.ok();
    site.cli.until(|status| status.rebuild_rate.is_none() && status.space.is_some()).await;
    assert!(site.cli.run("status").await.ok().contains("\nspace: ample, "));
}

#[tokio::test]
async fn a_drive_of_an_impossible_shape_is_wrong_usage() {
    let mut site = Site::empty();
    site.list_sequencer();
    site.list_node(&["a"]);
    site.list_node(&["b"]);
    for (flags, complaint) in
        [("", "give --size"), ("--size 44MiB", "too small"), ("--size 64MiB --shards 65", "shards")]
    {
        site.cli.run(&format!("format a {flags}")).await.fails(2, complaint);
        assert!(!site.path("a").exists());
    }
}
