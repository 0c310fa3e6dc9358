//! Servers whose output nobody reads.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use futures_util::future::join_all;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::{Child, Command};

use crate::dev::free_port;
use crate::support::{Process, Site, bounded, eventually, milonga};
use crate::watching::{get, sample};

/// A socket, as the journal's is, that takes no more.
struct Stalled {
    socket: UnixStream,
    _reader: UnixStream,
}

impl Stalled {
    fn new() -> Self {
        let (mut socket, _reader) = UnixStream::pair().unwrap();
        socket.set_nonblocking(true).unwrap();
        while socket.write(b"\n").is_ok() {}
        socket.set_nonblocking(false).unwrap();
        Self { socket, _reader }
    }

    fn spawn(&self, mut command: Command) -> Child {
        let end = || OwnedFd::from(self.socket.try_clone().unwrap());
        command.stdin(Stdio::piped()).stdout(end()).stderr(end());
        command.kill_on_drop(true).spawn().unwrap()
    }
}

async fn stop(mut server: Child) {
    kill(Pid::from_raw(server.id().unwrap().cast_signed()), Signal::SIGTERM).unwrap();
    assert!(bounded("an exit", server.wait()).await.unwrap().success());
}

#[tokio::test]
async fn servers_start_fail_over_and_end_while_their_output_is_stalled() {
    let (mut site, nodes) = Site::with_nodes::<3>().await;
    let (stalled, ledger, gateway) = (Stalled::new(), site.ledger().await, site.new_address());
    let mut servers = Vec::new();
    for (role, address) in
        [("sequencer", &site.sequencer()), ("node", &nodes[1]), ("node", &nodes[2])]
    {
        site.kill(address);
        let command = format!("{role} --threads 1 --no-pin --listen {address}");
        servers.push(stalled.spawn(site.cli.command(&command)));
        site.cli.healthy().await;
    }
    ledger.during(async { site.kill(&nodes[0]) }).await;
    ledger.verify().await;

    servers.push(stalled.spawn(site.cli.command(&format!("zk --listen {gateway}"))));
    site.cli
        .until(|status| status.members.iter().any(|it| it.address == gateway && it.pid.is_some()))
        .await;

    let mut failing = stalled.spawn(site.cli.command("sequencer --tls nowhere"));
    let failed =
        async { assert_eq!(bounded("an exit", failing.wait()).await.unwrap().code(), Some(3)) };
    tokio::join!(join_all(servers.into_iter().map(stop)), failed);
}

#[tokio::test]
async fn dev_serves_and_stops_while_its_output_is_stalled() {
    let (site, stalled) = (Site::empty(), Stalled::new());
    let mut command = milonga(&format!("dev --drive-size 48MiB --port {} --dir", free_port()));
    command.arg(site.path(""));
    let (dev, cli) = (stalled.spawn(command), &site.cli);
    eventually(async || cli.feed("log append", "x").await.succeeded().then_some(()).ok_or("down"))
        .await;
    stop(dev).await;
}

#[tokio::test]
async fn lines_that_are_lost_are_counted() {
    let mut site = Site::empty();
    (site.file.copies, site.file.min_copies) = (1, 1);
    site.list_sequencer();
    site.list_node(&["drive", "missing"]);
    site.format("drive").await;
    let (metrics, closed) = (site.new_address(), io::pipe().unwrap().1);
    let mut command = site.cli.command(&format!("node --threads 1 --metrics {metrics}"));
    let mut node = Process::spawn(command.stderr(closed));
    node.line().await.unwrap();
    let page = get(&metrics, "/metrics").await.1;
    assert!(sample(&page, "milonga_log_lines_dropped_total") > Some(0.0), "{page}");
}
