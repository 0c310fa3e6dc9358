//! Real etcd processes on loopback, which end with the test.

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::{Child, Command, Output};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::{TempDir, tempdir};

/// Only bounds a test that has gone wrong.
pub(crate) const LIMIT: Duration = Duration::from_secs(60);
const MISSING: &str = "these tests need etcd and etcdctl; scripts/test installs them";

pub(crate) struct EtcdCluster {
    folder: TempDir,
    members: Vec<Member>,
}

struct Member {
    client_url: String,
    peer_url: String,
    process: Option<Child>,
}

impl EtcdCluster {
    pub(crate) fn start(size: usize) -> Self {
        // Another process can take a port between its choice here and etcd's bind.
        for _ in 0..5 {
            let mut cluster = Self::choose_ports(size);
            (0..size).for_each(|index| cluster.spawn(index));
            if cluster.becomes_healthy() {
                return cluster;
            }
        }
        panic!("etcd does not start");
    }

    fn choose_ports(size: usize) -> Self {
        let bind = |_| TcpListener::bind("127.0.0.1:0").unwrap();
        let listeners: Vec<_> = (0..2 * size).map(bind).collect();
        let url = |index: usize| format!("http://{}", listeners[index].local_addr().unwrap());
        let member = |at| Member { client_url: url(at), peer_url: url(size + at), process: None };
        Self { folder: tempdir().unwrap(), members: (0..size).map(member).collect() }
    }

    pub(crate) fn url(&self, index: usize) -> &str {
        &self.members[index].client_url
    }

    pub(crate) fn spawn(&mut self, index: usize) {
        let peer = |(index, member): (usize, &Member)| format!("m{index}={}", member.peer_url);
        let peers: Vec<_> = self.members.iter().enumerate().map(peer).collect();
        let Member { client_url, peer_url, process } = &mut self.members[index];
        let log = File::create(self.folder.path().join(format!("m{index}.log"))).unwrap();
        let child = isolated("etcd")
            .current_dir(&self.folder)
            .args(["--name", &format!("m{index}"), "--initial-cluster", &peers.join(",")])
            .args(["--listen-client-urls", client_url, "--advertise-client-urls", client_url])
            .args(["--listen-peer-urls", peer_url, "--initial-advertise-peer-urls", peer_url])
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn();
        *process = Some(child.expect(MISSING));
    }

    /// False if a member exits first.
    pub(crate) fn becomes_healthy(&mut self) -> bool {
        let deadline = Instant::now() + LIMIT;
        for index in 0..self.members.len() {
            while !self.ctl(index, &["endpoint", "health"]).status.success() {
                if let Some(exited) = self.members.iter_mut().position(Member::has_exited) {
                    let log = self.folder.path().join(format!("m{exited}.log"));
                    eprintln!("{}", fs::read_to_string(log).unwrap());
                    return false;
                }
                assert!(Instant::now() < deadline, "etcd does not become healthy");
                sleep(Duration::from_millis(50));
            }
        }
        true
    }

    pub(crate) fn leader(&self) -> usize {
        let deadline = Instant::now() + LIMIT;
        let leads = |index: &usize| {
            assert!(Instant::now() < deadline, "etcd has no leader");
            let status = self.ctl(*index, &["endpoint", "status", "--write-out=json"]).stdout;
            let status: serde_json::Value = serde_json::from_slice(&status).unwrap();
            status[0]["Status"]["leader"] == status[0]["Status"]["header"]["member_id"]
        };
        (0..self.members.len()).cycle().find(leads).unwrap()
    }

    /// Runs `etcdctl` against one member.
    pub(crate) fn ctl(&self, index: usize, arguments: &[&str]) -> Output {
        let endpoint = ["--endpoints", self.url(index)];
        isolated("etcdctl").args(endpoint).args(arguments).output().expect(MISSING)
    }

    pub(crate) fn pause(&self, index: usize) {
        let pid = self.members[index].process.as_ref().unwrap().id();
        kill(Pid::from_raw(pid.cast_signed()), Signal::SIGSTOP).unwrap();
    }

    pub(crate) fn kill(&mut self, index: usize) {
        if let Some(mut process) = self.members[index].process.take() {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}

impl Member {
    fn has_exited(&mut self) -> bool {
        self.process.as_mut().is_none_or(|process| process.try_wait().unwrap().is_some())
    }
}

impl Drop for EtcdCluster {
    fn drop(&mut self) {
        (0..self.members.len()).for_each(|index| self.kill(index));
    }
}

/// A command that takes no settings and no proxy from the environment.
fn isolated(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}
