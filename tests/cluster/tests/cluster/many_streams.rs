//! More streams than a drive can know of at once, and lists of very many.

use std::ops::Range;
use std::time::Instant;

use bytesize::{GIB, MIB};
use futures_util::{StreamExt, TryStreamExt, stream};
use milonga_client::{Client, Error, Offset, StreamId};
use milonga_local::{ClusterOptions, ClusterShape};

use crate::support::{Cli, first_chain, one_thread, read_all, run, start};

fn names(numbers: Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("order-{number}")).collect()
}

fn with_drives_of(drive_size: u64) -> ClusterOptions {
    ClusterOptions { shape: ClusterShape { drive_size, ..one_thread().shape }, ..one_thread() }
}

/// Makes named streams, with an entry for each `together` of them.
async fn make(client: &Client, numbers: Range<usize>, together: usize) -> Vec<StreamId> {
    let ids = client.name_streams(&names(numbers)).await.unwrap();
    let appends =
        stream::iter(ids.chunks(together)).map(|ids| client.multiappend(ids, vec![7; 100]));
    appends.buffer_unordered(1024).map_ok(drop).try_collect::<()>().await.unwrap();
    ids
}

async fn trim_away(client: &Client, ids: &[StreamId]) {
    let tail = client.check().await.unwrap();
    let trims = stream::iter(ids).map(|id| client.trim_stream(*id, tail));
    trims.buffer_unordered(1024).try_collect::<()>().await.unwrap();
}

#[tokio::test]
async fn a_restore_has_the_names_and_none_of_the_streams_that_were_forgotten_between_backups() {
    let (old, client) = start(with_drives_of(64 * MIB)).await;
    let (cli, kept) = (Cli(old.cluster_file_path()), client.name_stream("kept").await.unwrap());
    let entry = (client.multiappend(&[kept], "kept").await.unwrap(), "kept".into());
    let loose = client.append("on no stream").await.unwrap();
    let gone = make(&client, 0..256, 64).await;
    cli.run("backup whole").await.ok();
    trim_away(&client, &gone).await;
    client.trim_stream(StreamId::NONE, loose.next()).await.unwrap();
    // These fit only in the place of those.
    let later = make(&client, 256..8256, 1000).await;
    cli.run("backup later --since whole").await.ok();
    let expected = client.streams(..).await.unwrap();
    assert_eq!(expected.len(), 1 + later.len());
    assert!(expected.iter().all(|usage| usage.name.is_some()));

    let (new, client) = start(with_drives_of(64 * MIB)).await;
    let mut restore = Cli(new.cluster_file_path()).command("restore whole later");
    run(restore.current_dir(old.directory()), b"").await.ok();
    assert!(client.streams(..).await.unwrap() == expected);
    assert_eq!(read_all(client.read_stream(kept, None)).await, [entry]);
    let overtaken = client.read_stream(gone[0], Some(Offset(0))).next().await;
    assert!(matches!(overtaken, Err(Error::Trimmed { .. })), "{overtaken:?}");
}

#[tokio::test]
#[ignore = "a measurement: run it with --release and --nocapture"]
async fn a_million_streams_come_and_go_beside_an_old_one() {
    let (cluster, client) = start(with_drives_of(GIB)).await;
    let (old, began) = (StreamId::named("old"), Instant::now());
    for round in 0..1000 {
        client.multiappend(&[old], "never trimmed").await.unwrap();
        trim_away(&client, &make(&client, round * 1000..(round + 1) * 1000, 1).await).await;
        if round % 100 == 99 {
            assert_eq!(client.streams(..).await.unwrap().len(), 1);
            let node = cluster.endpoint().dialer().peer(first_chain(&cluster).await.remove(1));
            let pid = node.status().await.unwrap().pid;
            let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
            let memory = status.lines().find(|line| line.starts_with("VmRSS")).unwrap();
            println!(
                "{} streams in {:.1?}; a node has {memory}",
                (round + 1) * 1000,
                began.elapsed()
            );
        }
    }
    assert_eq!(read_all(client.read_stream(old, Some(Offset(0)))).await.len(), 1000);
}

#[tokio::test]
#[ignore = "a measurement: run it with --release and --nocapture"]
async fn a_hundred_thousand_streams_are_listed() {
    let (_cluster, client) = start(with_drives_of(4 * GIB)).await;
    for round in 0..100 {
        make(&client, round * 1000..(round + 1) * 1000, 1).await;
    }
    for list in ["first", "second"] {
        let (began, streams) = (Instant::now(), client.streams(..).await.unwrap());
        println!("the {list} list took {:.1?}", began.elapsed());
        assert_eq!(streams.iter().filter(|usage| usage.name.is_some()).count(), 100_000);
    }
}
