//! Generators, open loops, searches, saved runs and the paper's figures.

use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use milonga_client::{Client, Offset};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;
use tokio::time::sleep;

use crate::support::{SCRATCH, bounded, eventually, milonga, one_thread, read_all, run, start};

const BRIEFLY: &str = "--duration 200ms --warmup 0s --drive-size 64MiB --json";
const JAVA_TOOLS: &str = "/usr/share/java/hdrhistogram.jar";

/// `milonga bench`, in a folder that also takes its temporary cluster.
fn bench(folder: &Path, arguments: &str) -> Command {
    let mut command = milonga(&format!("bench {arguments}"));
    command.current_dir(folder).env("TMPDIR", folder);
    command
}

async fn report(folder: &Path, arguments: &str) -> Value {
    run(&mut bench(folder, arguments), b"").await.json()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

async fn until_appending(client: &Client) {
    eventually(async || {
        client.check().await.ok().filter(|tail| *tail > Offset(4)).ok_or("no load")
    })
    .await;
}

#[tokio::test]
async fn a_paused_server_shows_in_every_call_that_fell_due() {
    for arrivals in ["", "--poisson"] {
        let (cluster, client) = start(one_thread()).await;
        let load =
            format!("--rate 200 {arrivals} --in-flight 1 --size 64 --duration 3s --warmup 0s");
        let mut bench = milonga(&format!("bench append {load} --json --cluster"));
        let pause = async {
            until_appending(&client).await;
            let node = cluster.servers().last().unwrap();
            node.pause().unwrap();
            sleep(Duration::from_secs(1)).await;
            node.resume().unwrap();
        };
        let (ran, ()) = tokio::join!(run(bench.arg(cluster.cluster_file_path()), b""), pause);

        // Only one call was in flight, so only one write met the pause. About 200 of 600 calls
        // fell due meanwhile, and the first of those waited for nearly all of it.
        let report = ran.json();
        let (whole, steps) = (&report["latency_us"], &report["steps_us"]);
        let stall = number(&steps["head"]["max"]).max(number(&steps["tail"]["max"]));
        assert!(stall > 500e3, "{report}");
        for waited in [&whole["p99"], &steps["queue"]["p99"]] {
            assert!(number(waited) > 0.8 * stall, "{report}");
        }
        let due = number(&report["ops"]) + number(&report["unsent"]);
        assert!((480.0..240.0 * number(&report["duration_s"])).contains(&due), "{report}");
    }
}

#[tokio::test]
async fn several_generators_make_one_checked_run() {
    let folder = TempDir::new_in(SCRATCH).unwrap();
    for workload in [
        "append --size 64",
        "read --data 1MiB",
        "sequencer",
        "register --read-share 0.5 --paper-entries --objects 3",
        "ledger --size 1KiB",
        "lock --locks 2",
        "queue --groups 5 --backlog 20",
        "tx --keys 10 --partitions 2 --cross 0.5 --remote-reads --common 0.2",
        "tx --keys 20 --partitions 4 --cross 0.5 --protocol 2pl",
    ] {
        let load = "--generators 3 --clients 4 --in-flight 4";
        let report = report(folder.path(), &format!("{workload} {load} {BRIEFLY}")).await;
        let shares = report["generators"].as_array().unwrap();
        assert_eq!(
            Value::from_iter(shares.iter().map(|it| it["clients"].clone())),
            json!([1, 1, 2])
        );
        let ops: f64 = shares.iter().map(|it| number(&it["ops"])).sum();
        assert!(ops > 0.0 && ops == number(&report["ops"]) && report["errors"] == 0, "{report}");
        if workload.starts_with("tx") {
            assert!(number(&report["aborts"]) > 0.0 && report["verified_views"] == 4, "{report}");
        }
    }
}

#[tokio::test]
async fn generators_tidy_up_when_their_run_is_interrupted_or_killed() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let (cluster, client) = start(one_thread()).await;
        let mut bench =
            milonga("bench append --generators local,local --rate 500 --duration 1h --cluster");
        bench.arg(cluster.cluster_file_path()).stderr(Stdio::piped()).kill_on_drop(true);
        let bench = bench.spawn().unwrap();
        until_appending(&client).await;
        kill(Pid::from_raw(bench.id().unwrap() as i32), signal).unwrap();
        // The generators hold its standard error until they end.
        let ended = bounded("the generators to end", bench.wait_with_output()).await.unwrap();
        assert_eq!(ended.status.code(), (signal == Signal::SIGINT).then_some(3));
        assert_eq!(read_all(client.read_log(None)).await, []);
    }
}

#[tokio::test]
async fn a_sweep_runs_each_rate_and_a_search_says_if_none_will_do() {
    let folder = TempDir::new_in(SCRATCH).unwrap();
    let swept =
        report(folder.path(), &format!("register --sweep 400,100 {BRIEFLY} --out out")).await;
    let rates = swept["sweep"].as_array().unwrap().iter().map(|it| number(&it["rate"]));
    assert_eq!(Vec::from_iter(rates), [100.0, 400.0]);
    let page = fs::read_to_string(folder.path().join("out/register.html")).unwrap();
    assert!(page.contains("Latency against throughput"));

    let mut search = bench(folder.path(), &format!("append --in-flight 4 --slo p50<1ns {BRIEFLY}"));
    let found: Value = serde_json::from_str(&run(&mut search, b"").await.fails(1, "")).unwrap();
    assert_eq!(json!([found["slo"]["target"], found["slo"]["rate"]]), json!(["p50<1ns", null]));
}

#[tokio::test]
async fn saved_runs_are_merged_compared_and_read_by_hdrhistograms_own_tool() {
    let folder = TempDir::new_in(SCRATCH).unwrap();
    let folder = folder.path();
    let first = report(folder, &format!("append --in-flight 2 {BRIEFLY} --out a")).await;
    let second = report(folder, &format!("append --in-flight 8 {BRIEFLY} --out <b>")).await;
    let merged = report(folder, "merge a <b>/append.json --json --out both").await;
    let [ops, longest] = ["/ops", "/latency_us/max"]
        .map(|path| [&first, &second, &merged].map(|it| number(it.pointer(path).unwrap())));
    assert_eq!((ops[0] + ops[1], longest[0].max(longest[1])), (ops[2], longest[2]));

    assert!(merged["warnings"].to_string().contains("differ in setup.in_flight"), "{merged}");
    assert_eq!(json!([merged["setup"]["size"], merged["setup"]["in_flight"]]), json!([4096, null]));

    for (log, ours) in
        [("append.hlog", "append.hgrm"), ("append.steps/head.hlog", "append.head.hgrm")]
    {
        let mut java = Command::new("java");
        java.args(["-cp", JAVA_TOOLS, "org.HdrHistogram.HistogramLogProcessor", "-i"]);
        let theirs = run(java.arg(folder.join("both").join(log)), b"").await.ok();
        let ours = fs::read_to_string(folder.join("both").join(ours)).unwrap();
        let totals =
            |table: &str| table.lines().find(|line| line.starts_with("#[Max")).unwrap().to_owned();
        assert_eq!(totals(&theirs), totals(&ours));
    }

    let compared = report(folder, "compare a <b> --json --out both").await;
    assert_eq!(
        compared["differences"],
        json!([{ "name": "setup.in_flight", "values": ["2", "8"] }])
    );
    let ratio = number(&second["ops_per_s"]) / number(&first["ops_per_s"]);
    assert!((number(&compared["measures"][0]["ratio"]) - ratio).abs() < 1e-9, "{compared}");
    let page = fs::read_to_string(folder.join("both/compare.html")).unwrap();
    assert!(page.contains("&lt;b&gt;") && !page.contains("<b>"));

    let log = folder.join("a/append.hlog");
    let text = fs::read_to_string(&log).unwrap();
    fs::write(&log, format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"))).unwrap();
    assert_eq!(report(folder, "merge a <b> --json").await["latency_us"], merged["latency_us"]);
    run(&mut bench(folder, "merge a a"), b"").await.fails(2, "given twice");
    fs::write(&log, &text[..text.len() - 20]).unwrap();
    run(&mut bench(folder, "compare a <b>"), b"").await.fails(2, "a histogram is damaged");
    fs::write(&log, "").unwrap();
    run(&mut bench(folder, "compare a <b>"), b"").await.fails(2, "it has 0 calls");
}

#[tokio::test]
async fn a_load_that_cannot_be_made_is_wrong_usage() {
    let folder = TempDir::new_in(SCRATCH).unwrap();
    for (arguments, cause) in [
        ("append --poisson", "give it a --rate"),
        ("append --slo 2ms", "as in 'p99<2ms'"),
        ("append --sweep 100,0", "the rate must be"),
        ("append --sweep --rate 5", "cannot be used with"),
        ("append --generators 0", "from 1 to"),
        ("append --generators 3 --clients 2", "each generator needs a client"),
        ("tx --protocol 2pl --views 2", "each client owns one partition"),
        ("append --generators local --testbed netns", "its testbed's client hosts"),
        ("sequencer --streams 2 --streams-each 3", "names from 1 to 2"),
        ("paper 11", "choose from 2, 8-left"),
        ("merge . .", "holds 0 saved runs"),
    ] {
        run(&mut bench(folder.path(), arguments), b"").await.fails(2, cause);
    }
}

#[tokio::test]
async fn the_small_log_of_figure_10_stops_at_what_its_drives_allow() {
    let folder = TempDir::new_in(SCRATCH).unwrap();
    let study = "paper 10-left --quick --profile tango-2013 --testbed netns --scale 40 --json";
    let printed = report(folder.path(), study).await;
    let saved = |name: &str| fs::read_to_string(folder.path().join("report").join(name)).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&saved("results.json")).unwrap(), printed);
    assert!(saved("report.html").contains(&saved("10-left.1.svg")));
    assert!(saved("10-left.1.svg").contains("at 1/40 speed; rates × 40"));

    // Six drives of 45 MB/s, and four commits in 4 KiB. A busy host can only lower a rate.
    let ceiling = 6.0 * 45e6 / 4096.0 * 4.0;
    let figure = &printed["figures"][0];
    let small = figure["charts"][0]["series"][1]["points"].as_array().unwrap();
    assert!(
        small.len() == 4 && small.iter().all(|it| (1.0..1.15 * ceiling).contains(&number(&it[1]))),
        "{figure}"
    );
    assert!(figure["runs"].as_array().unwrap().iter().all(|run| run["errors"] == 0), "{figure}");
    let all_hold = figure["claims"].as_array().unwrap().iter().all(|claim| claim["holds"] == true);
    assert_eq!(figure["verdict"] == "reproduced", all_hold);
}
