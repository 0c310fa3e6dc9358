//! The namespace object and its gateway, against real clients and a real ZooKeeper.

mod abuse;
mod calls;
mod clients;
mod data_dir;
mod differential;
mod health;
mod import;
mod large;
mod library;
mod replies;
mod requests;
mod secured;
mod sessions;
mod threads;
mod words;

use std::time::Duration;

use milonga_local::{ClusterOptions, LocalCluster};
use milonga_objects::{Config, Runtime};
use milonga_zookeeper::client::{ZkClient, ZkSession};
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::{Cli, Process, SCRATCH, bounded, connect, eventually, one_thread};

const ZOOKEEPER_JAR: &str = "/usr/share/java/zookeeper.jar";
/// A session with this timeout needs no pings within any test.
const LONG: Duration = Duration::from_secs(600);
/// Flags that make a short-lived JVM start sooner.
const QUICK_JVM: [&str; 3] = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"];

/// A mirrored pair, on which gateways can be started.
struct Site {
    cluster: LocalCluster,
    cli: Cli,
}

impl Site {
    async fn start() -> Self {
        Self::start_with(one_thread()).await
    }

    async fn start_with(options: ClusterOptions) -> Self {
        let cluster = LocalCluster::start(options).await.unwrap();
        Self { cli: Cli(cluster.cluster_file_path()), cluster }
    }

    async fn gateway(&self, flags: &str) -> Server {
        Server::gateway(&mut self.gateway_command(flags)).await
    }

    /// It listens on a free port, unless the flags say where.
    fn gateway_command(&self, flags: &str) -> Command {
        let listen = if flags.contains("--listen") { "" } else { "--listen 127.0.0.1:0" };
        let zk = format!("zk --stop-with-stdin --max-session-timeout 10m {listen} {flags}");
        let mut command = self.cli.command(&zk);
        command.env("RUST_LOG", "error");
        command
    }

    async fn runtime(&self) -> Runtime {
        Runtime::new(connect(&self.cluster.endpoint()).await, Config::default())
    }
}

/// A gateway or a ZooKeeper. Dropping it is `kill -9`.
struct Server {
    address: String,
    process: Process,
    _data: Option<TempDir>,
}

fn zookeeper_classes() -> String {
    // Debian's jar does not name all of Netty that its TLS needs.
    let netty = ["codec", "resolver", "transport-native-unix-common"];
    let netty = netty.map(|part| format!(":/usr/share/java/netty-{part}.jar")).concat();
    std::env::var("MILONGA_ZK_CLASSPATH").unwrap_or(format!("{ZOOKEEPER_JAR}{netty}"))
}

impl Server {
    async fn gateway(command: &mut Command) -> Self {
        let mut process = Process::spawn(command);
        let ready = process.line().await.expect("the gateway starts");
        Self { address: ready.rsplit(' ').next().unwrap().into(), process, _data: None }
    }

    /// One real server, with TTL nodes, which never sweeps and does not wait for its disk.
    async fn zookeeper() -> Self {
        Self::zookeeper_with(&[]).await
    }

    async fn zookeeper_with(java_flags: &[String]) -> Self {
        let data = tempfile::tempdir_in(SCRATCH).unwrap();
        // Nothing else that a test starts listens on this address, so the port stays free.
        let free = std::net::TcpListener::bind("127.0.0.21:0").unwrap().local_addr().unwrap();
        let (directory, host, port) = (data.path().display(), free.ip(), free.port());
        let settings = format!(
            "dataDir={directory}\nclientPortAddress={host}\nclientPort={port}\nmaxSessionTimeout=600000\n\
             admin.enableServer=false\nforceSync=no\npreAllocSize=1024\nextendedTypesEnabled=true\n\
             4lw.commands.whitelist=*\n"
        );
        std::fs::write(data.path().join("zoo.cfg"), settings).unwrap();
        let classes = zookeeper_classes();
        let mut java = Command::new("java");
        java.args(QUICK_JVM).args(["-Dznode.container.checkIntervalMs=3600000", "-cp", &classes]);
        java.args(java_flags)
            .arg("org.apache.zookeeper.server.ZooKeeperServerMain")
            .arg(data.path().join("zoo.cfg"));
        assert!(std::fs::exists(ZOOKEEPER_JAR).unwrap(), "scripts/test installs ZooKeeper");
        let process = Process::spawn(java.stderr(std::process::Stdio::null()));
        let address = free.to_string();
        eventually(async || {
            match tokio::time::timeout(Duration::from_secs(1), four_letters(&address, "srvr")).await
            {
                Ok(Ok(answer)) if answer.contains("Mode: ") => Ok(()),
                other => Err(other),
            }
        })
        .await;
        Self { address, process, _data: Some(data) }
    }

    /// Whether it is Debian's ZooKeeper, which lacks fixes that a gateway has.
    async fn is_outdated(&self) -> bool {
        let summary = four_letters(&self.address, "srvr").await.unwrap();
        summary.starts_with("Zookeeper version: 3.8.0") && !summary.contains("milonga")
    }

    async fn client(&self) -> ZkClient {
        self.attach(ZkSession { timeout: LONG, ..ZkSession::default() }).await.unwrap()
    }

    /// None if the session has expired.
    async fn attach(&self, session: ZkSession) -> Option<ZkClient> {
        bounded("a session", ZkClient::connect(&self.address, session)).await.unwrap()
    }
}

async fn four_letters(address: &str, word: &str) -> std::io::Result<String> {
    let dialer = milonga_protocol::transport::Dialer::new(
        milonga_protocol::wire::handshake::ConnectionRole::Client,
        None,
    );
    milonga_zookeeper::client::four_letters(&dialer, &address.parse().unwrap(), word).await
}
