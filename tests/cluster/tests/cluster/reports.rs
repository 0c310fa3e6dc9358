//! What the harness saves and draws.

use std::fs;
use std::path::{Path, PathBuf};

use milonga_local::ClusterOptions;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::stored;
use crate::support::{Ran, SCRATCH, milonga, one_thread, run, start};

const BRIEFLY: &str = "--duration 200ms --warmup 0s --drive-size 64MiB";
const JAVA_TOOLS: &str = "/usr/share/java/hdrhistogram.jar";
const STEPS: [&str; 4] = ["queue", "token", "head", "tail"];

/// Where `milonga bench` runs, and has its temporary clusters.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new_in(SCRATCH).unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = milonga(&format!("bench {arguments}"));
        command.current_dir(&self.0).env("TMPDIR", self.0.path());
        command
    }

    async fn bench(&self, arguments: &str) -> Ran {
        run(&mut self.command(arguments), b"").await
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// The tone and the headline of a page.
    fn answer(&self, page: &str) -> (String, String) {
        let page = self.read(page);
        let (_, rest) = page.split_once(r#"<div class="answer "#).unwrap();
        let (tone, rest) = rest.split_once(r#""><p class="headline">"#).unwrap();
        (tone.into(), rest.split_once("</p>").unwrap().0.into())
    }

    /// Checks that HdrHistogram's reader finds each log to have a run's `ops` and maximum.
    async fn assert_totals(&self, logs: &[(String, &Value, &Value)]) {
        let mut java = Command::new("java");
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/reports/SumLogs.java");
        java.args(["-cp", JAVA_TOOLS, source]).args(logs.iter().map(|(log, ..)| self.path(log)));
        let expected = logs.iter().map(|(_, ops, latency)| {
            format!("{ops} {:.0}\n", latency["max"].as_f64().unwrap() * 1e3)
        });
        assert_eq!(run(&mut java, b"").await.ok(), String::from_iter(expected), "{logs:?}");
    }
}

/// The log of a run of `append`, and those of its steps, if every call was timed in each.
fn calls_and_steps<'a>(out: &str, run: &'a Value) -> Vec<(String, &'a Value, &'a Value)> {
    let steps = STEPS.map(|step| {
        (format!("{out}/append.steps/{step}.hlog"), &run["ops"], &run["steps_us"][step])
    });
    [(format!("{out}/append.hlog"), &run["ops"], &run["latency_us"])]
        .into_iter()
        .chain(steps)
        .collect()
}

/// The log of each run of a sweep or of a figure.
fn points<'a>(out: &str, runs: &'a Value) -> Vec<(String, &'a Value, &'a Value)> {
    let point = |run: &'a Value| {
        (format!("{out}/{}", run["hlog"].as_str().unwrap()), &run["ops"], &run["latency_us"])
    };
    runs.as_array().unwrap().iter().map(point).collect()
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[tokio::test]
async fn a_reader_that_knows_of_no_tags_gets_the_totals_of_every_log() {
    let folder = Folder::new();
    let sweep = format!("append --in-flight 8 --sweep 20,300 {BRIEFLY} --json --out out");
    let swept = folder.bench(&sweep).await.json();
    let logs = [calls_and_steps("out", &swept), points("out", &swept["sweep"])].concat();
    assert_eq!(logs.len(), 7);
    folder.assert_totals(&logs).await;

    // A closed loop has no sweep and no queue, and must not seem to.
    folder.bench(&format!("append --in-flight 8 {BRIEFLY} --out out")).await.ok();
    let left = files_under(&folder.path("out"));
    let is_stale = |file: &PathBuf| {
        file.parent().unwrap().ends_with("append.sweep")
            || file.file_name().unwrap().to_str().unwrap().contains("queue")
    };
    assert!(!left.iter().any(is_stale), "{left:?}");

    fs::remove_file(folder.path("out/append.steps/head.hlog")).unwrap();
    let compared = folder.bench("compare out out").await.fails(0, "left out: head");
    assert!(compared.contains("tail p99") && !compared.contains("head p99"), "{compared}");
    fs::write(folder.path("out/append.steps/head.hlog"), "").unwrap();
    folder.bench("compare out out").await.fails(2, "head.hlog is not from");
}

#[tokio::test]
async fn a_target_that_was_never_met_is_the_first_thing_that_every_report_says() {
    let folder = Folder::new();
    let search = format!("register --in-flight 4 --slo p50<1ns {BRIEFLY} --out missed");
    let text = folder.bench(&search).await.fails(1, "p50<1ns was never met");
    assert!(text.starts_with("Target missed. No rate that was tried met p50<1ns.\n"), "{text}");
    assert!(text.contains("of the closed loop, which was held to no target"), "{text}");
    let saved = folder.json("missed/register.json");
    assert_eq!(json!([saved["outcome"], saved["slo"]["rate"]]), json!(["target_missed", null]));
    assert!(saved["answer"].as_str().unwrap().starts_with("Target missed."), "{saved}");

    folder.bench(&format!("register --in-flight 4 {BRIEFLY} --out plain")).await.ok();
    let merged = folder.bench("merge plain missed --json --out both").await.json();
    let compared = folder.bench("compare plain missed --json --out both").await.json();
    assert_eq!(merged["outcome"], "target_missed");
    assert_eq!(compared["outcomes"], json!(["done", "target_missed"]));
    for page in ["missed/register.html", "both/register.html", "both/compare.html"] {
        let (tone, headline) = folder.answer(page);
        assert!(tone == "bad" && headline.contains("Target missed."), "{page}: {headline}");
    }
}

#[tokio::test]
async fn a_report_says_what_was_run_and_where_and_keeps_no_secret() {
    let (cluster, _) = start(ClusterOptions { secure: true, ..one_thread() }).await;
    let (folder, out) = (Folder::new(), "<img src=x>\x1b[2J");
    let keys = cluster.endpoint().tls.unwrap().folder().to_owned();
    std::os::unix::fs::symlink(keys, folder.path("hush-keys")).unwrap();
    let mut bench = folder.command("append --rate 100 --duration 200ms --tls hush-keys --cluster");
    bench.arg(cluster.cluster_file_path()).args(["--warmup", "0s", "--out", out]);
    let text = run(bench.env("MILONGA_ZK_AUTH", "ana:hush-word"), b"").await.ok();

    let (page, version) = (folder.read(&format!("{out}/append.html")), env!("CARGO_PKG_VERSION"));
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    for fact in [
        "milonga bench append --rate 100 --duration 200ms --tls WITHHELD --cluster",
        &format!("1 chain of 2 units on 2 nodes, running Milonga {version}"),
        &format!("Milonga {version}"),
        "open loop at 100/s, 4.0 KiB each",
        host.trim(),
        " UTC",
    ] {
        assert!(page.contains(fact) && text.contains(fact), "{fact}\n{text}");
    }
    let compare = run(folder.command("compare --out both").args([out, out]), b"").await;
    let printed = [text, compare.ok(), compare.stderr];
    assert!(!printed.iter().any(|it| it.contains('\x1b') || it.contains("hush-")), "{printed:?}");
    for file in [out, "both"].iter().flat_map(|name| files_under(&folder.path(name))) {
        let content = fs::read_to_string(&file).unwrap();
        let is_markup = file.extension().unwrap() == "html" && content.contains("<img");
        assert!(!is_markup && !content.contains("hush-"), "{file:?}");
    }
}

#[tokio::test]
async fn a_workload_that_is_not_about_its_rate_leads_with_what_it_is_about() {
    let folder = Folder::new();
    folder.bench("open --keys 100 --history 2 --drive-size 64MiB --out open").await.ok();
    assert!(folder.read("open/open.html").contains("<th>opened in</th>"));
    folder.bench("compare open open --out open").await.ok();
    for page in ["open/open.html", "open/compare.html"] {
        assert!(folder.answer(page).1.starts_with("The longest time to open the map "), "{page}");
    }
    // This one counts its calls, and times none.
    folder.bench("lines --lines 100 --drive-size 64MiB --out lines").await.ok();
    assert!(!folder.bench("compare lines lines").await.ok().contains("p99"));
    assert!(folder.read("lines/lines.html").contains("<th>measured at</th>"));
}

#[tokio::test]
async fn runs_that_the_first_release_saved_are_compared_and_merged_with_their_totals() {
    let folder = Folder::new();
    std::os::unix::fs::symlink(stored::path("runs-0.1.0"), folder.path("old")).unwrap();
    let (first, missed) =
        (folder.json("old/open/append.json"), folder.json("old/missed/append.json"));
    let compared = folder.bench("compare old/open old/missed --json --out both").await.json();
    assert_eq!(compared["outcomes"], json!(["done", "target_missed"]));
    let measures = compared["measures"].as_array().unwrap();
    let head = measures.iter().find(|measure| measure["name"] == "steps_us.head.p99").unwrap();
    for (run, value) in [&first, &missed].into_iter().zip(head["values"].as_array().unwrap()) {
        let [stated, found] =
            [&run["steps_us"]["head"]["p99"], value].map(|it| it.as_f64().unwrap());
        assert!((stated - found).abs() < 1e-3, "{head}");
    }
    assert!(folder.read("both/compare.html").contains("open loop at 500/s"));

    let today = format!("append --rate 500 --in-flight 8 {BRIEFLY} --json --out new");
    let today = folder.bench(&today).await.json();
    let merged = folder.bench("merge old/open new --json --out both").await.json();
    let ops = [&first, &today, &merged].map(|run| run["ops"].as_u64().unwrap());
    assert_eq!(ops[0] + ops[1], ops[2]);
    folder.assert_totals(&calls_and_steps("both", &merged)).await;
    // What that release did not record is no difference. The machines may have some.
    let warnings = merged["warnings"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    let differing = warnings.filter_map(|warning| warning.strip_prefix("the runs differ in "));
    let of_the_run = |name: &&str| !name.contains(".host.") && !name.contains(".temporary.");
    assert_eq!(Vec::from_iter(differing.filter(of_the_run)), ["setup.in_flight"]);
}

#[tokio::test]
async fn a_study_keeps_a_log_of_each_point_and_can_be_made_in_pieces() {
    let (folder, piece) = (Folder::new(), "paper holes --quick --resume --json");
    let first = folder.bench(piece).await.json();
    let logs = points("report", &first["figures"][0]["runs"]);
    assert_eq!(logs.len(), 8);
    folder.assert_totals(&logs).await;
    let chart = folder.read("report/holes.1.svg");
    folder.bench(piece).await.fails(0, "as measured before");
    assert!(folder.read("report/report.html").contains(&chart));
    folder.bench("paper holes --resume").await.fails(2, r#"was "quick", and is now "full""#);

    // The figure stands in for another that takes longer to measure.
    let renamed = folder.read("report/results.json").replace(r#""id": "holes""#, r#""id": "skew""#);
    fs::write(folder.path("report/results.json"), renamed).unwrap();
    let both = folder.bench(piece).await.json();
    let ids =
        Value::from_iter(both["figures"].as_array().unwrap().iter().map(|it| it["id"].clone()));
    assert_eq!((ids, both["pieces"].as_array().unwrap().len()), (json!(["holes", "skew"]), 2));
    assert!(folder.read("report/report.html").contains("This has 2 of the 15 experiments."));

    fs::remove_dir_all(folder.path("report/holes.runs")).unwrap();
    folder.bench(piece).await.ok();
    assert_eq!(files_under(&folder.path("report/holes.runs")).len(), 8);
}
