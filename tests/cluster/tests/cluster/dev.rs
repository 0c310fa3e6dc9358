//! `milonga dev`.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::Path;

use milonga_control::{ClusterFile, State};
use milonga_local::PortRange;
use tempfile::TempDir;

use crate::support::{Cli, Process, SCRATCH, eventually, milonga, run, state_of};

/// The first of some ports that no other test takes until this process ends.
pub(crate) fn free_port() -> u16 {
    Box::leak(Box::new(PortRange::reserve(16).unwrap())).first
}

async fn dev(dir: &Path, flags: &str) -> (Process, Cli) {
    let notes = File::create(dir.join("notes")).unwrap();
    let mut dev = Process::spawn(milonga(&format!("dev {flags} --dir")).arg(dir).stderr(notes));
    let file = dir.canonicalize().unwrap().join("cluster.toml");
    let (line, notes) = (dev.line().await, fs::read_to_string(dir.join("notes")).unwrap());
    assert_eq!(line, Some(format!("ready: --cluster {}", file.display())), "{notes}");
    (dev, Cli(file))
}

/// A new cluster that holds one entry.
async fn first_run() -> (TempDir, Process, Cli) {
    let dir = TempDir::new_in(SCRATCH).unwrap();
    let flags = format!("--drive-size 64MiB --rebuild-delay 0s --port {}", free_port());
    let (dev, cli) = dev(dir.path(), &flags).await;
    cli.feed("log append", "kept").await.ok();
    (dir, dev, cli)
}

#[tokio::test]
async fn the_same_directory_opens_the_same_data() {
    let (dir, first, _) = first_run().await;
    let again = async |flags| run(milonga(flags).arg(dir.path()), b"").await;
    again("dev --dir").await.fails(3, "in use by a running cluster");
    assert!(first.stop().await.success());
    again("dev --chains 2 --dir").await.fails(2, "was made with chains = 1, not 2");

    let (second, cli) = dev(dir.path(), "").await;
    assert_eq!(cli.run("log cat").await.ok(), "kept\n");
    assert!(second.stop().await.success());
}

#[tokio::test]
async fn its_servers_end_even_if_it_is_killed() {
    let (_dir, dev, cli) = first_run().await;
    drop(dev);
    for server in ClusterFile::load(&cli.0).unwrap().servers() {
        eventually(async || TcpStream::connect(server.as_str()).err().ok_or(&server)).await;
    }
}

#[tokio::test]
async fn it_runs_on_without_a_node_whose_drive_was_wiped() {
    let (dir, first, cli) = first_run().await;
    assert!(first.stop().await.success());
    let wiped = ClusterFile::load(&cli.0).unwrap().nodes.remove(0);
    File::create(&wiped.drives[0]).unwrap().set_len(64 << 20).unwrap();

    let (second, cli) = dev(dir.path(), "").await;
    let notes = fs::read_to_string(dir.path().join("notes")).unwrap();
    assert!(notes.contains("going on without a server") && notes.contains("wiped"), "{notes}");
    assert_eq!(state_of(&cli.healthy().await, &wiped.address), Some(State::Down));
    cli.feed("log append", "new").await.ok();
    assert_eq!(cli.run("log cat").await.ok(), "kept\nnew\n");
    assert!(second.stop().await.success());
}
