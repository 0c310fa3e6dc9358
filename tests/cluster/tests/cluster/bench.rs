//! Each benchmark, in a run far too short to measure anything.

use std::fs;

use milonga_client::{Offset, Slot};
use milonga_objects::{Counter, Runtime};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{SCRATCH, milonga, one_thread, read_all, run, start};

const BRIEFLY: &str = "--duration 200ms --warmup 0s --json";
const FAILOVER: &str = "failover --rate 500 --size 256 --data 64KiB --drive-size 64MiB";

#[track_caller]
fn assert_did_work(report: &Value) {
    assert!(report["ops"].as_u64() > Some(0) && report["errors"] == 0, "{report}");
    assert!(report["ops_per_s"].as_f64() > Some(0.0), "{report}");
    let latencies = ["p50", "p99", "p999", "max"].map(|it| report["latency_us"][it].as_f64());
    assert!(latencies[0] > Some(0.0) && latencies.is_sorted(), "{report}");
}

/// Also checks that nothing of the temporary cluster is left.
async fn to_its_end(workload: &str) -> Value {
    let dir = TempDir::new_in(SCRATCH).unwrap();
    let mut bench = milonga(&format!("bench {workload} --dir"));
    let report = run(bench.arg(dir.path()).env("MILONGA_CLUSTER", "ignored"), b"").await.json();
    assert_did_work(&report);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
    report
}

async fn on_temporary_cluster(workload: &str) -> Value {
    to_its_end(&format!("{workload} {BRIEFLY}")).await
}

/// Also checks that each role had a scenario, which changed the epoch and lost nothing.
async fn fail_each_role(fault: &str) {
    let report = on_temporary_cluster(&format!("{FAILOVER} --fault {fault}")).await;
    let scenarios = report["scenarios"].as_array().unwrap();
    let found =
        scenarios.iter().map(|it| json!([it["role"], it["fault"], it["lost"], it["doubled"]]));
    let expected = ["sequencer", "head", "tail"].map(|role| json!([role, fault, 0, 0]));
    assert_eq!(Vec::from_iter(found), expected);
    assert!(scenarios.iter().all(|it| it["epoch_changes"].as_u64() > Some(0)), "{report}");
    let [from_suspicion, from_fault] =
        ["first_token_ms", "first_token_after_fault_ms"].map(|it| scenarios[0][it].as_f64());
    assert!(
        from_suspicion < from_fault && from_suspicion.is_some() == (fault == "kill"),
        "{report}"
    );
}

#[tokio::test]
async fn a_secured_cluster_serves_beside_idle_and_stalled_connections() {
    for workload in ["append --idle-connections 10 --stalled-connections 2", "sequencer"] {
        let report = on_temporary_cluster(&format!(
            "{workload} --secure --clients 1 --in-flight 4 --drive-size 64MiB"
        ))
        .await;
        assert_eq!(report["setup"]["tls"], true);
    }
}

#[tokio::test]
async fn a_soak_disturbs_a_server_and_reads_everything_back() {
    let report = to_its_end("soak --duration 1ms --rate 50 --drive-size 64MiB --json").await;
    let faults = ["kills", "stops", "pauses"].map(|it| report[it].as_u64().unwrap());
    assert_eq!((faults.iter().sum(), &report["verified"]), (1_u64, &json!(200)), "{report}");
}

#[tokio::test]
async fn a_workload_runs_on_a_cluster_of_its_own() {
    for workload in [
        "append --in-flight 16",
        "read --data 1MiB --index-cache 1MiB",
        "read --data 64KiB --size 100 --in-order",
        "read --data 64KiB --size 100 --in-order --streams 2 --clients 3",
        "sequencer --clients 2 --streams 5 --streams-each 4",
        "sequencer --clients 2 --echo",
    ] {
        on_temporary_cluster(&format!("{workload} --drive-size 64MiB")).await;
    }
}

#[tokio::test]
async fn every_way_to_append_is_counted_and_read_back() {
    // With 128 in flight, a caller's laps have several calls.
    for (way, batch) in [
        ("--in-flight 128 --multi-threaded", 1),
        ("--in-flight 128 --batch 7 --streams 3", 7),
        ("--in-flight 128 --ordered --clients 2", 1),
        ("--ordered --rate 500", 1),
        ("--follow --clients 2", 1),
    ] {
        let report =
            on_temporary_cluster(&format!("append --size 100 {way} --drive-size 64MiB")).await;
        assert!(report["verified"].as_u64() > Some(0), "{report}");
        assert_eq!(report["ops"].as_u64().unwrap() % batch, 0, "{report}");
    }
}

#[tokio::test]
async fn the_rate_of_batches_counts_entries() {
    let flags = "--size 100 --batch 10 --rate 1000 --drive-size 64MiB";
    let report = on_temporary_cluster(&format!("append {flags}")).await;
    assert!(
        report["ops"].as_f64().unwrap() <= 20.0 + 1000.0 * report["duration_s"].as_f64().unwrap()
    );
}

#[tokio::test]
async fn lines_are_timed_through_the_command_and_read_back_in_order() {
    let mut bench = milonga("bench lines --lines 5000 --drive-size 64MiB --json --dir");
    let report = run(bench.arg(SCRATCH), b"").await.json();
    assert_eq!(json!([report["ops"], report["verified"]]), json!([5000, 5000]));
    assert!(report["generator_cpu_us_per_op"].as_f64() > Some(0.0), "{report}");
}

#[tokio::test]
async fn the_log_survives_a_kill_of_each_role() {
    fail_each_role("kill").await;
}

#[tokio::test]
async fn the_log_survives_a_pause_of_each_role() {
    fail_each_role("pause").await;
}

#[tokio::test]
async fn the_log_survives_a_partition_of_each_role() {
    fail_each_role("partition").await;
}

#[tokio::test]
async fn an_idle_rebuild_copies_what_was_stored_and_has_no_appends_beside_it() {
    let flags = "--idle --fault kill --role tail --data 1MiB --drive-size 64MiB";
    let mut bench = milonga(&format!("bench failover {flags} {BRIEFLY} --dir"));
    let report = run(bench.arg(SCRATCH), b"").await.json();
    let found = &report["scenarios"][0];
    assert_eq!(
        json!([found["ops"], found["longest_gap_ms"], found["verified"], found["lost"]]),
        json!([0, null, 256, 0])
    );
    assert_eq!(found["rebuild"]["copied_bytes"], 1 << 20);
}

#[tokio::test]
async fn a_reader_gets_past_the_holes_of_a_dead_client() {
    let mut bench = milonga(&format!("bench {FAILOVER} --fault holes --json --dir"));
    let report = run(bench.arg(SCRATCH), b"").await.json();
    let passages = report["holes"].as_array().unwrap().iter();
    assert_eq!(Vec::from_iter(passages.map(|it| &it["on_stream"])), [true, false]);
}

#[tokio::test]
async fn a_partition_is_refused_in_a_namespace_that_is_in_use() {
    // The test makes that namespace, so that a broken guard could harm nothing.
    let mut inside = tokio::process::Command::new("unshare");
    inside.args(["--user", "--map-root-user", "--net", "sh", "-c"]);
    inside.args([r#"PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && exec "$@""#, "sh"]);
    let bench = milonga(&format!("bench {FAILOVER} --fault partition"));
    inside.arg(bench.as_std().get_program()).args(bench.as_std().get_args());
    run(inside.env("MILONGA_BENCH_IN_NAMESPACE", "1"), b"").await.fails(2, "namespace is in use");
}

#[tokio::test]
async fn a_partition_without_its_tools_is_a_clear_error() {
    let mut bench = milonga(&format!("bench {FAILOVER} --fault partition"));
    run(bench.env("PATH", "/nonexistent"), b"").await.fails(3, "needs unshare, nsenter, ip");
}

#[tokio::test]
async fn a_guest_leaves_no_holes_and_no_entries() {
    let (cluster, client) = start(one_thread()).await;
    let mine = client.append("mine").await.unwrap();
    for workload in [
        "append --size 64 --in-flight 16",
        "append --size 64 --in-flight 128 --ordered",
        "read --data 1MiB",
        "sequencer",
    ] {
        let mut bench = milonga(&format!("bench {workload} {BRIEFLY} --cluster"));
        assert_did_work(&run(bench.arg(cluster.cluster_file_path()), b"").await.json());
    }

    // Before any reader, which would fill the holes.
    let tail = client.check().await.unwrap();
    assert!(tail > mine.next());
    for offset in (mine.next().0..tail.0).map(Offset) {
        let slot = client.read(offset).await.unwrap();
        assert!(matches!(slot, Slot::Trimmed | Slot::Junk), "{offset}: {slot:?}");
    }
    assert_eq!(read_all(client.read_log(None)).await, [(mine, "mine".into())]);
}

#[tokio::test]
async fn a_transaction_with_no_rival_never_aborts() {
    let report = on_temporary_cluster("tx --keys 6 --in-flight 1 --drive-size 64MiB").await;
    assert_eq!(json!([report["aborts"], report["goodput"]]), json!([0, 1.0]));
    assert_eq!(report["attempts"], report["ops"]);
}

#[tokio::test]
async fn views_agree_after_conflicts_across_partitions() {
    let mix = "--keys 6 --distribution zipf --partitions 2 --views 4 --cross 0.5 --remote-reads";
    let flags = "--in-flight 16 --records-per-entry 4 --drive-size 64MiB";
    let report = on_temporary_cluster(&format!("tx {mix} {flags}")).await;
    let [ops, aborts] = ["ops", "aborts"].map(|it| report[it].as_u64().unwrap());
    assert!(aborts > 0 && report["attempts"] == ops + aborts, "{report}");
    assert_eq!(json!([report["verified_views"], report["needless_aborts"]]), json!([4, 0]));
}

#[tokio::test]
async fn a_mix_that_cannot_be_made_is_wrong_usage() {
    for (flags, cause) in [
        ("--keys 5", "takes 6 keys"),
        ("--cross 0.1", "at least 2"),
        ("--partitions 3 --views 2", "no more than there are views"),
        ("--partitions 2 --cross 1.5", "from 0 to 1"),
    ] {
        run(&mut milonga(&format!("bench tx {flags}")), b"").await.fails(2, cause);
    }
}

#[tokio::test]
async fn a_guest_deletes_its_own_objects_and_no_others() {
    let (cluster, client) = start(one_thread()).await;
    let runtime = Runtime::new(client, Default::default());
    runtime.open::<Counter>("mine").await.unwrap();
    for workload in ["tx --keys 100 --partitions 2", "register --views 2 --read-share 0.5"] {
        let mut bench = milonga(&format!("bench {workload} --in-flight 8 {BRIEFLY} --cluster"));
        assert_did_work(&run(bench.arg(cluster.cluster_file_path()), b"").await.json());
    }
    let objects = runtime.list().await.unwrap();
    assert_eq!(Vec::from_iter(objects.iter().map(|object| &object.name)), ["mine"]);
}

#[tokio::test]
async fn a_map_opens_whole_however_its_writer_ended() {
    let report = to_its_end("open --keys 5000 --history 3 --drive-size 64MiB --json").await;
    let openings = report["openings"].as_array().unwrap().iter();
    assert_eq!(
        Value::from_iter(openings.map(|it| json!([it["history"], it["writer"]]))),
        json!([[1, "closed"], [1, "dropped"], [3, "dropped"], [4, "closed"]])
    );
    assert_eq!(report["ops"], 5 * 5000);
}

#[tokio::test]
async fn a_reader_of_one_map_fetches_its_entries_and_not_the_others() {
    let load = "--objects 10 --size 16KiB --in-flight 1 --rate 500 --duration 200ms";
    let report = to_its_end(&format!("select {load} --drive-size 64MiB --json")).await;
    let bytes = |field: &Value| field.as_u64().unwrap();
    let (fetched, entries) = (bytes(&report["following"]["bytes"]), bytes(&report["object_bytes"]));
    assert!(bytes(&report["key_value_bytes"]) < entries, "{report}");
    assert!((entries..entries + entries / 5 + (16 << 10)).contains(&fetched), "{report}");
}

#[tokio::test]
async fn streams_are_trimmed_away_or_else_listed() {
    for (flag, listed) in [("", 0), ("--keep", 300)] {
        let report =
            to_its_end(&format!("streams --count 300 {flag} --drive-size 64MiB --json")).await;
        assert_eq!(json!([report["ops"], report["listed"]]), json!([300, listed]));
    }
}

#[tokio::test]
async fn overwriting_a_map_writes_more_than_the_drives_hold() {
    // A fast writer gets 64 MiB between checkpoints, which smaller drives have no room for.
    let flags = "--times 1 --streams 2 --size 16KiB --in-flight 8 --drive-size 512MiB";
    let report = to_its_end(&format!("churn {flags} --json")).await;
    let [written, room] =
        ["payload_bytes", "capacity_bytes"].map(|it| report[it].as_u64().unwrap());
    // Writers that outrun the checkpoints may find the log full for a moment. None is refused.
    assert!(written >= room && report["errors"] == 0, "{report}");
    assert!(report["write_amplification"].as_f64() > Some(1.0), "{report}");
    assert!(report["rate_kept"].as_f64() > Some(0.0), "{report}");
}
