//! Benchmarks on emulated hardware, and over ssh. A rate is checked only against the most that the
//! modelled hardware allows, which no load on the host can make it pass.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, geteuid};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::{Process, SCRATCH, copy_program, eventually, milonga, run};

const NOBODY: u32 = 65_534;
const BRIEFLY: &str = "--drive-size 64MiB --duration 300ms --warmup 0s --json";
const FOR_LONG: &str = "append --drive-size 64MiB --rate 10 --duration 5m";
const FAILOVER: &str = "failover --rate 200 --size 256 --data 16KiB";

/// The processes whose command lines have this path and this word.
fn processes(path: &Path, word: &str) -> Vec<PathBuf> {
    let all = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path());
    all.filter(|process| {
        let line = fs::read_to_string(process.join("cmdline")).unwrap_or_default();
        line.contains(path.to_str().unwrap()) && line.contains(word)
    })
    .collect()
}

/// Pauses a node, kills the harness, and checks that all that it had under `path` goes. Gives the
/// number of network namespaces that its two nodes were in.
async fn kill_under_load(harness: Process, path: &Path) -> usize {
    let servers = |role: &str, count| {
        let found = processes(path, &format!("/milonga\0{role}\0"));
        if found.len() >= count { Ok(found) } else { Err(found) }
    };
    eventually(async || servers("sequencer", 2)).await;
    let nodes = servers("node", 2).unwrap();
    let network = |process: &PathBuf| fs::read_link(process.join("ns/net")).unwrap();
    let is_server = |process: &&PathBuf| {
        fs::read_to_string(process.join("comm")).is_ok_and(|name| name == "milonga\n")
    };
    let node = nodes.iter().find(is_server).unwrap();
    let namespaces = BTreeSet::from_iter(nodes.iter().filter(is_server).map(network));
    assert!(!namespaces.contains(&network(&format!("/proc/{}", harness.pid()).into())));

    let pid = node.file_name().unwrap().to_str().unwrap().parse().unwrap();
    kill(Pid::from_raw(pid), Signal::SIGSTOP).unwrap();
    drop(harness);
    eventually(async || {
        let left = (processes(path, ""), fs::read_dir(path).unwrap().count());
        if left == (Vec::new(), 0) { Ok(()) } else { Err(left) }
    })
    .await;
    namespaces.len()
}

async fn emulated(arguments: &str, directory: &Path) -> Value {
    let mut bench = milonga(&format!("bench {arguments} --testbed netns {BRIEFLY} --dir ."));
    let report = run(bench.current_dir(directory), b"").await.json();
    assert!(report["ops"].as_u64() > Some(0) && report["errors"] == 0, "{report}");
    report
}

#[track_caller]
fn assert_lost_nothing(report: &Value, scenarios: usize) {
    let all = report["scenarios"].as_array().unwrap().iter();
    let found = all.map(|it| json!([it["epoch_changes"] != 0, it["lost"], it["doubled"]]));
    assert_eq!(Vec::from_iter(found), vec![json!([true, 0, 0]); scenarios], "{report}");
}

#[tokio::test]
async fn the_papers_nine_pairs_run_and_their_figures_are_labelled() {
    let directory = TempDir::new_in(SCRATCH).unwrap();
    let report =
        emulated("append --chains 9 --scale 400 --clients 3 --in-flight 24", directory.path())
            .await;
    let cluster = &report["setup"]["temporary"];
    assert_eq!(cluster["bed"]["label"], "netns, emulating tango-2013 at 1/400 speed");
    assert_eq!(json!([cluster["chains"], cluster["drives"]]), json!([9, 2]));
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}

#[tokio::test]
async fn links_and_drives_are_no_faster_than_the_profile_says() {
    let directory = TempDir::new_in(SCRATCH).unwrap();
    let printed = run(&mut milonga("plan --profile tango-2013 --print-profile"), b"").await.ok();
    // Each change alone holds a pair, with its two drives a node, under 200 calls a second.
    for (workload, fast, slow) in [
        ("append", "1 Gbit/s", "0.8 MB/s"),
        ("read --data 64KiB", "1 Gbit/s", "0.8 MB/s"),
        ("append", "45 MB/s", "0.4 MB/s"),
        // Among few entries, many reads would be neighbours and share an I/O.
        ("read --data 4MiB", "25_000", "75"),
    ] {
        let profile = printed.replace(fast, slow).replace("machines = 18", "machines = 2");
        fs::write(directory.path().join("slow.toml"), profile).unwrap();
        let flags = format!("{workload} --profile slow.toml --scale 1 --clients 1 --in-flight 16");
        let report = emulated(&flags, directory.path()).await;
        assert!(report["ops_per_s"].as_f64() < Some(200.0), "{slow}: {report}");
    }
}

#[tokio::test]
async fn an_emulated_log_survives_a_partition() {
    let directory = TempDir::new_in(SCRATCH).unwrap();
    let flags = format!("{FAILOVER} --fault partition --role head --scale 1");
    assert_lost_nothing(&emulated(&flags, directory.path()).await, 1);
}

#[tokio::test]
async fn an_emulation_needs_no_root_and_leaves_nothing_when_it_is_killed() {
    // The build's folder may be closed to other users.
    let home = TempDir::new_in("/var/tmp").unwrap();
    let (binary, directory) = (home.path().join("milonga"), home.path().join("run"));
    copy_program(env!("CARGO_BIN_EXE_milonga-under-test"), &binary).await;
    fs::create_dir(&directory).unwrap();
    for (path, mode) in [(home.path(), 0o755), (&binary, 0o755), (&directory, 0o777)] {
        fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    }
    let mut bench = Command::new(&binary);
    bench.args(format!("bench {FOR_LONG} --testbed netns --dir").split(' ')).arg(&directory);
    if geteuid().is_root() {
        bench.uid(NOBODY).gid(NOBODY);
    }
    assert_eq!(kill_under_load(Process::spawn(bench.current_dir(&home)), &directory).await, 2);
}

#[tokio::test]
async fn flags_that_do_not_go_together_are_wrong_usage() {
    for (flags, cause) in [
        ("--scale 2", "add --testbed netns"),
        ("--testbed netns --scale 0.5", "from 1 to"),
        ("--testbed netns --scale NaN", "from 1 to"),
        ("--testbed netns --chains 10", "has 18 storage machines"),
        ("--testbed netns --profile tango", "one of tango-2013"),
        ("--testbed ssh", "--inventory"),
        ("--inventory lab.toml", "goes with --testbed ssh"),
        ("--testbed netns --cluster 127.0.0.1:1", "cannot be used with"),
    ] {
        run(&mut milonga(&format!("bench append {flags}")), b"").await.fails(2, cause);
    }
}

/// Hosts that run sshd, in namespaces that end with this.
struct Lab {
    hosts: Process,
    home: TempDir,
}

impl Lab {
    async fn start() -> Self {
        let home = TempDir::new_in(SCRATCH).unwrap();
        let mut unshare = Command::new("unshare");
        unshare.args(["--user", "--map-root-user", "--net", "--mount", "--pid", "--kill-child"]);
        unshare.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/ssh-lab"));
        let mut hosts = Process::spawn(unshare.current_dir(&home));
        assert_eq!(hosts.line().await.as_deref(), Some("ready"));
        let lab = Self { hosts, home };
        fs::create_dir(lab.remote()).unwrap();
        lab
    }

    /// Where the hosts keep their files. A shell would split it, unless it is quoted.
    fn remote(&self) -> PathBuf {
        self.home.path().join("it's $remote")
    }

    /// `more` goes in the first node's table.
    fn bench(&self, arguments: &str, more: &str) -> Command {
        let host =
            |table, number| format!("{table}\nssh = 'host{number}'\naddress = '10.9.0.{number}'\n");
        let inventory = [
            format!("ssh_config = 'ssh_config'\ndirectory = {:?}\n", self.remote()),
            host("[[node]]", 1) + more,
            host("[[node]]", 2),
            host("[[node]]", 3),
            host("[sequencer]", 4) + "[[client]]\nssh = 'host4'",
        ];
        fs::write(self.home.path().join("lab.toml"), inventory.join("\n")).unwrap();
        let mut command = Command::new("nsenter");
        command.arg(format!("--target={}", self.hosts.pid()));
        command.args([
            "--user",
            "--net",
            "--preserve-credentials",
            env!("CARGO_BIN_EXE_milonga-under-test"),
        ]);
        let line = format!("bench {arguments} --testbed ssh --inventory lab.toml --dir .");
        command.args(line.split(' ')).current_dir(&self.home);
        command
    }
}

#[tokio::test]
async fn real_machines_are_set_up_faulted_and_left_as_they_were_but_for_the_named_drive() {
    let lab = Lab::start().await;
    let named = lab.home.path().join("named");
    fs::write(&named, "old data").unwrap();

    let logs = lab.home.path().join("logs");
    let flags =
        format!("{FAILOVER} --fault kill,pause --role tail {BRIEFLY} --logs {}", logs.display());
    let report = run(&mut lab.bench(&flags, &format!("erase = [{named:?}]")), b"").await.json();
    assert_lost_nothing(&report, 2);
    assert_eq!(report["setup"]["temporary"]["bed"]["testbed"], "ssh");
    let servers = report["setup"]["temporary"]["servers"].as_array().unwrap();
    assert_eq!(servers.iter().filter(|it| it["drives"][0] == named.to_str().unwrap()).count(), 1);
    let kept = fs::read_to_string(logs.join("1/sequencer-7400.log")).unwrap();
    assert!(kept.contains("epoch"), "{kept}");
    assert_eq!(named.metadata().unwrap().len(), 64 << 20);
    assert_eq!(fs::read_dir(lab.remote()).unwrap().count(), 0);

    let absent = lab.home.path().join("absent");
    let mut mistyped = lab.bench("append", &format!("erase = [{absent:?}]"));
    run(&mut mistyped, b"").await.fails(3, "absent does not exist");
    run(&mut lab.bench("append --chains 2", ""), b"").await.fails(2, "the inventory has 3");
    run(&mut lab.bench("failover --fault partition", ""), b"").await.fails(2, "left alone");
    let harness = Process::spawn(&mut lab.bench(FOR_LONG, ""));
    assert_eq!(kill_under_load(harness, &lab.remote()).await, 2);

    fs::remove_dir(lab.remote()).unwrap();
    run(&mut lab.bench("append", ""), b"").await.fails(3, "making a folder on host");
}
