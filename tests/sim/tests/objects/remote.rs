//! Transactions that read objects which their process does not host.

use milonga_runtime::{Error, Server};
use milonga_sim::cluster::Cluster;
use milonga_sim::objects::Process;

use crate::support::*;

/// A process that offers "a", which holds (0, 7).
async fn host(cluster: &Cluster) -> (Process, Table, Server) {
    let process = start_patient(cluster).await;
    let (a, server) = (table(&process, "a").await, process.server().await);
    server.offer(a.handle()).await.unwrap();
    a.put(&0, &7).await.unwrap();
    (process, a, server)
}

/// With a host that lives, nobody here has to time out and work the verdict out.
async fn commit_after_a_remote_read(cluster: &Cluster, kills: bool, spoilt: bool, hosts_b: bool) {
    let (host, theirs, _server) = host(cluster).await;
    let reader = if kills { start(cluster).await } else { start_patient(cluster).await };
    let a: Table = reader.open_remote("a").await.unwrap();
    let b =
        if hosts_b { table(&reader, "b").await } else { reader.open_remote("b").await.unwrap() };
    let transaction = copy(&a, &b).await;
    theirs.put(&if spoilt { 0 } else { 2 }, &9).await.unwrap();
    if kills {
        host.kill();
    }
    assert_eq!(transaction.commit().await.err(), spoilt.then_some(Error::Conflict));
    assert_eq!(rows(cluster, "b").await, if spoilt { vec![] } else { vec![(1, 8)] });
}

const CASES: [(bool, bool); 4] = [(false, false), (false, true), (true, false), (true, true)];

#[test]
fn a_remote_read_gets_its_verdict_from_a_host_that_is_alive() {
    for (spoilt, hosts_b) in CASES {
        run(async move |it| commit_after_a_remote_read(it, false, spoilt, hosts_b).await);
    }
}

#[test]
fn the_host_of_a_remote_read_is_killed_before_its_verdict() {
    for (spoilt, hosts_b) in CASES {
        run(async move |it| commit_after_a_remote_read(it, true, spoilt, hosts_b).await);
    }
}

#[test]
fn neither_the_host_of_a_remote_read_nor_its_reader_is_alive() {
    for spoilt in [false, true] {
        run(async move |cluster| {
            let ((host, theirs, _server), reader) = (host(cluster).await, start(cluster).await);
            let a: Table = reader.open_remote("a").await.unwrap();
            let transaction = copy(&a, &a).await;
            theirs.put(&if spoilt { 0 } else { 2 }, &9).await.unwrap();
            host.power_cut();
            die_after_commit(cluster, reader, transaction).await;
            let expected = if spoilt { vec![(0, 9)] } else { vec![(0, 7), (1, 8), (2, 9)] };
            assert_eq!(rows(cluster, "a").await, expected);
        });
    }
}

#[test]
fn a_remote_read_with_no_host_alive_is_refused_until_another_offers() {
    for stop in [Process::kill, Process::power_cut] {
        run(async move |cluster| {
            let ((first, _, _server), reader) = (host(cluster).await, start(cluster).await);
            let a: Table = reader.open_remote("a").await.unwrap();
            assert_eq!(a.get(&0).await, Ok(Some(7)));
            stop(first);
            assert!(matches!(a.get(&0).await, Err(Error::NotOffered { .. })));
            let _second = host(cluster).await;
            assert_eq!(a.get(&0).await, Ok(Some(7)));
        });
    }
}
