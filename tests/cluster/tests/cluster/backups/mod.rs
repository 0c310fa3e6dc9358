//! Backups of a live cluster, and what a new one has after restoring them.

mod pipes;

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use milonga_client::{Bytes, Client, Error, MAX_PAYLOAD, Offset, Slot, StreamId};
use milonga_control::{BackupSet, RestoreProgress};
use milonga_local::LocalCluster;
use milonga_objects::namespace::Mode;
use milonga_objects::{Config, Counter, Envelope, Locks, Map, Namespace, Queue, Runtime};
use serde_json::Value;

use crate::support::{
    Cli, Ledger, Ran, Site, eight_threads, eventually, leave_hole, noise, one_thread, read_all,
    run, start, wide,
};

async fn back_up(cluster: &LocalCluster, arguments: &str) -> Offset {
    let manifest =
        Cli(cluster.cluster_file_path()).run(&format!("backup --json {arguments}")).await.json();
    Offset(manifest["end"].as_u64().unwrap())
}

async fn restore(cluster: &LocalCluster, folder: &Path, files: &str) -> Ran {
    run(
        Cli(cluster.cluster_file_path())
            .command(&format!("restore --json {files}"))
            .current_dir(folder),
        b"",
    )
    .await
}

fn base(restored: &Value) -> Offset {
    Offset(restored["base"].as_u64().unwrap())
}

#[tokio::test]
async fn offsets_and_trim_marks_come_back_in_a_cluster_of_another_shape() {
    let (old, client) = start(one_thread()).await;
    let (trimmed, ledger) = (StreamId::named("trimmed"), Ledger::new(old.endpoint()).await);
    let first = client.append("dropped with the log's start").await.unwrap();
    let dropped = client.multiappend(&[trimmed], "dropped with its stream").await.unwrap();
    let large = client.multiappend(&[trimmed], noise(1, MAX_PAYLOAD)).await.unwrap();
    let hole = leave_hole(&old.endpoint(), &[trimmed]).await;
    ledger.during(back_up(&old, "whole")).await;
    client.trim(first.next()).await.unwrap();
    client.trim_stream(trimmed, large).await.unwrap();
    let end = ledger.during(back_up(&old, "later --since whole")).await;

    let (new, client) = start(wide()).await;
    restore(&new, old.directory(), "later")
        .await
        .fails(3, "name the backup that holds those from 0");
    let base = base(&restore(&new, old.directory(), "later whole").await.json());
    let stream = StreamId::named("ledger");
    let mut expected =
        Vec::from_iter(ledger.entries().into_iter().filter(|(offset, _)| *offset < end));
    assert_eq!(read_all(client.read_stream(stream, None)).await, expected);
    assert!(read_all(client.read_stream(trimmed, None)).await == [(large, noise(1, MAX_PAYLOAD))]);
    let overtaken = client.read_stream(trimmed, Some(dropped)).next().await;
    assert!(
        matches!(overtaken, Err(Error::Trimmed { below, .. }) if below == large),
        "{overtaken:?}"
    );
    for (offset, slot) in [(first, Slot::Trimmed), (hole, Slot::Junk), (end, Slot::Trimmed)] {
        assert_eq!(client.read(offset).await, Ok(slot));
    }

    expected.push((client.multiappend(&[stream], "new").await.unwrap(), "new".into()));
    assert!(expected.last().unwrap().0 >= base && base.0 >= end.0 + (1 << 32));
    assert_eq!(read_all(client.read_stream(stream, None)).await, expected);
    assert!(read_all(client.read_log(None)).await[1..] == expected);
    Cli(new.cluster_file_path()).run("scrub").await.ok();
    restore(&new, old.directory(), "whole later").await.fails(3, "has been written to");
}

/// The offset, the payload and the time of each entry of a stream.
async fn read_timed(client: &Client, stream: StreamId) -> Vec<(Offset, Bytes, SystemTime)> {
    let entries = client.read_stream(stream, None);
    entries.map_ok(|it| (it.offset, it.payload, it.time.unwrap())).try_collect().await.unwrap()
}

#[tokio::test]
async fn small_entries_of_several_chains_come_back_with_their_times_and_streams() {
    let (old, client) = start(wide()).await;
    let [even, odd, both] = ["even", "odd", "both"].map(StreamId::named);
    // What the trim leaves has more gaps than one cover is for.
    let append = async |number: usize| {
        let payloads = (0..5).map(|place| format!("{number}.{place}"));
        let streams = if number.is_multiple_of(2) { vec![even, both] } else { vec![odd] };
        assert!(client.append_many(&streams, payloads).await.iter().all(Result::is_ok));
    };
    join_all((0..1200).map(append)).await;
    client.trim_stream(odd, client.check().await.unwrap()).await.unwrap();
    back_up(&old, "whole").await;
    let expected = read_timed(&client, even).await;
    assert_eq!(expected.len(), 3000);

    let (new, client) = start(eight_threads()).await;
    let restored = restore(&new, old.directory(), "whole").await.json();
    for (stream, expected) in [(even, &expected[..]), (both, &expected), (odd, &[])] {
        assert!(read_timed(&client, stream).await == expected);
    }
    let scrubbed = Cli(new.cluster_file_path()).run("scrub --json").await.json();
    assert_eq!(scrubbed["entries"], restored["entries"]);
    assert_eq!(scrubbed["copies"], 2 * restored["entries"].as_u64().unwrap());
}

/// A fencing token, a zxid, and the ids of a holder, a session and a message, all new.
async fn issue_numbers(client: &Client) -> [u64; 5] {
    let runtime = Runtime::new(client.clone(), Config::default());
    let guard = runtime.open::<Locks>("locks").await.unwrap().acquire("lock").await.unwrap();
    let (token, namespace) = (guard.token(), runtime.open::<Namespace>("zookeeper").await.unwrap());
    let (owner, session) =
        (guard.owner(), namespace.session(Duration::from_secs(60)).await.unwrap());
    guard.release().await.unwrap();
    let queue = runtime.open::<Queue<u8>>("queue").await.unwrap();
    let message = queue.push(Envelope::default(), &0).await.unwrap();
    namespace.create("/n", b"", Mode::default().sequential()).await.unwrap();
    let zxid = namespace.handle().read(|view| view.zxid()).await.unwrap();
    [token, zxid.cast_unsigned(), owner, session.id().0, message]
}

#[tokio::test]
async fn objects_that_forget_all_the_while_come_back_whole_and_repeat_no_token_or_id() {
    let (old, client) = start(one_thread()).await;
    let runtime = Runtime::new(client.clone(), Config::default().checkpoint_after(2000));
    let (map, count): (Map<u64, u64>, Counter) =
        (runtime.open("map").await.unwrap(), runtime.open("count").await.unwrap());
    issue_numbers(&client).await;
    let step = async |n: u64| {
        runtime
            .transact(async |tx| map.put_in(tx, &(n % 10), &n).and(count.add_in(tx, 1)))
            .await
            .unwrap()
    };
    for n in 1..=200 {
        step(n).await;
    }
    tokio::select! {
        _ = async { (back_up(&old, "whole").await, back_up(&old, "later --since whole").await) } => {}
        () = async { for n in 201..u64::MAX { step(n).await } } => {}
    }
    let mut lost = [0; 5];
    for _ in 0..3 {
        lost = issue_numbers(&client).await;
    }

    let (new, client) = start(one_thread()).await;
    restore(&new, old.directory(), "whole later").await.ok();
    let runtime = Runtime::new(client.clone(), Config::default());
    let count =
        runtime.open_existing::<Counter>("count").await.unwrap().get().await.unwrap() as u64;
    let map = runtime.open_existing::<Map<u64, u64>>("map").await.unwrap();
    let mut values =
        Vec::from_iter(map.range(..).await.unwrap().into_iter().map(|(_, value)| value));
    values.sort_unstable();
    assert!(count >= 200 && values == Vec::from_iter(count - 9..=count), "{count}: {values:?}");
    let issued = issue_numbers(&client).await;
    assert!(issued.iter().zip(lost).all(|(new, old)| *new > old), "{issued:?} after {lost:?}");
}

#[tokio::test]
async fn a_damaged_or_cut_off_backup_is_refused_before_anything_is_written() {
    let (old, _) = start(one_thread()).await;
    Ledger::new(old.endpoint()).await.append(3000).await;
    back_up(&old, "whole").await;
    let (cli, mut bytes) =
        (Cli(old.cluster_file_path()), fs::read(old.directory().join("whole")).unwrap());
    cli.run("backup whole").await.fails(3, "it exists");
    let last = bytes.len() - 1;
    fs::write(old.directory().join("short"), &bytes[..last]).unwrap();
    bytes[last] ^= 1;
    fs::write(old.directory().join("flipped"), bytes).unwrap();

    let (new, client) = start(one_thread()).await;
    let epoch = new.ready().await.unwrap().epoch;
    for (file, complaint) in
        [("short", "cut off"), ("flipped", "damaged"), ("cluster.toml", "not a Milonga backup")]
    {
        restore(&new, old.directory(), file).await.fails(3, complaint);
        cli.run(&format!("restore --check {file}")).await.fails(3, complaint);
    }
    assert_eq!((new.ready().await.unwrap().epoch, client.check().await), (epoch, Ok(Offset(0))));
}

#[tokio::test]
async fn a_restore_that_is_cut_short_serves_nothing_and_can_be_run_again() {
    let (old, _) = start(one_thread()).await;
    let ledger = Ledger::new(old.endpoint()).await;
    ledger.append(5000).await;
    back_up(&old, "whole").await;

    let (new, _) = start(one_thread()).await;
    let (file, cli) = (new.cluster_file(), Cli(new.cluster_file_path()));
    let dialer = milonga_protocol::transport::Dialer::new(
        milonga_protocol::wire::handshake::ConnectionRole::Control,
        None,
    );
    let mut operator = milonga_control::Operator::new(file.store(None).unwrap(), dialer);
    let set = BackupSet::open(&[old.directory().join("whole")]).unwrap();
    let (chosen, begun) = (Offset(1 << 50), tokio::sync::Notify::new());
    let progress = |progress| {
        if let RestoreProgress::Loaded(_) = progress {
            begun.notify_one();
        }
    };
    tokio::select! {
        biased;
        () = begun.notified() => {}
        ended = operator.restore(set, Some(chosen), progress) => panic!("{ended:?}"),
    }
    cli.run("log cat").await.fails(3, "being restored");
    cli.run("log append").await.fails(3, "being restored");
    assert_eq!(base(&restore(&new, old.directory(), "whole").await.json()), chosen);
    assert_eq!(read_all(new.client().await.unwrap().read_log(None)).await, ledger.entries());
}

#[tokio::test]
async fn no_backup_extends_one_from_before_an_accepted_loss() {
    let (mut site, nodes) = Site::with_nodes::<2>().await;
    site.ledger().await.append(10).await;
    site.cli.run("backup whole").await.ok();
    for drive in ["new-0", "new-1"] {
        let node = site.list_node(&[drive]);
        site.file.nodes.last_mut().unwrap().spare = true;
        site.save();
        site.commission(&node).await;
        site.cli.run(&format!("cluster add {node}")).await.ok();
    }
    nodes.iter().for_each(|node| site.kill(node));
    eventually(async || {
        Some(site.cli.run("cluster recover --accept-loss").await).filter(Ran::succeeded).ok_or(())
    })
    .await
    .ok();
    site.cli.until(|status| status.writable).await;
    site.cli.run("backup later --since whole").await.fails(3, "a loss was accepted");
}
