//! A cluster that is run as an operator would: a file that is edited, and a command for each step.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use milonga_control::{ClusterFile, Layouts, NodeSpec, SequencerSpec};
use milonga_local::Endpoint;
use milonga_protocol::wire::Address;
use tempfile::TempDir;
use tokio::process::Command;

use super::{Cli, Ledger, Process, SCRATCH, SUSPICION_TIMEOUT};

pub(crate) struct Site {
    // The servers end before their folder is removed.
    running: BTreeMap<Address, Process>,
    folder: TempDir,
    /// The last one given out. A site has a loopback host to itself, so its ports are all free.
    address: SocketAddr,
    /// Saved whenever a server or a drive is listed.
    pub(crate) file: ClusterFile,
    pub(crate) cli: Cli,
}

impl Site {
    /// A site with no servers.
    pub(crate) fn empty() -> Self {
        Self::empty_in(Path::new(SCRATCH))
    }

    pub(crate) fn empty_in(parent: &Path) -> Self {
        let folder = TempDir::new_in(parent).unwrap();
        let host = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
        let mut file = ClusterFile::new("site", Layouts::Directory(folder.path().join("layouts")));
        (file.suspicion_timeout, file.scrub_interval) = (SUSPICION_TIMEOUT, Duration::ZERO);
        file.rebuild_delay = Duration::from_secs(3600);
        let cli = Cli(folder.path().join("cluster.toml"));
        Self { running: BTreeMap::new(), folder, address: (host, 9400).into(), file, cli }
    }

    /// A serving cluster of one sequencer and `N` nodes, each with one drive.
    pub(crate) async fn with_nodes<const N: usize>() -> (Self, [Address; N]) {
        let mut site = Self::empty();
        site.list_sequencer();
        let nodes = std::array::from_fn(|node| site.list_node(&[&format!("drive-{node}")]));
        site.bring_up().await;
        (site, nodes)
    }

    /// Formats every drive, starts every server, and waits until the new cluster serves.
    pub(crate) async fn bring_up(&mut self) {
        for node in self.file.nodes.clone() {
            self.commission(&node.address).await;
        }
        self.initialise().await;
    }

    /// Makes a cluster of the nodes, which are running, and starts the sequencers.
    pub(crate) async fn initialise(&mut self) {
        self.cli.run("cluster init").await.ok();
        for sequencer in self.file.sequencers.clone() {
            self.start(&sequencer.address).await;
            // So the first is the active one.
            self.cli.healthy().await;
        }
    }

    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn new_address(&mut self) -> Address {
        self.address.set_port(self.address.port() + 1);
        self.address.into()
    }

    pub(crate) fn list_sequencer(&mut self) -> Address {
        let address = self.new_address();
        self.file.sequencers.push(SequencerSpec { address: address.clone(), metrics: None });
        self.save();
        address
    }

    pub(crate) fn list_node(&mut self, drives: &[&str]) -> Address {
        let (address, rack) = (self.new_address(), String::new());
        let node = NodeSpec {
            address: address.clone(),
            metrics: None,
            rack,
            drives: Vec::new(),
            spare: false,
        };
        self.file.nodes.push(node);
        self.list_drives(&address, drives);
        address
    }

    /// Replaces the list of a node's drives.
    pub(crate) fn list_drives(&mut self, node: &Address, drives: &[&str]) {
        let drives = drives.iter().map(|drive| self.path(drive)).collect();
        self.file.nodes.iter_mut().find(|it| it.address == *node).unwrap().drives = drives;
        self.save();
    }

    pub(crate) fn save(&self) {
        fs::write(&self.cli.0, self.file.to_toml().unwrap()).unwrap();
    }

    pub(crate) async fn format(&self, drive: impl AsRef<Path>) {
        super::run(self.cli.command("format --size 64MiB").arg(drive.as_ref()), b"").await.ok();
    }

    /// Formats the drives of a listed node, and starts it.
    pub(crate) async fn commission(&mut self, node: &Address) {
        for drive in &self.file.nodes.iter().find(|it| it.address == *node).unwrap().drives {
            self.format(drive).await;
        }
        self.start(node).await;
    }

    /// Starts a listed server.
    pub(crate) async fn start(&mut self, server: &Address) {
        let is_node = self.file.nodes.iter().any(|node| node.address == *server);
        let role = if is_node { "node" } else { "sequencer" };
        self.start_as(server, &mut self.cli.command(&format!("{role} --threads 2"))).await;
    }

    /// Starts a server by a command that lacks only its address. Gives its process id.
    pub(crate) async fn start_as(&mut self, server: &Address, command: &mut Command) -> u32 {
        let log = File::options().create(true).append(true).open(self.log(server)).unwrap();
        command.args(["--no-pin", "--stop-with-stdin", "--listen", server.as_str()]).stderr(log);
        let mut process = Process::spawn(command);
        let line = process.line().await;
        assert!(line.is_some_and(|line| line.starts_with("ready")), "{server} did not start");
        self.running.entry(server.clone()).insert_entry(process).get().pid()
    }

    pub(crate) fn kill(&mut self, server: &Address) {
        self.running.remove(server).unwrap();
    }

    pub(crate) async fn stop(&mut self, server: &Address) {
        assert!(self.running.remove(server).unwrap().stop().await.success());
    }

    pub(crate) fn sequencer(&self) -> Address {
        self.file.sequencers[0].address.clone()
    }

    pub(crate) fn endpoint(&self) -> Endpoint {
        Endpoint::try_from(&self.file).unwrap()
    }

    pub(crate) async fn ledger(&self) -> Ledger {
        Ledger::new(self.endpoint()).await
    }

    fn log(&self, server: &Address) -> PathBuf {
        self.path(format!("{server}.log"))
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        for server in self.file.servers().iter().filter(|_| std::thread::panicking()) {
            let log = fs::read_to_string(self.log(server)).unwrap_or_default();
            eprintln!("--- the log of {server}\n{log}");
        }
    }
}
