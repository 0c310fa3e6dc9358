//! `bench peers`, with a script in the place of fio and no other peer on the `PATH`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::{Process, SCRATCH, copy_program, eventually, milonga, run};

const BRIEFLY: &str = "--rounds 1 --duration 200ms --warmup 0s --dir data";

/// A folder whose `fio` gives a version when it is asked for one, and otherwise runs `script`.
async fn with_fio(script: &str) -> TempDir {
    let dir = TempDir::new_in(SCRATCH).unwrap();
    let (text, fio) = (dir.path().join("text"), dir.path().join("fio"));
    fs::write(&text, format!("#!/bin/sh\n[ $1 = --version ] && echo fio-9.87 && exit\n{script}"))
        .unwrap();
    copy_program(&text, &fio).await;
    run(Command::new("chmod").arg("+x").arg(fio), b"").await.ok();
    for tool in ["mkdir", "rm", "sh", "sleep"] {
        symlink(Path::new("/bin").join(tool), dir.path().join(tool)).unwrap();
    }
    dir
}

fn peers(dir: &TempDir, rows: &str) -> Command {
    let mut command = milonga(&format!("bench peers {rows} {BRIEFLY}"));
    command.env("PATH", dir.path()).current_dir(dir);
    command
}

#[tokio::test]
async fn a_peer_is_measured_in_turn_and_a_missing_one_is_named() {
    let dir = with_fio(r#"echo 'a note {"jobs": [{"mixed": {"iops": 50}}]}'"#).await;
    let report = run(&mut peers(&dir, "tokens disk-read --data 64KiB --json"), b"").await.json();
    let [ours, fio] = [0, 1].map(|side| &report["rows"][0]["sides"][side]);
    assert_eq!((&fio["name"], &fio["value"]), (&json!("fio"), &json!(50.0)));
    let [rate, ratio] = [&ours["value"], &fio["ratio"]].map(|it| it.as_f64().unwrap());
    assert!((ratio * 50.0 / rate - 1.0).abs() < 1e-9, "{report}");
    assert!(ours["median"]["cpu_us_per_op"].as_f64() > Some(0.0), "{report}");
    assert_eq!(report["peers"][0]["version"], "9.87");
    assert_eq!(report["rows"][1]["sides"][1]["value"], Value::Null);
    assert_eq!(fs::read_dir(dir.path().join("data")).unwrap().count(), 0);

    let text = run(&mut peers(&dir, "tokens append-100"), b"").await.ok();
    let advice = "Redis was not measured: redis-server is not on the PATH; to install it: `apt-get";
    assert!(text.contains(advice) && text.contains("Valkey was not measured"), "{text}");
}

#[tokio::test]
async fn a_rebuild_is_a_rate_of_entries_with_its_cpu_time() {
    let dir = with_fio(r#"echo '{"jobs": [{"mixed": {"iops": 50}}]}'"#).await;
    let report = run(&mut peers(&dir, "rebuild --data 1MiB --json"), b"").await.json();
    let [ours, fio] = [0, 1].map(|side| &report["rows"][0]["sides"][side]);
    assert_eq!((&fio["value"], &fio["in_flight"]), (&json!(50.0 * 64.0), &json!(1024)));
    for figure in [&fio["ratio"], &ours["median"]["cpu_us_per_op"]] {
        assert!(figure.as_f64() > Some(0.0), "{report}");
    }
}

#[tokio::test]
async fn a_peer_that_fails_is_quoted_and_the_rest_is_reported() {
    let dir = with_fio("echo no such engine >&2; exit 1").await;
    let ran = run(&mut peers(&dir, "disk-read --data 64KiB"), b"").await;
    let text = ran.fails(3, "no such engine");
    assert!(text.contains("/s") && text.contains("failed"), "{text}");
}

#[tokio::test]
async fn nothing_of_a_peer_outlives_a_command_that_is_killed() {
    let dir = with_fio("echo $$ >${0%/*}/pid; exec sleep 600").await;
    let command = Process::spawn(&mut peers(&dir, "disk-read --data 64KiB"));
    let read_pid = || fs::read_to_string(dir.path().join("pid")).ok()?.trim().parse().ok();
    let pid = eventually(async || read_pid().ok_or("fio has not started")).await;
    let fio = procfs::process::Process::new(pid).unwrap();
    assert!(fio.is_alive());
    drop(command);
    let files = || fs::read_dir(dir.path().join("data")).unwrap().count();
    eventually(async || (!fio.is_alive() && files() == 0).then_some(()).ok_or("it is left")).await;
}
