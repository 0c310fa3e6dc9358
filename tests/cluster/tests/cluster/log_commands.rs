//! What scripts rely on in `milonga log` and `milonga status`: output, JSON and exit statuses.

use std::fs::{self, File};
use std::ops::Range;
use std::slice;
use std::time::{Duration, SystemTime};

use milonga_client::{Client, MAX_PAYLOAD, Offset, StreamId};
use milonga_local::LocalCluster;
use milonga_protocol::transport::{Peers, Routes};
use milonga_protocol::wire::UnitOp;
use serde_json::{Value, json};

use crate::support::{
    Cli, Process, Site, eventually, first_chain, leave_hole, noise, on_every_shape, one_thread,
    patient, read_all, run, start,
};

on_every_shape!(
    an_entry_comes_back_byte_for_byte,
    lines_keep_their_order_and_get_their_offsets,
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

async fn lines_keep_their_order_and_get_their_offsets(cluster: &mut LocalCluster, _: Client) {
    let cli = Cli(cluster.cluster_file_path());
    assert_eq!(cli.feed("log append --lines --stream s", "a\n\nb").await.ok(), "0\n1\n2\n");

    let numbers = |range: Range<u64>| String::from_iter(range.map(|number| format!("{number}\n")));
    let mut offsets = Vec::new();
    for (flag, lines) in [("--in-flight 1", 3..10), ("--in-flight 32", 10..200), ("", 200..5000)] {
        let printed = cli.feed(&format!("log append --lines {flag}"), numbers(lines)).await.ok();
        offsets.extend(printed.lines().map(|offset| offset.parse::<Value>().unwrap()));
    }
    assert!(cat(&cli, "--from 3").await.iter().map(|entry| &entry["offset"]).eq(&offsets));
    assert!(cli.run("log cat --from 3").await.ok() == numbers(3..5000));
    assert_eq!(cli.run("log cat --stream s").await.ok(), "a\n\nb\n");
}

/// What `log cat --json` prints with these flags.
async fn cat(cli: &Cli, flags: &str) -> Vec<Value> {
    let printed = cli.run(&format!("log cat --json {flags}")).await.ok();
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn a_slow_pipe_gets_each_offset_and_a_line_in_doubt_gets_its_remedy() {
    let (mut cluster, _) = start(patient()).await;
    let (cli, errors) = (Cli(cluster.cluster_file_path()), cluster.directory().join("errors"));
    let mut command = cli.command("log append --lines --json --timeout 3s");
    let mut writer = Process::spawn(command.stderr(File::create(&errors).unwrap()));
    for (input, receipt) in
        [("one\ntw", r#"{"line":1,"offset":0}"#), ("o\n", r#"{"line":2,"offset":1}"#)]
    {
        writer.feed(input);
        assert_eq!(writer.line().await.unwrap(), receipt);
    }

    let mirror = first_chain(&cluster).await.remove(1);
    cluster.server(&mirror).pause().unwrap();
    writer.feed("three\n");
    assert_eq!(writer.line().await, None);
    assert_eq!(writer.wait().await.code(), Some(4));
    cluster.server(&mirror).resume().unwrap();

    let error = fs::read_to_string(errors).unwrap();
    assert!(error.contains("line 3 may have been appended, at offset 2;"), "{error}");
    let remedy = error.split('`').find_map(|quoted| quoted.strip_prefix("milonga log settle "));
    let settle = format!("log settle --json {}", remedy.expect(&error));
    assert_eq!(cli.run(&settle).await.json(), json!({ "offset": 2 }));
    assert_eq!(cli.run("log cat").await.ok(), "one\ntwo\nthree\n");
}

#[tokio::test]
async fn a_full_log_has_exactly_the_lines_whose_offsets_were_printed() {
    const LINE: usize = 128 << 10;
    let (cluster, client) = start(one_thread()).await;
    let line = |number: usize| format!("{number:08}").repeat(LINE / 8);
    let count = cluster.options().shape.drive_size as usize / LINE;
    let input = String::from_iter((0..count).map(|number| line(number) + "\n"));
    let ran = Cli(cluster.cluster_file_path()).feed("log append --lines", input).await;
    let printed = ran.fails(3, "the log is full");

    let offsets = printed.lines().map(|offset| offset.parse::<Offset>().unwrap());
    let expected = Vec::from_iter(offsets.zip((0..).map(|number| line(number).into())));
    assert!(!expected.is_empty() && read_all(client.read_log(None)).await == expected);
}

#[tokio::test]
async fn an_append_after_the_wrong_entry_is_status_3_and_names_the_right_one() {
    let (cluster, _) = start(one_thread()).await;
    let cli = Cli(cluster.cluster_file_path());
    let after = async |last: &str, payload| {
        cli.feed(&format!("log append --stream s --stream all --after {last}"), payload).await
    };
    cli.feed("log append --stream all", "other").await.ok();
    after("0", "no").await.fails(3, "the stream \"s\" has no entries");
    let first = after("none", "first").await.ok();
    for wrong in ["none", "0"] {
        let named = format!("has its last entry at offset {first}");
        assert_eq!(after(wrong, "no").await.fails(3, &named), "");
    }
    let second = after(&first, "second").await.ok();
    assert_eq!(cli.run("log cat --stream all").await.ok(), "other\nfirst\nsecond\n");

    cli.run(&format!("log trim --stream s {second}")).await.ok();
    after(&first, "no").await.fails(3, "is trimmed below");
}

#[tokio::test]
async fn cat_starts_at_a_time_that_it_printed() {
    let (cluster, _) = start(one_thread()).await;
    let cli = Cli(cluster.cluster_file_path());
    for (stream, payload) in [("s", "a"), ("other", "b"), ("s", "c")] {
        cli.feed(&format!("log append --stream {stream}"), payload).await.ok();
    }
    let entries = cat(&cli, "").await;
    let time = entries[1]["time"].as_str().unwrap();
    let fields =
        json!({ "offset": 1, "state": "data", "time": time, "base64": "Yg==", "text": "b" });
    assert_eq!(entries[1], fields);

    let since = async |flags: &str| cli.run(&format!("log cat --since {flags}")).await.ok();
    assert_eq!(since(time).await, "b\nc\n");
    assert_eq!(since(&format!("{time} --stream s")).await, "c\n");
    assert_eq!(since(&time.replace('Z', "+01:00")).await, "a\nb\nc\n");
    assert_eq!(since(&time.replace('Z', "-01:00")).await, "");
    assert_eq!(since("1h").await, "a\nb\nc\n");

    cli.run("log trim 1").await.ok();
    assert_eq!(since("1h").await, "b\nc\n");
    cli.run("log trim --stream s 2").await.ok();
    assert_eq!(since("1h --stream s").await, "c\n");
}

#[tokio::test]
async fn a_follower_waits_for_a_time_that_is_still_to_come() {
    let (cluster, client) = start(one_thread()).await;
    let since = SystemTime::now() + Duration::from_secs(1);
    let command = format!("log cat --follow --since {}", humantime::format_rfc3339_nanos(since));
    let mut follower = Process::spawn(&mut Cli(cluster.cluster_file_path()).command(&command));
    let mut reader = client.read_log(None);
    let first = eventually(async || {
        client.append(fastrand::u64(..).to_string()).await.unwrap();
        let entry = reader.follow().await.unwrap();
        if entry.time >= Some(since) { Ok(entry.payload) } else { Err(entry.time) }
    });
    assert_eq!(first.await, follower.line().await.unwrap());
}

#[tokio::test]
async fn entries_of_format_1_have_no_time_and_come_before_every_time() {
    let (cluster, _) = start(one_thread()).await;
    let cli = Cli(cluster.cluster_file_path());
    let backup = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/stored/format-1.backup");
    run(cli.command("restore").arg(backup), b"").await.ok();
    cli.feed("log append", "new").await.ok();

    let entries = cat(&cli, "").await;
    let (new, old) = entries.split_last().unwrap();
    assert!(!old.is_empty() && old.iter().all(|entry| entry.get("time") == Some(&Value::Null)));
    assert_eq!(cat(&cli, "--since 1h").await, slice::from_ref(new));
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
