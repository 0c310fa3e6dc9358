//! What scripts rely on in `milonga log` and `milonga status`: output, JSON and exit statuses.

use milonga_client::{Client, MAX_PAYLOAD, Offset, StreamId};
use milonga_local::LocalCluster;
use milonga_protocol::transport::{Peers, Routes};
use milonga_protocol::wire::UnitOp;
use serde_json::json;

use crate::support::{Cli, Process, Site, leave_hole, noise, on_every_shape};

on_every_shape!(
    an_entry_comes_back_byte_for_byte,
    lines_get_their_offsets_in_input_order,
    an_offset_without_data_is_status_1,
    a_follower_prints_each_entry_as_it_comes,
    a_stream_with_no_entries_is_named_and_gets_no_mark,
);

async fn an_entry_comes_back_byte_for_byte(cluster: &mut LocalCluster, _: Client) {
    let cli = Cli(cluster.cluster_file_path());
    let largest = noise(0, MAX_PAYLOAD);
    assert_eq!(cli.feed("log append", &largest).await.ok(), "0\n");
    assert!(cli.run("log read 0").await.stdout == largest);

    assert_eq!(cli.feed("log append --json", "é\n").await.json(), json!({ "offset": 1 }));
    assert_eq!(
        cli.run("log read 1 --json").await.json(),
        json!({ "offset": 1, "state": "data", "base64": "w6kK", "text": "é\n" })
    );

    cli.feed("log append", vec![0; MAX_PAYLOAD + 1]).await.fails(3, "over the limit of");
    assert_eq!(cli.run("log check").await.ok(), "2\n");
    assert_eq!(cli.run("log check --json").await.json(), json!({ "tail": 2 }));
}

async fn lines_get_their_offsets_in_input_order(cluster: &mut LocalCluster, _: Client) {
    let cli = Cli(cluster.cluster_file_path());
    assert_eq!(cli.feed("log append --lines --stream s", "a\n\nb").await.ok(), "0\n1\n2\n");

    let input: String = (0..200).map(|number| format!("{number}\n")).collect();
    let printed = cli.feed("log append --lines --in-flight 32", &input).await.ok();
    let offsets = printed.lines().map(|offset| offset.parse::<u64>().unwrap());
    let mut landed: Vec<_> = offsets.zip(input.split_inclusive('\n')).collect();
    landed.sort();
    let in_log_order: String = landed.iter().map(|(_, line)| *line).collect();

    assert_eq!(landed.len(), 200);
    assert_eq!(cli.run("log cat --from 3").await.ok(), in_log_order);
    assert_eq!(cli.run("log cat --stream s").await.ok(), "a\n\nb\n");
}

async fn an_offset_without_data_is_status_1(cluster: &mut LocalCluster, _: Client) {
    let cli = Cli(cluster.cluster_file_path());
    cli.feed("log append --lines", "a\nb").await.ok();
    assert_eq!(leave_hole(&cluster.endpoint(), &[]).await.0, 2);

    assert_eq!(cli.run("log read 2").await.fails(1, "unwritten"), "");
    assert_eq!(cli.run("log fill 2").await.ok(), "junk\n");
    assert_eq!(cli.run("log fill 1").await.ok(), "data\n");
    let junk = cli.run("log read 2 --json").await.fails(1, "junk");
    assert_eq!(junk, "{\"offset\":2,\"state\":\"junk\"}\n");

    assert_eq!(cli.run("log trim 1").await.ok(), "");
    cli.run("log read 0").await.fails(1, "trimmed");
    cli.run("log cat --from 0").await.fails(1, "trimmed");
    assert_eq!(cli.run("log cat").await.ok(), "b\n");
    for beyond in ["log fill 3", "log trim 4"] {
        cli.run(beyond).await.fails(3, "the log's next offset is 3");
    }
}

async fn a_follower_prints_each_entry_as_it_comes(cluster: &mut LocalCluster, _: Client) {
    let cli = Cli(cluster.cluster_file_path());
    let mut follower = Process::spawn(&mut cli.command("log cat --follow --stream s"));
    for line in ["first", "second"] {
        cli.feed("log append --stream other", "noise").await.ok();
        cli.feed("log append --stream s", line).await.ok();
        assert_eq!(follower.line().await.unwrap(), line);
    }
}

async fn a_stream_with_no_entries_is_named_and_gets_no_mark(cluster: &mut LocalCluster, _: Client) {
    let (cli, endpoint) = (Cli(cluster.cluster_file_path()), cluster.endpoint());
    cli.feed("log append --lines --stream orders", "a\nb\nc\nd").await.ok();
    cli.run("log trim 1").await.ok();
    for command in ["log trim 3", "log cat", "log cat --from 4"] {
        let ran = cli.run(&format!("{command} --stream ordrs")).await;
        assert_eq!(ran.fails(0, "the stream \"ordrs\" has no entries"), "");
    }
    cli.run("log trim --stream ordrs 5").await.fails(3, "the log's next offset is 4");
    assert_eq!(cli.run("log cat --stream orders --from 4").await.stderr, "");
    let trim = cli.run("log trim --stream orders --json 2").await;
    assert_eq!((trim.json(), &*trim.stderr), (json!({ "offset": 2, "empty": false }), ""));

    // A trim of all the rest is cut short once it has reached the heads, and is run again.
    let view = Routes::new(endpoint.until_serving().await, &mut Peers::new(endpoint.dialer()));
    let (orders, below) = (StreamId::named("orders"), Offset(4));
    for (_, chain) in view.shares() {
        chain.head().perform(UnitOp::Trim { stream: Some(orders), below }).await.unwrap();
    }
    let trim = cli.run("log trim --stream orders --json 4").await;
    assert_eq!(trim.json(), json!({ "offset": 4, "empty": true }));
    for unit in view.shares().flat_map(|(_, chain)| chain.units()) {
        assert_eq!(unit.marks(None).await.unwrap().streams, [(orders, below)]);
    }
}

#[tokio::test]
async fn the_status_has_the_fields_that_scripts_read() {
    let (site, [node, _]) = Site::with_nodes().await;
    site.cli.feed("log append", "").await.ok();
    let status = site.cli.run("status --json --wait 80s").await.json();
    let (sequencer, member) = (&status["members"][0], &status["members"][1]);
    let drive = &member["drives"][0];
    assert_eq!(
        json!([status["tail"], status["healthy"], sequencer["role"], sequencer["state"]]),
        json!([1, true, "sequencer", "active"])
    );
    assert_eq!(
        json!([member["role"], member["address"], drive["path"], drive["state"]]),
        json!(["node", node, site.path("drive-0"), "active"])
    );
    assert!([&status["epoch"], &member["pid"], &drive["free_bytes"]].iter().all(|it| it.is_u64()));
    assert!(drive["id"].is_string());
}
