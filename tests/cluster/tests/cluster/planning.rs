//! `bench probe`, sweeps and `plan`, as a user joins them.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use crate::support::{SCRATCH, milonga, run};

#[tokio::test]
async fn a_probe_prints_a_profile_that_a_plan_can_use() {
    let directory = TempDir::new_in(SCRATCH).unwrap();
    let in_directory = async |line| run(milonga(line).current_dir(&directory), b"").await;
    let profile = in_directory("bench probe --duration 50ms --dir .").await.ok();
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);

    fs::write(directory.path().join("here.toml"), &profile).unwrap();
    let plan = in_directory("plan --profile here.toml --json").await.json();
    assert_eq!(json!([plan["model"], plan["nodes"], plan["clients"]]), json!([true, 2, 1]));
    assert!(plan["ceiling"]["appends_per_s"].as_f64() > Some(0.0), "{plan}");
    assert!(plan["latency_us"].is_null(), "{plan}");
    let objects = "plan --profile here.toml --transactions 10 --zk-writes 10 --json";
    let resources = in_directory(objects).await.json()["resources"].take();
    for host in ["view_cpu", "gateway_cpu"] {
        let used = resources.as_array().unwrap().iter().find(|it| it["resource"] == host).unwrap();
        assert!(used["share"].as_f64() > Some(0.0), "{resources}");
    }

    let line = 1 + profile.lines().position(|line| line.starts_with("read_iops")).unwrap();
    fs::write(directory.path().join("here.toml"), profile.replace("read_iops", "read_iosp"))
        .unwrap();
    in_directory("plan --profile here.toml").await.fails(2, &format!("here.toml, line {line}: "));
}

#[tokio::test]
async fn a_plan_says_that_it_is_a_model_and_where_a_cluster_falls_short() {
    let line = "plan --profile tango-2013 --appends 400k --retention 1min --nodes 18";
    let plan = run(&mut milonga(line), b"").await.ok();
    let parts = ["This is a model", "bound by drive time", "falls short", "drive time is at 207%"];
    for part in parts.into_iter().chain(["one of 2 racks", "one rack lost"]) {
        assert!(plan.contains(part), "{part:?} is not in:\n{plan}");
    }
}

#[tokio::test]
async fn a_plan_has_every_field_of_the_first_release() {
    let line = "plan --profile nvme-25gbe --appends 500k --reads 1M --retention 1d \
                --read-window 1h --slo p99<2ms --survive node --json";
    let plan = run(&mut milonga(line), b"").await.json();
    let of_a_forecast = "chains resources/0/resource resources/0/share ceiling/appends_per_s \
        ceiling/reads_per_s ceiling/size ceiling_bound_by bottleneck headroom \
        latency_us/append/p50 latency_us/append/p99 latency_us/read/p50 latency_us/read/p99 \
        write_amplification drive_life_years drive_bytes index_cache_bytes node_memory_bytes rebuild_s";
    let of_the_plan = "model profile load/appends_per_s load/reads_per_s load/size copies nodes \
        drives clients sequencers sequencer_ceiling_per_s problems";
    let twice = of_a_forecast.split(' ').flat_map(|it| [it.into(), format!("one_node_lost/{it}")]);
    for field in twice.chain(of_the_plan.split(' ').map(String::from)) {
        assert!(plan.pointer(&format!("/{field}")).is_some_and(|it| !it.is_null()), "{field}");
    }
    assert_eq!(plan["problems"], json!([]));
}

#[tokio::test]
async fn a_saved_sweep_is_all_that_a_plan_needs() {
    let directory = TempDir::new_in(SCRATCH).unwrap();
    let in_directory = async |line: &str| run(milonga(line).current_dir(&directory), b"").await;
    let bench = "bench append --size 100 --in-flight 16 --duration 100ms --warmup 10ms --dir .";
    in_directory(&format!("{bench} --out one")).await.ok();
    in_directory("plan --from one").await.fails(2, "--sweep");

    let swept = in_directory(&format!("{bench} --sweep --out all --json")).await.json();
    let closed = swept["sweep"].as_array().unwrap().last().unwrap()["ops_per_s"].as_f64().unwrap();
    let plan = in_directory("plan --from all --json").await.json();
    let ceiling = |of: &serde_json::Value| of["appends_per_s"].as_f64().unwrap();
    assert!((ceiling(&plan["ceiling"]) / closed - 1.0).abs() < 0.01, "{closed}: {plan}");
    assert!(ceiling(&plan["ceiling_range"][0]) < closed, "{plan}");
    assert_eq!(json!([plan["load"]["size"], plan["from"]["same_cluster"]]), json!([100, true]));

    let other = in_directory("plan --from all --copies 3").await.ok();
    assert!(other.contains("fitted to") && other.contains("running 3 nodes"), "{other}");
}
