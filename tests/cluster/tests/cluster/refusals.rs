//! What commands say when the log does not take their writes.

use std::fs::{self, File};

use milonga_client::Error;
use milonga_control::MemberRole;
use milonga_local::LocalCluster;

use crate::support::{Cli, Process, eventually, first_chain, noise, one_thread, start};

/// Starts a command, and gives it with a wait for some words on its standard error.
fn spawn(
    cluster: &LocalCluster,
    arguments: &str,
) -> (Process, impl AsyncFn(&str) -> String + use<>) {
    let path = cluster.directory().join(arguments.split(' ').next().unwrap());
    let mut command = Cli(cluster.cluster_file_path()).command(arguments);
    let process = Process::spawn(command.stderr(File::create(&path).unwrap()));
    let says = async move |words: &str| {
        eventually(async || match fs::read_to_string(&path).unwrap() {
            said if said.contains(words) => Ok(said),
            said => Err(said),
        })
        .await
    };
    (process, says)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_a_full_log_every_refusal_names_what_holds_it_and_a_gateway_starts() {
    let (cluster, client) = start(one_thread()).await;
    let cli = Cli(cluster.cluster_file_path());
    let line = "x".repeat(1 << 20) + "\n";
    cli.feed("log append --stream hoard --lines", line.repeat(64)).await.fails(3, "log is full");
    // What is left would take a gateway's registration.
    for size in [64 << 10, 2 << 10] {
        let refusal = loop {
            if let Err(refusal) = client.append(noise(0, size)).await {
                break refusal;
            }
        };
        assert_eq!(refusal, Error::Full);
    }
    eventually(async || {
        client.space_holders().await.ok().filter(|it| it.contains("hoard")).ok_or(())
    })
    .await;
    for arguments in ["log append", "map put stock key -", "queue push jobs --lines"] {
        let ran = cli.feed(arguments, "x".repeat(3 << 20)).await;
        for words in ["the log is full", "what holds the space: ", "hoard", "add drives"] {
            ran.fails(3, words);
        }
    }

    let (mut gateway, _) = spawn(&cluster, "zk --listen 127.0.0.1:0 --stop-with-stdin");
    assert!(gateway.line().await.is_some_and(|line| line.starts_with("ready")));
    let tail = client.check().await.unwrap();
    cli.run(&format!("log trim --stream hoard {tail}")).await.ok();
    cli.until(|status| status.members.iter().any(|it| it.role == MemberRole::Zk)).await;
}

#[tokio::test]
async fn a_worker_whose_claims_are_refused_says_why_once() {
    let (mut cluster, _) = start(one_thread()).await;
    let cli = Cli(cluster.cluster_file_path());
    cli.run("queue push jobs message").await.ok();
    let mirror = &first_chain(&cluster).await[1];
    cluster.server(mirror).kill();
    cli.warns("too few drives").await;
    let (_worker, says) = spawn(&cluster, "queue work jobs --workers 4 -- true");
    assert_eq!(says("may be held up: too few drives").await.matches("held up").count(), 1);
}

#[tokio::test]
async fn those_who_wait_on_a_silent_cluster_say_so() {
    let (cluster, _) = start(one_thread()).await;
    let cli = Cli(cluster.cluster_file_path());
    cli.run("queue push jobs message").await.ok();
    let (mut worker, worker_says) = spawn(&cluster, "queue work jobs -- echo handled");
    let (mut holder, holder_says) = spawn(&cluster, "lock run nightly --ttl 5s -- cat");
    holder.feed("held\n");
    assert_eq!([worker.line().await.unwrap(), holder.line().await.unwrap()], ["handled", "held"]);
    cluster.pause_all().unwrap();
    worker_says("may be held up: the cluster").await;
    holder_says("may be held up: the cluster").await;
    holder.wait().await;
    holder_says("could not be renewed in time: the cluster").await;
}
