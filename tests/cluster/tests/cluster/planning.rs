//! `bench probe` and `plan`, as a user joins them.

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

    let line = 1 + profile.lines().position(|line| line.starts_with("read_iops")).unwrap();
    fs::write(directory.path().join("here.toml"), profile.replace("read_iops", "read_iosp"))
        .unwrap();
    in_directory("plan --profile here.toml").await.fails(2, &format!("here.toml, line {line}: "));
}

#[tokio::test]
async fn a_plan_says_that_it_is_a_model_and_where_a_cluster_falls_short() {
    let line = "plan --profile tango-2013 --appends 400k --retention 1min --nodes 18";
    let plan = run(&mut milonga(line), b"").await.ok();
    for part in ["This is a model", "bound by drive time", "falls short", "drive time is at 204%"] {
        assert!(plan.contains(part), "{part:?} is not in:\n{plan}");
    }
}
