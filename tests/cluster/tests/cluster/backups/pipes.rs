//! Backups that go through pipes, which can be read once, and can stall or break.

use std::fs::{self, File};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use milonga_client::{Bytes, Client, Offset, StreamId};
use milonga_control::State;
use milonga_protocol::transport::{Peers, Routes};
use milonga_protocol::wire::UnitOp;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use crate::support::{
    Cli, Ran, Site, bounded, connect, eventually, noise, one_thread, read_all, run, start, state_of,
};

const MIB: usize = 1 << 20;
const HEADER: usize = 104;

/// Runs a script in the cluster's folder.
async fn shell(cli: &Cli, script: &str) -> Ran {
    let (milonga, mut bash) = (cli.command("").into_std(), Command::new("bash"));
    bash.args(["-euo", "pipefail", "-c", &format!("milonga() {{ \"$0\" \"$@\"; }}; {script}")])
        .arg(milonga.get_program())
        .current_dir(milonga.get_current_dir().unwrap())
        .env("MILONGA_CLUSTER", &cli.0)
        .env_remove("MILONGA_TLS");
    run(&mut bash, b"").await
}

fn spawn(cli: &Cli, arguments: &str) -> Child {
    let mut command = cli.command(arguments);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.kill_on_drop(true).spawn().unwrap()
}

async fn assert_fails(child: Child, status: i32, complaint: &str) {
    let output = bounded("its end", child.wait_with_output()).await.unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(status) && stderr.contains(complaint), "{stderr}");
}

/// Appends entries of a MiB each to a stream.
async fn fill(client: &Client, stream: &str, seeds: std::ops::Range<u64>) -> Vec<(Offset, Bytes)> {
    let mut entries = Vec::new();
    for payload in seeds.map(|seed| noise(seed, MIB)) {
        let offset = client.multiappend(&[StreamId::named(stream)], payload.clone()).await;
        entries.push((offset.unwrap(), payload));
    }
    entries
}

/// The backup of a log of `count` small entries. Any two such logs have the same offsets and
/// epochs, so that only the payloads tell their entries apart.
async fn small_backup(word: &str, count: usize) -> (Vec<u8>, Vec<(Offset, Bytes)>) {
    let (cluster, client) = start(one_thread()).await;
    let cli = Cli(cluster.cluster_file_path());
    let lines = String::from_iter((0..count).map(|number| format!("{word} {number}\n")));
    cli.feed("log append --lines --stream s --in-flight 128", lines).await.ok();
    cli.run("log trim --stream s 1").await.ok();
    let backup = cli.run("backup -").await;
    backup.ok();
    (backup.stdout, read_all(client.read_stream(StreamId::named("s"), None)).await)
}

#[tokio::test]
async fn whole_and_later_backups_go_through_every_kind_of_pipe() {
    let (old, client) = start(one_thread()).await;
    let cli = Cli(old.cluster_file_path());
    let script = "
        echo one | milonga log append --lines
        milonga backup - --json 2>report | gzip >0.gz
        echo two | milonga log append --lines
        milonga backup /dev/stdout --since <(gzip -dc 0.gz) >1
        echo three | milonga log append --lines
        mkfifo fifo
        gzip <fifo >2.gz &
        milonga backup fifo --since - <1
        wait $!
        echo four | milonga log append --lines
        gzip -dc 2.gz | milonga backup >(cat >3) --since /dev/stdin
        milonga restore --check <(gzip -dc 0.gz) - <1
        test ! -e ./-";
    shell(&cli, script).await.ok();
    let report = fs::read_to_string(old.directory().join("report")).unwrap();
    let report: serde_json::Value = serde_json::from_str(report.lines().last().unwrap()).unwrap();
    assert_eq!(report["end"], 1);
    cli.run("restore --check - -").await.fails(3, "standard input: it is empty");
    shell(&cli, "gzip -dc 0.gz | milonga restore --check - -").await.fails(2, "named twice");

    let (new, restored) = start(one_thread()).await;
    let restore = format!("milonga restore --cluster {:?}", new.cluster_file_path());
    shell(&cli, &format!("{restore} <(gzip -dc 0.gz) <(cat 3) <(gzip -dc 2.gz)"))
        .await
        .fails(3, "name the backup that holds those from 1");
    shell(&cli, &format!("cat 3 | {restore} <(gzip -dc 2.gz) - 1 <(gzip -dc 0.gz)")).await.ok();
    let entries = read_all(restored.read_log(None)).await;
    assert_eq!((entries.len(), entries), (4, read_all(client.read_log(None)).await));
}

#[tokio::test]
async fn a_backup_fails_where_it_would_be_lost_or_garbled() {
    let (cluster, _) = start(one_thread()).await;
    let cli = Cli(cluster.cluster_file_path());
    let terminal = || File::options().read(true).write(true).open("/dev/ptmx").unwrap();
    for arguments in ["backup -", "backup /dev/stdout", "backup new --since -", "restore -"] {
        let mut command = cli.command(arguments);
        command.stdin(terminal()).stdout(terminal()).stderr(Stdio::piped()).kill_on_drop(true);
        assert_fails(command.spawn().unwrap(), 2, "is a terminal").await;
    }
    shell(&cli, "milonga backup - 2>&1 | cat >&2").await.fails(2, "is standard error too");
    shell(&cli, "milonga backup - >/dev/full").await.fails(3, "No space left");

    // All of so small a backup is in the pipe once it has grown past the header.
    let mut backup = spawn(&cli, "backup -");
    backup.stdout.take().unwrap().read_exact(&mut [0; HEADER + 1]).await.unwrap();
    assert_fails(backup, 3, "its reader went away").await;
}

#[tokio::test]
async fn a_stalled_reader_holds_up_neither_the_hold_nor_a_failover_nor_a_signal() {
    let (mut site, [_, last]) = Site::with_nodes().await;
    let client = connect(&site.endpoint()).await;
    fill(&client, "s", 0..24).await;
    let stalled = async || {
        let (mut backup, mut start) = (spawn(&site.cli, "backup -"), vec![0; HEADER + 100]);
        backup.stdout.as_mut().unwrap().read_exact(&mut start).await.unwrap();
        (backup, start)
    };
    let (mut signalled, _) = stalled().await;
    let (pid, _unread) = (signalled.id().unwrap(), signalled.stdout.take());
    kill(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM).unwrap();
    assert_fails(signalled, 3, "interrupted").await;

    let (mut abandoned, _) = stalled().await;
    drop(abandoned.stdout.take());
    assert_fails(abandoned, 3, "its reader went away").await;

    let (slow, start) = stalled().await;
    site.kill(&last);
    // By then, a hold that was not renewed has run out.
    tokio::time::sleep(Duration::from_secs(6)).await;
    eventually(async || client.is_history_held().await.unwrap().then_some(()).ok_or(())).await;
    let rest = bounded("the rest", slow.wait_with_output()).await.unwrap();
    assert!(rest.status.success(), "{}", String::from_utf8_lossy(&rest.stderr));
    let checked = site.cli.feed("restore --check --json -", [start, rest.stdout].concat()).await;
    assert_eq!(checked.json()["entries"], 24);
}

#[tokio::test]
async fn a_pipe_that_a_trim_overtook_ends_later_than_its_header_says() {
    let (old, client) = start(one_thread()).await;
    let (cli, stream) = (Cli(old.cluster_file_path()), StreamId::named("s"));
    fill(&client, "s", 0..8).await;
    let (mut backup, mut header) = (spawn(&cli, "backup -"), vec![0; HEADER]);
    backup.stdout.as_mut().unwrap().read_exact(&mut header).await.unwrap();
    let mut kept = fill(&client, "s", 8..9).await;
    client.trim_stream(stream, kept[0].0).await.unwrap();
    let rest = bounded("the rest", backup.wait_with_output()).await.unwrap().stdout;
    fs::write(old.directory().join("whole"), [header, rest].concat()).unwrap();
    kept.extend(fill(&client, "s", 9..10).await);
    assert_eq!(cli.run("backup later --since whole --json").await.json()["from"], 9);

    let (new, client) = start(one_thread()).await;
    let restore = format!("milonga restore --cluster {:?}", new.cluster_file_path());
    shell(&cli, &format!("{restore} <(cat whole) <(cat later)")).await.ok();
    assert!(read_all(client.read_stream(stream, None)).await == kept);
}

#[tokio::test]
async fn after_a_damaged_pipe_any_backup_restores_even_if_a_node_was_away() {
    let ((mut first, _), (second, expected)) =
        tokio::join!(small_backup("first", 3000), small_backup("second", 1000));
    let (mut site, [node, other]) = Site::with_nodes().await;
    site.cli.feed("restore -", &first[..first.len() - 1]).await.fails(3, "cut off");
    *first.last_mut().unwrap() ^= 1;
    site.cli.feed("restore -", &first).await.fails(3, "damaged");
    site.cli.run("log cat").await.fails(3, "being restored");

    site.kill(&node);
    site.cli.feed("restore -", &second).await.ok();
    let client = connect(&site.endpoint()).await;
    assert_eq!(read_all(client.read_stream(StreamId::named("s"), None)).await, expected);
    site.start(&node).await;
    site.cli.until(|it| it.healthy && state_of(it, &node) == Some(State::Active)).await;
    site.kill(&other);
    assert_eq!(read_all(client.read_stream(StreamId::named("s"), None)).await, expected);
}

#[tokio::test]
async fn a_restore_takes_over_from_one_that_still_runs() {
    let ((first, _), (second, expected)) =
        tokio::join!(small_backup("first", 10), small_backup("second", 5));
    let (cluster, client) = start(one_thread()).await;
    let cli = Cli(cluster.cluster_file_path());
    let mut stalled = spawn(&cli, "restore -");
    let mut input = stalled.stdin.take().unwrap();
    input.write_all(&first[..HEADER]).await.unwrap();
    cli.until(|status| status.warnings.iter().any(|it| it.contains("being loaded"))).await;

    cli.feed("restore -", second).await.ok();
    // It may have ended already.
    let _ = input.write_all(&first[HEADER..]).await;
    drop(input);
    assert_fails(stalled, 3, "another restore has taken").await;
    assert_eq!(read_all(client.read_stream(StreamId::named("s"), None)).await, expected);
}

#[tokio::test]
async fn trim_marks_that_a_run_has_set_admit_only_backups_that_have_them() {
    let (backup, expected) = small_backup("first", 5).await;
    let (cluster, client) = start(one_thread()).await;
    let (cli, endpoint) = (Cli(cluster.cluster_file_path()), cluster.endpoint());
    let unmarked = cli.run("backup -").await.stdout;
    cli.feed("restore -", &backup[..HEADER]).await.fails(3, "cut off");
    // As a run leaves it that is cut short in its last step.
    let (stream, dialer) = (StreamId::named("s"), endpoint.dialer());
    let layout = cluster.cluster_file().store(None).unwrap().latest().await.unwrap().unwrap();
    let view = Routes::new(layout, &mut Peers::new(dialer));
    let trim = UnitOp::Trim { stream: Some(stream), below: Offset(1) };
    eventually(async || view.open_chains()[0].head().perform(trim.clone()).await).await;

    cli.feed("restore -", unmarked).await.fails(3, "trim marks of another backup");
    cli.feed("restore -", backup).await.ok();
    assert_eq!(read_all(client.read_stream(stream, None)).await, expected);
}

#[tokio::test]
async fn pipes_need_room_only_for_what_is_live_and_drives_can_be_added_for_more() {
    let mut options = one_thread();
    options.shape.drive_size *= 2;
    let (old, client) = start(options).await;
    let (cli, stream) = (Cli(old.cluster_file_path()), StreamId::named("s"));
    let mut entries = fill(&client, "s", 0..48).await;
    cli.run("backup whole").await.ok();
    entries.extend(fill(&client, "s", 48..50).await);
    client.trim_stream(stream, entries[45].0).await.unwrap();
    cli.run("backup later --since whole").await.ok();
    let restore = async |cluster: &Path, pipes: &str| {
        shell(&cli, &format!("milonga restore --cluster {cluster:?} {pipes}")).await
    };

    let (small, client) = start(one_thread()).await;
    restore(&small.cluster_file_path(), "<(cat whole) <(cat later)").await.ok();
    assert!(read_all(client.read_stream(stream, None)).await == entries[45..]);

    let mut site = Site::empty();
    site.file.stripe = 4;
    site.list_sequencer();
    let [_, _] = ["first", "second"].map(|drive| site.list_node(&[drive]));
    site.bring_up().await;
    restore(&site.cli.0, "<(cat whole)").await.fails(3, "add drives");
    let [third, fourth] = ["third", "fourth"].map(|drive| site.list_node(&[drive]));
    site.commission(&third).await;
    site.commission(&fourth).await;
    site.cli.run(&format!("cluster add {third} {fourth}")).await.ok();
    restore(&site.cli.0, "<(cat whole)").await.ok();
    let client = connect(&site.endpoint()).await;
    assert!(read_all(client.read_stream(stream, None)).await == entries[..48]);
}
