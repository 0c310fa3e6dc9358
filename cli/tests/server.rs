//! A server as a process: how it says that it is ready, and how it is stopped.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;

/// Only bounds a test that has gone wrong.
const LIMIT: Duration = Duration::from_secs(60);
const CLUSTER: &str = r#"name = "test"
layouts.directory = "layouts"
sequencer = [{ address = "127.0.0.1:1" }]
node = [{ address = "127.0.0.1:2", drives = ["drive"] }]"#;

fn milonga(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_milonga"));
    command.args(arguments.split_whitespace()).current_dir(folder).env_remove("RUST_LOG");
    command.env("MILONGA_CLUSTER", "cluster.toml");
    command
}

/// In the build's folder, because the system's temporary one may refuse O_DIRECT.
fn formatted() -> TempDir {
    let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::write(folder.path().join("cluster.toml"), CLUSTER).unwrap();
    let output = milonga(folder.path(), "format drive --size 64MiB").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    folder
}

struct Node {
    process: Child,
    /// Its first line, then the rest of its output once it has exited.
    output: Receiver<String>,
}

impl Node {
    fn start(folder: &Path, flags: &str) -> (Self, String) {
        let mut command =
            milonga(folder, &format!("node --listen 127.0.0.1:0 --drive drive {flags}"));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut stdout, (sender, output)) =
            (BufReader::new(process.stdout.take().unwrap()), channel());
        thread::spawn(move || {
            for read in [BufRead::read_line, Read::read_to_string] {
                let mut text = String::new();
                read(&mut stdout, &mut text).unwrap();
                let _ = sender.send(text);
            }
        });
        let node = Self { process, output };
        let ready = node.output.recv_timeout(LIMIT).unwrap();
        (node, ready)
    }

    fn assert_stops_cleanly(&mut self) {
        assert_eq!(self.output.recv_timeout(LIMIT).unwrap(), "");
        assert_eq!(self.process.wait().unwrap().code(), Some(0));
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[test]
fn a_node_says_its_mode_and_stops_cleanly_on_a_signal() {
    let folder = formatted();
    for (signal, flags, mode) in [
        (Signal::SIGTERM, "--threads 1", "1 io_uring thread, pinned"),
        (Signal::SIGINT, "--threads 3 --no-pin", "3 io_uring threads, not pinned"),
    ] {
        let (mut node, ready) = Node::start(folder.path(), flags);
        assert!(ready.starts_with("ready") && !ready.contains("127.0.0.1:0"), "{ready}");
        assert!(ready.contains("O_DIRECT") && ready.contains(mode), "{ready}");
        kill(Pid::from_raw(node.process.id().cast_signed()), signal).unwrap();
        node.assert_stops_cleanly();
    }
}

#[test]
fn a_node_can_be_tied_to_its_parent() {
    let folder = formatted();
    let (mut node, _) = Node::start(folder.path(), "--threads 1 --stop-with-stdin");
    drop(node.process.stdin.take());
    node.assert_stops_cleanly();
}

#[test]
fn a_drive_is_formatted_again_only_by_force() {
    let folder = formatted();
    let status = |arguments| milonga(folder.path(), arguments).output().unwrap().status.code();
    assert_eq!(status("format drive"), Some(3));
    assert_eq!(status("format drive --force --cluster 127.0.0.1:1"), Some(2));
    assert_eq!(status("format drive --force"), Some(0));
}
